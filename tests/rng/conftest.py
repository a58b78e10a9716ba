import pytest


@pytest.fixture
def A():
    return pytest.importorskip("albumentations")
