import pytest

from stoker.tools.profile import timing

BRIEF = timing.Limits(
    repeats=1,
    native_run_seconds=0,
    read_seconds=60,
    sampler_seconds=60,
    python_seconds=60,
    python_samples=4,
    iterable_items=4,
    pace_seconds=0,
    longest_batch_seconds=60,
)


@pytest.fixture(autouse=True)
def brief(monkeypatch):
    """A fixed few samples and repeats, on a machine that seems to have four CPUs."""
    monkeypatch.setattr("stoker.system.resources.cpu_share", lambda: 4)
    monkeypatch.setattr(timing, "LIMITS", BRIEF)
