import gc

import pytest


@pytest.fixture
def without_collector():
    """What only a collection would free then stays, where the test can see it."""
    gc.disable()
    yield
    gc.enable()
