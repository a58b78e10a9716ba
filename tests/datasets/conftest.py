import gzip

import pytest

from tests.support import FASHION


@pytest.fixture(scope="session")
def fashion_root(tmp_path_factory):
    """Debian's files, unpacked where torchvision looks for them."""
    root = tmp_path_factory.mktemp("fashion")
    raw = root / "FashionMNIST" / "raw"
    raw.mkdir(parents=True)
    for archive in FASHION.glob("*.gz"):
        (raw / archive.stem).write_bytes(gzip.decompress(archive.read_bytes()))
    return root
