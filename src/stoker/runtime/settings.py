"""Checks a loader's arguments, and reads them into the frozen values that a pass runs on."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from torch.utils import data

from stoker.cache.settings import CacheSettings
from stoker.errors import check_optional_integer
from stoker.frontend.torchvision.transforms import name_of
from stoker.order.ordering import Ordering
from stoker.plan import Destination, PlanOptions
from stoker.plan.worker_init import only_seeds
from stoker.runtime.executors.iterable import Batching
from stoker.runtime.workers.pool import WorkerSettings
from stoker.system import resources

# The arguments that stoker adds to torch's, by name. The user may assign new values at any time,
# so they are checked whenever they are read.
Options = Mapping[str, Any]


@dataclass(frozen=True)
class LoaderSettings:
    """A loader's attributes at the start of a pass."""

    ordering: Ordering
    plan_options: PlanOptions
    cache: CacheSettings
    workers: WorkerSettings
    batching: Batching
    # The length that an iterable dataset reported, if `len(loader)` has asked for it.
    reported_length: int | None

    @classmethod
    def read(
        cls, loader: data.DataLoader[Any], options: Options, ordering: Ordering
    ) -> "LoaderSettings":
        workers = WorkerSettings(
            loader.num_workers,
            (loader.prefetch_factor or 2) if loader.num_workers else None,
            loader.persistent_workers,
            loader.pin_memory,
            loader.timeout,
            loader.multiprocessing_context,
            loader.worker_init_fn,
        )
        shuffle = True if ordering.buffer else None
        return cls(
            ordering,
            read_plan_options(loader, options),
            read_cache_settings(options),
            workers,
            Batching(loader.batch_size, loader.drop_last, loader.collate_fn, shuffle),
            loader._IterableDataset_len_called,
        )


def read_ordering(loader: data.DataLoader[Any], options: Options, own_sampler: Any) -> Ordering:
    seed = check_optional_integer("seed", options["seed"])
    is_buffered = bool(options.get("shuffle")) and shuffles_through_buffer(loader.dataset)
    skips_errors = _skips_errors(loader, options)
    return Ordering.of(loader, own_sampler, seed, options["shard"], is_buffered, skips_errors)


def read_plan_options(loader: data.DataLoader[Any], options: Options) -> PlanOptions:
    threads = check_optional_integer("threads", options["threads"], lowest=1)
    return PlanOptions(
        loader.collate_fn,
        loader._auto_collation,
        threads or resources.cpu_share(),
        loader.num_workers,
        _skips_errors(loader, options),
        _read_destination(options),
        None if only_seeds(loader.worker_init_fn) else name_of(loader.worker_init_fn),
    )


def read_cache_settings(options: Options) -> CacheSettings:
    return CacheSettings.of(options["cache"], options["cache_dir"])


def check_cache_and_device(options: Options) -> None:
    """Reports a mistake when the loader is made, and not only at its first batch."""
    folder = read_cache_settings(options).folder
    if folder is not None and os.path.isfile(folder):
        raise ValueError(f"cache_dir={str(folder)!r} is a file. Name a folder.")
    _read_destination(options)


def check_worker_arguments(loader: data.DataLoader[Any]) -> None:
    """torch reports these two mistakes on iteration as well, and with this type."""
    if loader.timeout and not loader.num_workers:
        raise AssertionError(f"timeout={loader.timeout} needs num_workers of 1 or more.")
    if loader.num_workers and loader.prefetch_factor == 0:
        raise AssertionError("prefetch_factor must be 1 or more, but is 0.")


def shuffles_through_buffer(dataset: object) -> bool:
    """Whether `shuffle=True` means a shuffle buffer. torch itself shuffles a DataPipe."""
    return isinstance(dataset, data.IterableDataset) and not isinstance(dataset, data.IterDataPipe)


def _skips_errors(loader: data.DataLoader[Any], options: Options) -> bool:
    on_error: str = options["on_error"]
    if on_error not in ("raise", "skip"):
        raise ValueError(f'on_error must be "raise" or "skip", but got {on_error!r}.')
    if on_error == "skip" and isinstance(loader.dataset, data.IterableDataset):
        raise ValueError(
            'on_error="skip" needs a dataset with indices: an iterable cannot go on after an '
            "error. Catch the error inside its __iter__."
        )
    return on_error == "skip"


def _read_destination(options: Options) -> Destination | None:
    may_keep = read_cache_settings(options).budget != 0
    return Destination.of(
        options["device"], options["memory_format"], options["batch_transform"], may_keep
    )
