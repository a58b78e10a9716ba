"""What a dataset holds: inner datasets, transforms, generators, normalisation and class names.

Only `class_names` runs any of the user's code.
"""

import bisect
import contextlib
import numbers
import random
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from types import FunctionType, SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch.utils.data import ConcatDataset, Dataset, Subset
from torchvision.datasets import Kitti, VOCDetection, VOCSegmentation
from torchvision.tv_tensors import _dataset_wrapper as wrappers

from stoker.frontend.unpatched import is_unpatched
from stoker.frontend.walk import PathAndObject, attributes_of, find, find_all, is_installed
from stoker.rng.owned import GENERATORS

_NAMES_A_TRANSFORM = re.compile(r"transform|aug|^_?tfm?s?$|_tfm?s?$|^trans$|preprocess|pipeline")
_NAMES_A_TARGET = re.compile(r"target|label|mask")
_NESTED_GETITEMS = (Subset.__getitem__, ConcatDataset.__getitem__)
_READING_METHODS = ("__getitem__", "__iter__", "__call__", "forward")

# Hugging Face's image processors use the second pair, and other libraries the first.
_NORMALISATION_ATTRIBUTES = ("mean", "std"), ("image_mean", "image_std")
_NAME_LISTS = "classes", "class_names", "CLASSES", "categories", "attr_names", "label_names"
_NAME_TABLES = "class_to_idx", "idx_to_class", "label2id", "id2label"
_INNER_DATASET_ATTRIBUTES = "dataset", "subset", "base", "ds", "source"
_LIBRARIES = "builtins", "typing", "torch", "torchvision", "stoker"
_NAMES_AN_ID_TABLE = re.compile(
    r"class|label|categor|cls|target|(to_?|2)(id|ind|int)", re.IGNORECASE
)
_NAMES_A_CLASS_LIST = re.compile(r"_?(classes|categories|(class|label|category)_?(names|list))_?")
_MOST_CLASSES = 100_000
_MOST_CHANNELS = 64
_MAX_LAYERS = 8


def objects_in(*roots: PathAndObject) -> list[PathAndObject]:
    """The objects that the roots hold, and the globals that the user's methods refer to."""
    held = list(find_all(roots))
    kinds = dict.fromkeys(kind for _, item in held for kind in type(item).__mro__)
    methods = [
        (f"{kind.__name__}.{name}", method)
        for kind in kinds
        if any(name in vars(kind) for name in _READING_METHODS)
        for name, method in vars(kind).items()
        if _is_users_function(method) and name != "__init__"
    ]
    known = {id(item) for _, item in held}
    return held + [found for found in find_all(methods) if id(found[1]) not in known]


def _is_users_function(method: object) -> bool:
    return type(method) is FunctionType and not is_unpatched(method) and not is_installed(method)


def datasets_in(dataset: Any, path: str = "dataset") -> list[PathAndObject]:
    """The dataset and all datasets that it holds, with their paths, outermost first."""
    return [
        (where, item)
        for where, item in find_all([(path, dataset)])
        if item is dataset or _is_dataset(item)
    ]


def _is_dataset(item: object) -> bool:
    kind = type(item)
    reads = getattr(kind, "__getitem__", None)
    return issubclass(kind, Dataset) or (_is_users_function(reads) and hasattr(kind, "__len__"))


def layers_of(dataset: Any) -> Iterator[Any]:
    """The chain of wrappers: the dataset, the one that it wraps, and so on."""
    for _ in range(_MAX_LAYERS):
        yield dataset
        attributes = attributes_of(dataset)
        inner = [
            attributes[name]
            for name in _INNER_DATASET_ATTRIBUTES
            if attributes.get(name) is not None
        ]
        inner += [x for x in attributes.values() if isinstance(x, torch.utils.data.Dataset)]
        if not inner:
            return
        dataset = inner[0]


def leaf_datasets(dataset: Any, path: str = "dataset") -> list[PathAndObject]:
    """The datasets under its Subsets and ConcatDatasets, with their paths."""
    reads = getattr(type(dataset), "__getitem__", None)
    if reads is Subset.__getitem__:
        return leaf_datasets(dataset.dataset, f"{path}.dataset")
    if reads is ConcatDataset.__getitem__:
        children = enumerate(dataset.datasets)
        return [x for n, child in children for x in leaf_datasets(child, f"{path}.datasets[{n}]")]
    return [(path, dataset)]


def locate_key(dataset: Any, key: Any) -> tuple[Any, Any]:
    """The leaf dataset that has this sample, and the sample's key there."""
    reads = getattr(type(dataset), "__getitem__", None)
    if not isinstance(key, int) or key < 0 or reads not in _NESTED_GETITEMS or key >= len(dataset):
        return dataset, key
    if reads is Subset.__getitem__:
        return locate_key(dataset.dataset, plain_key(dataset.indices[key]))
    child = bisect.bisect_right(dataset.cumulative_sizes, key)
    begin = dataset.cumulative_sizes[child - 1] if child else 0
    return locate_key(dataset.datasets[child], key - begin)


def transforms_of(dataset: Any) -> dict[str, Any]:
    """The callables that seem to transform the dataset's images, by attribute name."""
    return {
        name: value
        for name, value in attributes_of(dataset).items()
        if callable(value) and _NAMES_A_TRANSFORM.search(name) and not _NAMES_A_TARGET.search(name)
    }


def generators_in(*roots: PathAndObject) -> dict[str, Any]:
    """The random generators that the roots hold, by path, without the global ones."""
    shared = set(map(id, global_generators().values()))
    return {
        path: item
        for path, item in objects_in(*roots)
        if issubclass(type(item), GENERATORS)
        and id(item) not in shared
        and not isinstance(item, random.SystemRandom)
    }


def global_generators() -> dict[str, Any]:
    return {
        "torch's global generator": torch.default_generator,
        "the global generator of numpy.random": np.random.mtrand._rand,
        "the global generator of the random module": random.random.__self__,  # type: ignore[attr-defined]
    }


def plain_key(key: Any) -> Any:
    """Turns a NumPy or torch scalar into a Python number."""
    return key.item() if isinstance(key, torch.Tensor | np.integer) and key.ndim == 0 else key


@dataclass(frozen=True)
class Normalisation:
    # Each has a value for every channel, or one for all.
    mean: tuple[float, ...]
    std: tuple[float, ...]

    @property
    def white(self) -> int:
        """The scale that the constants were made for."""
        return 255 if max(*self.mean, *self.std) > 2 else 1

    def fits(self, channels: int) -> bool:
        return {len(self.mean), len(self.std)} <= {1, channels}

    def undo(self, images: torch.Tensor) -> torch.Tensor:
        """`images` are CHW or NCHW floats."""
        mean, std = (images.new_tensor(row).view(-1, 1, 1) for row in (self.mean, self.std))
        return images * std + mean


def normalisations_in(*holders: Any) -> list[Normalisation]:
    """The different normalisations that these datasets, transforms or functions hold."""
    roots = [("", holder) for holder in holders if holder is not None]
    for _, holder in list(roots):
        for layer in layers_of(holder):
            roots += [("", value) for value in _class_attributes(type(layer))]
    found: list[Normalisation] = []

    def note(item: object) -> bool:
        found.extend(_constants_of(item))
        return False

    list(find(roots, note))
    return list(dict.fromkeys(found))


def _class_attributes(kind: type) -> Iterator[Any]:
    """A hand-written dataset's transform may belong to its class, or be a method's global."""
    for base in kind.__mro__:
        if str(base.__module__).partition(".")[0] not in _LIBRARIES:
            yield SimpleNamespace(**vars(base))


def _constants_of(item: object) -> Iterator[Normalisation]:
    attributes = attributes_of(item)
    if isinstance(buffers := attributes.get("_buffers"), dict):
        attributes |= buffers
    if isinstance(flags := attributes.get("flags"), dict):
        attributes |= flags
    # GaussianNoise and its like have a mean and a deviation too.
    if "noise" in type(item).__name__.lower() or attributes.get("do_normalize") is False:
        return
    for names in _NORMALISATION_ATTRIBUTES:
        mean, std = (_as_floats(attributes.get(name)) for name in names)
        if mean and std and min(std) > 0:
            yield Normalisation(mean, std)


def _as_floats(value: Any) -> tuple[float, ...]:
    if isinstance(value, torch.Tensor | np.ndarray):
        is_small = np.prod(value.shape) <= _MOST_CHANNELS and not getattr(value, "is_meta", False)
        value = value.flatten().tolist() if is_small else ()
    row = value[: _MOST_CHANNELS + 1] if isinstance(value, list | tuple) else [value]
    row = [x.item() if isinstance(x, torch.Tensor) and x.numel() == 1 else x for x in row]
    is_row = len(row) <= _MOST_CHANNELS and all(isinstance(x, numbers.Real) for x in row)
    return tuple(map(float, row)) if is_row else ()


def class_names(dataset: Any) -> list[str] | None:
    """Names to show, by class id, from the outermost of the dataset's layers that has any."""
    for layer in layers_of(dataset):
        if isinstance(layer, ConcatDataset):
            lists = [class_names(child) or [] for child in layer.datasets]
            longest = max(lists, key=len)
            agree = all(names and names == longest[: len(names)] for names in lists)
            return longest if agree else None
        # Properties are the user's code, and names are not worth an error.
        with contextlib.suppress(Exception):
            if names := next(filter(None, _name_lists(layer)), None):
                return names
    return None


def _name_lists(dataset: Any) -> Iterator[list[str]]:
    for field in (*_NAME_LISTS, *_NAME_TABLES):
        yield _as_names(getattr(dataset, field, None))
    if isinstance(categories := getattr(getattr(dataset, "coco", None), "cats", None), Mapping):
        yield _as_names({number: category["name"] for number, category in categories.items()})
    # These have no names of their own, and torchvision's wrapper gives them ids.
    if isinstance(dataset, VOCDetection | VOCSegmentation):
        yield list(wrappers.VOC_DETECTION_CATEGORIES)
    elif isinstance(dataset, Kitti):
        yield list(wrappers.KITTI_CATEGORIES)
    # Hugging Face's datasets keep the names in their features.
    if isinstance(features := getattr(dataset, "features", None), Mapping):
        for feature in features.values():
            yield _as_names(getattr(feature, "names", None))


def _as_names(names: Any) -> list[str]:
    if isinstance(names, Mapping) and names:
        is_by_id = all(isinstance(key, int | np.integer) for key in names)
        by_id = dict(names) if is_by_id else {number: name for name, number in names.items()}
        if not all(isinstance(key, int | np.integer) and 0 <= key < 1 << 20 for key in by_id):
            return []
        names = [by_id.get(number, number) for number in range(max(by_id) + 1)]
    if isinstance(names, np.ndarray) and names.ndim == 1:
        names = names.tolist()
    if not isinstance(names, list | tuple):
        return []
    # ImageNet has several names for a class, and CelebA's last attribute has none.
    firsts = [name[0] if isinstance(name, tuple) and name else name for name in names]
    return list(map(str, firsts[:-1] if firsts[-1:] == [""] else firsts))


def declared_class_ids(dataset: Any) -> Iterator[tuple[dict[str, int], Any]]:
    """Each inner dataset's ids by class name, with that dataset, outermost first.

    Findings rest on these, so unlike `class_names` it accepts only complete numberings.
    """
    for _, holder in datasets_in(dataset):
        if ids := _declared_by(holder):
            yield ids, holder


def _declared_by(holder: Any) -> dict[str, int]:
    # MNIST's names belong to its class.
    attributes = {k: v for kind in type(holder).__mro__[::-1] for k, v in vars(kind).items()}
    attributes |= attributes_of(holder)
    for name, value in attributes.items():
        if _NAMES_AN_ID_TABLE.search(name) and (ids := _as_ids(value)):
            return ids
    for name, value in attributes.items():
        # scikit-learn's encoders have `classes_`.
        names = (
            value if _NAMES_A_CLASS_LIST.fullmatch(name) else attributes_of(value).get("classes_")
        )
        if isinstance(names, list | tuple | np.ndarray) and len(names) < _MOST_CLASSES:
            ids = {str(n): number for number, n in enumerate(names) if isinstance(n, str)}
            if ids and len(ids) == len(names):
                return ids
    return {}


def _as_ids(value: Any) -> dict[str, int]:
    if not isinstance(value, dict) or len(value) > _MOST_CLASSES:
        return {}
    is_a_map = all(isinstance(k, str) and isinstance(v, int | np.integer) for k, v in value.items())
    # A table of class sizes has the same types, but its values are not consecutive.
    is_dense = is_a_map and sorted(value.values()) in (
        list(range(n, n + len(value))) for n in (0, 1)
    )
    return {name: int(number) for name, number in value.items()} if is_dense else {}
