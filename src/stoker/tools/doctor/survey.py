"""The probe that most checks share: read some samples, and read them again."""

import contextlib
import numbers
import random
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image

from stoker.tools.doctor.borders import Border, border_of
from stoker.tools.doctor.exam import ProbeResults, UndecidedError
from stoker.tools.doctor.patient import Failure, LoaderProbe, Read, describe
from stoker.tools.doctor.probing.steps import Step
from stoker.tools.doctor.probing.tasks import Trouble
from stoker.tools.doctor.scrambling import Scrambling, scrambling_of
from stoker.tools.inspect.batch import BatchContents
from stoker.tools.inspect.sample import (
    Array,
    as_array,
    batch_digest,
    image_in,
    images_in,
    input_digest,
    label_in,
    model_inputs,
    subsample,
)
from stoker.tools.text import counted

# The least and the most. Between them the number of values decides, and never the clock.
_SAMPLES = 24, 160
_REPEATS = 12, 24
_MOST_VALUES = 6_000_000
# A stream may come in another order each time, so both passes are as long.
STREAM_ITEMS = 128
_BATCH_REPEATS = 8
FEWEST = 4


class Field(NamedTuple):
    """How finite the numbers in one part of a sample are."""

    path: str
    is_input: bool
    size: int
    nans: int
    infinities: int
    # Whether the other values are all 0, 1 or -1, as in a row of labels with some unknown.
    marks_unknowns: bool

    def __str__(self) -> str:
        counts = [f"{n:,} {x}" for n, x in ((self.nans, "NaN"), (self.infinities, "infinite")) if n]
        return f"{' and '.join(counts)} of {counted(self.size, 'value')}"


def fields_in(contents: BatchContents) -> list[Field]:
    """Those of its first sample that hold numbers."""
    fields = []
    for path, rows in contents.columns:
        value = rows[0]
        if isinstance(value, list) and not all(isinstance(x, numbers.Number) for x in value):
            continue
        values = np.ravel(as_array(value) if isinstance(value, torch.Tensor) else value)
        if values.dtype.kind not in "biufc":
            continue
        is_input = (contents.views or contents.columns)[0].path.startswith(path)
        is_finite = np.isfinite(values)
        faults = values[~is_finite]
        nans = int(np.isnan(faults).sum())
        marks = 0 < len(faults) < len(values) and np.isin(values[is_finite], (-1, 0, 1)).all()
        fields.append(Field(path, is_input, len(values), nans, len(faults) - nans, bool(marks)))
    return fields


class Look(NamedTuple):
    """An image as the model gets it."""

    dtype: str
    low: float
    high: float
    # For each channel.
    means: tuple[float, ...]
    # The largest difference within a channel.
    span: float
    is_whole: bool


@dataclass(frozen=True)
class Reading:
    spot: str
    is_repeat: bool
    digest: bytes
    label: Hashable | None
    # For a stream, its file or a digest of its untransformed image, where either was seen.
    origin: Hashable | None
    views: int
    # The next draw of torch's, NumPy's and Python's global generator after the read.
    draws: tuple[float, ...] = ()
    look: Look | None = None
    border: Border | None = None
    fields: Sequence[Field] = ()
    scrambling: Scrambling | None = None
    steps: Sequence[Step] = ()
    # Red minus blue, from -1 to 1: in its file, and as the first transform got it.
    file_tint: float | None = None
    untransformed_tint: float | None = None
    # Whether `collate_fn` and `batch_transform` gave two results for one input, if they were tried.
    batch_varies: bool | None = None

    @property
    def normalisations(self) -> list[tuple[tuple[float, ...], ...]]:
        """The mean and the std of each of torchvision's Normalize steps that ran."""
        ran = (step.constants for step in self.steps if step.name == "normalize")
        return list(dict.fromkeys(filter(None, ran)))


def survey(patient: LoaderProbe) -> Iterator[Reading | Failure | Trouble]:
    complaint = None
    previous = None
    for number, (read, is_repeat) in enumerate(_twice(patient)):
        if isinstance(read, Failure):
            yield read
            continue
        draws = () if patient.is_stream else _next_draws()
        views = images_in(read.sample)
        basics = read.spot, is_repeat, input_digest(read.sample), label_in(read.sample)
        details: dict[str, Any] = {}
        if not is_repeat:
            try:
                details = _details(patient, read, views)
                if patient.has_batch_code and number < 2 * _BATCH_REPEATS:
                    details["batch_varies"] = _batch_varies(patient, read, previous or read, number)
            except Exception as error:
                complaint = f"making a batch of {read.spot} raised {describe(error)}"
            previous = read
        yield Reading(
            *basics, origin_of(read) if patient.is_stream else None, len(views), draws, **details
        )
    if complaint:
        yield Trouble(complaint)


def readings(exam: ProbeResults, patient: LoaderProbe) -> list[Reading]:
    return [r for r in exam.notes(survey, patient, least=FEWEST) if not r.is_repeat]


def looks(exam: ProbeResults, patient: LoaderProbe) -> list[tuple[Reading, Look]]:
    found = [(reading, reading.look) for reading in readings(exam, patient) if reading.look]
    if not found:
        trouble = exam.outcome(survey, patient).trouble
        raise UndecidedError(trouble or f"no image was found in the samples of {patient.name}")
    return found


def varied_looks(exam: ProbeResults, patient: LoaderProbe) -> list[tuple[Reading, Look]]:
    """Blank images show no scale, so there must be others."""
    found = looks(exam, patient)
    if len({(look.low, look.high) for _, look in found}) == 1 and not found[0][1].span:
        raise UndecidedError(f"the images of {patient.name} that were read are blank")
    return found


def require_batches(exam: ProbeResults, patient: LoaderProbe) -> None:
    """Without a batch, nothing is known of what `collate_fn` and `batch_transform` do."""
    if patient.has_batch_code and all(r.batch_varies is None for r in readings(exam, patient)):
        raise UndecidedError(exam.outcome(survey, patient).excuse or "no batch was made")


def origin_of(read: Read) -> Hashable | None:
    if read.trace.untransformed is not None:
        return input_digest(read.trace.untransformed)
    return read.trace.files[0] if read.trace.files else None


def _twice(patient: LoaderProbe) -> Iterator[tuple[Read | Failure, bool]]:
    """Each read, and whether it is a repeat. They alternate, in case time runs out."""
    if patient.is_stream:
        for epoch in range(2):
            yield from ((read, bool(epoch)) for read in patient.reads(STREAM_ITEMS, epoch))
            _next_epoch(patient, 1)
        return
    again, values = patient.reads(_REPEATS[1], seed=1), 0
    for number, read in enumerate(patient.reads(_SAMPLES[1])):
        yield read, False
        values += _cost(read) if isinstance(read, Read) else 0
        if number >= _SAMPLES[0] - 1 and values > _MOST_VALUES:
            return
        if number < _REPEATS[0] or (number < _REPEATS[1] and values < _MOST_VALUES / 3):
            _next_epoch(patient, 1)
            yield next(again), True
            _next_epoch(patient, 0)


def _next_draws() -> tuple[float, ...]:
    return float(torch.rand((), device="cpu")), np.random.random(), random.random()


def _cost(read: Read) -> int:
    """A large photo is slow to read, however small the sample."""
    source = read.trace.untransformed
    return max(
        sum(view.size for view in images_in(read.sample)), 0 if source is None else source.size // 4
    )


def _next_epoch(patient: LoaderProbe, epoch: int) -> None:
    if patient.name == "train_loader":
        patient.set_epoch(epoch)


def _details(patient: LoaderProbe, read: Read, views: list[Array]) -> dict[str, Any]:
    border = border_of(views[0]) if views else None
    with patient.taps.tracing(read.trace):
        contents = patient.delivered(read.sample)
    if patient.has_batch_code:
        views = model_inputs(contents)
    details = {"fields": fields_in(contents), "steps": read.trace.steps}
    if not views or not np.isfinite(views[0]).any():
        return details
    # A crop or a resize blurs the pattern, so what the transform was given counts too. A flat row
    # may be in any order.
    is_flat = not contents.views or contents.views[0].layout == "flat"
    images = [
        None if is_flat else views[0],
        None if read.trace.was_flat else read.trace.untransformed,
    ]
    patterns = [x for image in images if image is not None and (x := scrambling_of(image))]
    return details | {
        "scrambling": min(patterns, key=min, default=None),
        "look": _look(views[0]),
        "border": border,
        "file_tint": _file_tint(read.trace.files[0]) if read.trace.files else None,
        "untransformed_tint": _tint(read.trace.untransformed),
    }


def _look(image: Array) -> Look:
    values = np.nan_to_num(subsample(image), posinf=0, neginf=0)
    return Look(
        str(image.dtype),
        float(values.min()),
        float(values.max()),
        tuple(values.mean((1, 2)).tolist()),
        float(np.ptp(values, axis=(1, 2)).max()),
        bool(np.allclose(values, values.round(), rtol=0, atol=1e-3)),
    )


def _file_tint(path: str) -> float | None:
    with contextlib.suppress(Exception), Image.open(path) as file:
        file.draft("RGB", (32, 32))
        return _tint(image_in(file.convert("RGB")))
    return None


def _tint(image: Array | None) -> float | None:
    if image is None or len(image) != 3 or image.dtype != np.uint8:
        return None
    red, _, blue = subsample(image).mean((1, 2)) / 255
    return float(red - blue)


def _batch_varies(patient: LoaderProbe, read: Read, other: Read, seed: int) -> bool:
    def varies(samples: list[Any]) -> bool:
        batches = (patient.batch(samples, 2 * seed + n) for n in range(2))
        return len({batch_digest(batch, len(samples)) for batch in batches}) > 1

    try:
        return varies([read.sample, other.sample])
    except Exception:
        # The sampler may keep these two apart, for their sizes.
        return varies([read.sample])
