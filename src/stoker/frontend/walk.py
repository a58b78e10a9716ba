"""Walks over the objects that a dataset holds, without running any of their code."""

import contextlib
import functools
import re
import sys
import sysconfig
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch

# Longer containers hold data, not transforms.
_MAX_ENTRIES = 64
_MAX_OBJECTS = 20_000
_NOT_ENTERED = (
    type,
    ModuleType,
    torch.Tensor,
    torch.utils.data.DataLoader,
    torch.utils.data.Sampler,
)
_PLAIN = (str, bytes, int, float, bool, type(None))
_DATA = (list, tuple, dict, np.ndarray, torch.Tensor)
# A hook that only watches the calls of a function has that function under this name.
HOOK_TARGET = "_stoker_hook_target"

_INSTALLED = re.compile(
    rf"^{re.escape(sysconfig.get_path('stdlib'))}|^<frozen|(site|dist)-packages"
)
_READING_METHODS = "__getitem__", "__getitems__", "__iter__", "__call__", "forward"
# Their code draws from no generator but the global ones.
_PLAIN_PACKAGES = frozenset(("stoker", "torch", "torchvision", "numpy", "PIL", "typing"))

# An object, after the path that leads to it.
PathAndObject = tuple[str, Any]
_ListMembers = Callable[[Any], list[PathAndObject]]


def find(
    roots: Iterable[PathAndObject], is_wanted: Callable[[Any], bool]
) -> Iterator[PathAndObject]:
    """The outermost wanted objects, each with a path such as `dataset.transform.rng`."""
    return (found for found, is_end in _walk(roots, is_wanted, members_of) if is_end)


def find_through_code(
    roots: list[PathAndObject], is_wanted: Callable[[Any], bool]
) -> Iterator[PathAndObject]:
    """Like `find`, but also follows classes, and the modules and functions that methods name."""
    packages = {_package(item) for _, item in roots} - _PLAIN_PACKAGES
    members = functools.partial(_members_through_code, packages)
    return (found for found, is_end in _walk(roots, is_wanted, members) if is_end)


def is_installed(function: FunctionType) -> bool:
    """Whether it is a library's code rather than the user's."""
    return bool(_INSTALLED.search(function.__code__.co_filename))


def find_all(roots: Iterable[PathAndObject]) -> Iterator[PathAndObject]:
    """The roots and every object that they hold, nearest first."""
    return (found for found, _ in _walk(roots, lambda _: False, members_of))


def _walk(
    roots: Iterable[PathAndObject], is_end: Callable[[Any], bool], members: _ListMembers
) -> Iterator[tuple[PathAndObject, bool]]:
    queue = deque(roots)
    seen = {id(item): item for _, item in queue}
    while queue and len(seen) < _MAX_OBJECTS:
        path, item = queue.popleft()
        ends = is_end(item)
        yield (path, item), ends
        for suffix, member in () if ends else members(item):
            if type(member) not in _PLAIN and id(member) not in seen:
                seen[id(member)] = member
                queue.append((path + suffix, member))


def attributes_of(item: object) -> dict[str, Any]:
    try:
        # Not getattr: a proxy's __getattr__ is the user's code.
        return dict(object.__getattribute__(item, "__dict__"))
    except AttributeError:
        return {}


def members_of(item: Any) -> list[PathAndObject]:
    """The objects that `item` holds, each with what it adds to a path, such as `.rng` or `[0]`."""
    kind = type(item)
    if issubclass(kind, _NOT_ENTERED):
        return []
    if kind in (list, tuple, dict):
        pairs = (
            () if len(item) > _MAX_ENTRIES else item.items() if kind is dict else enumerate(item)
        )
        return [(f"[{key!r}]", value) for key, value in pairs if type(key) in (int, str)]
    if kind is FunctionType:
        return [("", vars(item)[HOOK_TARGET])] if HOOK_TARGET in vars(item) else _captured(item)
    if kind is MethodType:
        return [(".__self__", item.__self__)]
    if kind is functools.partial:
        return [(".func", item.func), (".args", item.args), (".keywords", item.keywords)]
    attributes = attributes_of(item)
    if issubclass(kind, torch.nn.Module):
        attributes.update(attributes.pop("_modules", {}))
    return [(f".{name}", value) for name, value in attributes.items()]


def _captured(function: FunctionType) -> list[PathAndObject]:
    """What a closure or a lambda refers to, except further functions: those lead into libraries."""
    names = function.__code__.co_names
    values = {f" ({name})": function.__globals__.get(name) for name in names}
    values.update(_closure_of(function))
    return [found for found in values.items() if type(found[1]) is not FunctionType]


def _package(item: object) -> str:
    owner = item if type(item) is FunctionType or issubclass(type(item), type) else type(item)
    return str(owner.__module__).partition(".")[0]


def _members_through_code(packages: set[str], item: Any) -> list[PathAndObject]:
    """Of installed code, only that of `packages`, which the roots come from, is followed."""
    kind = type(item)
    if kind is FunctionType:
        if HOOK_TARGET in vars(item):
            return members_of(item)
        is_followed = not is_installed(item) or _package(item) in packages
        return _named_by(item) if is_followed and _package(item) != "stoker" else _closure_of(item)
    if issubclass(kind, type):
        if _package(item) in _PLAIN_PACKAGES or _package(item) in sys.stdlib_module_names:
            return []
        bases = [(f".{base.__name__}", base) for base in item.__bases__]
        members: Any = vars(item).items()
        if (module := sys.modules.get(item.__module__)) and not _is_users_module(module):
            # An installed class has far more code than its samples need.
            reads = _READING_METHODS if _package(item) in packages else ()
            members = {n: v for n, v in members if n in reads or _is_data(v)}.items()
        return [(f".{name}", value) for name, value in members if name != "__init__"] + bases
    if issubclass(kind, (staticmethod, classmethod, property)):
        return [("", item.fget if issubclass(kind, property) else item.__func__)]
    if kind is MethodType:
        return [*members_of(item), (".__func__", item.__func__)]
    if kind.__name__ == "builtin_function_or_method":
        return [(".__self__", item.__self__)]
    if issubclass(kind, _NOT_ENTERED):
        return []
    return [*members_of(item), *_container_entries(item), *_slots_of(item), (".__class__", kind)]


def _is_data(member: object) -> bool:
    return not hasattr(type(member), "__get__") and not issubclass(type(member), type)


def _container_entries(item: Any) -> list[PathAndObject]:
    """The entries of a container or its subclass. A long one counts only if it holds code."""
    kind = next((base for base in (dict, list, tuple) if issubclass(type(item), base)), None)
    if kind is None:
        return []
    values: Any = dict.values(item) if kind is dict else kind.__iter__(item)
    first = list(islice(values, _MAX_ENTRIES + 1))
    if len(first) > _MAX_ENTRIES:
        if type(first[0]) in (*_PLAIN, *_DATA) or not _may_draw(first[0]):
            return []
        first = list(islice(dict.values(item) if kind is dict else item, _MAX_OBJECTS // 10))
    return [(f"[{position}]", value) for position, value in enumerate(first)]


def _may_draw(item: object) -> bool:
    names = "__getitem__", "random", "manual_seed"
    return callable(item) or any(hasattr(type(item), name) for name in names)


def _slots_of(item: Any) -> list[PathAndObject]:
    found = []
    for kind in type(item).__mro__:
        for name, slot in vars(kind).items() if "__slots__" in vars(kind) else ():
            if type(slot) is MemberDescriptorType:
                with contextlib.suppress(AttributeError):
                    found.append((f".{name}", slot.__get__(item)))
    return found


def _named_by(function: FunctionType) -> list[PathAndObject]:
    """A function's closure, its defaults, and the variables of any module that it names."""
    names = names_in(function.__code__)
    found = [(f" ({name})", function.__globals__.get(name)) for name in names]
    found += [(f" ({name})", sys.modules.get(name)) for name in names]  # Imported in its body.
    found += [(" (defaults)", function.__defaults__), (" (defaults)", function.__kwdefaults__)]
    found += _closure_of(function)
    modules = set()
    for path, value in found:
        if type(value) is ModuleType and value not in modules and _is_users_module(value):
            modules.add(value)
            found += [(f"{path}.{name}", vars(value).get(name)) for name in names]
    return found


def names_in(code: CodeType) -> list[str]:
    """The global and attribute names that it uses, with those of its inner functions."""
    inner = (names_in(constant) for constant in code.co_consts if type(constant) is CodeType)
    return list(dict.fromkeys(chain(code.co_names, *inner)))


def _is_users_module(module: ModuleType) -> bool:
    file = vars(module).get("__file__")
    if module.__name__.partition(".")[0] in (*_PLAIN_PACKAGES, *sys.builtin_module_names):
        return False
    return not (isinstance(file, str) and _INSTALLED.search(file))


def _closure_of(function: FunctionType) -> list[PathAndObject]:
    found = []
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):
            found.append((f" ({name})", cell.cell_contents))
    return found
