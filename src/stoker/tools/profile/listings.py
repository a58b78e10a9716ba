"""Finding where a hand-written dataset lists its files and its labels, as a Python expression."""

import contextlib
import os
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch

from stoker.frontend.walk import attributes_of

_MOST_FIELDS = 64
_LABELS = re.compile("label|target|class", re.IGNORECASE)


class _Listing(NamedTuple):
    # What to iterate over, and how to get from each `x` in that to the value.
    source: str
    item: str
    values: list[Any]

    def expression(self, item: str | None = None) -> str:
        item = item or self.item
        return self.source if item == "x" else f"[{item} for x in {self.source}]"


def expression_for(dataset: Any, wanted: dict[int, Any], are_paths: bool) -> str | None:
    """One that gives the `wanted` values at those indices. Only stored data is read."""
    listings = list(_listings(dataset, list(wanted)))
    match = _as_paths if are_paths else _as_labels
    found = (match(listing, list(wanted.values())) for listing in listings)
    # A few labels can agree with another column by chance.
    return min(filter(None, found), key=lambda text: not _LABELS.search(text), default=None)


def _listings(dataset: Any, indices: list[int]) -> Iterator[_Listing]:
    for name, stored in attributes_of(dataset).items():
        source = f"dataset.{name}"
        is_table = type(stored).__module__.startswith("pandas")
        if not (is_table or isinstance(stored, list | tuple | np.ndarray | torch.Tensor)):
            continue
        with contextlib.suppress(TypeError, LookupError):
            if len(stored) != len(dataset):
                continue
            if is_table and hasattr(stored, "columns"):
                for column in list(stored.columns)[:_MOST_FIELDS]:
                    values = stored[column].iloc[indices].tolist()
                    yield _Listing(f"{source}[{column!r}]", "x", values)
                continue
            rows = [(stored.iloc if is_table else stored)[index] for index in indices]
            yield _Listing(source, "x", rows)
            if isinstance(rows[0], dict | list | tuple):
                keys = rows[0] if isinstance(rows[0], dict) else range(len(rows[0]))
                for key in list(keys)[:_MOST_FIELDS]:
                    yield _Listing(source, f"x[{key!r}]", [row[key] for row in rows])


def _as_paths(listing: _Listing, paths: list[str]) -> str | None:
    """Each value must be a path, or a part of it with the same text around it each time."""
    if not all(isinstance(value, str | os.PathLike | int) for value in listing.values):
        return None
    splits = [
        path.rpartition(str(v) or "\0") for path, v in zip(paths, listing.values, strict=True)
    ]
    if not all(found for _, found, _ in splits) or len({(s[0], s[2]) for s in splits}) > 1:
        return None
    before, _, after = splits[0]
    if not before and not after:
        return listing.expression()
    pieces = [repr(before)] * bool(before) + [f"str({listing.item})"] + [repr(after)] * bool(after)
    return listing.expression(" + ".join(pieces))


def _as_labels(listing: _Listing, labels: list[Any]) -> str | None:
    with contextlib.suppress(TypeError, ValueError, RuntimeError):
        if all(map(np.array_equal, listing.values, labels)):
            return listing.expression()
    return None
