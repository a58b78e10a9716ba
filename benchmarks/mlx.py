"""Apple's mlx-data. Its pixels differ from Pillow's."""

import os
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from benchmarks.feed import Entry, Feed
from benchmarks.workloads import gain_and_shift


def build(entry: Entry, dataset: Any, batch_size: int) -> Feed:
    import mlx.data

    samples = mlx.data.buffer_from_vector(_samples(dataset))
    threads = len(os.sched_getaffinity(0))
    gain, shift = (values.reshape(-1, 1, 1) for values in gain_and_shift(entry.workload))

    def batches(chosen: Any) -> Iterator[torch.Tensor]:
        # A stream for each epoch, so that nothing is fetched between two.
        stream = _steps(chosen.to_stream(), entry.workload).batch(batch_size)
        for batch in stream.prefetch(2 * threads, threads):
            # Faster than key_transform, and than torch, whose threads would fight the stream's.
            images = batch["image"].transpose(0, 3, 1, 2).astype(np.float32, order="C")
            images *= gain
            images += shift
            yield torch.from_numpy(images)

    few = samples.perm(range(min(len(samples), (threads + 2) * batch_size)))
    return Feed(lambda: batches(samples.shuffle()), lambda: batches(few))


def _samples(dataset: Any) -> list[dict[str, Any]]:
    if hasattr(dataset, "samples"):
        return [{"image": os.fsencode(path), "label": label} for path, label in dataset.samples]
    images = np.ascontiguousarray(dataset.data)
    images = images[..., None] if images.ndim == 3 else images
    pairs = zip(images, dataset.targets, strict=True)
    return [{"image": image, "label": int(label)} for image, label in pairs]


def _steps(stream: Any, workload: str) -> Any:
    match workload:
        case "imagenet-train":
            stream = stream.load_image("image")
            stream = stream.image_random_area_crop("image", (0.08, 1.0), (3 / 4, 4 / 3))
            return stream.image_resize("image", 224, 224).image_random_h_flip("image", 0.5)
        case "imagenet-val":
            stream = stream.load_image("image").image_resize_smallest_side("image", 256)
            return stream.image_center_crop("image", 224, 224)
        case "multilabel":
            return stream.load_image("image").image_resize("image", 256, 256)
        case "cifar":
            stream = stream.pad("image", 0, 4, 4, 0).pad("image", 1, 4, 4, 0)
            return stream.image_random_crop("image", 32, 32).image_random_h_flip("image", 0.5)
        case "fashion":
            return stream
    raise ValueError(f"mlx-data has no pipeline for {workload!r}")
