"""Shared memory mappings, through which a write would reach a file or another process."""

import contextlib
import ctypes
import gc
import io
import mmap
import os
import re
import sys
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import torch

from stoker.system.facilities import has_proc

# These are the same on Linux and macOS.
_MAP_SHARED, _MAP_PRIVATE, _MAP_FIXED, _PROT_READ, _PROT_WRITE = 1, 2, 0x10, 1, 2
_MAP_NORESERVE, _MAP_ANONYMOUS = (0x40, 0x1000) if sys.platform == "darwin" else (0x4000, 0x20)
# The arguments of `mmap.mmap` after the descriptor and the length.
_MMAP_ARGUMENTS = (
    ("tagname", "access", "offset")
    if sys.platform == "win32"
    else ("flags", "prot", "access", "offset")
)
# Each probe makes its own copy of up to this much shared memory.
_MOST_MEMORY_COPIED = 256 << 20
_MADV_WIPEONFORK, _MADV_KEEPONFORK = 18, 19
_HOLDERS = (mmap.mmap, np.memmap, torch.Tensor, torch.UntypedStorage, io.FileIO)

# The open file descriptors, by number.
Descriptors = dict[int, os.stat_result]


class SharedMapping(NamedTuple):
    """A shared, writable mapping, in whole pages."""

    begin: int
    end: int
    # What is mapped, as far as that is known: a path, a place in it, and its device and inode.
    name: str = ""
    offset: int = 0
    file: tuple[int, int] | None = None


def _parse_maps(lines: Iterable[bytes]) -> list[SharedMapping]:
    """The mappings in the lines of /proc/self/maps, without those of devices."""
    found: list[SharedMapping] = []
    for line in lines:
        mapping, access, offset, device, inode, *rest = line.split(None, 5)
        if access[1::2] != b"ws":
            continue
        name = os.fsdecode(b"".join(rest).strip())
        is_device = name.startswith("/dev/") and not name.startswith(("/dev/shm/", "/dev/zero"))
        if sys.platform != "win32" and name.startswith(("/", "[anon_shmem")) and not is_device:
            begin, end = (int(address, 16) for address in mapping.split(b"-"))
            major, minor = (int(part, 16) for part in device.split(b":"))
            file = os.makedev(major, minor), int(inode)
            found.append(SharedMapping(begin, end, name, int(offset, 16), file))
    return found


def _find_holders() -> list[Any]:
    """Every object in this process that may hold a mapping or a descriptor."""
    is_frozen = gc.get_freeze_count() > 0
    gc.unfreeze()
    objects = gc.get_objects()
    if is_frozen:
        gc.freeze()
    kinds = {kind for kind in set(map(type, objects)) if issubclass(kind, _HOLDERS)}
    return [item for item in objects if type(item) in kinds]


def _mappings_held_by(objects: list[Any]) -> list[SharedMapping]:
    """The mappings of Python's and torch's objects, without overlaps."""
    names = {
        id(vars(item).get("_mmap")): os.fspath(vars(item).get("filename") or "")
        for item in objects
        if issubclass(type(item), np.memmap)
    }
    found = (_mapping_of(item, names) for item in objects)
    mappings: list[SharedMapping] = []
    for mapping in sorted(filter(None, found), key=lambda s: (s.begin, -s.end, not s.name)):
        if not mappings or mapping.begin >= mappings[-1].end:
            mappings.append(mapping)
        elif mapping.end > mappings[-1].end:
            mappings.append(SharedMapping(mappings[-1].end, mapping.end))
    return mappings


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


def _mapping_of(item: Any, names: dict[int, str]) -> SharedMapping | None:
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
        # An mmap reveals its offset and access only in its repr.
        facts = dict(re.findall(r"(\w+)=(\w+)", mmap.mmap.__repr__(item)))
        mapping = SharedMapping(begin, end, names.get(id(item), ""), int(facts["offset"]))
        return None if facts["access"] == "ACCESS_COPY" else mapping
    if storage.is_shared():
        return SharedMapping(begin, end, storage.filename or "")
    # It may be a slice of a mapped file, as torch.load(mmap=True) gives.
    return SharedMapping(begin, end) if not storage.resizable() and _is_mapped(begin) else None


def _is_mapped(page: int) -> bool:
    """Whether a page belongs to a mapped file or to shared memory.

    Linux refuses this advice for all but ordinary memory. It is taken back at once.
    """
    if sys.platform != "linux":
        return False
    advise, place = ctypes.CDLL(None).madvise, (ctypes.c_void_p(page), ctypes.c_size_t(1))
    if advise(*place, _MADV_WIPEONFORK):
        return True
    advise(*place, _MADV_KEEPONFORK)
    return False


def holders_to_search() -> list[Any] | None:
    """The objects to search for mappings, or None if /proc lists them.

    Finding the objects is slow, so it is done once, before any fork.
    """
    return None if has_proc() else _find_holders()


def find_shared_mappings(holders: list[Any] | None) -> list[SharedMapping]:
    if holders is not None:
        return _mappings_held_by(holders)
    with open("/proc/self/maps", "rb") as maps:
        return _parse_maps(maps)


def privatise_mappings(mappings: list[SharedMapping], descriptors: Descriptors) -> bool:
    """Maps each privately at its own address. Returns False if some were only made read-only."""
    numbers = {file_identity(status): number for number, status in descriptors.items()}
    room, has_all = _MOST_MEMORY_COPIED, True
    for mapping in sorted(mappings, key=lambda mapping: mapping.end - mapping.begin):
        size = mapping.end - mapping.begin
        number = numbers.get(mapping.file) if mapping.file else None
        if is_lock_table(mapping.name) or (number is not None and _map_privately(mapping, number)):
            continue
        if os.path.isfile(mapping.name):
            with contextlib.suppress(OSError), open(mapping.name, "rb") as file:
                if _map_privately(mapping, file.fileno()):
                    continue
        if size <= room:
            contents = ctypes.string_at(mapping.begin, size)
            if _map_privately(mapping._replace(offset=0), -1):
                ctypes.memmove(mapping.begin, contents, size)
                room -= size
                continue
        protect = ctypes.CDLL(None, use_errno=True).mprotect
        if protect(ctypes.c_void_p(mapping.begin), ctypes.c_size_t(size), _PROT_READ):
            raise OSError(ctypes.get_errno(), "shared memory could not be made read-only")
        has_all = False
    return has_all


def _map_privately(mapping: SharedMapping, descriptor: int) -> bool:
    # Python's mmap cannot be told an address.
    call = ctypes.CDLL(None).mmap
    call.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64]
    call.restype = ctypes.c_void_p
    flags = _MAP_PRIVATE | _MAP_FIXED | _MAP_NORESERVE
    flags |= _MAP_ANONYMOUS if descriptor < 0 else 0
    access, size = _PROT_READ | _PROT_WRITE, mapping.end - mapping.begin
    return bool(
        call(mapping.begin, size, access, flags, descriptor, mapping.offset) == mapping.begin
    )


def copy_on_write(arguments: tuple[Any, ...], keywords: dict[str, Any]) -> dict[str, Any]:
    """Changes what `mmap.mmap` is given after the length, so that no write reaches the file."""
    options = dict(zip(_MMAP_ARGUMENTS, arguments, strict=False)) | keywords
    access = options.get("access", mmap.ACCESS_DEFAULT)
    if access == mmap.ACCESS_DEFAULT and sys.platform != "win32":
        if options.get("prot", _PROT_WRITE) & _PROT_WRITE:
            options["flags"] = options.get("flags", 0) & ~_MAP_SHARED | _MAP_PRIVATE
    elif access in (mmap.ACCESS_DEFAULT, mmap.ACCESS_WRITE):
        options["access"] = mmap.ACCESS_COPY
    return options


def file_identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


def is_lock_table(name: str) -> bool:
    """Whether a database coordinates its processes through this file, which must stay shared."""
    database, _, ending = name.rpartition("-")
    return name.endswith("/lock.mdb") or (ending in ("shm", "lock") and os.path.isfile(database))
