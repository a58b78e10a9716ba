import pytest

from stoker.io import retries


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(retries, "PATIENCE_SECONDS", 0.3)
