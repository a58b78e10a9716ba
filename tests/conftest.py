import gc
import os
import signal
from collections import Counter

import pytest
import torch
from hypothesis import HealthCheck, Phase, settings
from torchvision import datasets, transforms

pytest.register_assert_rewrite("tests.support")

from stoker import _core  # noqa: E402
from tests.internals import forget_outages  # noqa: E402
from tests.servers import WebServer  # noqa: E402
from tests.support import (  # noqa: E402
    MEAN_AND_STD,
    VECTOR_KERNELS,
    count_examples,
    picture,
    settle,
)

pytest_plugins = ["tests.platforms.plugin"]

# Libraries that the tests use must not look for updates or report their use.
os.environ.update(
    NO_ALBUMENTATIONS_UPDATE="1", HF_HUB_DISABLE_TELEMETRY="1", HF_DATASETS_OFFLINE="1"
)

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    # Shrinking a failure takes minutes, so it is asked for.
    phases=list(Phase) if os.environ.get("STOKER_SHRINK") else [Phase.explicit, Phase.generate],
    max_examples=count_examples(75),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _own_cache_home(tmp_path_factory):
    """Indexes of shards would otherwise pile up in the user's."""
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache-home"))


@pytest.fixture(scope="session", autouse=True)
def _ctrl_c():
    """A shell starts background jobs with Ctrl-C ignored."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection():
    gc.disable()  # Imports leave little garbage, and looking for it takes seconds.


def pytest_collection_modifyitems(items):
    """The builds go first, so that no worker is left alone with them at the end."""
    items.sort(key=lambda item: item.path.name != "test_package.py")


def pytest_collection_finish():
    """What is imported stays, so collections and forks need not visit it again and again."""
    gc.freeze()
    gc.enable()


def pytest_terminal_summary(terminalreporter):
    """One line for each reason to skip, where pytest would give one for each place."""
    skipped = terminalreporter.stats.get("skipped", ())
    for reason, count in Counter(report.longrepr[2] for report in skipped).most_common():
        terminalreporter.write_line(f"{count:4} {reason}")


@pytest.fixture(params=[VECTOR_KERNELS, "portable"])
def kernels(request):
    """Runs the test once with each instruction set."""
    if request.param not in _core.available_kernels():
        pytest.skip(f"this processor has no {request.param}")
    before = _core.kernels_in_use()
    _core.use_kernels(request.param)
    yield request.param
    assert _core.kernels_in_use() == request.param
    _core.use_kernels(before)


@pytest.fixture
def one_thread():
    """On a busy machine, torch's threads spend far longer waiting for each other than working."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.fixture(scope="session")
def photo_root(tmp_path_factory):
    """Twenty JPEGs of different sizes in two classes. Tests must not change it."""
    root = tmp_path_factory.mktemp("photos")
    for number in range(20):
        folder = root / ("cat", "dog")[number % 2]
        folder.mkdir(exist_ok=True)
        image = picture(60 + 7 * number, 190 - 6 * number, seed=number)
        image.save(folder / f"{number:02}.jpg", quality=90, subsampling=number % 3)
    settle()
    return root


@pytest.fixture
def train_transform():
    return transforms.Compose(
        [
            transforms.RandomResizedCrop(48),
            transforms.RandomHorizontalFlip(),
            transforms.ToTensor(),
            transforms.Normalize(*MEAN_AND_STD),
        ]
    )


@pytest.fixture
def photos(photo_root, train_transform):
    return datasets.ImageFolder(photo_root, train_transform)


@pytest.fixture
def web(tmp_path):
    """A server on loopback for the files that a test puts in `web.folder`."""
    pytest.importorskip("aiohttp")
    (folder := tmp_path / "served").mkdir()
    with WebServer(folder) as server:
        yield server
        server.shutdown()
    forget_outages()
