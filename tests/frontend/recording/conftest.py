import pytest

from stoker.frontend.recording import hooks
from tests.frontend.recording.helpers import OWN_CODES, codes


@pytest.fixture(autouse=True)
def _leaves_no_hook():
    yield
    assert codes() == OWN_CODES
    assert hooks.thread.rules is hooks.DEFAULT_RULES
