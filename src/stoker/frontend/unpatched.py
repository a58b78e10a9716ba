"""Tells torch's and torchvision's own code from code that only has their names."""

import os
from collections.abc import Iterable
from types import FunctionType, ModuleType

import torch
import torchvision
from torch.nn.modules import module as torch_module

from stoker.io import sources


def package_folders(*packages: ModuleType) -> tuple[str, ...]:
    """The packages' folders, each ending in a separator, for matching where code was compiled."""
    return tuple(os.path.dirname(package.__file__ or "") + os.sep for package in packages)


_LIBRARY_FOLDERS = package_folders(torch, torchvision, sources)


def is_unpatched(function: object) -> bool:
    """Whether it was compiled in torch, torchvision or stoker's io/sources.

    `functools.wraps` can disguise a function's name and module, but not that.
    """
    function = getattr(function, "__func__", function)
    return isinstance(function, FunctionType) and function.__code__.co_filename.startswith(
        _LIBRARY_FOLDERS
    )


def find_replaced_method(instance: object, names: Iterable[str]) -> str | None:
    """The first of these methods that somebody has replaced, on the instance or its class."""
    for name in names:
        method = getattr(type(instance), name, None)
        if name in vars(instance) or (method is not None and not is_unpatched(method)):
            return name
    return None


def has_hooks(instance: object) -> bool:
    return isinstance(instance, torch.nn.Module) and bool(
        instance._forward_hooks
        or instance._forward_pre_hooks
        or instance._compiled_call_impl
        or torch_module._global_forward_hooks
        or torch_module._global_forward_pre_hooks
    )


def has_plain_fields(instance: object, names: Iterable[str]) -> bool:
    """Whether reading these attributes gives what is stored and runs no code."""
    kind = type(instance)
    return kind.__getattribute__ is object.__getattribute__ and all(
        name in vars(instance) and not hasattr(getattr(kind, name, None), "__set__")
        for name in names
    )


def has_own_batch_fetch(dataset: object) -> bool:
    """Whether torch would hand whole batches to a `__getitems__` of the user's."""
    fetch = getattr(dataset, "__getitems__", None)
    if getattr(fetch, "__func__", None) is torch.utils.data.Subset.__getitems__:
        return not is_unpatched(fetch) or has_own_batch_fetch(getattr(fetch, "__self__").dataset)  # noqa: B009
    return bool(fetch)
