"""The stored labels and class names of any dataset, found without reading a sample."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from torch.utils.data import ConcatDataset, Subset, TensorDataset
from torchvision import datasets

from stoker.datasets.labels import encode
from stoker.frontend.nesting import as_integers
from stoker.io.sources.stored import StoredImages
from stoker.io.sources.targets import IntegerTargets, Labels, MultiHotTargets, RowTargets

Found = tuple[Labels | None, list[Any] | None]
# Targets as a dataset keeps them, and its class names.
_Stored = tuple[Any, Any]

# Where these keep (image, target) pairs. ImageFolder's `targets` goes stale when users edit them.
_PAIRS = {
    datasets.DatasetFolder: "samples",
    datasets.FER2013: "_samples",
    datasets.GTSRB: "_samples",
    datasets.Imagenette: "_samples",
    datasets.Omniglot: "_flat_character_images",
    datasets.Places365: "imgs",
    datasets.RenderedSST2: "_samples",
    datasets.StanfordCars: "_samples",
}


def targets_of(dataset: Any) -> Found:
    """Labels as they are before any `target_transform`, or None where they cannot be found."""
    if isinstance(dataset, StoredImages):
        return dataset._labels, getattr(dataset, "classes", None)
    if isinstance(dataset, Subset):
        labels, classes = targets_of(dataset.dataset)
        chosen = as_integers(dataset.indices)
        if labels is None or chosen is None or len(chosen) != len(dataset):
            return None, classes
        return labels.select(chosen), classes
    if isinstance(dataset, ConcatDataset):
        found = [targets_of(child) for child in dataset.datasets]
        return _joined([labels for labels, _ in found]), _shared([names for _, names in found])
    for values, names in _candidates(dataset):
        labels, classes = _encoded(values, _as_names(names))
        if labels is not None and hasattr(dataset, "__len__") and len(labels) == len(dataset):
            return labels, classes
    return None, None


def _candidates(dataset: Any) -> Iterator[_Stored]:
    classes = getattr(dataset, "classes", None)
    pairs = next((field for kind, field in _PAIRS.items() if isinstance(dataset, kind)), None)
    if pairs is not None:
        yield [entry[1] for entry in getattr(dataset, pairs, ())], classes
    elif isinstance(dataset, TensorDataset):
        yield from ((tensor, None) for tensor in dataset.tensors[1:2])
    elif isinstance(dataset, datasets.QMNIST):
        yield dataset.targets[:, 0], classes
    elif isinstance(dataset, datasets.CelebA):
        yield from _celeba(dataset)
    elif isinstance(dataset, datasets.Caltech101 | datasets.Caltech256):
        yield dataset.y, dataset.categories
    elif isinstance(dataset, datasets.OxfordIIITPet) and _is_cat_or_dog(dataset):
        yield dataset._bin_labels, dataset.bin_classes
    else:
        for field in ("targets", "labels", "_labels"):
            yield getattr(dataset, field, None), classes


def _is_cat_or_dog(pets: Any) -> bool:
    return "binary-category" in pets._target_types and "category" not in pets._target_types


def _celeba(dataset: Any) -> Iterator[_Stored]:
    for kind in dataset.target_type:
        if kind == "attr":
            # The header line ends in a space, which torchvision reads as one more name.
            yield dataset.attr, [name for name in dataset.attr_names if name]
        elif kind == "identity":
            yield dataset.identity[:, 0], None


def _as_names(names: Any) -> list[Any] | None:
    if isinstance(names, np.ndarray) and names.ndim == 1:
        return list(names.tolist())
    return list(names) if isinstance(names, list | tuple) else None


def _encoded(values: Any, classes: list[Any] | None) -> Found:
    if values is None or len(getattr(values, "shape", ())) > 2:
        return None, None
    # Names that do not fit the targets are dropped, not the targets.
    for names in (classes, None):
        try:
            return encode(values, names)
        except (TypeError, ValueError):
            continue
    return None, None


def _shared(lists: list[list[Any] | None]) -> list[Any] | None:
    """The names, if no two datasets give one id different ones."""
    known = [names for names in lists if names is not None]
    if len(known) < len(lists):
        return None
    longest = max(known, key=len)
    return longest if all(names == longest[: len(names)] for names in known) else None


def _joined(parts: Sequence[Any]) -> Labels | None:
    kinds = set(map(type, parts))
    if kinds == {IntegerTargets}:
        return IntegerTargets(np.concatenate([part.values for part in parts]))
    if kinds == {RowTargets} and len({part.values.shape[1:] for part in parts}) == 1:
        return RowTargets(np.concatenate([part.values for part in parts]))
    if kinds == {MultiHotTargets} and len({part.class_count for part in parts}) == 1:
        ids = np.concatenate([part.pairs(np.arange(len(part)))[1] for part in parts])
        counts = np.concatenate([part.ends - part.starts for part in parts])
        ends = np.cumsum(counts)
        return MultiHotTargets(ids, ends - counts, ends, parts[0].class_count)
    return None
