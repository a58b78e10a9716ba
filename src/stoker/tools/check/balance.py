"""How many samples each class has."""

import statistics
from dataclasses import dataclass

import numpy as np

from stoker.datasets.images import Images
from stoker.datasets.stats import class_counts
from stoker.datasets.strata import memberships


@dataclass(frozen=True)
class Balance:
    # In the order of the class ids. Empty if the targets are not classes.
    counts: dict[str, int]
    samples: int
    unlabelled: int = 0
    is_multi_label: bool = False

    @classmethod
    def of(cls, dataset: Images) -> "Balance":
        members = None if dataset._labels is None else memberships(dataset._labels)
        if members is None:
            return cls({}, len(dataset))
        counts = {str(name): count for name, count in class_counts(dataset).items()}
        unlabelled = len(dataset) - len(np.unique(members.samples))
        return cls(counts, len(dataset), unlabelled, not members.is_one_each(len(dataset)))

    def ranked(self, most: int) -> tuple[list[tuple[str, int]], int, list[tuple[str, int]]]:
        """The largest classes, how many are passed over after them, and the smallest."""
        order = sorted(self.counts.items(), key=lambda item: -item[1])
        if len(order) <= most:
            return order, 0, []
        return order[: most // 2], len(order) - most // 2 * 2, order[-(most // 2) :]

    def summary(self) -> str:
        counts = self.counts.values()
        least, most = min(counts), max(counts)
        spread = f"{least:,} to {most:,} (median {statistics.median_low(counts):,})"
        sentences = [f"Samples a class: {spread if least < most else f'{most:,}'}."]
        if empty := sum(count == 0 for count in counts):
            sentences.append(f"Empty classes: {empty:,}.")
        if self.is_multi_label:
            sentences.append(f"Labels a sample: {sum(counts) / self.samples:.1f} on average.")
        if self.unlabelled:
            sentences.append(f"Samples without any: {self.unlabelled:,}.")
        return " ".join(sentences)
