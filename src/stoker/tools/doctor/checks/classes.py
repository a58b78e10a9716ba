"""Class names and their ids, within a loader and between the two."""

import os
import re
from collections import Counter
from collections.abc import Collection, Hashable, Iterator
from itertools import combinations, zip_longest
from typing import Any

from torch.utils import data

from stoker.datasets.pairs import names_images, names_masks
from stoker.errors import list_some
from stoker.frontend.walk import attributes_of
from stoker.tools.doctor.checks.definition import (
    BOTH,
    EACH,
    Check,
    CheckResult,
    Problem,
    format_fix,
)
from stoker.tools.doctor.draw_order import sampler_of
from stoker.tools.doctor.probes.class_ids import (
    MOST_FILES,
    ClassNumbering,
    KeyedDataset,
    read_labels,
    read_labels_at,
    read_numberings,
)
from stoker.tools.doctor.probes.summaries import summarise_samples
from stoker.tools.doctor.reader import LoaderReader
from stoker.tools.doctor.tasks import ProbeResults, UndecidedError
from stoker.tools.inspect.dataset import datasets_in, declared_class_ids, leaf_datasets, locate_key
from stoker.tools.text import counted

_MOST_FOLDERS_BESIDE_MASKS = 5
_CLUTTER = (".ipynb_checkpoints", ".DS_Store", ".git", "__MACOSX", "__pycache__", "@eaDir")
_MOST_PARTS = 16
_READS_A_PART = 4
# If the loaders had the same classes, this many of the samples that were read would show it.
_EXPECTED_MATCHES = 12


def read_split_numberings(*readers: LoaderReader) -> Iterator[list[ClassNumbering]]:
    yield read_numberings(
        [KeyedDataset(p, p.dataset, [] if p.is_stream else p.keys(MOST_FILES)) for p in readers]
    )


def _describe_shifts(
    one: ClassNumbering, other: ClassNumbering, here: str, there: str
) -> list[str]:
    return [
        f"{name!r} is {number} in {here} but {other.ids[name]} in {there}"
        for name, number in one.ids.items()
        if other.ids.get(name, number) != number
    ]


def _describe_basis(one: ClassNumbering, other: ClassNumbering) -> str:
    is_observed = one.is_observed and other.is_observed
    return "samples from the class folders" if is_observed else "the datasets' lists of classes"


def check_label_shift(results: ProbeResults, train: LoaderReader, val: LoaderReader) -> CheckResult:
    ((ours, theirs),) = results.require(read_split_numberings, train, val)
    if not (ours.ids and theirs.ids):
        raise UndecidedError("a dataset has neither class names nor class folders")
    if not (common := ours.ids.keys() & theirs.ids.keys()):
        raise UndecidedError("the two loaders have no class name in common")
    if not (shifted := _describe_shifts(ours, theirs, train.name, val.name)):
        return f"the ids are the same for the {counted(len(common), 'class', 'classes')} compared"
    return Problem(
        "error",
        f"A class has different ids in the two loaders, going by {_describe_basis(ours, theirs)}: "
        f"{list_some(shifted, 3, '; ')}. Right answers are scored as wrong. It happens when each "
        "dataset numbers the classes that it finds, and one lacks some.",
        format_fix(
            "Number the classes once, and give both datasets that list.",
            "val_set = stoker.Images.from_folder(val_root, classes=train_set.classes)",
        ),
    )


def _find_concatenation(reader: LoaderReader) -> tuple[str, Any] | None:
    holders = datasets_in(reader.dataset, f"{reader.name}.dataset")
    return next((found for found in holders if isinstance(found[1], data.ConcatDataset)), None)


def read_part_numberings(reader: LoaderReader) -> Iterator[tuple[str, ClassNumbering, bool]] | None:
    found = _find_concatenation(reader)
    return found and _read_part_numberings(reader.within(*found), found[0])


def _read_part_numberings(
    joined: LoaderReader, path: str
) -> Iterator[tuple[str, ClassNumbering, bool]]:
    """For each part whose ids are known: its path, its ids, and whether the user remaps them."""
    keys: dict[int, list[Any]] = {}
    for key in joined.keys(MOST_FILES):
        keys.setdefault(id(locate_key(joined.dataset, key)[0]), []).append(key)
    parts = {
        where: KeyedDataset(joined, inner, keys.pop(id(inner)))
        for where, inner in leaf_datasets(joined.dataset, path)
        if id(inner) in keys
    }
    parts = dict(list(parts.items())[:_MOST_PARTS])
    for (where, part), numbering in zip(
        parts.items(), read_numberings(list(parts.values())), strict=True
    ):
        _, holder = next(declared_class_ids(part.dataset), (None, part.dataset))
        is_wrapped = holder is not part.dataset
        # A wrapper or an edit of the targets may have moved the ids that a list declares.
        if numbering.is_observed or (
            numbering.ids
            and not is_wrapped
            and read_labels_at(joined, part.keys[:_READS_A_PART]) <= {None, *numbering.ids.values()}
        ):
            is_mapped = is_wrapped or attributes_of(holder).get("target_transform") is not None
            yield where, numbering, is_mapped


def check_conflicting_ids(results: ProbeResults, reader: LoaderReader) -> CheckResult:
    if _find_concatenation(reader) is None:
        return "no ConcatDataset is used"
    result = results.of(read_part_numberings, reader)
    if len(result.records) < 2:
        raise UndecidedError(
            result.why_incomplete
            or f"the class ids of no two datasets that {reader.name} joins are known"
        )
    advice = format_fix(
        "Number the classes once, and give each dataset that list.",
        "classes = sorted({name for part in parts for name in part.classes})",
        "parts = [stoker.Images.from_folder(root, classes=classes, transform=transform)",
        "         for root in roots]",
    )
    warning = None
    for (here, one, is_mapped), (there, other, is_also_mapped) in combinations(result.records, 2):
        subject = f"Going by {_describe_basis(one, other)}, the datasets that {reader.name} joins"
        owners = {number: name for name, number in other.ids.items()}
        is_deliberate = is_mapped or is_also_mapped
        is_set_apart = is_deliberate and owners.keys().isdisjoint(one.ids.values())
        if (shifted := _describe_shifts(one, other, here, there)) and not is_set_apart:
            return Problem(
                "error",
                f"{subject} give one class different ids: {list_some(shifted, 2, '; ')}. "
                "ConcatDataset does not renumber them, so the labels contradict each other.",
                advice,
            )
        merged = [
            f"{number} is {name!r} in {here} but {owners[number]!r} in {there}"
            for name, number in one.ids.items()
            if owners.get(number, name).casefold() != name.casefold()
        ]
        if merged and not is_deliberate:
            warning = warning or Problem(
                "warning",
                f"{subject} give different classes one id: {list_some(merged, 2, '; ')}. Unless "
                "those are two names for one thing, the model cannot tell them apart.",
                advice,
            )
    return warning or f"the ids of {len(result.records)} joined datasets do not conflict"


def read_split_labels(
    train: LoaderReader, val: LoaderReader
) -> Iterator[tuple[Hashable, Hashable]]:
    """Yields a label from each loader, until they have a class in common. None is no label."""
    ours, theirs = set(), set()
    for one, other in zip_longest(read_labels(train), read_labels(val)):
        # Unlabelled samples are often given -1.
        one, other = (None if label == -1 else label for label in (one, other))
        yield one, other
        ours.add(one)
        theirs.add(other)
        if ours & theirs - {None} or {None} in (ours, theirs):
            return


def check_disjoint_classes(
    results: ProbeResults, train: LoaderReader, val: LoaderReader
) -> CheckResult:
    pairs = results.require(read_split_labels, train, val)
    ours, theirs = (Counter(x for x in side if x is not None) for side in zip(*pairs, strict=True))
    if not (ours and theirs):
        raise UndecidedError(f"the samples of {(val if ours else train).name} have no single class")
    shared = ours.keys() & theirs.keys()
    numbered = results.of(read_split_numberings, train, val).records
    names = [{name.casefold() for name in side.names} for side in numbered[0]] if numbered else []
    differs_by_name = bool(names) and all(names) and names[0].isdisjoint(names[1])
    if differs_by_name:
        seen = [list_some(map(repr, sorted(side.names))) for side in numbered[0]]
    elif shared:
        return f"class {min(shared, key=str)!r} is in both"
    elif train.is_stream or val.is_stream or _expected_matches(ours, theirs) < _EXPECTED_MATCHES:
        raise UndecidedError("too few samples were read to tell whether they share a class")
    else:
        seen = [
            f"{list_some(map(repr, sorted(side, key=str)))} in {side.total()} samples"
            for side in (ours, theirs)
        ]
    # Classes of its own that are numbered after those of training were kept apart on purpose.
    is_meant = (differs_by_name and not shared) or any(
        _is_episodic(results, p) for p in (train, val)
    )
    return Problem(
        "note" if is_meant else "warning",
        f"{val.name} shares no class with {train.name}: it has {seen[1]}, where training has "
        f"{seen[0]}. A classifier is then scored on classes that it never saw. For few-shot, "
        "open-set or metric learning that is meant.",
        format_fix(
            "Check the folder of each. If they are parts of one sorted dataset, split at random.",
            "train, val = stoker.split(dataset, [0.8, 0.2])",
        ),
    )


def _expected_matches(ours: Counter[Hashable], theirs: Counter[Hashable]) -> float:
    """How many validation classes would be seen in training too, if both had the same classes.

    How often two training samples share a class tells how many classes there are.
    """
    repeats = sum(count * (count - 1) for count in ours.values())
    return len(theirs) * repeats / max(ours.total() - 1, 1)


def _is_episodic(results: ProbeResults, reader: LoaderReader) -> bool:
    """Whether this looks like few-shot or metric learning.

    Those choose their own batches, or have several images in a sample.
    """
    if any(summary.views > 1 for summary in results.of(summarise_samples, reader).records):
        return True
    sampler = sampler_of(reader.loader)
    package = type(sampler).__module__.partition(".")[0]
    return sampler is None or package not in ("torch", "stoker", "builtins", "numpy")


def find_hidden_classes(reader: LoaderReader) -> Iterator[dict[str, int] | None]:
    found = list(declared_class_ids(reader.dataset))
    hidden = {
        name: number
        for ids, holder in found
        for name, number in ids.items()
        if _is_hidden(name, holder) or _holds_masks(name, ids)
    }
    yield hidden if found else None


def _holds_masks(name: str, classes: Collection[str]) -> bool:
    is_few = len(classes) <= _MOST_FOLDERS_BESIDE_MASKS
    return is_few and names_masks(name) and any(map(names_images, classes))


def _is_hidden(name: str, holder: Any) -> bool:
    if not re.match(r"\.\w", name) or name in _CLUTTER:
        return name in _CLUTTER
    # A class may be named ".NET", so the folder must exist.
    roots = (x for x in attributes_of(holder).values() if isinstance(x, str | os.PathLike))
    return any(os.path.isdir(os.path.join(root, name)) for root in roots)


def check_hidden_class(results: ProbeResults, reader: LoaderReader) -> CheckResult:
    (hidden,) = results.require(find_hidden_classes, reader)
    if hidden is None:
        raise UndecidedError("no list of class names was found")
    if not hidden:
        return "no class is a hidden folder"
    examples = list_some(f"{name!r} is class {number}" for name, number in hidden.items())
    if any(map(names_masks, hidden)):
        return Problem(
            "error",
            f"A folder of masks or annotations became a class of {reader.name}, beside that of the "
            f"images: {examples}. The model learns to tell the two folders apart.",
            format_fix(
                "For segmentation, pair each image with its mask.",
                'dataset = stoker.Images.from_folder(f"{root}/images", masks=f"{root}/masks")',
            ),
        )
    return Problem(
        "error",
        f"A folder that holds no data became a class of {reader.name}: {examples}. The ids of the "
        "classes after it have moved, and the model has an output too many.",
        format_fix(
            "Delete the folder, or list the classes with something that ignores it.",
            "dataset = stoker.Images.from_folder(root, transform=transform)",
        ),
    )


LABEL_SHIFT = Check("label-shift", BOTH, check_label_shift, joint_probes=(read_split_numberings,))
CONFLICTING_IDS = Check("conflicting-ids", EACH, check_conflicting_ids, (read_part_numberings,))
DISJOINT_CLASSES = Check(
    "disjoint-classes",
    BOTH,
    check_disjoint_classes,
    (summarise_samples,),
    (read_split_labels, read_split_numberings),
)
HIDDEN_CLASS = Check("hidden-class", EACH, check_hidden_class, (find_hidden_classes,))
