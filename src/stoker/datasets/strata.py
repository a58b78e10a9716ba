"""From labels of any kind, to the classes that a split balances."""

from dataclasses import dataclass

import numpy as np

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
    """None if the labels are measurements or texts, and not classes."""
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
