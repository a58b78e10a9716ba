"""TurboLoader, on a tar of the same files. Its pixels differ from Pillow's.

It resizes without antialiasing, which is its default and the faster of its two ways.
"""

import os
import tarfile
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any

import torch

from benchmarks.feed import Entry, Feed, first


def convert(entry: Entry) -> None:
    if (file := _file_of(entry)).exists():
        return
    with tarfile.open(file, "w", format=tarfile.USTAR_FORMAT, dereference=True) as tar:
        for number, photo in enumerate(sorted(entry.folder.glob("*/*"))):
            tar.add(photo, f"{number:08}.jpg")
    # Writing back later would slow whoever is being timed then.
    os.sync()


def _file_of(entry: Entry) -> Path:
    return entry.scratch / f"{entry.folder.name}.tar"


def build(entry: Entry, dataset: Any, batch_size: int) -> Feed:
    import turboloader

    steps = {
        "imagenet-train": {
            "image_size": 224,
            "train_aug": True,
            "transform": turboloader.ImageNetNormalize(),
        },
        "multilabel": {"image_size": 256},
    }
    loader = turboloader.DataLoader(
        str(_file_of(entry)),
        batch_size=batch_size,
        shuffle=True,
        output_format="pytorch",
        # This has it reuse its batches' memory. It allocates that anew for each epoch, so the
        # shortest queue costs least.
        pin_memory=True,
        prefetch_batches=1,
        **steps[entry.workload],
    )
    epochs = count()

    def epoch() -> Iterator[torch.Tensor]:
        loader.set_epoch(next(epochs))
        for images, about in loader:
            # It would hand on a black image in place of each.
            if about.get("decode_failures"):
                raise RuntimeError("TurboLoader could not decode some of the photos")
            yield images

    return Feed(epoch, first(4, epoch))
