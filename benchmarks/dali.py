"""NVIDIA DALI on the CPU. Its pixels differ from Pillow's."""

import os
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from benchmarks.feed import Entry, Feed, first
from benchmarks.workloads import CIFAR, FASHION, IMAGENET


def build(entry: Entry, dataset: Any, batch_size: int) -> Feed:
    from nvidia import dali

    # No prefetching, so that a timed epoch counts no batch that was made outside it. Each
    # operator still spreads its batch over all threads.
    @dali.pipeline_def(
        batch_size=batch_size,
        num_threads=len(os.sched_getaffinity(0)),
        device_id=None,
        prefetch_queue_depth=1,
        exec_async=False,
        exec_pipelined=False,
        enable_conditionals=entry.workload == "imagenet-heavy",
    )
    def define() -> Any:
        return graph(dali.fn, dali.types, entry.workload, dataset, batch_size)

    graph = _from_files if hasattr(dataset, "samples") else _from_memory
    pipeline = define()
    pipeline.build()

    def epoch() -> Iterator[torch.Tensor]:
        for _ in range(len(dataset) // batch_size):
            yield torch.from_dlpack(pipeline.run()[0].as_tensor())

    # Its buffers have grown to size after a few batches, and it remembers nothing else.
    return Feed(epoch, first(4, epoch))


def _finish(fn: Any, images: Any, mean: Any, std: Any, **options: Any) -> Any:
    mean, std = ([255 * value for value in values] for values in (mean, std))
    return fn.crop_mirror_normalize(images, mean=mean, std=std, output_layout="CHW", **options)


def _from_files(fn: Any, types: Any, workload: str, dataset: Any, _: int) -> tuple[Any, Any]:
    paths, targets = [s[0] for s in dataset.samples], [s[1] for s in dataset.samples]
    files, labels = fn.readers.file(files=paths, labels=targets, shuffle_after_epoch=True)
    linear = {"interp_type": types.INTERP_LINEAR, "antialias": True}
    if workload in ("imagenet-train", "imagenet-heavy"):
        images = fn.decoders.image_random_crop(files, random_area=[0.08, 1.0], num_attempts=10)
        images = fn.resize(images, size=[224, 224], **linear)
        if workload == "imagenet-heavy":
            images = _heavy_steps(fn, images)
        return _finish(fn, images, *IMAGENET, mirror=fn.random.coin_flip()), labels
    images = fn.decoders.image(files)
    if workload == "imagenet-val":
        images = fn.resize(images, resize_shorter=256, **linear)
        return _finish(fn, images, *IMAGENET, crop=(224, 224)), labels
    return _finish(fn, fn.resize(images, size=[256, 256], **linear), [0.0], [1.0]), labels


def _heavy_steps(fn: Any, images: Any) -> Any:
    from nvidia.dali.auto_aug.trivial_augment import trivial_augment_wide

    images = trivial_augment_wide(images)
    side = fn.random.uniform(range=(0.14, 0.57), shape=[2]) * fn.random.coin_flip(probability=0.1)
    corner = fn.random.uniform(range=(0.0, 1.0), shape=[2]) * (1 - side)
    return fn.erase(images, anchor=corner, shape=side, normalized=True, axes=[0, 1])


def _from_memory(fn: Any, _: Any, workload: str, dataset: Any, batch_size: int) -> tuple[Any, Any]:
    array, targets = np.ascontiguousarray(dataset.data), np.asarray(dataset.targets)
    array = array[..., None] if array.ndim == 3 else array

    def batches() -> Iterator[tuple[Any, Any]]:
        order = np.random.permutation(len(array))[: len(array) // batch_size * batch_size]
        return ((array[chosen], targets[chosen]) for chosen in order.reshape(-1, batch_size))

    def endless() -> Iterator[tuple[Any, Any]]:
        while True:
            yield from batches()

    images, labels = fn.external_source(endless(), num_outputs=2, layout=["HWC", ""])
    if workload == "fashion":
        return _finish(fn, images, *FASHION), labels
    corner = fn.random.uniform(values=list(map(float, range(-4, 5))), shape=[2])
    crop = {"normalized_anchor": False, "normalized_shape": False, "out_of_bounds_policy": "pad"}
    images = fn.slice(images, corner, np.float32([32, 32]), axes=[0, 1], fill_values=0, **crop)
    return _finish(fn, images, *CIFAR, mirror=fn.random.coin_flip()), labels
