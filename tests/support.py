"""What most tests share: checks of a loader against its dataset, small inputs, and scripts."""

import dataclasses
import io
import os
import platform
import random
import subprocess
import sys
import textwrap
import time
from collections.abc import Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image
from torchvision import datasets
from torchvision.transforms import functional

import stoker
from stoker.runtime.counters import Counters
from tests.internals import counters_of, reset_counters

PILLOW = int(Image.__version__.partition(".")[0])
ROOT = Path(__file__).resolve().parents[1]
REAL_DATA = Path(os.environ.get("STOKER_TEST_DATA", ROOT.parent / "shared" / "data"))
needs_real_data = pytest.mark.skipif(
    not REAL_DATA.is_dir(), reason="STOKER_TEST_DATA does not name the folder of real images"
)
FASHION = Path("/usr/share/datasets/fashion-mnist")
needs_fashion_mnist = pytest.mark.skipif(
    not FASHION.is_dir(), reason="Debian's dataset-fashion-mnist is not installed"
)
REAL_FORMATS = sorted(
    path
    for path in (REAL_DATA / "formats").glob("*/*")
    if not path.name.startswith(("LICENSE", "README")) and path.suffix != ".README"
)
MEAN_AND_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
VECTOR_KERNELS = "neon" if platform.machine().lower() in ("arm64", "aarch64") else "avx2"
# For long tests of kernels whose portable versions quicker tests cover too.
portable_is_slow = pytest.mark.parametrize(
    "kernels", [VECTOR_KERNELS, pytest.param("portable", marks=pytest.mark.slow)], indirect=True
)


def count_examples(default):
    """How many cases a randomised test tries. STOKER_EXAMPLES asks for a longer run."""
    return int(os.environ.get("STOKER_EXAMPLES", default))


def expected_batch(loader, draws):
    samples = []
    for index, seed in draws:
        with stoker.seeded(seed):
            samples.append(loader.dataset[index])
    return loader.collate_fn(samples if loader.batch_sampler is not None else samples[0])


def assert_same(actual, expected, same_strides=False):
    """Equal in values, dtypes, shapes and container types."""
    assert type(actual) is type(expected)
    if isinstance(expected, torch.Tensor):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        assert torch.equal(actual, expected)
        if same_strides and min(expected.shape[1:], default=0) > 1:
            assert actual.squeeze().stride() == expected.squeeze().stride()
    elif isinstance(expected, Image.Image):
        assert (actual.mode, actual.size, actual.info) == (
            expected.mode,
            expected.size,
            expected.info,
        )
        assert actual.tobytes() == expected.tobytes()
    elif isinstance(expected, np.ndarray):
        np.testing.assert_array_equal(actual, expected, strict=True)
    elif isinstance(expected, Mapping):
        assert list(actual) == list(expected)
        assert_same(list(actual.values()), list(expected.values()))
    elif dataclasses.is_dataclass(expected):
        assert_same(vars(actual), vars(expected))
    elif isinstance(expected, list | tuple):
        assert len(actual) == len(expected)
        for ours, theirs in zip(actual, expected, strict=True):
            assert_same(ours, theirs, same_strides)
    else:
        assert actual == expected


def assert_obeys_rule(loader, same_strides=False):
    """Runs one pass against the dataset itself. Returns who made that pass's samples."""
    reset_counters(loader)
    schedule = list(loader.schedule())
    batches = list(loader)
    assert len(batches) == len(schedule) > 0
    for batch, draws in zip(batches, schedule, strict=True):
        assert_same(batch, expected_batch(loader, draws), same_strides)
    return counters_of(loader)


def assert_next_behaves(loader, batches, draws):
    """Where the dataset raises, so must the loader. Returns whether there was a batch."""
    try:
        expected = expected_batch(loader, draws)
    except Exception as error:
        with pytest.raises(type(error)):
            next(batches)
        return False
    assert_same(next(batches), expected, same_strides=True)
    return True


def assert_native(loader, by_pillow=0):
    """The rule holds, no pixel step is planned in Python, and no sample fell back to it."""
    assert loader.explain().native, loader.explain()
    count = sum(map(len, loader.schedule()))
    assert assert_obeys_rule(loader) == Counters(core=count - by_pillow, pillow=by_pillow)


def ran_natively(loader):
    """For a loader that someone else has iterated: the core has made every sample so far."""
    counters = counters_of(loader)
    return counters.core > 0 and counters == Counters(core=counters.core)


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def picture(height, width, seed=0):
    """Smooth areas, edges and some noise."""
    coarse = Image.fromarray(noise(height // 9 + 2, width // 9 + 2, 3, seed=seed))
    smooth = np.asarray(coarse.resize((width, height), Image.Resampling.BICUBIC))
    return Image.fromarray(smooth ^ (noise(height, width, 3, seed=seed) >> 4))


def jpeg_bytes(image, **options):
    file = io.BytesIO()
    image.save(file, "JPEG", **options)
    return file.getvalue()


def exif_with(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return exif


def turned_photo(height, width, orientation):
    return jpeg_bytes(picture(height, width), exif=exif_with(orientation))


def without_files(kind, **fields):
    """One of torchvision's datasets, without the download that its constructor insists on."""
    dataset = object.__new__(kind)
    vars(dataset).update({"transform": None, "target_transform": None} | fields)
    return dataset


def cifar(transform=None, count=24, size=(32, 32), seed=0, **fields):
    data = noise(count, 3, *size, seed=seed).transpose(0, 2, 3, 1)
    targets = [index % 10 for index in range(count)]
    return without_files(
        datasets.CIFAR10, data=data, targets=targets, transform=transform, **fields
    )


def mnist(transform=None, count=24, size=(28, 28)):
    data, targets = torch.from_numpy(noise(count, *size)), torch.arange(count) % 10
    return without_files(datasets.MNIST, data=data, targets=targets, transform=transform)


def files(paths, transform=None):
    samples = [(str(path), number) for number, path in enumerate(paths)]
    loader = datasets.folder.default_loader
    return without_files(datasets.ImageFolder, samples=samples, loader=loader, transform=transform)


def python_command(source):
    """With the collector paused, torch is imported in about two thirds of the time."""
    imports = "import gc; gc.disable(); import torchvision; gc.freeze(); gc.enable()\n"
    if hasattr(os, "fork"):
        # No other kind of worker could import what such a program defines.
        imports += "import multiprocessing; multiprocessing.set_start_method('fork')\n"
    return [sys.executable, "-c", imports + textwrap.dedent(source)]


def run_script(source, *arguments, timeout=120, **environment):
    """Runs Python in a process of its own, requires a clean exit, and returns what it printed."""
    result = subprocess.run(
        [*python_command(source), *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=timeout,
        cwd=ROOT,
        env=os.environ | environment,
    )
    assert result.returncode == 0, result.stderr
    assert "Traceback" not in result.stderr, result.stderr
    return result.stdout


@contextmanager
def default_dtype(dtype):
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


class Repeating:
    """A sampler that never ends."""

    def __init__(self, sampler):
        self.sampler = sampler

    def __iter__(self):
        while True:
            yield from self.sampler


class Noisy(torch.utils.data.Dataset):
    """A dataset that stoker does not know, which draws from all three global generators."""

    def __init__(self, length=12):
        self.length = length

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return torch.rand(3), random.random(), np.random.normal(), index


def settle():
    """A file that changed within the last tick of the file system's clock is not cached."""
    time.sleep(0.03)


def hits(loader):
    """Runs one pass against the dataset itself, and returns how many samples the cache gave."""
    return assert_obeys_rule(loader).cache_hits


def as_shipped(function, module=functional):
    """As if a new version of the module had it, so that only its results can give it away."""
    function.__code__ = function.__code__.replace(co_filename=module.__file__)
    return function
