"""What a batch's numbers stand for: the dataset's normalisation and its class names."""

import contextlib
import numbers
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch.utils.data import ConcatDataset

from stoker.frontend.walk import attributes_of, find

# torchvision, its presets, timm, Kornia and Albumentations; Hugging Face's image processors.
_CONSTANTS = ("mean", "std"), ("image_mean", "image_std")
_NAME_LISTS = "classes", "class_names", "CLASSES", "categories", "attr_names", "label_names"
_NAME_TABLES = "class_to_idx", "idx_to_class", "label2id", "id2label"
_WRAPPED = "dataset", "subset", "base", "ds", "source"
_LIBRARIES = "builtins", "typing", "torch", "torchvision", "stoker"
_MOST_CHANNELS = 64
_DEEPEST = 8


@dataclass(frozen=True)
class Normalisation:
    # One for each channel, or one for all.
    mean: tuple[float, ...]
    std: tuple[float, ...]

    @property
    def white(self) -> int:
        """The scale that the constants were made for."""
        return 255 if max(*self.mean, *self.std) > 2 else 1

    def fits(self, channels: int) -> bool:
        return {len(self.mean), len(self.std)} <= {1, channels}

    def undo(self, images: torch.Tensor) -> torch.Tensor:
        """For CHW or NCHW floats."""
        mean, std = (images.new_tensor(row).view(-1, 1, 1) for row in (self.mean, self.std))
        return images * std + mean


def normalisations_in(*holders: Any) -> list[Normalisation]:
    """Those that a dataset, `collate_fn` or transform holds, each once. None of their code runs."""
    roots = [("", holder) for holder in holders if holder is not None]
    for _, holder in list(roots):
        for layer in layers_of(holder):
            roots += [("", value) for value in _of_class(type(layer))]
    found: list[Normalisation] = []

    def note(item: object) -> bool:
        found.extend(_constants_of(item))
        return False

    list(find(roots, note))
    return list(dict.fromkeys(found))


def class_names(dataset: Any) -> list[str] | None:
    """By class id, from the outermost of the dataset's layers that has any."""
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


def layers_of(dataset: Any) -> Iterator[Any]:
    """A dataset, and in turn the one that each wraps."""
    for _ in range(_DEEPEST):
        yield dataset
        attributes = attributes_of(dataset)
        inner = [attributes[name] for name in _WRAPPED if attributes.get(name) is not None]
        inner += [x for x in attributes.values() if isinstance(x, torch.utils.data.Dataset)]
        if not inner:
            return
        dataset = inner[0]


def _of_class(kind: type) -> Iterator[Any]:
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
    for names in _CONSTANTS:
        mean, std = (_numbers(attributes.get(name)) for name in names)
        if mean and std and min(std) > 0:
            yield Normalisation(mean, std)


def _numbers(value: Any) -> tuple[float, ...]:
    if isinstance(value, torch.Tensor | np.ndarray):
        is_small = np.prod(value.shape) <= _MOST_CHANNELS and not getattr(value, "is_meta", False)
        value = value.flatten().tolist() if is_small else ()
    row = value[: _MOST_CHANNELS + 1] if isinstance(value, list | tuple) else [value]
    row = [x.item() if isinstance(x, torch.Tensor) and x.numel() == 1 else x for x in row]
    is_row = len(row) <= _MOST_CHANNELS and all(isinstance(x, numbers.Real) for x in row)
    return tuple(map(float, row)) if is_row else ()


def _name_lists(dataset: Any) -> Iterator[list[str]]:
    for field in (*_NAME_LISTS, *_NAME_TABLES):
        yield _as_names(getattr(dataset, field, None))
    # Hugging Face's datasets.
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
