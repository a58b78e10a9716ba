from tests.per_sample.conftest import one_thread  # noqa: F401
from tests.runtime.device.conftest import device_stream  # noqa: F401
