import pytest

from tests.runtime.device.conftest import device_stream  # noqa: F401


@pytest.fixture(autouse=True)
def _on_one_thread(one_thread):
    """Every test in this folder runs torch on one thread."""
