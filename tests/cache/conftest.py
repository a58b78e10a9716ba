import shutil

import pytest

from tests.internals import forget_memory_claims
from tests.support import settle


@pytest.fixture(params=["memory", "disk"])
def place(request, tmp_path):
    """Arguments for the loader."""
    return {"cache_dir": tmp_path / "cache"} if request.param == "disk" else {}


@pytest.fixture
def own_photos(photo_root, tmp_path):
    """A copy of the twenty photos that a test may change."""
    root = shutil.copytree(photo_root, tmp_path / "photos")
    settle()
    return root


@pytest.fixture
def memory(monkeypatch):
    """Sets how much memory seems available, and forgets earlier tests' loaders."""
    forget_memory_claims(monkeypatch)
    return lambda size: monkeypatch.setattr(
        "stoker.system.resources.available_memory", lambda: size
    )
