"""FFCV, on a converted copy of the dataset. Its pixels differ from Pillow's.

This runs in the environment that scripts/ffcv.sh makes, which has no stoker.
"""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import redirect_stderr
from functools import cache
from io import StringIO
from itertools import islice
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
import torch
from ffcv import transforms
from ffcv.fields import IntField, NDArrayField, RGBImageField, decoders
from ffcv.loader import Loader, OrderOption
from ffcv.writer import DatasetWriter
from torchvision.datasets.folder import default_loader
from torchvision.transforms import Resize

from benchmarks.feed import Entry, Feed
from benchmarks.ffcv_floats import ToPlanarFloats
from benchmarks.serve import serve
from benchmarks.workloads import WORKLOADS, gain_and_shift

# The smaller, and so the faster, of the two sizes in FFCV's ImageNet recipe, and its quality.
_LONGEST_SIDE, _QUALITY = 400, 90
_BATCHES_AHEAD = 3
# At rest FFCV's queue is full, and its thread holds one more batch. Those do not count.
_MADE_BEFORE = _BATCHES_AHEAD + 1
# FFCV allocates anew for each epoch, so this many timed ones are cut from one long one.
_EPOCHS_IN_ONE = 10
_THREADS = len(os.sched_getaffinity(0))


def convert(entry: Entry) -> None:
    if (file := _file_of(entry)).exists():
        return
    started = time.perf_counter()
    dataset, field = _stored_form(entry)
    writer = DatasetWriter(file, {"image": field, "label": IntField()}, num_workers=_THREADS)
    with redirect_stderr(StringIO()):
        writer.from_indexed_dataset(dataset)
    # Writing back later would slow whoever is being timed then.
    os.sync()
    size, seconds = file.stat().st_size / 1e6, time.perf_counter() - started
    print(f"FFCV wrote {file.name}: {size:,.0f} MB in {seconds:.0f} s.", file=sys.stderr)


def _file_of(entry: Entry) -> Path:
    """The ImageNet workloads share theirs."""
    return entry.scratch / f"{entry.workload.partition('-')[0]}-{_mode_of(entry)}.beton"


def _mode_of(entry: Entry) -> str:
    return "jpg" if entry.name == "FFCV, smaller JPEGs" else "raw"


def _stored_form(entry: Entry) -> tuple[Any, Any]:
    """ImageNet is stored as in FFCV's recipe, and the others with their fixed steps done."""
    dataset = WORKLOADS[entry.workload].source(entry.folder)
    if entry.workload == "fashion":
        # In NumPy: the writer forks, which torch's threads would not survive.
        gain, shift = gain_and_shift("fashion")
        images = dataset.data.numpy()[:, None] * gain + shift
        pairs = list(zip(images, dataset.targets.tolist(), strict=True))
        return pairs, NDArrayField(images.dtype, images.shape[1:])
    if hasattr(dataset, "samples"):
        # Many paths are links to one photo. Each still gets a copy of its own.
        decode = cache(default_loader)
        if entry.workload == "multilabel":
            decode = cache(lambda path: Resize((256, 256))(default_loader(path)))
        dataset.loader = lambda path: decode(os.path.realpath(path))
    return dataset, RGBImageField(_mode_of(entry), _LONGEST_SIDE, jpeg_quality=_QUALITY)


def _image_steps(workload: str) -> list[Any]:
    flip = transforms.RandomHorizontalFlip()
    match workload:
        case "fashion":
            return [decoders.NDArrayDecoder(), transforms.ToTensor()]
        case "imagenet-train":
            steps = [decoders.RandomResizedCropRGBImageDecoder((224, 224)), flip]
        case "imagenet-val":
            steps = [decoders.CenterCropRGBImageDecoder((224, 224), 224 / 256)]
        case "multilabel":
            steps = [decoders.SimpleRGBImageDecoder()]
        case "cifar":
            steps = [decoders.SimpleRGBImageDecoder(), flip, transforms.RandomTranslate(4)]
        case _:
            raise ValueError(f"FFCV has no pipeline for {workload!r}")
    return [*steps, ToPlanarFloats(*gain_and_shift(workload)), transforms.ToTensor()]


def build(entry: Entry) -> Feed:
    spec = WORKLOADS[entry.workload]
    count = len(spec.source(entry.folder))
    timed = count // spec.batch_size
    # With room to begin, and to run ahead at the end.
    length = (_EPOCHS_IN_ONE + 2) * (timed + _MADE_BEFORE) * spec.batch_size
    loader = Loader(
        _file_of(entry),
        spec.batch_size,
        num_workers=_THREADS,
        os_cache=True,
        order=OrderOption.RANDOM,
        indices=np.arange(length) % count,
        batches_ahead=_BATCHES_AHEAD,
        pipelines={
            "image": _image_steps(entry.workload),
            "label": [decoders.IntDecoder(), transforms.ToTensor(), transforms.Squeeze()],
        },
    )
    long_epoch = _LongEpoch(loader, timed)
    return Feed(long_epoch.cut, long_epoch.begin, long_epoch.rest)


class _LongEpoch:
    def __init__(self, loader: Loader, timed_batches: int) -> None:
        self._loader, self._timed_batches = loader, timed_batches

    def begin(self) -> Iterator[torch.Tensor]:
        """With the batches that are made ahead, these touch every buffer."""
        self._batches, self._cuts = iter(self._loader), 0
        return (images for images, _ in islice(self._batches, 2))

    def cut(self) -> Iterator[torch.Tensor]:
        self._cuts += 1
        timed = islice(self._batches, _MADE_BEFORE, _MADE_BEFORE + self._timed_batches)
        return (images for images, _ in timed)

    def rest(self) -> None:
        if self._cuts == _EPOCHS_IN_ONE:
            self._batches.close()
            self._batches.join()
            list(self.begin())
        self._wait()

    def _wait(self) -> None:
        while not self._batches.output_queue.full() or _is_busy():
            time.sleep(0.01)


def _is_busy() -> bool:
    before = time.process_time()
    time.sleep(0.05)
    return time.process_time() - before > 0.002


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])), build, convert)
