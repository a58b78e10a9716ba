"""Whether code that runs in the caller's process could write to a file or to shared memory."""

import gc
import io
import logging
import mmap
import sys
from collections.abc import Iterator
from functools import cache
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

import numpy as np
import torch

from stoker.tools.doctor.probing.seal import holders_to_search, shared_spans
from stoker.tools.doctor.probing.sharing import memory_of

# Their code is large, and keeps none of the user's data in its globals.
_LIBRARIES = (sys.stdlib_module_names - {"__main__"}) | {
    *("stoker", "torch", "torchvision", "numpy", "PIL", "cv2", "scipy", "pandas", "pyarrow"),
    *("albumentations", "timm", "kornia", "transformers", "accelerate", "fsspec"),
}
# Their objects write through descriptors that Python does not see.
_DATABASES = ("sqlite3", "h5py", "tables", "netCDF4", "lmdb", "_dbm", "_gdbm")
_HOLD_MEMORY = (np.ndarray, torch.Tensor, torch.UntypedStorage, mmap.mmap)
_NOT_ENTERED = (logging.Logger, logging.Handler, FrameType, torch.utils.data.DataLoader)
_PLAIN = frozenset({str, bytes, int, float, bool, type(None), CodeType})


def hazard_in(*roots: Any) -> str | None:
    """The first such thing that these objects or their code refer to. None of that code runs."""
    spans = cache(lambda: shared_spans(holders_to_search()))
    for item in _reachable(roots):
        kind = type(item)
        if kind is io.FileIO and not item.closed and item.writable() and item.fileno() > 2:
            return "a file that is open for writing"
        if str(kind.__module__).partition(".")[0] in _DATABASES:
            return f"an open {kind.__module__}.{kind.__name__}"
        if issubclass(kind, _HOLD_MEMORY) and _may_be_shared(item):
            address, size = memory_of(item) or (0, 0)
            if size and any(span.begin <= address < span.end for span in spans()):
                return "a writable memory map or shared memory"
    return None


def _may_be_shared(item: Any) -> bool:
    return not (issubclass(type(item), np.ndarray) and item.flags.owndata)


def _reachable(roots: tuple[Any, ...]) -> Iterator[Any]:
    waiting = list(roots)
    seen = {id(item): item for item in (*roots, sys.stdout, sys.stderr)}
    while waiting:
        yield (item := waiting.pop())
        for member in _members(item):
            if type(member) not in _PLAIN and id(member) not in seen:
                seen[id(member)] = member
                waiting.append(member)


def _members(item: Any) -> list[Any]:
    kind = type(item)
    if kind is FunctionType:
        own = [item.__closure__, item.__defaults__, item.__kwdefaults__, vars(item)]
        return own + (_named_by(item) if _is_users(item.__module__) else [])
    if issubclass(kind, type):
        return [*vars(item).values(), *item.__bases__] if _is_users(item.__module__) else []
    if issubclass(kind, (ModuleType, *_NOT_ENTERED)):
        return []
    if issubclass(kind, np.ndarray) and item.dtype == object:
        return list(np.asarray(item).flat)
    return [kind, *gc.get_referents(item)]


def _named_by(function: FunctionType) -> list[Any]:
    """Its globals, and what it may take from the user's other modules."""
    codes, names = [function.__code__], set[str]()
    while codes:
        names.update((code := codes.pop()).co_names)
        codes += [constant for constant in code.co_consts if type(constant) is CodeType]
    # A function may import a module by itself.
    spaces, found = [function.__globals__, sys.modules], {}
    while spaces:
        space = spaces.pop()
        for value in (space[name] for name in names if name in space):
            if id(value) not in found and type(value) is ModuleType and _is_users(value.__name__):
                spaces.append(vars(value))
            found[id(value)] = value
    return list(found.values())


def _is_users(module: Any) -> bool:
    """An installed package counts too, as a dataset may come from one."""
    return str(module).partition(".")[0] not in _LIBRARIES
