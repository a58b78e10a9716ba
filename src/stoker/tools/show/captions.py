"""Labels of any kind as words."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from stoker.errors import printable
from stoker.tools.show.fonts import font_for
from stoker.tools.text import clipped, some

_SMALLEST_WEIGHT = 0.02
_MOST_LISTED, _LONGEST_LISTED = 12, 32


def captions_of(labels: Sequence[Any], names: Sequence[str] | None) -> list[str]:
    """Whether rows are ids, flags or weights is decided from all of them together."""
    values: list[Any] = [
        x.tolist() if isinstance(x, torch.Tensor | np.generic) else x for x in labels
    ]
    if all(isinstance(x, list) and len(x) == 1 for x in values) and len(names or ()) != 1:
        values = [x[0] for x in values]
    if (weights := _as_weights(values, names)) is not None:
        return [_weighted(row, names) for row in weights]
    # A column of floats is one of ids only if all of them are.
    are_ids = bool(names) and all(isinstance(x, float) and x.is_integer() for x in values)
    return [_plain(int(x) if are_ids else x, names) for x in values]


def _as_weights(values: list[Any], names: Sequence[str] | None) -> Any:
    """Multi-hot rows, or soft ones such as MixUp's."""
    if not all(isinstance(row, list) and row and len(row) == len(values[0]) for row in values):
        return None
    rows = np.array(values)
    if rows.ndim != 2 or rows.dtype.kind not in "biuf":
        return None
    rows, has_one_for_each = rows.astype(float), rows.shape[1] == len(names or ())
    if has_one_for_each and np.isin(rows, (-1, 1)).all():
        return rows.clip(0)
    if not ((rows >= 0) & (rows <= 1 + 1e-3)).all():
        return None
    is_soft = np.allclose(rows.sum(1), 1, atol=1e-2)
    return rows if has_one_for_each or is_soft or np.isin(rows, (0, 1)).all() else None


def _weighted(row: Any, names: Sequence[str] | None) -> str:
    if np.isin(row, (0, 1)).all():
        return _listed([_name(int(number), names) for number in np.flatnonzero(row)])
    # Label smoothing gives every class a little.
    heaviest, *others = np.argsort(-row, kind="stable").tolist()
    kept = [heaviest, *(n for n in others if row[n] >= _SMALLEST_WEIGHT)]
    return _listed([f"{row[n]:.0%} {_name(n, names)}" for n in kept])


def _plain(value: Any, names: Sequence[str] | None) -> str:
    if isinstance(value, list):
        if not all(isinstance(member, int | str) for member in value):
            return _listed([_plain(member, None) for member in value])
        counts = Counter(_plain(member, names) for member in value)
        return _listed([f"{name} x{n}" if n > 1 else name for name, n in counts.items()])
    if isinstance(value, int):
        return _name(value, names)
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _name(number: int, names: Sequence[str] | None) -> str:
    if not names:
        return str(number)
    if not 0 <= number < len(names):
        return f"{number} (no such class)"
    name = printable(names[number])
    # Without a font for it, the name is drawn as escapes, which the id is easier to read than.
    return name if font_for(name) else f"{number} {name}"


def _listed(words: list[str]) -> str:
    if len(words) > 1:
        # So that one long name does not push the others out of the caption.
        words = [clipped(word, _LONGEST_LISTED) for word in words]
    return some(words, _MOST_LISTED) if words else "(none)"
