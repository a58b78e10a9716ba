import pytest

from stoker.tools.profile import findings, native, pace, python, timing


@pytest.fixture(autouse=True)
def brief(monkeypatch):
    """Fewer samples and repeats, on a machine that seems to have four CPUs."""
    monkeypatch.setattr("stoker.system.cpu_share", lambda: 4)
    monkeypatch.setattr(timing, "_REPEATS", 1)
    monkeypatch.setattr(native, "_RUN_SECONDS", 0)
    monkeypatch.setattr(python, "_MOST_SAMPLES", 4)
    monkeypatch.setattr(python, "_MOST_ITEMS", 4)
    monkeypatch.setattr(python, "_SECONDS", 60)
    monkeypatch.setattr(findings, "_LONGEST_BATCH", 60)
    monkeypatch.setattr(pace, "_SECONDS", 0)
