"""Notices that somebody has replaced a part of Pillow or torchvision that the core stands in for.

The search starts at a dataset's or a transform's methods, and follows the names in their code
through both libraries. It goes by where each function was compiled, so it does not matter when the
replacement was made. What each name was bound to is kept, which makes asking again cheap.
"""

import builtins
import contextlib
import os
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping, Set
from functools import cache, cached_property
from operator import attrgetter, call, itemgetter
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import PIL
import torch
import torchvision
from PIL import Image, _imaging
from torchvision import tv_tensors
from torchvision.transforms.v2.functional import _utils as v2_kernels

from stoker.frontend.unpatched import package_folders
from stoker.frontend.walk import HOOK_TARGET, names_in
from stoker.io import sources
from stoker.io.sources.pixels import FilePixels

# The search follows the names in the code of these packages.
_FOLLOWED = PIL, torchvision, sources
# In these packages it follows nothing, and only checks that a function has not been replaced.
_TRUSTED = torch, np
_FOLLOWED_FOLDERS, _TRUSTED_FOLDERS = package_folders(*_FOLLOWED), package_folders(*_TRUSTED)
_FOLLOWED_NAMES = tuple(f"{package.__name__}." for package in _FOLLOWED)
# The rest of the standard library decides no pixel, and `warnings.warn` is often replaced.
_WATCHED_NAMES = (*_FOLLOWED_NAMES, "torch.", "numpy.", "random.")
_STANDARD_FOLDERS = sysconfig.get_path("stdlib") + os.sep, "<frozen "
_PACKAGES = {"PIL", "torchvision", "stoker", "torch", "numpy", *sys.stdlib_module_names}
# Objects of these standard modules wrap whatever they were given, such as a user's function.
_WRAPPER_MODULES = "functools", "types", "unittest"
# Python and NumPy call these, so no code names them.
_CONSTRUCTORS = "__new__", "__init__"
_IMPLICIT_METHODS = (*_CONSTRUCTORS, "__call__", "__enter__", "__getitem__", "__array_interface__")
_CACHED_FUNCTION = type(cache(int))
_IMAGE_TYPES = Image.Image, torch.Tensor, tv_tensors.Image

# The core reads these formats, or their headers. Each is listed with the ways its files begin.
_FILE_STARTS = {
    "JPEG": (
        b"\xff\xd8\xff\xe0\0\x10JFIF\0\x01\x01\0\0\x01",
        b"\xff\xd8\xff\xe1\0\x22Exif\0\0MM\0*",
        b"\xff\xd8\xff\xdb\0C\0\x08\x06\x06\x07\x06\x05\x08\x07\x07",
    ),
    "PNG": (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR",),
}
_OWN_FORMATS = {name.removesuffix("ImagePlugin").upper() for name in PIL._plugins}


class _NamespaceReads:
    """What was read from one namespace, so that it can be checked for changes."""

    def __init__(self, space: Mapping[Any, Any]) -> None:
        self.space = space
        self.found: dict[Any, Any] = {}
        self.missing: set[Any] = set()

    def get(self, key: Any) -> Any:
        if key not in self.space:
            self.missing.add(key)
            return None
        return self.found.setdefault(key, self.space[key])


class PatchSearch:
    """One search for patches. `replaced` names the first that was found, if any."""

    def __init__(self, roots: Iterable[tuple[Any, str]]) -> None:
        """Each root is a class or a module, and a name in it."""
        self.replaced: str | None = None
        self._reads: dict[int, _NamespaceReads] = {}
        self._functions: set[FunctionType] = set()
        # Which object a method is called on is not known, so each name is tried on each class.
        self._classes: dict[type, set[str]] = {}
        self._names = set(_IMPLICIT_METHODS)
        self._todo: list[tuple[Any, str]] = []
        for kind in _IMAGE_TYPES:
            self._add_class(kind)
        for owner, name in roots:
            if isinstance(owner, type):
                self._add_class(owner, is_built=True)
                self._add_names({name})
            else:
                self._todo.append((owner, name))
        while self._todo and not self.replaced:
            self._visit(*self._todo.pop())
        # Some searches are checked for each file, so no probe runs any Python code.
        reads = self._reads.values()
        self._probes, self._subjects = zip(
            *((itemgetter(*own.found), own.space) for own in reads if own.found),
            *((len, own.space) for own in reads if own.missing),
            *((attrgetter("__code__"), function) for function in self._functions),
            strict=True,
        )
        self._answers = self._run_probes()

    def is_current(self) -> bool:
        """Whether the result still holds, because all that the search read is as it was."""
        try:
            return self._run_probes() == self._answers
        except Exception:
            return False  # A name is gone, or a new value cannot be compared.

    def _run_probes(self) -> list[Any]:
        return list(map(call, self._probes, self._subjects))

    def _reads_of(self, owner: Any) -> _NamespaceReads:
        if id(owner) not in self._reads:
            self._reads[id(owner)] = _NamespaceReads(owner if type(owner) is dict else vars(owner))
        return self._reads[id(owner)]

    def _add_class(self, kind: type, is_built: bool = False) -> None:
        """With `is_built`, the instance exists already, so its constructors do not matter."""
        for base in kind.__mro__:
            if base not in self._classes and (_is_followed(base) or base is torch.Tensor):
                # An inherited name counts, because a replacement may be put in front of it.
                names = set[str]().union(*map(vars, base.__mro__))
                self._classes[base] = names = names.difference(_CONSTRUCTORS * is_built)
                self._todo += [(base, name) for name in sorted(names & self._names)]

    def _add_names(self, names: Set[str]) -> None:
        new = names - self._names
        self._names |= new
        for kind, own in self._classes.items():
            self._todo += [(kind, name) for name in sorted(new & own)]

    def _visit(self, owner: Any, name: str) -> None:
        reads = self._reads_of(owner)
        if name in reads.found or name in reads.missing:
            return
        value = reads.get(name)
        if is_library_code(value) and not _is_misplaced(value, name):
            self._enter(value)
        elif not isinstance(owner, type) or _is_declared(owner, name):
            self.replaced = f"{label_of(owner)}.{name}"
            if isinstance(function := unwrap(value), FunctionType):
                self._functions.add(function)  # It may get its own code back.

    def _enter(self, value: Any) -> None:
        value = unwrap(value)
        if isinstance(value, type):
            self._add_class(value)
        elif isinstance(value, FunctionType) and value not in self._functions:
            self._functions.add(value)
            if value.__code__.co_filename.startswith(_FOLLOWED_FOLDERS):
                self._follow(value)

    def _follow(self, function: FunctionType) -> None:
        names = _names_in(function.__code__)
        # A dataset's `transform` is not Pillow's method of that name.
        self._add_names(names - {"transform"} if function.__name__ == "__getitem__" else names)
        own = sys.modules.get(function.__globals__.get("__name__", ""))
        modules = [own] if own else []
        for module in modules:
            for name in sorted(names & vars(module).keys()):
                self._todo.append((module, name))
                value = vars(module)[name]
                if _is_watched(value) and value not in modules:
                    modules.append(value)
        if own and "open" in names:
            self._todo += (own, "open"), (builtins, "open")
        self._enter(vars(function).get("__wrapped__"))
        self._follow_kernels(function)

    def _follow_kernels(self, function: FunctionType) -> None:
        """v2's functions look up what to do by the image's type."""
        registry = getattr(v2_kernels, "_KERNEL_REGISTRY", {})
        if function not in registry:
            return
        kernels = self._reads_of(registry).get(function)
        for kind in (*_IMAGE_TYPES, tv_tensors.Mask):
            kernel = self._reads_of(kernels).get(kind)
            if not is_library_code(kernel):
                self.replaced = f"the kernel of {function.__name__} for {label_of(kind)}"
            self._enter(kernel)


# Several are kept for each set of roots, because hooks change what a search reads, and come and go.
_searches: dict[tuple[tuple[Any, str], ...], tuple[PatchSearch, ...]] = {}
_SEARCHES_KEPT = 3


def find_patches(*roots: tuple[Any, str]) -> PatchSearch:
    """The search from these roots. It is made again only if something that it read has changed."""
    kept = _searches.get(roots, ())
    search = next(filter(PatchSearch.is_current, kept), None)
    if search is None:
        search = PatchSearch(roots)
        _searches[roots] = (search, *kept)[:_SEARCHES_KEPT]
    return search


def is_library_code(value: Any) -> bool:
    """Whether the value is a library's and not the user's. Plain data counts as a library's."""
    value = unwrap(value)
    if isinstance(value, FunctionType):
        file = value.__code__.co_filename
        if file.startswith(_FOLLOWED_FOLDERS + _TRUSTED_FOLDERS):
            return is_library_code(vars(value).get("__wrapped__"))
        is_standard = file.startswith(_STANDARD_FOLDERS) and "-packages" not in file
        # dataclasses and namedtuple compile their methods from text.
        is_generated = file == "<string>" and value.__name__.startswith("__")
        return is_generated or (is_standard and _package(value) not in _WRAPPER_MODULES)
    if isinstance(value, type):
        return _package(value) in _PACKAGES
    return _package(type(value)) in _PACKAGES and _package(type(value)) not in _WRAPPER_MODULES


def _is_misplaced(value: Any, name: str) -> bool:
    """Whether one of a library's functions has been put in the place of another."""
    function = unwrap(value)
    is_renamed = isinstance(function, FunctionType) and function.__name__ != name
    return is_renamed and name in _defined_beside(function)


def unwrap(value: Any) -> Any:
    """The function behind a method, a cache, a property or one of the doctor's hooks."""
    while True:
        if type(value) in (MethodType, staticmethod, classmethod):
            value = value.__func__
        elif type(value) is _CACHED_FUNCTION:
            value = value.__wrapped__
        elif type(value) is cached_property:
            value = value.func
        elif type(value) is property:
            value = value.fget
        elif type(value) is FunctionType and HOOK_TARGET in vars(value):
            value = vars(value)[HOOK_TARGET]
        else:
            return value


def _package(item: Any) -> str:
    return str(item.__module__).partition(".")[0]


def _is_followed(kind: type) -> bool:
    return f"{kind.__module__}.".startswith(_FOLLOWED_NAMES)


def _is_watched(value: Any) -> bool:
    return issubclass(type(value), ModuleType) and f"{value.__name__}.".startswith(_WATCHED_NAMES)


def label_of(owner: Any) -> str:
    is_class = isinstance(owner, type)
    return f"{owner.__module__}.{owner.__name__}" if is_class else str(owner.__name__)


@cache
def _names_in(code: CodeType) -> frozenset[str]:
    return frozenset(names_in(code))


def _is_declared(kind: type, name: str) -> bool:
    """False for what was only added to the class, as fastai adds `shape` to Pillow's images."""
    if any(name in vars(base) for base in kind.__mro__[1:]):
        return True
    body = _definitions(kind.__module__).get(kind.__name__)
    return body is None or name in body.co_names


def _defined_beside(function: FunctionType) -> set[str]:
    """The names that have a `def` of their own in its module or its class."""
    definitions = _definitions(function.__module__)
    body = definitions.get(function.__qualname__.rpartition(".")[0])
    return set(definitions if body is None else _inner_code(body))


@cache
def _definitions(module: str) -> dict[str, CodeType]:
    """The functions and classes in a module's source, whatever their names are bound to now."""
    with contextlib.suppress(AttributeError, ImportError, KeyError, OSError):
        loader: Any = sys.modules[module].__loader__
        return _inner_code(loader.get_code(module))
    return {}


def _inner_code(code: CodeType) -> dict[str, CodeType]:
    return {inner.co_name: inner for inner in code.co_consts if type(inner) is CodeType}


def find_replaced_decoder(pixels: FilePixels) -> str | None:
    """Names the part of Pillow that has been replaced and would decode these files, if any.

    Pillow finds its plug-ins in tables, which following the names in its code does not reach. A
    plug-in for a format that Pillow lacks replaces nothing.
    """
    if replaced := find_patches(*_decoding_roots()).replaced:
        return replaced
    if codecs := {"jpeg", "zip"}.intersection(Image.DECODERS):
        return f"Pillow's {min(codecs)} decoder"
    for name in _foreign_formats():
        if taken := next((own for own in _FILE_STARTS if _intercepts(name, own)), None):
            return f"Pillow's {taken} plug-in"
        # Pillow would run it, but the cache cannot tell its pixels from those of Pillow's own.
        if name in _OWN_FORMATS and _has_format(pixels, name):
            return f"Pillow's {name} plug-in"
    return None


def is_decoding_patched() -> bool:
    """Checks less than `find_replaced_decoder` does, and is cheap enough to call for each file."""
    factories = (Image.OPEN.get(name, (None,))[0] for name in _FILE_STARTS)
    return bool(find_patches(*_decoding_roots()).replaced) or not all(
        map(is_library_code, factories)
    )


@cache
def _decoding_roots() -> tuple[tuple[Any, str], ...]:
    # The plug-ins are imported only now, because importing one registers it, and Pillow asks them
    # in that order.
    Image.preinit()
    from PIL import JpegImagePlugin, PngImagePlugin

    chunks = (name for name in vars(PngImagePlugin.PngStream) if name.startswith("chunk_"))
    return (
        (Image, "open"),
        (Image.Image, "convert"),
        (_imaging, "jpeg_decoder"),
        (_imaging, "zip_decoder"),
        (JpegImagePlugin, "jpeg_factory"),
        (PngImagePlugin, "PngImageFile"),
        *((PngImagePlugin.PngStream, name) for name in chunks),
    )


def _foreign_formats() -> Iterator[str]:
    """The formats whose plug-in has code that is not Pillow's."""
    for name, (factory, accept) in list(Image.OPEN.items()):
        methods = vars(factory) if isinstance(factory, type) else {}
        parts = factory, accept, *(methods.get(n) for n in ("_open", "load", "load_end"))
        if not all(map(is_library_code, parts)):
            yield name


def _intercepts(name: str, own: str) -> bool:
    """Whether the plug-in `name` is offered files of the format `own` first, and wants them."""
    if name == own:
        return True
    if name not in Image.ID or (own in Image.ID and Image.ID.index(own) < Image.ID.index(name)):
        return False
    accept: Any = Image.OPEN[name][1]
    try:
        return accept is None or any(map(accept, _FILE_STARTS[own]))
    except Exception:
        return True


def _has_format(pixels: FilePixels, name: str) -> bool:
    endings = tuple(ending for ending, own in Image.EXTENSION.items() if own == name)
    try:
        return any(pixels.name(index).lower().endswith(endings) for index in range(len(pixels)))
    except Exception:
        return True
