from tests.frameworks.conftest import _hub_offline  # noqa: F401
