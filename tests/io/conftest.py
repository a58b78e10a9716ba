import pytest

from stoker.io import retries
from tests.internals import forget_outages
from tests.servers import WebServer


@pytest.fixture
def web(tmp_path):
    pytest.importorskip("aiohttp")
    (folder := tmp_path / "served").mkdir()
    with WebServer(folder) as server:
        yield server
        server.shutdown()
    forget_outages()


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(retries, "PATIENCE_SECONDS", 0.3)
