import pytest

from stoker.io import remote, retries
from tests.servers import WebServer


@pytest.fixture
def web(tmp_path):
    pytest.importorskip("aiohttp")
    (folder := tmp_path / "served").mkdir()
    with WebServer(folder) as server:
        yield server
        server.shutdown()
    remote._outages.clear()


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(retries, "PATIENCE_SECONDS", 0.3)
