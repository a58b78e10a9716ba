import pytest
from accelerate.state import AcceleratorState, GradientState

from tests.frameworks.conftest import _hub_offline  # noqa: F401


@pytest.fixture(autouse=True)
def _fresh_accelerate():
    yield
    AcceleratorState._reset_state(reset_partial_state=True)
    GradientState._reset_state()
