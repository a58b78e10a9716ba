"""A table's columns, kept for `where` and for grouping splits."""

import numpy as np

from stoker.rng.draws import Ints


class Columns:
    """Without arguments, those of a dataset that did not come from a table."""

    def select(self, rows: Ints) -> "Columns":
        return self

    def matching(self, wanted: dict[str, object]) -> Ints:
        raise ValueError("this dataset did not come from a table, so it has no columns.")

    def codes(self, name: str) -> Ints:
        """For each sample, a number that is equal where the column's cells are."""
        return self.matching({name: np.nan})
