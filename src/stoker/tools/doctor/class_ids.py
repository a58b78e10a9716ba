"""Which classes a dataset has, and which id it gives each."""

import os
from collections import Counter
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np

from stoker.frontend.walk import attributes_of
from stoker.tools.doctor.order import spread
from stoker.tools.doctor.origins import origins
from stoker.tools.doctor.patient import LoaderProbe, Read
from stoker.tools.inspect.meaning import declared_class_ids
from stoker.tools.inspect.sample import label_in

MOST_FILES = 4000
MOST_LABELS = 256
_SHARED_FOLDERS = 5
_OWN_FOLDERS = 2
_READS_A_FOLDER = 3
# A longer text is a caption.
_MOST_WORDS = 4


class Part(NamedTuple):
    """A dataset, and the keys by which the patient reaches some of its samples."""

    patient: LoaderProbe
    dataset: Any
    keys: list[Any]


class Numbering(NamedTuple):
    # By class name. It may hold only some of the classes.
    ids: dict[str, Hashable]
    # All class names, or none if they are unknown.
    names: set[str]
    # Whether the ids were seen in samples, rather than in a list of classes.
    is_observed: bool


def numberings(parts: list[Part]) -> list[Numbering]:
    """What samples come with counts above what datasets declare, which goes stale when edited."""
    listed = [_listed(part.dataset) for part in parts]
    folders = list(map(_folders, parts))
    uses = Counter(name for own in folders for name in own)
    shared = sorted(name for name, count in uses.items() if count > 1)
    suspects = [name for name in shared if len({ids[name] for ids in listed if name in ids}) > 1]
    chosen = {*suspects[:2], *(shared[place] for place in spread(len(shared), _SHARED_FOLDERS))}
    found = []
    for part, ids, own in zip(parts, listed, folders, strict=True):
        names = {name for declared, _ in declared_class_ids(part.dataset) for name in declared}
        unshared = sorted(name for name in own if uses[name] == 1)[:_OWN_FOLDERS]
        seen = _observed(
            part.patient, {n: own[n] for n in [*sorted(chosen), *unshared] if n in own}
        )
        ranks = {name: rank for rank, name in enumerate(sorted(own))}
        if not names and len(seen) > 1 and seen.items() <= ranks.items():
            names = set(own)
        # A folder of one video's frames has one label too, but its name is no class.
        seen = {name: label for name, label in seen.items() if name in names or uses[name] > 1}
        is_observed = len(seen) > 1 or bool(seen.keys() & names)
        found.append(Numbering(seen if is_observed else ids, names, is_observed))
    return found


def _listed(dataset: Any) -> dict[str, Hashable]:
    ids, holder = next(declared_class_ids(dataset), ({}, None))
    change = attributes_of(holder).get("target_transform")
    if change is None:
        return dict(ids)
    labels = {name: label_in((np.zeros((3, 8, 8)), change(number))) for name, number in ids.items()}
    return {name: label for name, label in labels.items() if label is not None}


def _folders(part: Part) -> dict[str, list[Any]]:
    folders: dict[str, list[Any]] = {}
    for origin in origins(part.patient, part.keys, files_only=True):
        if origin.file is not None:
            name = os.path.basename(os.path.dirname(str(origin.file)))
            folders.setdefault(name, []).append(origin.key)
    return folders


def _observed(patient: LoaderProbe, folders: dict[str, list[Any]]) -> dict[str, Hashable]:
    """Empty unless the folders are like classes: each has one label, and no two the same."""
    found: dict[str, Hashable] = {}
    for name, keys in folders.items():
        labels = labels_at(patient, keys[:_READS_A_FOLDER])
        if len(labels) != 1 or labels & {None, *found.values()}:
            return {}
        found[name] = labels.pop()
    return found


def labels_at(patient: LoaderProbe, keys: list[Any]) -> set[Hashable]:
    return {label_in(read.sample) for read in patient.reads_of(keys) if isinstance(read, Read)}


def sampled_labels(patient: LoaderProbe) -> Iterator[Hashable]:
    """From all over the data. It ends with None at a sample that has no single class."""
    for read in patient.good_reads(MOST_LABELS):
        label = label_in(read.sample)
        if label is None or (isinstance(label, str) and len(label.split()) > _MOST_WORDS):
            yield None
            return
        yield label
