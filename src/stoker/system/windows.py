"""What stoker needs of the Windows API. Only Windows imports this."""

import _winapi
import ctypes
import functools
import mmap
import msvcrt
import os
import secrets
import sys
from ctypes import wintypes
from multiprocessing import context, reduction
from pathlib import Path
from typing import Any

assert sys.platform == "win32"

_SHARE_ALL = 7
_CREATE_NEW = 1
# FILE_FLAG_OPEN_REPARSE_POINT opens a link itself, and not the file that it leads to.
_NO_FOLLOW = 0x200000
_INVALID_HANDLE = wintypes.HANDLE(-1).value
_INVALID_SIZE = 0xFFFFFFFF
# Full access for the owner, the system and administrators, and none inherited from the folder.
_OWNER_ONLY = "D:P(A;;FA;;;OW)(A;;FA;;;SY)(A;;FA;;;BA)"


class _SecurityAttributes(ctypes.Structure):
    _fields_ = (
        ("length", wintypes.DWORD),
        ("descriptor", wintypes.LPVOID),
        ("is_inherited", wintypes.BOOL),
    )


_kernel = ctypes.WinDLL("kernel32", use_last_error=True)
_kernel.CreateFileW.restype = wintypes.HANDLE
_kernel.GetCompressedFileSizeW.restype = wintypes.DWORD


def open_file(path: Path, is_writable: bool) -> int:
    """Unlike `os.open`, it lets other processes rename and delete the file meanwhile."""
    access = _winapi.GENERIC_READ | (_winapi.GENERIC_WRITE if is_writable else 0)
    return _open(path, access, None, _winapi.OPEN_EXISTING)


def create_private_file(path: Path) -> int:
    """Windows ignores a new file's mode, and would let in everybody who may enter the folder."""
    return _open(path, _winapi.GENERIC_WRITE, ctypes.byref(_owner_only()), _CREATE_NEW)


def _open(path: Path, access: int, security: Any, creation: int) -> int:
    handle = _kernel.CreateFileW(
        os.fspath(path), wintypes.DWORD(access), _SHARE_ALL, security, creation, _NO_FOLLOW, None
    )
    if handle == _INVALID_HANDLE:
        raise _last_error(path)
    return msvcrt.open_osfhandle(handle, os.O_NOINHERIT)


@functools.cache
def _owner_only() -> _SecurityAttributes:
    security = ctypes.WinDLL("advapi32", use_last_error=True)
    parse, parsed = security.ConvertStringSecurityDescriptorToSecurityDescriptorW, wintypes.LPVOID()
    if not parse(_OWNER_ONLY, 1, ctypes.byref(parsed), None):
        raise ctypes.WinError(ctypes.get_last_error())
    return _SecurityAttributes(ctypes.sizeof(_SecurityAttributes), parsed, False)


def allocated_bytes(path: Path) -> int:
    """The room that a file takes, without its holes."""
    high = wintypes.DWORD()
    ctypes.set_last_error(0)
    low: int = _kernel.GetCompressedFileSizeW(os.fspath(path), ctypes.byref(high))
    if low == _INVALID_SIZE and ctypes.get_last_error():
        raise _last_error(path)
    return high.value << 32 | low


def _last_error(path: Path) -> OSError:
    code = ctypes.get_last_error()
    return OSError(0, ctypes.FormatError(code), os.fspath(path), code)


class SentFile:
    """Takes an open file to another process, as `reduction.DupFd` does elsewhere."""

    def __init__(self, descriptor: int) -> None:
        access = _winapi.FILE_GENERIC_READ | _winapi.FILE_GENERIC_WRITE
        # A process that is being started gets its copy at once, which then ends with it.
        child = getattr(context.get_spawning_popen(), "pid", None)
        self._handle = reduction.DupHandle(msvcrt.get_osfhandle(descriptor), access, child)

    def detach(self) -> int:
        return msvcrt.open_osfhandle(self._handle.detach(), os.O_NOINHERIT)


def create_section(size: int) -> tuple[mmap.mmap, str]:
    """Shared memory, and its name. It is this user's alone, and goes with its last mapping."""
    name = f"stoker-{secrets.token_hex(16)}"
    return mmap.mmap(-1, size, tagname=name), name


def open_section(name: str, size: int) -> mmap.mmap:
    # If its maker has died, mmap alone would silently make a new one that is full of zeros.
    handle = _winapi.OpenFileMapping(_winapi.FILE_MAP_READ, False, name)
    try:
        return mmap.mmap(-1, size, tagname=name)
    finally:
        _winapi.CloseHandle(handle)
