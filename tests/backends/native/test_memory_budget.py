"""Work in progress is bounded in bytes, whatever the batch size and the number of threads."""

import json
import re
from pathlib import Path

import pytest
from PIL import Image
from torchvision import transforms as T

import stoker
from stoker import _core
from stoker.backends.native import threads as budget
from stoker.runtime.counters import Counters
from tests.internals import counters_of
from tests.support import assert_next_behaves, assert_obeys_rule, files, run_script

SHRINK = T.Resize((16, 16), T.InterpolationMode.NEAREST)
PYTHON_FIRST = T.Compose([lambda image: image, SHRINK, T.ToTensor()])
THREADS_FIRST = T.Compose([T.ToTensor(), SHRINK])
NATIVE = T.Compose([T.Resize((16, 16)), T.ToTensor()])
needs_linux = pytest.mark.needs("/proc")


def allow(monkeypatch, total):
    monkeypatch.setattr(budget, "_BYTES_A_CORE", total // 2)
    monkeypatch.setattr(budget, "_ceiling", lambda: total)


def peak_megabytes(work):
    def peak():
        return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) >> 10

    _core.trim_heap()
    Path("/proc/self/clear_refs").write_text("5")
    before = peak()
    work()
    return peak() - before


def photo(folder, name, width, height):
    Image.new("RGB", (width, height), "teal").save(folder / name, compress_level=1)
    return folder / name


def measure_peaks(folder):
    large_jpeg, large_png = (photo(folder, name, 4000, 3000) for name in ("a.jpg", "a.png"))
    small, medium = photo(folder, "b.jpg", 1000, 1000), photo(folder, "c.jpg", 2500, 2000)

    def of_one_batch(path, count, steps, threads):
        dataset = files([path] * count, steps)
        loader = stoker.DataLoader(dataset, count, cache=False, threads=threads)
        peak = peak_megabytes(lambda: list(loader))
        assert counters_of(loader).python == 0
        assert path.suffix == ".png" or counters_of(loader) == Counters(core=count)
        return peak

    with pytest.MonkeyPatch.context() as monkeypatch:
        allow(monkeypatch, 32 << 20)
        peaks = {
            "jpeg": of_one_batch(large_jpeg, 10, NATIVE, 10),
            "png": of_one_batch(large_png, 10, NATIVE, 10),
            "python first": of_one_batch(small, 96, PYTHON_FIRST, 2),
            "threads first": of_one_batch(small, 96, THREADS_FIRST, 2),
        }
        monkeypatch.setattr("stoker.system.resources.cpu_share", lambda: 10)
        peaks["stats"] = peak_megabytes(lambda: stoker.stats(files([large_jpeg] * 10)))
    loader = stoker.DataLoader(files([medium] * 4, T.ToTensor()), cache=False)
    peaks["self-check"] = peak_megabytes(loader.explain)
    assert loader.explain().native
    return peaks


@pytest.fixture(scope="module")
def peaks(tmp_path_factory):
    """From a process of their own: after long use, malloc keeps up to 64 MB for each thread."""
    script = """
        import json, pathlib, sys
        from tests.backends.native.test_memory_budget import measure_peaks
        print(json.dumps(measure_peaks(pathlib.Path(sys.argv[1]))))
    """
    return json.loads(run_script(script, tmp_path_factory.mktemp("large")).splitlines()[-1])


@needs_linux
def test_a_batch_is_never_whole_at_full_size(peaks):
    # As they are handed over, the images take 290 MB as bytes and 1,150 MB as floats.
    assert peaks["python first"] < 140
    assert peaks["threads first"] < 140


@needs_linux
def test_threads_take_turns_with_large_files(peaks):
    # Each takes 36 MB, and more in Pillow.
    assert peaks["jpeg"] < 190
    assert peaks["png"] < 280  # Ten at once take 700 MB.


@needs_linux
def test_the_self_check_holds_one_large_sample_at_a_time(peaks):
    # A sample takes 60 MB, and twice that as doubles. The dataset needs 160 MB to make it.
    assert peaks["self-check"] < 520


@needs_linux
def test_stats_take_turns_with_large_files(peaks):
    assert peaks["stats"] < 150


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("steps", [PYTHON_FIRST, THREADS_FIRST])
def test_batches_made_in_pieces_are_the_datasets(photos, monkeypatch, steps, workers):
    allow(monkeypatch, 800_000)
    photos.transform = T.Compose([T.RandomHorizontalFlip(), steps, T.RandomErasing()])
    loader = stoker.DataLoader(photos, 7, shuffle=True, num_workers=workers)
    assert assert_obeys_rule(loader).core == 20


def test_a_batch_that_fails_in_one_piece_leaves_the_next_alone(photos, monkeypatch):
    allow(monkeypatch, 400_000)
    photos.transform, photos.samples[2] = PYTHON_FIRST, ("absent.jpg", 0)
    loader = stoker.DataLoader(photos, 7)
    schedule, batches = list(loader.schedule()), iter(loader)
    assert [assert_next_behaves(loader, batches, draws) for draws in schedule] == [
        False,
        True,
        True,
    ]


def test_a_picture_too_large_to_hand_over_is_left_to_the_dataset(tmp_path, monkeypatch):
    allow(monkeypatch, 400_000)
    paths = [photo(tmp_path, f"{side}.jpg", side, side) for side in (100, 400, 120)]
    loader = stoker.DataLoader(files(paths, PYTHON_FIRST), 3)
    assert assert_obeys_rule(loader) == Counters(core=2, python=1)
