import pytest


@pytest.fixture(autouse=True)
def _on_one_thread(one_thread):
    """Every test in this folder runs torch on one thread."""
