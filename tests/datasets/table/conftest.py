import pytest

from stoker import Images
from tests.tables import NAMES, save


@pytest.fixture
def root(tmp_path):
    for number, name in enumerate(NAMES, 1):
        save(tmp_path / name, number)
    return tmp_path


@pytest.fixture
def load(root):
    def load(content, **options):
        (root / "table").write_bytes(content.encode() if isinstance(content, str) else content)
        return Images.from_table(root / "table", **options)

    return load
