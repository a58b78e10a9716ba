"""Finding the memory through which a write would reach a file or another process."""

import contextlib
import ctypes
import gc
import io
import mmap
import os
import re
import sys
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch

_MADV_WIPEONFORK, _MADV_KEEPONFORK = 18, 19
_HOLDERS = (mmap.mmap, np.memmap, torch.Tensor, torch.UntypedStorage, io.FileIO)


class Span(NamedTuple):
    """A shared, writable mapping, in whole pages."""

    begin: int
    end: int
    # What is mapped, as far as that is known: a path, a place in it, and its device and inode.
    name: str = ""
    offset: int = 0
    file: tuple[int, int] | None = None


def spans_listed(lines: Iterable[bytes]) -> Iterator[Span]:
    """From a process's maps in /proc. Devices are left out."""
    for line in lines:
        span, access, offset, device, inode, *rest = line.split(None, 5)
        if access[1::2] != b"ws":
            continue
        name = os.fsdecode(b"".join(rest).strip())
        is_device = name.startswith("/dev/") and not name.startswith(("/dev/shm/", "/dev/zero"))
        if name.startswith(("/", "[anon_shmem")) and not is_device:
            begin, end = (int(address, 16) for address in span.split(b"-"))
            major, minor = (int(part, 16) for part in device.split(b":"))
            yield Span(begin, end, name, int(offset, 16), (os.makedev(major, minor), int(inode)))


def all_holders() -> list[Any]:
    """Every object in this process that may hold a mapping or a descriptor."""
    is_frozen = gc.get_freeze_count() > 0
    gc.unfreeze()
    objects = gc.get_objects()
    if is_frozen:
        gc.freeze()
    kinds = {kind for kind in set(map(type, objects)) if issubclass(kind, _HOLDERS)}
    return [item for item in objects if type(item) in kinds]


def spans_held(objects: list[Any]) -> list[Span]:
    """Those of Python's and torch's objects. One that lies within another is left out."""
    names = {
        id(vars(item).get("_mmap")): os.fspath(vars(item).get("filename") or "")
        for item in objects
        if issubclass(type(item), np.memmap)
    }
    found = (_span_of(item, names) for item in objects)
    spans: list[Span] = []
    for span in sorted(filter(None, found), key=lambda s: (s.begin, -s.end, not s.name)):
        if not spans or span.begin >= spans[-1].end:
            spans.append(span)
        elif span.end > spans[-1].end:
            spans.append(Span(spans[-1].end, span.end))
    return spans


def memory_of(item: Any) -> tuple[int, int] | None:
    """The address and the size of what an array, a tensor or a mapping can write to."""
    kind = type(item)
    # Closed mappings and tensors without a storage have none.
    with contextlib.suppress(ValueError, RuntimeError):
        if issubclass(kind, mmap.mmap):
            return memory_of(np.frombuffer(item, np.uint8))
        if issubclass(kind, np.ndarray):
            array = np.asarray(item)
            return (array.ctypes.data, array.nbytes) if array.flags.writeable else None
        if (storage := _storage_of(item)) is not None:
            return storage.data_ptr(), storage.nbytes()
    return None


def _storage_of(item: Any) -> torch.UntypedStorage | None:
    if issubclass(type(item), torch.Tensor):
        # A subclass would run its own code.
        with torch._C.DisableTorchFunction():
            item = torch.Tensor.untyped_storage(item)
    is_storage = issubclass(type(item), torch.UntypedStorage)
    return item if is_storage and item.device.type == "cpu" else None


def _span_of(item: Any, names: dict[int, str]) -> Span | None:
    if not issubclass(type(item), (mmap.mmap, torch.Tensor, torch.UntypedStorage)):
        return None
    address, size = memory_of(item) or (0, 0)
    if not (address and size):
        return None
    begin, end = (
        address - address % mmap.PAGESIZE,
        address + size + -(address + size) % mmap.PAGESIZE,
    )
    if (storage := _storage_of(item)) is None:
        # Only here does a mapping tell these.
        facts = dict(re.findall(r"(\w+)=(\w+)", mmap.mmap.__repr__(item)))
        span = Span(begin, end, names.get(id(item), ""), int(facts["offset"]))
        return None if facts["access"] == "ACCESS_COPY" else span
    if storage.is_shared():
        return Span(begin, end, storage.filename or "")
    # It may be a slice of a mapped file, as torch.load(mmap=True) gives.
    return Span(begin, end) if not storage.resizable() and _is_mapped(begin) else None


def _is_mapped(page: int) -> bool:
    """Linux refuses this advice for all but ordinary memory. It is taken back at once."""
    if sys.platform != "linux":
        return False
    advise, place = ctypes.CDLL(None).madvise, (ctypes.c_void_p(page), ctypes.c_size_t(1))
    if advise(*place, _MADV_WIPEONFORK):
        return True
    advise(*place, _MADV_KEEPONFORK)
    return False
