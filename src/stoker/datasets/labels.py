"""From the targets that a user passes to `Images`, to stored labels and class names."""

import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from stoker.io.sources.targets import IntegerTargets, Labels, MultiHotTargets, RowTargets
from stoker.rng.draws import Ints


def class_key(name: object) -> str:
    """A key that is equal for names that differ only in their Unicode form."""
    return unicodedata.normalize("NFC", str(name))


def sorted_classes(names: Iterable[str]) -> list[str]:
    """Distinct names: by value if all are whole numbers, else as torchvision sorts them."""
    distinct = sorted(set(map(class_key, names)))
    if all(re.fullmatch(r"-?[0-9]{1,18}", name) for name in distinct):
        distinct.sort(key=int)
    return distinct


def class_ids(classes: Sequence[Any]) -> dict[str, int]:
    """Maps each name's `class_key` to its position. Raises if `classes=` is malformed."""
    if isinstance(classes, str | bytes | set | frozenset | Mapping):
        raise TypeError(f"classes must be a list of names in order, but got {classes!r:.80}.")
    ids: dict[str, int] = {}
    for position, name in enumerate(classes):
        if ids.setdefault(class_key(name), position) != position:
            raise ValueError(f"classes lists {name!r} twice. Give each class once.")
    return ids


def class_list(classes: Sequence[Any] | None) -> list[Any] | None:
    """A checked `classes=` argument, as a list of plain Python values."""
    if classes is None:
        return None
    names = classes.tolist() if hasattr(classes, "tolist") else classes
    names = list(names) if isinstance(names, Iterator) else names
    class_ids(names)
    return list(names)


def pack_pairs(samples: Ints, ids: Any, count: int, class_count: int) -> MultiHotTargets:
    """Targets from pairs of a sample and a class, in any order and with repeats."""
    keys = samples * class_count
    keys += ids
    keys.sort()
    keys = keys[np.diff(keys, prepend=-1) > 0]
    bounds = np.searchsorted(keys, np.arange(count + 1) * class_count)
    keys %= max(class_count, 1)
    return MultiHotTargets(keys.astype(np.int32), bounds[:-1], bounds[1:], class_count)


def encode(targets: Any, classes: Sequence[Any] | None) -> tuple[Labels, list[Any] | None]:
    given = class_list(classes)
    if isinstance(targets, torch.Tensor):
        targets = targets.detach().cpu()
        targets = (targets.float() if targets.is_floating_point() else targets).numpy()
    if isinstance(targets, str | bytes | os.PathLike | dict | set) or not hasattr(
        targets, "__len__"
    ):
        raise TypeError(
            f"targets must be a list, array or column with one entry an image, but got a "
            f"{type(targets).__name__}. For a table file, use Images.from_table."
        )
    if len(targets) == 0:
        return IntegerTargets(np.zeros(0, np.int64)), given
    values = np.asarray(targets) if hasattr(targets, "__array__") else None
    if values is None or values.dtype.kind not in "biuf":
        entries = list(targets) if values is None else values.tolist()
        if any(isinstance(entry, str) for entry in entries):
            return _from_names(entries, given)
        if _are_name_lists(entries):
            return _from_name_lists(entries, given)
        values = _numbers(entries)
    return _from_numbers(values, given)


def _are_name_lists(entries: list[Any]) -> bool:
    return all(isinstance(e, list | tuple | set | np.ndarray) for e in entries) and (
        any(isinstance(name, str) for entry in entries for name in entry)
        or not any(map(len, entries))
    )


def _numbers(entries: list[Any]) -> Any:
    try:
        values = np.array([e.tolist() if isinstance(e, torch.Tensor) else e for e in entries])
    except ValueError:
        values = np.array(None)
    if values.dtype.kind not in "biuf":
        raise TypeError(
            "targets must all be class ids, class names, lists of class names, numbers, or rows "
            "of numbers of one length. For anything else, pass ids and look them up in "
            "target_transform."
        )
    return values


def _from_numbers(values: Any, classes: list[Any] | None) -> tuple[Labels, list[Any] | None]:
    if values.ndim > 1 or values.dtype.kind == "f":
        if classes is not None and values.shape[1:] != (len(classes),):
            raise ValueError(
                f"there are {len(classes)} classes, but the targets are {values.dtype} of shape "
                f"{values.shape}. Pass integer ids, or rows with one value a class."
            )
        kind = np.int64 if values.dtype.kind in "iu" else np.float32
        return RowTargets(values.astype(kind, copy=False)), classes
    ids = values.astype(np.int64)
    if classes is not None and ids.max(initial=0) >= len(classes):
        raise ValueError(
            f"target {int(ids.argmax())} is class {ids.max()}, but classes has only "
            f"{len(classes)} names. Give a name for each id from 0 up."
        )
    return IntegerTargets(ids), classes


def _look_up(names: list[Any], owners: Any, classes: list[Any] | None) -> tuple[Any, list[Any]]:
    for owner, name in zip(owners, names, strict=True):
        if not isinstance(name, str):
            raise TypeError(
                f"target {owner} is {name!r}, but others are class names. Give it a name, or "
                "leave that image out."
            )
    distinct = set(names)
    classes = sorted_classes(distinct) if classes is None else classes
    ids = class_ids(classes)
    if unknown := sorted(name for name in distinct if class_key(name) not in ids):
        raise ValueError(
            f"target {owners[names.index(unknown[0])]} names the class {unknown[0]!r}, which is "
            "not in classes=. Add it there, or leave those images out."
        )
    by_name = {name: ids[class_key(name)] for name in distinct}
    return np.fromiter(map(by_name.__getitem__, names), np.int64, len(names)), classes


def _from_names(names: list[Any], classes: list[Any] | None) -> tuple[Labels, list[Any]]:
    ids, classes = _look_up(names, range(len(names)), classes)
    return IntegerTargets(ids), classes


def _from_name_lists(lists: list[Any], classes: list[Any] | None) -> tuple[Labels, list[Any]]:
    owners = np.repeat(np.arange(len(lists)), [len(names) for names in lists])
    ids, classes = _look_up([name for names in lists for name in names], owners, classes)
    return pack_pairs(owners, ids, len(lists), len(classes)), classes
