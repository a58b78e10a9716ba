"""stoker, in each of the states that are reported apart."""

import gc
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch

import stoker
from benchmarks.feed import Entry, Feed, images_of, repeated

# A decode learns seek points only down to its crop's last row, so one epoch leaves gaps.
LEARNING_EPOCHS = 2
# A limit, of which only what the images need is taken.
ROOM_FOR_ALL = "64GB"
_DISK_CACHE_PREFIX = "cache-"


def build(entry: Entry, dataset: Any, batch_size: int) -> Feed:
    common = {"batch_size": batch_size, "shuffle": True}
    make = partial(stoker.DataLoader, dataset, **common)
    match entry.name.removeprefix("stoker, "):
        case "first epoch":
            return _feed_from_new_loaders(partial(make, cache=False))
        case "filling":
            return _feed_from_new_loaders(partial(make, cache=ROOM_FOR_ALL))
        case "from_table":
            # A first epoch, reading the table included.
            table, images = entry.folder / "labels.csv", entry.folder / "images"
            read = partial(stoker.Images.from_table, table, images, transform=dataset.transform)
            return _feed_from_new_loaders(lambda: stoker.DataLoader(read(), **common, cache=False))
        case "later epochs":
            return _feed_from_one_loader(make(cache=False), LEARNING_EPOCHS)
        case "1 thread":
            return _feed_from_one_loader(make(cache=False, threads=1), LEARNING_EPOCHS)
        case "workers":
            return _feed_from_one_loader(
                make(cache=False, num_workers=entry.workers, persistent_workers=True), 1
            )
        case "defaults":
            return _feed_from_one_loader(make(), LEARNING_EPOCHS)
        case "cached":
            return _feed_from_cache(make(cache=ROOM_FOR_ALL))
        case "cached on disk":
            folder = Path(tempfile.mkdtemp(prefix=_DISK_CACHE_PREFIX, dir=entry.scratch))
            return _feed_from_cache(make(cache=ROOM_FOR_ALL, cache_dir=folder))
    raise ValueError(f"there is no contender called {entry.name!r}")


def remove_disk_caches(scratch: Path) -> None:
    for folder in scratch.glob(f"{_DISK_CACHE_PREFIX}*"):
        shutil.rmtree(folder)


def _feed_from_new_loaders(make: Callable[[], stoker.DataLoader]) -> Feed:
    """A new loader for each epoch. Making it is timed; freeing it is no part of a first epoch."""
    used = []

    def epoch() -> Iterator[torch.Tensor]:
        used.append(make())
        return images_of(used[-1])

    def rest() -> None:
        used.clear()
        gc.collect()

    return Feed(epoch, epoch, rest=rest)


def _feed_from_one_loader(loader: stoker.DataLoader, untimed_epochs: int) -> Feed:
    epoch = partial(images_of, loader)
    return Feed(epoch, repeated(untimed_epochs, epoch), remark=partial(cache_remark, loader))


def _feed_from_cache(loader: stoker.DataLoader) -> Feed:
    epoch = partial(images_of, loader)

    def warm_up() -> Iterator[torch.Tensor]:
        # One epoch fills the cache, and the second shows that it did.
        yield from repeated(2, epoch)()
        # Writing back later would slow whoever is being timed then.
        os.sync()

    def check() -> None:
        if _hit_percent(loader) != 100:
            raise RuntimeError(f"not every image came from the cache:\n{loader.explain()}")

    # As `rest`, the check also follows each timed epoch.
    return Feed(epoch, warm_up, rest=check)


def cache_remark(loader: stoker.DataLoader) -> str:
    return f"{hits:g}% from its cache" if (hits := _hit_percent(loader)) else ""


def _hit_percent(loader: stoker.DataLoader) -> float:
    found = re.search(r"([\d.]+)% hits", str(loader.explain()))
    return float(found[1]) if found else 0
