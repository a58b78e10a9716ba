"""Validation samples that are trained on too."""

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any

import numpy as np

from stoker.frontend.nesting import Leaf, as_integers, locate, lower_nesting
from stoker.io.sources.readers import opened
from stoker.tools.doctor.exam import (
    BOTH,
    Check,
    ProbeResults,
    Problem,
    UndecidedError,
    Verdict,
    fix,
)
from stoker.tools.doctor.marks import Mark, marked
from stoker.tools.doctor.origins import Origin, decoded
from stoker.tools.doctor.patient import LoaderProbe
from stoker.tools.inspect.meaning import leaf_datasets
from stoker.tools.inspect.sample import image_in, is_blank

_MOST_INDICES = 2_000_000
_EXAMPLES = 2
# After this many files have proved to be copies and not blank, the marks are believed.
_MOST_VERIFIED = 32
# Public datasets have a few duplicates of their own. The first is a share of the validation
# samples as found, and the second as scaled up to the whole training set.
_SEEN_SHARE = 0.01
_ESTIMATED_SHARE = 0.03
_ANY_LENGTH = 2**62


@dataclass
class Leaks:
    # How many samples of each loader were compared.
    compared: list[int] = field(default_factory=lambda: [0, 0])
    count: int = 0
    examples: list[str] = field(default_factory=list)
    # Whether one stored sample is in both, as opposed to a copy of it.
    is_certain: bool = False

    def add(self, example: str, is_certain: bool) -> None:
        self.count += 1
        self.is_certain |= is_certain
        self.examples = [*self.examples, example][:_EXAMPLES]


def leaks(train: LoaderProbe, val: LoaderProbe) -> Iterator[Leaks]:
    """Each note replaces the one before it."""
    found = Leaks() if train.is_stream or val.is_stream else _shared_indices(train, val)
    if found.count:
        yield found
        return
    comparison = _Comparison(train, val)
    for number, pair in enumerate(zip_longest(marked(train), marked(val)), 1):
        for side, item in enumerate(pair):
            if item is not None:
                comparison.add(side, *item)
        # Often at first, for slow data.
        if number % 16384 == 0 or number.bit_count() == 1:
            yield comparison.summary()
    yield comparison.summary()


def _shared_indices(train: LoaderProbe, val: LoaderProbe) -> Leaks:
    """Subsets of one dataset, or samplers over it."""
    ours, theirs = ({id(inner) for _, inner in leaf_datasets(p.dataset)} for p in (train, val))
    if ours.isdisjoint(theirs):
        return Leaks()
    branches: dict[int, int] = {}

    def leaf(dataset: Any) -> Leaf:
        return Leaf(branches.setdefault(id(dataset), len(branches)), _ANY_LENGTH)

    roots = [lower_nesting(patient.dataset, leaf) for patient in (train, val)]
    keys = [as_integers(patient.population[:_MOST_INDICES]) for patient in (train, val)]
    if keys[0] is None or keys[1] is None:
        return Leaks()
    found = Leaks([len(keys[0]), len(keys[1])])
    for branch, rows, indices in locate(roots[0], keys[0]):
        for other, val_rows, val_indices in locate(roots[1], keys[1]):
            (shared,) = np.nonzero(np.isin(val_indices, indices) & (branch == other))
            for place in shared[:_EXAMPLES]:
                train_spot = train.spot(
                    int(keys[0][rows[np.argmax(indices == val_indices[place])]])
                )
                val_spot = val.spot(int(keys[1][val_rows[place]]))
                found.add(
                    f"{val_spot} and {train_spot} are sample {val_indices[place]} of one dataset",
                    True,
                )
            found.count += len(shared[_EXAMPLES:])
    return found


class _Comparison:
    def __init__(self, train: LoaderProbe, val: LoaderProbe) -> None:
        self._patients = train, val
        self._compared = [0, 0]
        self._first_with: tuple[dict[Mark, Origin], ...] = {}, {}
        self._repeats: Counter[Mark] = Counter()
        # By validation sample: the mark, the evidence, and whether both are one file.
        self._matches: dict[str, tuple[Mark, str, bool]] = {}

    def add(self, side: int, origin: Origin, marks: list[Mark]) -> None:
        self._compared[side] += bool(marks)
        for mark in marks:
            if self._first_with[side].setdefault(mark, origin) is not origin:
                self._repeats[mark] += 1
            if (other := self._first_with[1 - side].get(mark)) is not None:
                self._match(mark, *((other, origin) if side else (origin, other)))

    def summary(self) -> Leaks:
        found = Leaks(list(self._compared))
        for mark, example, is_one_file in self._matches.values():
            # Generated pictures may all have one outline.
            if mark.kind != "outline" or not self._repeats[mark]:
                found.add(example, is_one_file)
        return found

    def _match(self, mark: Mark, ours: Origin, theirs: Origin) -> None:
        train, val = self._patients
        spots = val.spot(theirs.key), train.spot(ours.key)
        is_doubted = mark.kind in ("name", "ending") and len(self._matches) < _MOST_VERIFIED
        if spots[0] in self._matches or (is_doubted and not _are_copies(ours.file, theirs.file)):
            return
        is_one_file = mark.kind == "name" or _are_linked(ours.file, theirs.file)
        if is_one_file:
            example = f"{spots[0]} and {spots[1]} are both {ours.file}"
        else:
            one, other = (f" ({origin.file})" if origin.file else "" for origin in (theirs, ours))
            example = f"{spots[0]}{one} has the pixels of {spots[1]}{other}"
        self._matches[spots[0]] = mark, example, is_one_file


def _are_copies(one: Any, other: Any) -> bool:
    """Of a picture that is not blank."""
    try:
        with opened(one) as first, opened(other) as second:
            image = image_in(decoded(one)) if first.read() == second.read() else None
    except Exception:
        return False
    return image is not None and not is_blank(image)


def _are_linked(one: Any, other: Any) -> bool:
    return isinstance(one, str) and isinstance(other, str) and os.path.samefile(one, other)


def split_leak(exam: ProbeResults, train: LoaderProbe, val: LoaderProbe) -> Verdict:
    found: Leaks = exam.notes(leaks, train, val)[-1]
    trained, validated = found.compared
    if not found.count:
        excuse = exam.outcome(leaks, train, val).excuse
        if min(found.compared) < (8 if excuse else 1):
            raise UndecidedError(excuse or "no images, or only blank ones, were found to compare")
        return f"none of {validated:,} validation samples is among {trained:,} training samples"
    coverage = trained / exam.outcome(leaks, train, val).sizes.get(train.name, trained)
    share = found.count / validated
    is_grave = found.is_certain or share >= min(_SEEN_SHARE, _ESTIMATED_SHARE * coverage)
    return Problem(
        "error" if is_grave else "note",
        f"{found.count:,} of {validated:,} validation samples are among the {trained:,} training "
        f"samples that they were compared with: {'; '.join(found.examples)}. "
        + ("The score is too good." if is_grave else "So few hardly move the score."),
        fix(
            "Split once, after removing duplicates and before oversampling. `stoker check` lists "
            "the duplicates in a folder.",
            "train, val = stoker.split(dataset, [0.8, 0.2])",
        ),
    )


SPLIT_LEAK = Check("split-leak", BOTH, split_leak, joint_probes=(leaks,))
