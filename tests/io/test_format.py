"""A cache of remote files that stoker 0.1.0 wrote. Never write it anew: users have such files."""

import shutil
from pathlib import Path

import pytest
from torchvision import transforms

from stoker import DataLoader, Images
from stoker.io import remote
from tests.support import assert_native

fsspec = pytest.importorskip("fsspec")

STORED = Path(__file__).with_name("version-1")


class Bucket(fsspec.AbstractFileSystem):
    """Gives the same facts about its objects on any machine."""

    protocol = "bucket"

    def info(self, path):
        facts = {"ETag": '"1"', "Last-Modified": "Wed, 01 Jan 2025 00:00:00 GMT"}
        return {"name": path, "type": "file", "size": self._file(path).stat().st_size} | facts

    def cat_file(self, path, start=None, end=None):
        return self._file(path).read_bytes()[start:end]

    def _file(self, path):
        return STORED / path.removeprefix("data/")


def loader_of(kind, folder):
    fsspec.register_implementation("bucket", Bucket)
    options = {"transform": transforms.PILToTensor()}
    if kind == "object":
        dataset = Images(["bucket://data/a.png"], **options)
    else:
        dataset = Images.from_tar("bucket://data/shard-0.tar", **options)
    return DataLoader(dataset, cache="6KB", cache_dir=folder)


@pytest.mark.parametrize("kind", ["object", "member"])
def test_a_stored_cache_spares_every_read(kind, tmp_path, monkeypatch):
    for stored in STORED.glob("*.cache"):
        shutil.copy(stored, tmp_path)
    loader, reads = loader_of(kind, tmp_path), []
    loader.explain()
    with monkeypatch.context() as patch:
        patch.setattr(remote, "read", lambda *request: reads.append(request))
        assert len(list(loader)) == 1
    assert reads == []
    assert_native(loader)
