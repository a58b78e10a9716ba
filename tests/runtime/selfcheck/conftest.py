from tests.runtime.device.conftest import device_stream  # noqa: F401
