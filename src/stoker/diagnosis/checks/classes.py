"""Class names and their ids."""

import os
import re
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np

from stoker.diagnosis.exam import BOTH, EACH, Check, Exam, Problem, UndecidedError, Verdict, fix
from stoker.diagnosis.holdings import datasets_in
from stoker.diagnosis.order import spread
from stoker.diagnosis.origins import origins
from stoker.diagnosis.patient import Patient, Read
from stoker.diagnosis.samples import label_in
from stoker.lower.walk import attributes_of
from stoker.report.phrases import some

_MAPS_NAMES = re.compile(r"class|label|categor|cls|target|(to_?|2)(id|ind|int)", re.IGNORECASE)
_LISTS_NAMES = re.compile(r"_?(classes|categories|(class|label|category)_?(names|list))_?")
_CLUTTER = (".ipynb_checkpoints", ".DS_Store", ".git", "__MACOSX", "__pycache__", "@eaDir")
_MOST_FILES = 4000
_MOST_CLASSES = 100_000
_FOLDERS = 5
_READS_A_FOLDER = 3


class Ids(NamedTuple):
    """For the classes that both loaders have, the id in each."""

    by_name: dict[str, tuple[Hashable, Hashable]]
    source: str


def declared(patient: Patient) -> tuple[dict[str, int], Any]:
    """The ids by class name, and the dataset that keeps them."""
    for _, holder in datasets_in(patient.dataset):
        # MNIST's names belong to its class.
        attributes = {k: v for kind in type(holder).__mro__[::-1] for k, v in vars(kind).items()}
        attributes |= attributes_of(holder)
        for name, value in attributes.items():
            if _MAPS_NAMES.search(name) and (ids := _as_ids(value)):
                return ids, holder
        for name, value in attributes.items():
            # scikit-learn's encoders have `classes_`.
            names = value if _LISTS_NAMES.fullmatch(name) else attributes_of(value).get("classes_")
            if isinstance(names, list | tuple | np.ndarray) and len(names) < _MOST_CLASSES:
                ids = {str(n): number for number, n in enumerate(names) if isinstance(n, str)}
                if ids and len(ids) == len(names):
                    return ids, holder
    return {}, None


def _as_ids(value: Any) -> dict[str, int]:
    if not isinstance(value, dict) or len(value) > _MOST_CLASSES:
        return {}
    is_a_map = all(isinstance(k, str) and isinstance(v, int | np.integer) for k, v in value.items())
    # Counts of each class are no ids.
    is_dense = is_a_map and sorted(value.values()) in (
        list(range(n, n + len(value))) for n in (0, 1)
    )
    return {name: int(number) for name, number in value.items()} if is_dense else {}


def class_ids(train: Patient, val: Patient) -> Iterator[Ids | None]:
    """What samples come with counts above what datasets declare, which goes stale when edited."""
    ours, theirs = _effective(train), _effective(val)
    by_name = {name: (ours[name], theirs[name]) for name in ours if name in theirs}
    suspects = [name for name, (one, other) in by_name.items() if one != other]
    observed = {} if train.is_stream or val.is_stream else _by_folder(train, val, suspects)
    if observed:
        yield Ids(observed, "samples from its folder")
    else:
        yield Ids(by_name, "the datasets' lists of classes") if ours and theirs else None


def _effective(patient: Patient) -> dict[str, Hashable]:
    ids, holder = declared(patient)
    change = attributes_of(holder).get("target_transform")
    if change is None:
        return dict(ids)
    return {name: label_in((np.zeros((3, 8, 8)), change(number))) for name, number in ids.items()}


def _by_folder(
    train: Patient, val: Patient, suspects: list[str]
) -> dict[str, tuple[Hashable, Hashable]]:
    """Empty unless the folders are classes: each has one label, and no two the same."""
    ours, theirs = _folders(train), _folders(val)
    common = sorted(ours.keys() & theirs.keys())
    chosen = [name for name in suspects if name in common][: _FOLDERS // 2]
    chosen += [common[place] for place in spread(len(common), _FOLDERS)]
    found = {}
    for name in sorted(set(chosen)):
        labels = _labels(train, ours[name]), _labels(val, theirs[name])
        if any(len(side) != 1 or None in side for side in labels):
            return {}
        found[name] = labels[0].pop(), labels[1].pop()
    are_distinct = all(len({ids[side] for ids in found.values()}) == len(found) for side in (0, 1))
    return found if are_distinct and len(found) > 1 else {}


def _folders(patient: Patient) -> dict[str, list[Any]]:
    folders: dict[str, list[Any]] = {}
    for origin in origins(patient, patient.keys(_MOST_FILES), files_only=True):
        if origin.file is not None:
            name = os.path.basename(os.path.dirname(str(origin.file)))
            folders.setdefault(name, []).append(origin.key)
    return folders


def _labels(patient: Patient, keys: list[Any]) -> set[Hashable]:
    reads = patient.reads_of(keys[:_READS_A_FOLDER])
    return {label_in(read.sample) for read in reads if isinstance(read, Read)}


def label_shift(exam: Exam, train: Patient, val: Patient) -> Verdict:
    (ids,) = exam.notes(class_ids, train, val)
    if ids is None:
        raise UndecidedError("the datasets have neither class names nor class folders")
    shifted = [
        f"{name!r} is {one} in {train.name} but {other} in {val.name}"
        for name, (one, other) in ids.by_name.items()
        if one != other
    ]
    if not ids.by_name:
        raise UndecidedError("the two loaders have no class name in common")
    if not shifted:
        return f"{len(ids.by_name):,} classes that were compared have the same id in both"
    return Problem(
        "error",
        f"A class has different ids in the two loaders, going by {ids.source}: "
        f"{some(shifted, 3, '; ')}. Right answers are scored as wrong. It happens when each "
        "dataset numbers the classes that it finds, and one lacks some.",
        fix(
            "Number the classes once, and give both datasets that list.",
            "val_set = stoker.Images.from_folder(val_root, classes=train_set.classes)",
        ),
    )


def hidden_names(patient: Patient) -> Iterator[dict[str, int] | None]:
    ids, holder = declared(patient)
    roots = [x for x in attributes_of(holder).values() if isinstance(x, str | os.PathLike)]

    def is_hidden(name: str) -> bool:
        # A class may be named ".NET", so the folder must exist.
        folders = (os.path.join(root, name) for root in roots)
        return name in _CLUTTER or (
            bool(re.match(r"\.\w", name)) and any(map(os.path.isdir, folders))
        )

    yield {name: number for name, number in ids.items() if is_hidden(name)} if ids else None


def hidden_class(exam: Exam, patient: Patient) -> Verdict:
    (hidden,) = exam.notes(hidden_names, patient)
    if hidden is None:
        raise UndecidedError("no list of class names was found")
    if not hidden:
        return "no class is a hidden folder"
    return Problem(
        "error",
        f"A folder that holds no data became a class of {patient.name}: "
        f"{some(f'{name!r} is class {number}' for name, number in hidden.items())}. The ids of "
        "the classes after it have moved, and the model has an output too many.",
        fix(
            "Delete the folder, or list the classes with something that ignores it.",
            "dataset = stoker.Images.from_folder(root, transform=transform)",
        ),
    )


LABEL_SHIFT = Check("label-shift", BOTH, label_shift, joint_probes=(class_ids,))
HIDDEN_CLASS = Check("hidden-class", EACH, hidden_class, (hidden_names,))
