"""The probe that most checks share: it reads some samples twice, and summarises each read."""

import contextlib
import numbers
import random
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image

from stoker.tools.doctor.artefacts import EdgePadding, Scrambling, find_padding, measure_scrambling
from stoker.tools.doctor.hooks import ColourStep
from stoker.tools.doctor.reader import LoaderReader, ReadFailure, SampleRead, describe_error
from stoker.tools.doctor.tasks import ProbeResults, ProbeStopped, UndecidedError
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

# The fewest and the most reads. Between them the samples' size decides, and not the clock, so that
# the same data gives the same report.
_SAMPLES = 24, 160
_REPEATS = 12, 24
_MOST_VALUES = 6_000_000
# A stream may come in another order each time, so both passes read this many items.
STREAM_ITEMS = 128
_BATCH_REPEATS = 8
FEWEST_SAMPLES = 4


class FieldStats(NamedTuple):
    """How many values in one field of a sample are not finite."""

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


class ImageStats(NamedTuple):
    """Statistics of an image as the model gets it."""

    dtype: str
    low: float
    high: float
    # The mean of each channel.
    means: tuple[float, ...]
    # The largest difference within a channel.
    span: float
    # Whether all values are whole numbers.
    is_whole: bool


@dataclass(frozen=True)
class SampleSummary:
    location: str
    # A second read has only the fields up to `draws`.
    is_repeat: bool
    digest: bytes
    label: Hashable | None
    # For a stream, its file or a digest of its untransformed image, where either was seen.
    source_id: Hashable | None
    # The number of images in the sample.
    views: int
    # The next draw of torch's, NumPy's and Python's global generator after the read.
    draws: tuple[float, ...] = ()
    stats: ImageStats | None = None
    padding: EdgePadding | None = None
    fields: Sequence[FieldStats] = ()
    scrambling: Scrambling | None = None
    steps: Sequence[ColourStep] = ()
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


def summarise_samples(reader: LoaderReader) -> Iterator[SampleSummary | ReadFailure | ProbeStopped]:
    batch_error = None
    previous = None
    for number, (read, is_repeat) in enumerate(_read_twice(reader)):
        if isinstance(read, ReadFailure):
            yield read
            continue
        draws = () if reader.is_stream else _next_draws()
        views = images_in(read.sample)
        summary = SampleSummary(
            read.location,
            is_repeat,
            input_digest(read.sample),
            label_in(read.sample),
            source_id_of(read) if reader.is_stream else None,
            len(views),
            draws,
        )
        if not is_repeat:
            try:
                summary = _add_measurements(summary, reader, read, views)
                if reader.has_batch_code and number < 2 * _BATCH_REPEATS:
                    varies = _batch_varies(reader, read, previous or read, number)
                    summary = replace(summary, batch_varies=varies)
            except Exception as error:
                batch_error = f"making a batch of {read.location} raised {describe_error(error)}"
            previous = read
        yield summary
    if batch_error:
        yield ProbeStopped(batch_error)


def summaries_of(results: ProbeResults, reader: LoaderReader) -> list[SampleSummary]:
    """The summaries of the first reads, without the repeats."""
    summaries = results.require(summarise_samples, reader, least=FEWEST_SAMPLES)
    return [summary for summary in summaries if not summary.is_repeat]


def images_of(
    results: ProbeResults, reader: LoaderReader
) -> list[tuple[SampleSummary, ImageStats]]:
    """The summaries that have an image, each with its statistics."""
    found = [(summary, summary.stats) for summary in summaries_of(results, reader) if summary.stats]
    if not found:
        stop_reason = results.of(summarise_samples, reader).stop_reason
        raise UndecidedError(stop_reason or f"no image was found in the samples of {reader.name}")
    return found


def non_blank_images_of(
    results: ProbeResults, reader: LoaderReader
) -> list[tuple[SampleSummary, ImageStats]]:
    """Like `images_of`, for checks of scale, which blank images do not show."""
    found = images_of(results, reader)
    if len({(stats.low, stats.high) for _, stats in found}) == 1 and not found[0][1].span:
        raise UndecidedError(f"the images of {reader.name} that were read are blank")
    return found


def require_batches(results: ProbeResults, reader: LoaderReader) -> None:
    """Raises `UndecidedError` if `collate_fn` or `batch_transform` could not be tried."""
    if reader.has_batch_code and all(
        summary.batch_varies is None for summary in summaries_of(results, reader)
    ):
        raise UndecidedError(
            results.of(summarise_samples, reader).why_incomplete or "no batch was made"
        )


def source_id_of(read: SampleRead) -> Hashable | None:
    if read.trace.untransformed is not None:
        return input_digest(read.trace.untransformed)
    return read.trace.files[0] if read.trace.files else None


def _read_twice(reader: LoaderReader) -> Iterator[tuple[SampleRead | ReadFailure, bool]]:
    """Yields each read, and whether it is a repeat. They alternate, in case time runs out."""
    if reader.is_stream:
        for epoch in range(2):
            yield from ((read, bool(epoch)) for read in reader.read_many(STREAM_ITEMS, epoch))
            _set_training_epoch(reader, 1)
        return
    again, values = reader.read_many(_REPEATS[1], seed=1), 0
    for number, read in enumerate(reader.read_many(_SAMPLES[1])):
        yield read, False
        values += _read_cost(read) if isinstance(read, SampleRead) else 0
        if number >= _SAMPLES[0] - 1 and values > _MOST_VALUES:
            return
        if number < _REPEATS[0] or (number < _REPEATS[1] and values < _MOST_VALUES / 3):
            _set_training_epoch(reader, 1)
            yield next(again), True
            _set_training_epoch(reader, 0)


def _next_draws() -> tuple[float, ...]:
    return float(torch.rand((), device="cpu")), np.random.random(), random.random()


def _read_cost(read: SampleRead) -> int:
    """The number of values read. A large photo is slow to read, however small the sample is."""
    source = read.trace.untransformed
    return max(
        sum(view.size for view in images_in(read.sample)), 0 if source is None else source.size // 4
    )


def _set_training_epoch(reader: LoaderReader, epoch: int) -> None:
    if reader.is_training:
        reader.set_epoch(epoch)


def _add_measurements(
    summary: SampleSummary, reader: LoaderReader, read: SampleRead, views: list[Array]
) -> SampleSummary:
    """Measures the sample as the model gets it, after `collate_fn` and `batch_transform`."""
    trace = read.trace
    padding = find_padding(views[0]) if views else None
    with reader.hooks.tracing(trace):
        contents = reader.deliver(read.sample)
    if reader.has_batch_code:
        views = model_inputs(contents)
    summary = replace(summary, fields=measure_fields(contents), steps=trace.steps)
    if not views or not np.isfinite(views[0]).any():
        return summary
    # A crop or a resize blurs scrambling, so the transform's input is measured too. A flattened
    # image is not measured, because its values may be in any order.
    is_flat = not contents.views or contents.views[0].layout == "flat"
    images = [None if is_flat else views[0], None if trace.was_flat else trace.untransformed]
    scores = [x for image in images if image is not None and (x := measure_scrambling(image))]
    return replace(
        summary,
        scrambling=min(scores, key=min, default=None),
        stats=_measure_image(views[0]),
        padding=padding,
        file_tint=_file_tint(trace.files[0]) if trace.files else None,
        untransformed_tint=_red_minus_blue(trace.untransformed),
    )


def measure_fields(contents: BatchContents) -> list[FieldStats]:
    """Statistics of each numeric field of the batch's first sample."""
    fields = []
    for path, rows in contents.fields:
        value = rows[0]
        if isinstance(value, list) and not all(isinstance(x, numbers.Number) for x in value):
            continue
        values = np.ravel(as_array(value) if isinstance(value, torch.Tensor) else value)
        if values.dtype.kind not in "biufc":
            continue
        is_input = (contents.views or contents.fields)[0].path.startswith(path)
        is_finite = np.isfinite(values)
        faults = values[~is_finite]
        nans = int(np.isnan(faults).sum())
        marks_unknowns = (
            0 < len(faults) < len(values) and np.isin(values[is_finite], (-1, 0, 1)).all()
        )
        fields.append(
            FieldStats(path, is_input, len(values), nans, len(faults) - nans, bool(marks_unknowns))
        )
    return fields


def _measure_image(image: Array) -> ImageStats:
    values = np.nan_to_num(subsample(image), posinf=0, neginf=0)
    return ImageStats(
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
        return _red_minus_blue(image_in(file.convert("RGB")))
    return None


def _red_minus_blue(image: Array | None) -> float | None:
    if image is None or len(image) != 3 or image.dtype != np.uint8:
        return None
    red, _, blue = subsample(image).mean((1, 2)) / 255
    return float(red - blue)


def _batch_varies(reader: LoaderReader, read: SampleRead, other: SampleRead, seed: int) -> bool:
    """Whether the same samples give different batches under two seeds."""

    def varies(samples: list[Any]) -> bool:
        batches = (reader.make_batch(samples, 2 * seed + n) for n in range(2))
        return len({batch_digest(batch, len(samples)) for batch in batches}) > 1

    try:
        return varies([read.sample, other.sample])
    except Exception:
        # The sampler may keep these two apart, for their sizes.
        return varies([read.sample])
