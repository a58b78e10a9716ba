import shutil
import weakref

import pytest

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
    monkeypatch.setattr("stoker.cache.limits._claims", weakref.WeakKeyDictionary())
    return lambda size: monkeypatch.setattr(
        "stoker.system.resources.available_memory", lambda: size
    )
