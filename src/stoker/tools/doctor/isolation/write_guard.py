"""Protecting the files that the user's code maps, or writes to by descriptor, while it runs."""

import builtins
import contextlib
import functools
import io
import mmap
import os
import stat
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch

from stoker.frontend.walk import HOOK_TARGET
from stoker.system.mappings import copy_on_write, file_identity

_WRITERS = ("write", "writev", "pwrite", "pwritev", "ftruncate")
_MAP = mmap.mmap


class WriteRefused(BaseException):
    """Ends a probe. It passes through the dataset's `except Exception`."""


class WriteGuard:
    """Makes new mappings of existing files private, and refuses writes to earlier descriptors.

    A file that the user's code creates is left alone, because a half-written cache would be trusted
    later.
    """

    def __init__(self) -> None:
        self._made: set[tuple[int, int]] = set()
        self._opened: set[int] = set()
        self._is_installed = False
        self._other_threads = set(threading.enumerate()) - {threading.current_thread()}

    @contextlib.contextmanager
    def installed(self, *, is_sandboxed: bool) -> Iterator[None]:
        """`is_sandboxed` says that earlier descriptors are already detached, and need no guard."""
        wrappers: list[tuple[Any, str, Callable[..., Any]]] = [
            (builtins, "open", self._open),
            (io, "open", self._open),
            (os, "open", self._open_descriptor),
            (torch, "from_file", self._from_file),
            (torch.UntypedStorage, "from_file", self._from_file),
        ]
        if not is_sandboxed:
            wrappers += [(os, name, self._write) for name in _WRITERS if hasattr(os, name)]
        with contextlib.ExitStack() as undo:
            # A module that is imported meanwhile may keep a wrapper for good.
            _patch(undo, self, "_is_installed", True)
            _patch(undo, mmap, "mmap", self._private_mmap())
            for owner, name, wrapper in wrappers:
                original = getattr(owner, name)
                wrapped = functools.wraps(original)(functools.partial(wrapper, original))
                vars(wrapped)[HOOK_TARGET] = original
                _patch(
                    undo, owner, name, staticmethod(wrapped) if isinstance(owner, type) else wrapped
                )
            yield

    def _protects(self, file: Any) -> bool:
        if not self._is_installed or threading.current_thread() in self._other_threads:
            return False
        try:
            status = os.stat(file)
        except (OSError, TypeError):
            return False
        # Workers hand their batches over in files without a name.
        is_named = stat.S_ISREG(status.st_mode) and status.st_nlink > 0
        return is_named and file_identity(status) not in self._made

    def _track(self, descriptor: int, is_made: bool) -> None:
        self._opened.add(descriptor)
        if is_made and self._is_installed:
            status = os.fstat(descriptor)
            self._made.add(file_identity(status))

    def _open(self, original: Any, file: Any, mode: str = "r", *rest: Any, **options: Any) -> Any:
        opened = original(file, mode, *rest, **options)
        if not isinstance(file, int) and set(mode) & set("wxa+"):
            self._track(opened.fileno(), not os.fstat(opened.fileno()).st_size)
        return opened

    def _open_descriptor(self, original: Any, *arguments: Any, **options: Any) -> int:
        descriptor: int = original(*arguments, **options)
        self._track(descriptor, not os.fstat(descriptor).st_size)
        return descriptor

    def _write(self, original: Any, descriptor: int, *arguments: Any) -> Any:
        if descriptor > 2 and descriptor not in self._opened and self._protects(descriptor):
            raise WriteRefused
        return original(descriptor, *arguments)

    def _from_file(
        self, original: Any, filename: Any, shared: Any = False, *rest: Any, **options: Any
    ) -> Any:
        is_new = not os.path.exists(filename)
        mapped = original(filename, bool(shared) and not self._protects(filename), *rest, **options)
        if is_new:
            status = os.stat(filename)
            self._made.add(file_identity(status))
        return mapped

    def _private_mmap(self) -> type:
        def make(kind: Any, fileno: int, length: int, *rest: Any, **options: Any) -> Any:
            if fileno >= 0 and self._protects(fileno):
                rest, options = (), copy_on_write(rest, options)
            return _MAP.__new__(kind, fileno, length, *rest, **options)

        return _AnyMap("mmap", (_MAP,), {"__new__": make})


class _AnyMap(type):
    """Mappings that were made earlier must still count as `mmap.mmap`."""

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, _MAP)

    def __subclasscheck__(cls, kind: type) -> bool:
        return issubclass(kind, _MAP)


def _patch(undo: contextlib.ExitStack, owner: Any, name: str, value: Any) -> None:
    if name in vars(owner):
        undo.callback(setattr, owner, name, vars(owner)[name])
    else:
        undo.callback(delattr, owner, name)
    setattr(owner, name, value)
