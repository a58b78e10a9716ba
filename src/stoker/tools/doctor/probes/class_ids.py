"""Which classes a dataset has, and which id it gives each."""

import os
from collections import Counter
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np

from stoker.frontend.walk import attributes_of
from stoker.tools.doctor.draw_order import spread
from stoker.tools.doctor.probes.sample_sources import find_sources
from stoker.tools.doctor.reader import LoaderReader, SampleRead
from stoker.tools.inspect.dataset import declared_class_ids
from stoker.tools.inspect.sample import label_in

MOST_FILES = 4000
MOST_LABELS = 256
_SHARED_FOLDERS = 5
_OWN_FOLDERS = 2
_READS_A_FOLDER = 3
# A longer text is a caption.
_MOST_WORDS = 4


class KeyedDataset(NamedTuple):
    """A dataset, and the keys by which `reader` reaches some of its samples."""

    reader: LoaderReader
    dataset: Any
    keys: list[Any]


class ClassNumbering(NamedTuple):
    # The ids by class name, perhaps of only some classes.
    ids: dict[str, Hashable]
    # All class names, or none if they are unknown.
    names: set[str]
    # Whether the ids were seen in samples, rather than in a list of classes.
    is_observed: bool


def read_numberings(parts: list[KeyedDataset]) -> list[ClassNumbering]:
    """The class ids of each part.

    Labels seen in samples are preferred to a dataset's list of classes, which edits can outdate.
    """
    declared_ids = [_declared_ids(part.dataset) for part in parts]
    folders = list(map(_keys_by_folder, parts))
    uses = Counter(name for own in folders for name in own)
    shared = sorted(name for name, count in uses.items() if count > 1)
    suspects = [
        name for name in shared if len({ids[name] for ids in declared_ids if name in ids}) > 1
    ]
    chosen = {*suspects[:2], *(shared[place] for place in spread(len(shared), _SHARED_FOLDERS))}
    found = []
    for part, ids, own in zip(parts, declared_ids, folders, strict=True):
        names = {name for declared, _ in declared_class_ids(part.dataset) for name in declared}
        unshared = sorted(name for name in own if uses[name] == 1)[:_OWN_FOLDERS]
        seen = _read_folder_ids(
            part.reader, {n: own[n] for n in [*sorted(chosen), *unshared] if n in own}
        )
        ranks = {name: rank for rank, name in enumerate(sorted(own))}
        if not names and len(seen) > 1 and seen.items() <= ranks.items():
            names = set(own)
        # A folder of one video's frames has one label too, but its name is no class.
        seen = {name: label for name, label in seen.items() if name in names or uses[name] > 1}
        is_observed = len(seen) > 1 or bool(seen.keys() & names)
        found.append(ClassNumbering(seen if is_observed else ids, names, is_observed))
    return found


def _declared_ids(dataset: Any) -> dict[str, Hashable]:
    """The ids that the dataset lists, after its `target_transform`."""
    ids, holder = next(declared_class_ids(dataset), ({}, None))
    change = attributes_of(holder).get("target_transform")
    if change is None:
        return dict(ids)
    labels = {name: label_in((np.zeros((3, 8, 8)), change(number))) for name, number in ids.items()}
    return {name: label for name, label in labels.items() if label is not None}


def _keys_by_folder(part: KeyedDataset) -> dict[str, list[Any]]:
    folders: dict[str, list[Any]] = {}
    for source in find_sources(part.reader, part.keys, files_only=True):
        if source.file is not None:
            name = os.path.basename(os.path.dirname(str(source.file)))
            folders.setdefault(name, []).append(source.key)
    return folders


def _read_folder_ids(reader: LoaderReader, folders: dict[str, list[Any]]) -> dict[str, Hashable]:
    """The label of each folder. Empty unless each has one label, and no two have the same."""
    found: dict[str, Hashable] = {}
    for name, keys in folders.items():
        labels = read_labels_at(reader, keys[:_READS_A_FOLDER])
        if len(labels) != 1 or labels & {None, *found.values()}:
            return {}
        found[name] = labels.pop()
    return found


def read_labels_at(reader: LoaderReader, keys: list[Any]) -> set[Hashable]:
    return {
        label_in(read.sample) for read in reader.read_keys(keys) if isinstance(read, SampleRead)
    }


def read_labels(reader: LoaderReader) -> Iterator[Hashable]:
    """Labels from all over the data, ending with None at a sample that has no single class."""
    for read in reader.read_good(MOST_LABELS):
        label = label_in(read.sample)
        if label is None or (isinstance(label, str) and len(label.split()) > _MOST_WORDS):
            yield None
            return
        yield label
