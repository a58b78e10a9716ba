"""The check for validation samples that are trained on too."""

import contextlib
import io
import os
from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any, Literal, NamedTuple

import numpy as np

from stoker.frontend.nesting import Leaf, as_integers, locate, lower_nesting
from stoker.io.sources.readers import open_file
from stoker.tools.doctor.checks.definition import BOTH, Check, CheckResult, Problem, format_fix
from stoker.tools.doctor.probes.sample_sources import SampleSource, decode_file, find_sources
from stoker.tools.doctor.reader import LoaderReader
from stoker.tools.doctor.tasks import ProbeResults, UndecidedError
from stoker.tools.inspect.dataset import leaf_datasets
from stoker.tools.inspect.sample import Array, image_in, is_blank

_MOST_INDICES = 2_000_000
_EXAMPLES = 2
# After this many files have proved to be copies and not blank, fingerprints alone are trusted.
_MOST_VERIFIED = 32
# Public datasets have a few duplicates, so copies are an error only from these shares of the
# validation samples: as found, or as scaled up to the whole training set.
_SEEN_SHARE = 0.01
_ESTIMATED_SHARE = 0.03
_ANY_LENGTH = 2**62

_MOST_SAMPLES = 60_000
_MOST_STREAM_ITEMS = 1024
_MOST_VALUES = 200_000_000
# A lower limit holds for samples that are large or went through transforms.
_MOST_COSTLY_VALUES = 40_000_000
# The first files are decoded, to find one picture in two encodings.
_MOST_DECODED = 256
_MOST_DECODED_VALUES = 10_000_000
# Later files are compared by their last bytes, and the rest by their names alone.
_MOST_OPENED = 20_000
_MOST_MEMBERS = 4000
_MOST_DOWNLOADS = 32
_TAIL = 512


class Fingerprint(NamedTuple):
    """Something that a copy of a sample would have too."""

    kind: Literal["name", "ending", "pixels", "outline"]
    value: Hashable


def fingerprint_samples(reader: LoaderReader) -> Iterator[tuple[SampleSource, list[Fingerprint]]]:
    found = (
        _stream_sources(reader)
        if reader.is_stream
        else find_sources(reader, reader.keys(_MOST_SAMPLES))
    )
    values = 0
    for number, source in enumerate(found):
        image, file = source.image, source.file
        fingerprints = [] if file is None else [Fingerprint("name", str(file))]
        if file is not None and number < _most_opened(source):
            # Another check reports the files that cannot be read.
            with contextlib.suppress(Exception):
                fingerprints.append(_fingerprint_file(file))
                if number < _MOST_DECODED and values < _MOST_DECODED_VALUES:
                    image = image_in(decode_file(file))
        if image is not None:
            values += image.size
            fingerprints += _fingerprint_pixels(image)
        if file is not None or image is not None:
            yield SampleSource(source.key, file), fingerprints
        is_cheap = image is None or (image.dtype == np.uint8 and image.size < 50_000)
        if values > (_MOST_VALUES if is_cheap else _MOST_COSTLY_VALUES):
            return


def _most_opened(source: SampleSource) -> int:
    if source.is_remote:
        return _MOST_DOWNLOADS
    return _MOST_OPENED if isinstance(source.file, str) else _MOST_MEMBERS


def _stream_sources(reader: LoaderReader) -> Iterator[SampleSource]:
    for number, (_, sample, trace) in enumerate(reader.read_good(_MOST_STREAM_ITEMS)):
        yield SampleSource(
            number, image=image_in(sample) if trace.untransformed is None else trace.untransformed
        )


def _fingerprint_file(file: Any) -> Fingerprint:
    with open_file(file) as stream:
        size = stream.seek(0, io.SEEK_END)
        stream.seek(max(0, size - _TAIL))
        return Fingerprint("ending", (size, hash(stream.read())))


def _fingerprint_pixels(image: Array) -> list[Fingerprint]:
    """Hashes of the pixels and of their outline, or nothing for a blank image.

    The outline records where values rise, so scaling and normalisation do not change it.
    """
    values = image.ravel()
    planes = values.reshape(len(image), -1)
    rises = planes[:, 1:] > planes[:, :-1]
    count = np.count_nonzero(rises)
    if not count and is_blank(image):
        return []
    fingerprints = [Fingerprint("pixels", (image.shape, hash(values.tobytes())))]
    if 128 <= count <= 0.6 * rises.size:
        fingerprints.append(
            Fingerprint("outline", (image.shape, hash(np.packbits(rises).tobytes())))
        )
    return fingerprints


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


def find_leaks(train: LoaderReader, val: LoaderReader) -> Iterator[Leaks]:
    """Yields the leaks found so far. Each record replaces the one before it."""
    found = Leaks() if train.is_stream or val.is_stream else _find_shared_indices(train, val)
    if found.count:
        yield found
        return
    comparison = _Comparison(train, val)
    pairs = zip_longest(fingerprint_samples(train), fingerprint_samples(val))
    for number, pair in enumerate(pairs, 1):
        for side, item in enumerate(pair):
            if item is not None:
                comparison.add(side, *item)
        # Results are sent often at first, in case slow data uses up the time.
        if number % 16384 == 0 or number.bit_count() == 1:
            yield comparison.leaks_so_far()
    yield comparison.leaks_so_far()


def _find_shared_indices(train: LoaderReader, val: LoaderReader) -> Leaks:
    """Finds leaks between Subsets of one dataset, or between samplers over it."""
    ours, theirs = ({id(inner) for _, inner in leaf_datasets(p.dataset)} for p in (train, val))
    if ours.isdisjoint(theirs):
        return Leaks()
    branches: dict[int, int] = {}

    def leaf(dataset: Any) -> Leaf:
        return Leaf(branches.setdefault(id(dataset), len(branches)), _ANY_LENGTH)

    roots = [lower_nesting(reader.dataset, leaf) for reader in (train, val)]
    keys = [as_integers(reader.population[:_MOST_INDICES]) for reader in (train, val)]
    if keys[0] is None or keys[1] is None:
        return Leaks()
    found = Leaks([len(keys[0]), len(keys[1])])
    for branch, rows, indices in locate(roots[0], keys[0]):
        for other, val_rows, val_indices in locate(roots[1], keys[1]):
            (shared,) = np.nonzero(np.isin(val_indices, indices) & (branch == other))
            for place in shared[:_EXAMPLES]:
                index = val_indices[place]
                in_train = train.locate(int(keys[0][rows[np.argmax(indices == index)]]))
                in_val = val.locate(int(keys[1][val_rows[place]]))
                found.add(f"{in_val} and {in_train} are sample {index} of one dataset", True)
            found.count += len(shared[_EXAMPLES:])
    return found


class _Comparison:
    def __init__(self, train: LoaderReader, val: LoaderReader) -> None:
        self._readers = train, val
        self._compared = [0, 0]
        self._first_with: tuple[dict[Fingerprint, SampleSource], ...] = {}, {}
        self._repeats: Counter[Fingerprint] = Counter()
        # By validation sample: the fingerprint, the evidence, and whether both are one file.
        self._matches: dict[str, tuple[Fingerprint, str, bool]] = {}

    def add(self, side: int, source: SampleSource, fingerprints: list[Fingerprint]) -> None:
        self._compared[side] += bool(fingerprints)
        for fingerprint in fingerprints:
            if self._first_with[side].setdefault(fingerprint, source) is not source:
                self._repeats[fingerprint] += 1
            if (other := self._first_with[1 - side].get(fingerprint)) is not None:
                self._match(fingerprint, *((other, source) if side else (source, other)))

    def leaks_so_far(self) -> Leaks:
        found = Leaks(list(self._compared))
        for fingerprint, example, is_one_file in self._matches.values():
            # Generated pictures may all have one outline.
            if fingerprint.kind != "outline" or not self._repeats[fingerprint]:
                found.add(example, is_one_file)
        return found

    def _match(self, fingerprint: Fingerprint, ours: SampleSource, theirs: SampleSource) -> None:
        train, val = self._readers
        locations = val.locate(theirs.key), train.locate(ours.key)
        needs_proof = fingerprint.kind in ("name", "ending") and len(self._matches) < _MOST_VERIFIED
        if locations[0] in self._matches or (
            needs_proof and not _are_copies(ours.file, theirs.file)
        ):
            return
        is_one_file = fingerprint.kind == "name" or _are_linked(ours.file, theirs.file)
        if is_one_file:
            example = f"{locations[0]} and {locations[1]} are both {ours.file}"
        else:
            one, other = (f" ({source.file})" if source.file else "" for source in (theirs, ours))
            example = f"{locations[0]}{one} has the pixels of {locations[1]}{other}"
        self._matches[locations[0]] = fingerprint, example, is_one_file


def _are_copies(one: Any, other: Any) -> bool:
    """Whether two files have the same bytes, and hold a picture that is not blank."""
    try:
        with open_file(one) as first, open_file(other) as second:
            image = image_in(decode_file(one)) if first.read() == second.read() else None
    except Exception:
        return False
    return image is not None and not is_blank(image)


def _are_linked(one: Any, other: Any) -> bool:
    return isinstance(one, str) and isinstance(other, str) and os.path.samefile(one, other)


def check_split_leak(results: ProbeResults, train: LoaderReader, val: LoaderReader) -> CheckResult:
    found: Leaks = results.require(find_leaks, train, val)[-1]
    trained, validated = found.compared
    if not found.count:
        why_incomplete = results.of(find_leaks, train, val).why_incomplete
        if min(found.compared) < (8 if why_incomplete else 1):
            raise UndecidedError(
                why_incomplete or "no images, or only blank ones, were found to compare"
            )
        return f"none of {validated:,} validation samples is among {trained:,} training samples"
    coverage = trained / results.of(find_leaks, train, val).sizes.get(train.name, trained)
    share = found.count / validated
    is_serious = found.is_certain or share >= min(_SEEN_SHARE, _ESTIMATED_SHARE * coverage)
    return Problem(
        "error" if is_serious else "note",
        f"{found.count:,} of {validated:,} validation samples are among the {trained:,} training "
        f"samples that they were compared with: {'; '.join(found.examples)}. "
        + ("The score is too good." if is_serious else "So few hardly move the score."),
        format_fix(
            "Split once, after removing duplicates and before oversampling. `stoker check` lists "
            "the duplicates in a folder.",
            "train, val = stoker.split(dataset, [0.8, 0.2])",
        ),
    )


SPLIT_LEAK = Check("split-leak", BOTH, check_split_leak, joint_probes=(find_leaks,))
