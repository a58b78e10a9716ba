"""The pipelines of the benchmark command run, and what it reports about them is sound."""

from itertools import count
from types import SimpleNamespace

import pytest
import torch
from PIL import Image

import stoker
from benchmarks import pipeline_table
from benchmarks.feed import images_of
from benchmarks.inputs import Inputs
from benchmarks.pipeline_feeds import FirstBatches
from benchmarks.pipelines import PIPELINES
from benchmarks.pipelines.common import Records
from tests.internals import counters_of
from tests.messages import assert_names

WITHOUT_NATIVE_WORK = "cifar_albumentations_uint8", "tensor_indexing"


@pytest.fixture(scope="module")
def inputs(photo_root, tmp_path_factory):
    return Inputs(photo_root, None, tmp_path_factory.mktemp("inputs"))


@pytest.mark.parametrize("name", PIPELINES)
def test_a_pipeline_gives_the_datasets_own_first_batch(inputs, name):
    dataset, arguments = PIPELINES[name].make(inputs.folder(PIPELINES[name].reads, 10))
    if "batch_size" in arguments:
        arguments = arguments | {"batch_size": 2}
    loader = stoker.DataLoader(dataset, **arguments, seed=0, cache=False)
    first_batches = FirstBatches(loader)
    assert len(next(images_of(first_batches.epoch()))) == 2
    first_batches.check()
    counters = counters_of(loader)
    assert bool(counters.recorded or counters.core) == (name not in WITHOUT_NATIVE_WORK)


def test_a_batch_that_is_not_the_datasets_own_fails_the_run():
    calls = count()
    changing = Records([()] * 4, lambda: torch.tensor(next(calls)))
    first_batches = FirstBatches(stoker.DataLoader(changing, 2))
    assert len(list(first_batches.epoch())) == 2
    with pytest.raises(RuntimeError) as raised:
        first_batches.check()
    assert_names(str(raised.value), "epoch 0")


def test_repeated_photos_have_the_same_pixels_and_other_contents(inputs):
    paths = sorted(inputs.folder("distinct", 60).glob("*/*"), key=lambda path: int(path.stem))
    assert len({path.read_bytes() for path in paths}) == 60
    pixels = [Image.open(path).tobytes() for path in paths]
    assert pixels == pixels[:20] * 3


def test_a_row_has_the_median_of_the_rounds_ratios_and_memory_only_without_a_cache(
    inputs, tmp_path
):
    stock = SimpleNamespace(speeds=[100, 200, 400], peak_bytes=500e6)
    ours = {"speeds": [500, 400, 1200], "peak_bytes": 525e6, "remark": ""}
    rows = [
        pipeline_table.row(stock, SimpleNamespace(entry=entry, **ours))
        for entry in pipeline_table.entries("hand_written", inputs, 1, tmp_path)
    ]
    speeds = "200 (100 to 400) | 500 (400 to 1,200) | 3.00x (2.00 to 5.00)"
    assert rows == [
        f"| hand_written | 0 | off | {speeds} |  |  |  |",
        f"| hand_written | 2 | off | {speeds} | 500 | 525 | +5% |",
        f"| hand_written | 2 | default | {speeds} |  |  |  |",
    ]
