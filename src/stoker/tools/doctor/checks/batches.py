"""One random draw that serves a whole batch."""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from stoker.frontend.stock import has_own_batch_fetch
from stoker.rng.generators import reseed
from stoker.tools.doctor.exam import (
    TRAIN,
    Check,
    ProbeResults,
    Problem,
    UndecidedError,
    Verdict,
    fix,
)
from stoker.tools.doctor.patient import Failure, LoaderProbe, Read
from stoker.tools.inspect.sample import Array, batch_inputs, is_blank, subsample

_SAMPLES = 3
_COPIES = 8
_BATCHES = 12
# With independent draws a trial's two shares are equal. Mixing flipped copies can double one.
_SUSPICIOUS_GAP = 0.15
_SUSPICIOUS_RATIO = 4


class Trial(NamedTuple):
    """Batches made of copies of one sample, which MixUp and CutMix leave as they are."""

    spot: str
    culprit: str
    # The share of equal pairs of images: within a batch, and from two batches.
    within: float
    across: float

    @property
    def is_shared(self) -> bool:
        gap = self.within - self.across
        is_far = self.within > _SUSPICIOUS_RATIO * self.across or gap > 2 * _SUSPICIOUS_GAP
        return (gap > _SUSPICIOUS_GAP and is_far) or self.within == 1 > self.across


def trials(patient: LoaderProbe) -> Iterator[Trial | Failure | None] | None:
    fetches_batches = patient.takes_lists or _may_fetch_batches(patient.dataset)
    is_batched = patient.loader.batch_sampler is not None or patient.takes_lists
    is_at_risk = is_batched and patient.loader.batch_size != 1
    return _trials(patient) if is_at_risk and (patient.has_batch_code or fetches_batches) else None


def _may_fetch_batches(dataset: Any) -> bool:
    return hasattr(type(dataset), "__getitems__") and has_own_batch_fetch(dataset)


def _trials(patient: LoaderProbe) -> Iterator[Trial | Failure | None]:
    keys = [None] * _SAMPLES if patient.is_stream else patient.keys(_SAMPLES)
    culprit = "collate_fn" if patient.batch_transform is None else "collate_fn or batch_transform"
    for key, read in zip(keys, patient.reads(_SAMPLES), strict=False):
        if not isinstance(read, Read):
            yield read
            continue
        if patient.has_batch_code and not patient.takes_lists:
            yield _trial(read.spot, culprit, partial(patient.batch, [read.sample] * _COPIES))
        if patient.takes_lists or _may_fetch_batches(patient.dataset):
            yield _trial(read.spot, "batched read", partial(_fetched, patient, key))


def _fetched(patient: LoaderProbe, key: Any, seed: int) -> Any:
    reseed(seed)
    return patient.finish(patient.fetch([key] * _COPIES))


def _trial(spot: str, culprit: str, make: Callable[[int], Any]) -> Trial | None:
    """None if there was nothing to compare."""
    shows_detail = False
    # Batches of different sizes are not compared: multi-scale training has one size a batch.
    by_shape: dict[Any, list[list[Array]]] = {}
    for seed in range(_BATCHES):
        rows = batch_inputs(make(seed), _COPIES)[:_COPIES]
        if len(rows) < _COPIES:
            return None
        shows_detail |= any(np.isfinite(row).all() and not is_blank(row) for row in rows)
        shapes = tuple(row.shape for row in rows)
        by_shape.setdefault(shapes, []).append([subsample(row, 24).ravel() for row in rows])
        # Levels may be rounded after they are mixed.
        tolerance = 1 if rows[0].dtype.kind in "iu" else 1e-4 * float(np.abs(rows[0]).max())
    batches = max(by_shape.values(), key=len)
    with contextlib.suppress(ValueError):
        if len(batches) > 1 and shows_detail:
            images: Array = np.array(batches).reshape(len(batches) * _COPIES, -1)
            equal = np.array([np.abs(images - image).max(1) <= tolerance for image in images])
            owners = np.arange(len(images)) // _COPIES
            together = owners[:, None] == owners
            within = equal[together & ~np.eye(len(images), dtype=bool)].mean()
            return Trial(spot, culprit, float(within), float(equal[~together].mean()))
    return None


def shared_batch_randomness(exam: ProbeResults, train: LoaderProbe) -> Verdict:
    if trials(train) is None:
        return "no code of yours sees several samples at once"
    made = [trial for trial in exam.notes(trials, train) if trial]
    if not made:
        raise UndecidedError(f"the batches of {train.name} gave no images that could be compared")
    for trial in made:
        if trial.is_shared:
            return Problem(
                "warning",
                f"The {trial.culprit} of {train.name} makes one random draw for a whole batch. In "
                f"{_BATCHES} batches of {_COPIES} copies of {trial.spot}, {trial.within:.0%} of "
                f"the pairs of images within a batch were equal, but {trial.across:.0%} of those "
                "from two batches. torchvision's transforms treat a batch as one image.",
                fix(
                    "Draw for each image, or move the step into the dataset's transform.",
                    "augment = stoker.PerSample(augment)",
                    "images = augment(images)",
                ),
            )
    return "copies of one sample in a batch share no random draw"


SHARED_BATCH_RANDOMNESS = Check(
    "shared-batch-randomness", TRAIN, shared_batch_randomness, (trials,)
)
