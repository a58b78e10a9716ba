import pytest

from stoker import Images
from tests.tars import write_tar


@pytest.fixture
def tar(tmp_path):
    """Writes the members as one tar, and opens it."""

    def tar(members, **options):
        return Images.from_tar(write_tar(tmp_path / "a.tar", members), **options)

    return tar
