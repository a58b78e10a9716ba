"""An iterable dataset that each worker reads whole."""

import inspect
from collections import Counter
from collections.abc import Hashable, Iterator

import numpy as np
import torch

from stoker.order.stream.source import is_stream
from stoker.tools.doctor.crew import Sighting, by_worker, equally_seeded, sightings
from stoker.tools.doctor.exam import (
    EACH,
    Check,
    ProbeResults,
    Problem,
    UndecidedError,
    Verdict,
    fix,
)
from stoker.tools.doctor.patient import LoaderProbe
from stoker.tools.inspect.meaning import objects_in

_FEWEST_ITEMS = 8
_SHARED_SHARE = 0.35
# A random stream over few values overlaps too, but then it also repeats itself.
_UNIQUE_SHARE = 0.85
# A shorter list or array may hold a generated stream's settings.
_FEWEST_STORED = 100
_DIVIDE = fix(
    "Let stoker.Stream give each item once, or divide the items in __iter__.",
    "dataset = stoker.Stream(dataset)",
    "info = torch.utils.data.get_worker_info()  # or, in __iter__:",
    "yield from islice(items, info.id, None, info.num_workers) if info else items",
)


def undivided(patient: LoaderProbe) -> Iterator[bool] | None:
    return _undivided(patient) if patient.may_repeat_items else None


def _undivided(patient: LoaderProbe) -> Iterator[bool]:
    """Whether it reads stored data, and only chance tells one worker's items from another's."""
    if patient.is_forked and not _loops_for_ever(patient.dataset):
        seen = equally_seeded(patient)
        one, other = ([s.digest for s in seen if s.worker == worker] for worker in (0, 1))
        has_data = any(s.opens_files for s in seen) or _holds_data(patient.dataset)
        yield has_data and one == other and len(set(one)) > 1


def _loops_for_ever(dataset: object) -> bool:
    """Such a stream has no epoch for an item to come twice in. No sample of it can show that."""
    try:
        return "while True" in inspect.getsource(type(dataset).__iter__)  # type: ignore[attr-defined]
    except (OSError, TypeError):
        return False


def _holds_data(dataset: object) -> bool:
    return any(
        isinstance(item, list | tuple | np.ndarray | torch.Tensor)
        and getattr(item, "ndim", 1)
        and len(item) >= _FEWEST_STORED
        for _, item in objects_in(("", dataset))
    )


def duplicated_stream(exam: ProbeResults, patient: LoaderProbe) -> Verdict:
    if not patient.is_stream:
        return "the dataset has indices"
    if is_stream(patient.dataset):
        return "a Stream gives each item once"
    workers = patient.loader.num_workers
    if workers < 2:
        return "one process reads the stream"
    reads = by_worker(exam.notes(sightings, patient))
    one, other = reads.get((0, 0), []), reads.get((0, 1), [])
    name = type(patient.dataset).__name__
    if evidence := _overlap(one, other) or _resemblance(one, other):
        return Problem(
            "error",
            f"Each worker of {patient.name} reads all of the {name}: {evidence}. With {workers} "
            f"workers, each item comes {workers} times an epoch.",
            _DIVIDE,
        )
    origins = [sighting.origin for sighting in one if sighting.origin is not None]
    draws_with_replacement = len(set(origins)) < len(origins)
    if any(exam.outcome(undivided, patient).notes) and not draws_with_replacement:
        return Problem(
            "warning",
            f"The {name} of {patient.name} does not divide its data among the workers: given the "
            f"same seeds, two of them gave the same items. Unless it picks each item at random, "
            f"each comes {workers} times an epoch.",
            _DIVIDE,
        )
    is_short = min(len(one), len(other)) < _FEWEST_ITEMS
    if trouble := exam.outcome(sightings if is_short else undivided, patient).trouble:
        raise UndecidedError(trouble)
    if other and len({sighting.digest for sighting in one + other}) == 1:
        raise UndecidedError(f"the items of {patient.name} cannot be told apart")
    return "two workers gave different items"


def _overlap(one: list[Sighting], other: list[Sighting]) -> str | None:
    count = min(len(one), len(other))
    for field in ("digest", "input_digest", "origin"):
        ours: list[Hashable] = [getattr(sighting, field) for sighting in one[:count]]
        theirs: list[Hashable] = [getattr(sighting, field) for sighting in other[:count]]
        if ours == theirs and len(set(ours)) > 1 and (field == "digest" or count >= _FEWEST_ITEMS):
            return f"two workers gave the same first {count} items"
        unique = [{x for x, n in Counter(side).items() if n == 1} for side in (ours, theirs)]
        shared = len(unique[0] & unique[1])
        is_varied = count >= _FEWEST_ITEMS and len(unique[0]) >= _UNIQUE_SHARE * count
        if is_varied and shared >= _SHARED_SHARE * count:
            return f"{shared} of one worker's first {count} items came from a second worker too"
    return None


def _resemblance(one: list[Sighting], other: list[Sighting]) -> str | None:
    """Augmented copies differ, but each is most like the other worker's item at its position."""
    pairs = [
        (a.levels, b.levels)
        for a, b in zip(one, other, strict=False)
        if a.levels is not None and b.levels is not None and a.levels.shape == b.levels.shape
    ]
    if len(pairs) < 2 * _FEWEST_ITEMS or len({len(a) for a, _ in pairs}) > 1:
        return None
    ours, theirs = np.array(pairs).transpose(1, 0, 2)
    distances = np.abs(ours[:, None] - theirs).sum(2)
    own = distances.diagonal()
    # Neighbours in a sorted stream, or frames of a video, resemble the next position as much.
    nearest = (distances <= own[:, None]).sum(1) == 1
    is_close = own < 0.5 * np.minimum(distances.diagonal(1).mean(), distances.diagonal(-1).mean())
    if (nearest & is_close).mean() < 0.5:
        return None
    return f"two workers gave versions of the same {len(pairs)} images, in the same order"


DUPLICATED_STREAM = Check("duplicated-stream", EACH, duplicated_stream, (sightings, undivided))
