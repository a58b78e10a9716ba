"""The runner for where a fork cannot work: tasks run in this process, on a copy of the data."""

import contextlib
import copy
import gc
import io
import logging
import mmap
import sys
import time
import warnings
from collections.abc import Iterator
from functools import cache
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

import numpy as np
import torch

from stoker.rng.generators import RngSnapshot
from stoker.runtime.dry_run import preserve_states
from stoker.system.mappings import (
    find_shared_mappings,
    holders_to_search,
    memory_of,
)
from stoker.tools.doctor.isolation.write_guard import WriteGuard, WriteRefused
from stoker.tools.doctor.reader import LoaderReader, describe_error
from stoker.tools.doctor.tasks import OUT_OF_TIME, ProbeTask, TaskResult
from stoker.tools.inspect.dataset import generators_in, global_generators, objects_in

_MOST_BYTES = 1 << 30
_LOADER_ATTRIBUTES = ("dataset", "sampler", "batch_sampler", "collate_fn", "batch_transform")

# These packages' code is large, and keeps none of the user's data in its globals.
_LIBRARIES = (sys.stdlib_module_names - {"__main__"}) | {
    *("stoker", "torch", "torchvision", "numpy", "PIL", "cv2", "scipy", "pandas", "pyarrow"),
    *("albumentations", "timm", "kornia", "transformers", "accelerate", "fsspec"),
}
# These packages' objects write through descriptors that Python does not see.
_DATABASES = ("sqlite3", "h5py", "tables", "netCDF4", "lmdb", "_dbm", "_gdbm")
_HOLD_MEMORY = (np.ndarray, torch.Tensor, torch.UntypedStorage, mmap.mmap)
_NOT_ENTERED = (logging.Logger, logging.Handler, FrameType, torch.utils.data.DataLoader)
_PLAIN = frozenset({str, bytes, int, float, bool, type(None), CodeType})


class _OutOfTime(BaseException):
    pass


def run_inline(tasks: list[ProbeTask], seconds: float) -> dict[ProbeTask, TaskResult]:
    # Copying is guarded too, since a dataset's __setstate__ may map its files again.
    with WriteGuard().installed(is_sandboxed=False):
        return _run_on_copies(tasks, time.monotonic() + seconds)


def _run_on_copies(tasks: list[ProbeTask], deadline: float) -> dict[ProbeTask, TaskResult]:
    readers = list(dict.fromkeys(reader for task in tasks for reader in task.readers))
    roots = [(name, getattr(p.loader, name, None)) for p in readers for name in _LOADER_ATTRIBUTES]
    arrays = [x for _, x in objects_in(*roots) if isinstance(x, np.ndarray | torch.Tensor)]
    # With one memo, the copies share whatever the loaders share.
    memo: dict[int, Any] = {id(x): x for x in global_generators().values()}
    try:
        if (size := sum(array.nbytes for array in arrays)) > _MOST_BYTES:
            raise MemoryError(f"it holds {size / 1e9:.1f} GB of arrays")
        copied = {reader: _copy_reader(reader, memo) for reader in readers}
        # A copy's functions still refer to the arrays and generators of their module or closure.
        used = [getattr(d.loader, n, None) for d in copied.values() for n in _LOADER_ATTRIBUTES]
        if hazard := find_hazard(*used):
            reason = f"its code reaches {hazard}, which only a forked process can protect"
            return {task: TaskResult(stop_reason=reason) for task in tasks}
        backups = [(array, copy.deepcopy(array)) for array in arrays if id(array) not in memo]
    except (Exception, WriteRefused) as error:
        reason = f"the data could not be copied ({describe_error(error)})"
        return {task: TaskResult(stop_reason=reason) for task in tasks}
    by_task = {}
    with _silence_and_restore(list(generators_in(*roots).values()), backups):
        for number, task in enumerate(tasks):
            # Most probes need far less than an even share.
            share = (deadline - time.monotonic()) * min(1, 3 / (len(tasks) - number))
            copies = tuple(copied[reader] for reader in task.readers)
            by_task[task] = _run_task(ProbeTask(task.probe, copies), share)
    return by_task


def _copy_reader(reader: LoaderReader, memo: dict[int, Any]) -> LoaderReader:
    loader = object.__new__(type(reader.loader))
    vars(loader).update(vars(reader.loader))
    for name in vars(loader).keys() & set(_LOADER_ATTRIBUTES):
        vars(loader)[name] = copy.deepcopy(vars(loader)[name], memo)
    duplicate = LoaderReader(reader.name, loader)
    duplicate.is_forked = False
    return duplicate


@contextlib.contextmanager
def _silence_and_restore(generators: list[Any], backups: list[tuple[Any, Any]]) -> Iterator[None]:
    """Hides output, and afterwards restores the generators and arrays that copies still share."""
    devices = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    with (
        RngSnapshot(),
        preserve_states(generators),
        torch.random.fork_rng(devices),
        contextlib.redirect_stdout(io.StringIO()),
        contextlib.redirect_stderr(io.StringIO()),
        warnings.catch_warnings(action="ignore"),
    ):
        try:
            yield
        finally:
            for array, backup in backups:
                # An array that cannot be compared or written was not changed in place either.
                with contextlib.suppress(ValueError, RuntimeError):
                    if (array != backup).any():
                        array[...] = backup


def _run_task(task: ProbeTask, seconds: float) -> TaskResult:
    deadline, result = time.monotonic() + seconds, TaskResult()

    def check_deadline(_: str | None = None) -> None:
        if time.monotonic() > deadline:
            raise _OutOfTime

    for reader in task.readers:
        reader.announce = lambda location: check_deadline() if location else None
    try:
        with contextlib.closing(task.run()) as records:
            for record in records:
                result.add(record)
                check_deadline()
    except _OutOfTime:
        result.stop_reason = OUT_OF_TIME
    except WriteRefused:
        result.stop_reason = (
            "its code writes to an open file, which only a forked process can protect"
        )
    return result


def find_hazard(*roots: Any) -> str | None:
    """Describes a writable file or shared memory that these objects or their code refer to.

    None of that code runs.
    """
    mappings = cache(lambda: find_shared_mappings(holders_to_search()))
    for item in _walk(roots):
        kind = type(item)
        if kind is io.FileIO and not item.closed and item.writable() and item.fileno() > 2:
            return "a file that is open for writing"
        if str(kind.__module__).partition(".")[0] in _DATABASES:
            return f"an open {kind.__module__}.{kind.__name__}"
        if issubclass(kind, _HOLD_MEMORY) and _may_be_shared(item):
            address, size = memory_of(item) or (0, 0)
            if size and any(mapping.begin <= address < mapping.end for mapping in mappings()):
                return "a writable memory map or shared memory"
    return None


def _may_be_shared(item: Any) -> bool:
    return not (issubclass(type(item), np.ndarray) and item.flags.owndata)


def _walk(roots: tuple[Any, ...]) -> Iterator[Any]:
    waiting = list(roots)
    seen = {id(item): item for item in (*roots, sys.stdout, sys.stderr)}
    while waiting:
        yield (item := waiting.pop())
        for member in _referents(item):
            if type(member) not in _PLAIN and id(member) not in seen:
                seen[id(member)] = member
                waiting.append(member)


def _referents(item: Any) -> list[Any]:
    kind = type(item)
    if kind is FunctionType:
        own = [item.__closure__, item.__defaults__, item.__kwdefaults__, vars(item)]
        return own + (_globals_used_by(item) if _is_users_module(item.__module__) else [])
    if issubclass(kind, type):
        return [*vars(item).values(), *item.__bases__] if _is_users_module(item.__module__) else []
    if issubclass(kind, (ModuleType, *_NOT_ENTERED)):
        return []
    if issubclass(kind, np.ndarray) and item.dtype == object:
        return list(np.asarray(item).flat)
    return [kind, *gc.get_referents(item)]


def _globals_used_by(function: FunctionType) -> list[Any]:
    """The globals that a function names, including those in the user's other modules."""
    codes, names = [function.__code__], set[str]()
    while codes:
        names.update((code := codes.pop()).co_names)
        codes += [constant for constant in code.co_consts if type(constant) is CodeType]
    # A function may import a module by itself.
    spaces, found = [function.__globals__, sys.modules], {}
    while spaces:
        space = spaces.pop()
        for value in (space[name] for name in names if name in space):
            if (
                id(value) not in found
                and type(value) is ModuleType
                and _is_users_module(value.__name__)
            ):
                spaces.append(vars(value))
            found[id(value)] = value
    return list(found.values())


def _is_users_module(module: Any) -> bool:
    """An installed package counts too, as a dataset may come from one."""
    return str(module).partition(".")[0] not in _LIBRARIES
