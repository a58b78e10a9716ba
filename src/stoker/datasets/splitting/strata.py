"""Finds any dataset's labels without reading a sample, and the classes that a split balances."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch.utils.data import ConcatDataset, Subset, TensorDataset
from torchvision import datasets

from stoker.datasets.labels import encode, pack_pairs
from stoker.frontend.nesting import as_integers
from stoker.io.sources.dataset import BaseImages
from stoker.io.sources.targets import (
    IntegerTargets,
    Labels,
    MultiHotTargets,
    RowTargets,
    TextTargets,
)
from stoker.rng.draws import Ints

_MOST_QUANTILES = 32
_LEAST_QUANTILE_SIZE = 10

FoundLabels = tuple[Labels | None, list[Any] | None]
# Targets as a dataset keeps them, and its class names.
_Stored = tuple[Any, Any]

# These keep (image, target) pairs. ImageFolder's `targets` goes stale when users edit the pairs.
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


def find_labels(dataset: Any) -> FoundLabels:
    """Any dataset's labels, before `target_transform`, and its class names. Each may be None."""
    if isinstance(dataset, BaseImages):
        return dataset._labels, getattr(dataset, "classes", None)
    if isinstance(dataset, Subset):
        labels, classes = find_labels(dataset.dataset)
        chosen = as_integers(dataset.indices)
        if labels is None or chosen is None or len(chosen) != len(dataset):
            return None, classes
        return labels.select(chosen), classes
    if isinstance(dataset, ConcatDataset):
        found = [find_labels(child) for child in dataset.datasets]
        return _join_labels([labels for labels, _ in found]), _shared_names(
            [names for _, names in found]
        )
    for values, names in _list_candidates(dataset):
        labels, classes = _try_encode(values, _as_names(names))
        if labels is not None and hasattr(dataset, "__len__") and len(labels) == len(dataset):
            return labels, classes
    return None, None


def _list_candidates(dataset: Any) -> Iterator[_Stored]:
    classes = getattr(dataset, "classes", None)
    pairs = next((field for kind, field in _PAIRS.items() if isinstance(dataset, kind)), None)
    if pairs is not None:
        yield [entry[1] for entry in getattr(dataset, pairs, ())], classes
    elif isinstance(dataset, TensorDataset):
        yield from ((tensor, None) for tensor in dataset.tensors[1:2])
    elif isinstance(dataset, datasets.QMNIST):
        yield dataset.targets[:, 0], classes
    elif isinstance(dataset, datasets.CelebA):
        yield from _celeba_candidates(dataset)
    elif isinstance(dataset, datasets.Caltech101 | datasets.Caltech256):
        yield dataset.y, dataset.categories
    elif isinstance(dataset, datasets.OxfordIIITPet) and _is_cat_or_dog(dataset):
        yield dataset._bin_labels, dataset.bin_classes
    else:
        for field in ("targets", "labels", "_labels"):
            yield getattr(dataset, field, None), classes


def _is_cat_or_dog(pets: Any) -> bool:
    return "binary-category" in pets._target_types and "category" not in pets._target_types


def _celeba_candidates(dataset: Any) -> Iterator[_Stored]:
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


def _try_encode(values: Any, classes: list[Any] | None) -> FoundLabels:
    if values is None or len(getattr(values, "shape", ())) > 2:
        return None, None
    # Names that do not fit the targets are dropped, not the targets.
    for names in (classes, None):
        try:
            return encode(values, names)
        except (TypeError, ValueError):
            continue
    return None, None


def _shared_names(lists: list[list[Any] | None]) -> list[Any] | None:
    """The names, if no two datasets give one id different ones."""
    known = [names for names in lists if names is not None]
    if len(known) < len(lists):
        return None
    longest = max(known, key=len)
    return longest if all(names == longest[: len(names)] for names in known) else None


def _join_labels(parts: Sequence[Any]) -> Labels | None:
    kinds = set(map(type, parts))
    if kinds == {IntegerTargets}:
        return IntegerTargets(np.concatenate([part.values for part in parts]))
    if kinds == {RowTargets} and len({part.values.shape[1:] for part in parts}) == 1:
        return RowTargets(np.concatenate([part.values for part in parts]))
    if kinds == {MultiHotTargets} and len({part.class_count for part in parts}) == 1:
        ids = np.concatenate([part.pairs(np.arange(len(part)))[1] for part in parts])
        counts = np.concatenate([part.ends - part.starts for part in parts])
        owners = np.repeat(np.arange(len(counts)), counts)
        return pack_pairs(owners, ids, len(counts), parts[0].class_count)
    return None


@dataclass(frozen=True, eq=False)
class Memberships:
    """Sample samples[i] is in class classes[i]. Sorted by sample."""

    samples: Ints
    classes: Ints

    @classmethod
    def one_each(cls, classes: Ints) -> "Memberships":
        return cls(np.arange(len(classes)), classes)

    def is_one_each(self, count: int) -> bool:
        return np.array_equal(self.samples, np.arange(count))

    def by_class(self) -> dict[int, Ints]:
        """The samples of each class that has any, both in ascending order."""
        order = np.argsort(self.classes, kind="stable")
        ids, starts = np.unique(self.classes[order], return_index=True)
        return dict(zip(ids.tolist(), np.split(self.samples[order], starts)[1:], strict=True))


def memberships(labels: Labels) -> Memberships | None:
    """Returns None if the labels are measurements or texts, and not classes."""
    if isinstance(labels, TextTargets):
        return None
    if isinstance(labels, MultiHotTargets):
        samples, ids = labels.pairs(np.arange(len(labels)))
        return Memberships(samples, ids.astype(np.int64))
    values = labels.values
    if isinstance(labels, IntegerTargets):
        return Memberships.one_each(values.astype(np.int64))
    if values.shape[1:] in ((), (1,)):
        is_whole = np.all((values == np.rint(values)) & (np.abs(values) < 2**31))
        return Memberships.one_each(values.ravel().astype(np.int64)) if is_whole else None
    if values.ndim == 2 and np.all((values == 0) | (values == 1)):
        return Memberships(*np.nonzero(values))
    return None


def strata(labels: Labels | None, count: int) -> Memberships:
    """Classes numbered from 0 without gaps. One measurement a sample is cut into quantiles."""
    found = None
    if labels is not None:
        found = _quantiles(labels) or memberships(labels)
    if found is None:
        return Memberships.one_each(np.zeros(count, np.int64))
    return Memberships(found.samples, np.unique(found.classes, return_inverse=True)[1])


def _quantiles(labels: Labels) -> Memberships | None:
    if not isinstance(labels, RowTargets) or labels.values.shape[1:] not in ((), (1,)):
        return None
    _, ranks, counts = np.unique(labels.values.ravel(), return_inverse=True, return_counts=True)
    quantiles = min(_MOST_QUANTILES, max(2, len(ranks) // _LEAST_QUANTILE_SIZE))
    if len(counts) <= quantiles:
        return Memberships.one_each(ranks)
    below = np.cumsum(counts) - counts
    return Memberships.one_each((below * quantiles // len(ranks))[ranks])
