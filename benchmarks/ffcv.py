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

from benchmarks.feed import Entry, Feed, first
from benchmarks.serve import serve
from benchmarks.workloads import NORMALIZATION, WORKLOADS

# The smaller, and so the faster, of the two sizes in FFCV's ImageNet recipe, and its quality.
_LONGEST_SIDE, _QUALITY = 400, 90
# FFCV allocates anew for each epoch, so one of about this many samples spans the whole run.
_LONG_EPOCH = 20_000_000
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
    """Fixed steps are done while converting, wherever FFCV can then skip them."""
    dataset = WORKLOADS[entry.workload].source(entry.folder)
    if entry.workload == "fashion":
        # In NumPy: the writer forks, which torch's threads would not survive.
        (mean,), (std,) = NORMALIZATION["fashion"]
        images = (dataset.data.numpy()[:, None].astype(np.float32) / 255 - mean) / std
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
    mean, std = (255 * np.array(values) for values in NORMALIZATION[workload])
    normalize = transforms.NormalizeImage(mean, std, np.float32)
    # The batch is an NCHW view of channels-last memory, FFCV's default, which spares it a copy.
    return [*steps, normalize, transforms.ToTensor(), transforms.ToTorchImage()]


def build(entry: Entry) -> Feed:
    spec = WORKLOADS[entry.workload]
    count = len(spec.source(entry.folder))
    loader = Loader(
        _file_of(entry),
        spec.batch_size,
        num_workers=_THREADS,
        os_cache=True,
        order=OrderOption.RANDOM,
        indices=np.tile(np.arange(count), _LONG_EPOCH // count),
        pipelines={
            "image": _image_steps(entry.workload),
            "label": [decoders.IntDecoder(), transforms.ToTensor(), transforms.Squeeze()],
        },
    )
    batches = iter(loader)
    # At rest its queue is full, and its thread holds one more batch. Those do not count.
    made_before = loader.batches_ahead + 1

    def epoch() -> Iterator[torch.Tensor]:
        timed = islice(batches, made_before, made_before + count // spec.batch_size)
        return (images for images, _ in timed)

    def rest() -> None:
        while not batches.output_queue.full() or _is_busy():
            time.sleep(0.01)

    return Feed(epoch, first(loader.batches_ahead, lambda: (images for images, _ in batches)), rest)


def _is_busy() -> bool:
    before = time.process_time()
    time.sleep(0.05)
    return time.process_time() - before > 0.002


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])), build, convert)
