"""Which loaders must stay torch's, and why."""

import os
import sys
from collections.abc import Iterator
from types import CodeType, FrameType, FunctionType
from typing import Any

# The state of torch's iterators that stoker's has no counterpart for.
ITERATOR_INTERNALS = frozenset(
    (
        "_base_seed",
        "_data_queue",
        "_dataset_fetcher",
        "_index_queues",
        "_next_data",
        "_next_index",
        "_pin_memory_thread",
        "_rcvd_idx",
        "_sampler_iter",
        "_send_idx",
        "_task_info",
        "_tasks_outstanding",
        "_try_put_index",
        "_worker_result_queue",
        "_workers_status",
    )
)
# The code that stoker's passes would skip, by its place in torch.utils.data.dataloader.
_SKIPPED_CODE = (
    "_BaseDataLoaderIter.__next__",
    "_BaseDataLoaderIter._next_index",
    "_SingleProcessDataLoaderIter.__init__",
    "_SingleProcessDataLoaderIter.__next__",
    "_SingleProcessDataLoaderIter._next_data",
    "_DatasetKind.create_fetcher",
    "_MultiProcessingDataLoaderIter.__init__",
    "_MultiProcessingDataLoaderIter.__next__",
    "_MultiProcessingDataLoaderIter._next_data",
    "_utils.fetch._MapDatasetFetcher.fetch",
    "_utils.fetch._IterableDatasetFetcher.fetch",
    "_utils.worker._worker_loop",
)
# The loop's own function is among this many callers, below any framework's wrappers.
_NEAREST_CALLERS = 8


def is_inner_loader() -> bool:
    """Whether the loader that is being iterated is stoker's own, or a part of some dataset."""
    if sys.modules["torch.utils.data"].get_worker_info() is not None:
        return True
    return is_called_from("stoker.runtime.", "stoker.tools.")


def is_called_from(*modules: str) -> bool:
    return any(str(frame.f_globals.get("__name__")).startswith(modules) for frame in _callers())


def find_obstacle(loader: Any, torchs_get_iterator: Any) -> str | None:
    """Returns why stoker cannot safely run the pass that the caller asks for, if it cannot."""
    import torch.utils.data as data

    if isinstance(loader.dataset, data.IterDataPipe | data.MapDataPipe):
        return "its dataset is a DataPipe, which torch itself shards and seeds"
    if not _is_torchs(torchs_get_iterator):
        return "torch's DataLoader._get_iterator has been replaced"
    for path in _SKIPPED_CODE:
        found: Any = data.dataloader
        for name in path.split("."):
            found = getattr(found, name, None)
        if not _is_torchs(found):
            return f"torch's {path} has been replaced"
    for name in ("_index_sampler", "_auto_collation"):
        if getattr(type(loader), name) is not getattr(data.DataLoader, name):
            return f"its class has its own {name}"
    for code in _code_around(loader):
        if used := ITERATOR_INTERNALS.intersection(code.co_names):
            return f"{code.co_qualname} uses {min(used)}, which only torch's iterator has"
    return None


def _is_torchs(function: object) -> bool:
    folder = os.path.dirname(sys.modules["torch.utils.data"].__file__ or "")
    return isinstance(function, FunctionType) and function.__code__.co_filename.startswith(folder)


def _code_around(loader: object) -> Iterator[CodeType]:
    """The code that is likely to get the iterator: the loader's methods, and the callers."""
    for kind in type(loader).__mro__:
        functions = (getattr(member, "fget", member) for member in vars(kind).values())
        yield from (own.__code__ for own in functions if isinstance(own, FunctionType))
    for _, frame in zip(range(_NEAREST_CALLERS), _callers(), strict=False):
        yield frame.f_code


def _callers() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if not str(frame.f_globals.get("__name__")).startswith("stoker.switch"):
            yield frame
        frame = frame.f_back
