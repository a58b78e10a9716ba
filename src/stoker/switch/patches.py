"""All that the switch changes in torch: one method of the loader, and a few added ones."""

import functools
import warnings
from importlib import import_module
from types import ModuleType
from typing import Any

from stoker.runtime import summary
from stoker.switch.obstacles import find_obstacle, is_inner_loader

_TOOLS = "explain", "peek", "profile", "schedule", "show"


def patch_torch(dataloader: ModuleType) -> None:
    torchs_get_iterator = dataloader.DataLoader._get_iterator

    @functools.wraps(torchs_get_iterator)
    def _get_iterator(self: Any) -> Any:
        if is_inner_loader():
            return torchs_get_iterator(self)
        if obstacle := _why_not_switched(self, torchs_get_iterator):
            iterator = torchs_get_iterator(self)
            summary.note_unswitched(self, obstacle)
            return iterator
        from stoker.switch.iterator import SwitchedIterator

        return SwitchedIterator(self)

    dataloader.DataLoader._get_iterator = _get_iterator
    for name in _TOOLS:
        setattr(dataloader.DataLoader, name, _Tool(name, torchs_get_iterator))
    if summary.is_wanted():
        _watch_iterators(dataloader._BaseDataLoaderIter)


class _Tool:
    """A method of the hidden loader. An attribute of the same name goes before it."""

    def __init__(self, name: str, torchs_get_iterator: Any) -> None:
        self._name = name
        self._torchs_get_iterator = torchs_get_iterator

    def __get__(self, loader: Any, owner: type | None = None) -> Any:
        if loader is None:
            return self
        # A wrapper such as Accelerate's has no such attribute, and its __getattr__ takes over.
        if "_dataset_kind" not in vars(loader):
            raise AttributeError(f"{type(loader).__name__!r} has no attribute {self._name!r}")
        if obstacle := _why_not_switched(loader, self._torchs_get_iterator):
            raise AttributeError(f"this loader stays torch's, so has no {self._name}: {obstacle}.")
        from stoker.switch.loaders import hidden_loader_of

        return getattr(hidden_loader_of(loader), self._name)


def _watch_iterators(base: Any) -> None:
    """Shows the summary the loaders that make iterators of their own, such as torchdata's."""
    torchs_init = base.__init__

    @functools.wraps(torchs_init)
    def __init__(self: Any, loader: Any) -> None:
        torchs_init(self, loader)
        if not is_inner_loader():
            summary.note_unswitched(loader, "it makes an iterator of its own")

    base.__init__ = __init__


def _why_not_switched(loader: Any, torchs_get_iterator: Any) -> str | None:
    if obstacle := find_obstacle(loader, torchs_get_iterator):
        return obstacle
    if failure := _import_stoker():
        return f"stoker cannot be imported ({failure})"
    from stoker.switch.loaders import needs_workers

    if loader.num_workers and not loader.in_order and needs_workers(loader):
        return "it has in_order=False, and stoker's workers would deliver in order"
    return None


@functools.cache
def _import_stoker() -> str | None:
    """Returns what went wrong. The program did not ask for this, so must not suffer from it."""
    try:
        with warnings.catch_warnings(action="ignore"):
            import_module("stoker.switch.iterator")
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return None
