"""Checks of the numbers that the model gets: their scale, type, finiteness and layout."""

from collections.abc import Iterator
from statistics import median
from typing import Any

import numpy as np
import torch

from stoker.datasets.images import Images
from stoker.errors import list_some
from stoker.io.sources.targets import RowTargets
from stoker.tools.doctor.checks.definition import EACH, Check, CheckResult, Problem, format_fix
from stoker.tools.doctor.probes.summaries import (
    FieldStats,
    ImageStats,
    images_of,
    measure_fields,
    non_blank_images_of,
    summaries_of,
    summarise_samples,
)
from stoker.tools.doctor.reader import LoaderReader, SampleRead
from stoker.tools.doctor.tasks import ProbeResults, UndecidedError
from stoker.tools.inspect.dataset import datasets_in, leaf_datasets, locate_key, objects_in
from stoker.tools.inspect.sample import as_array
from stoker.tools.text import counted

# Normalised images stay below this, and even dark images with values of 0 to 255 exceed it.
_BEYOND_NORMALISED = 16
# This is 255, plus what bicubic resizing or noise adds.
_LEVELS_END = 300
# This is 1/255 divided by the smallest usual std.
_SCALED_TWICE = 0.025
_TO_UNIT_RANGE = (
    "image = image.float() / 255",
    "v2.ToDtype(torch.float32, scale=True)  # or ToTensor(), on uint8: neither scales floats",
)

_MOST_STORED_VALUES = 200_000_000
_MOST_KEYS = 200_000
_ROWS_AN_ARRAY = 16

# `Scrambling` scores: 8x8 noise is seldom below the first, and no photo was seen below the second.
_MAYBE_SCRAMBLED, _SURELY_SCRAMBLED = 0.85, 0.5
_FEWEST_IMAGES = 3
_UNSCRAMBLED = 1.1
# The cause and the fix of each mistake, in the order of the fields of `Scrambling`.
_RESHAPE_MISTAKES = (
    (
        "HWC pixels were reshaped to (C, H, W), which turns them into stripes",
        "image = image.permute(2, 0, 1)  # .transpose(2, 0, 1) in NumPy",
    ),
    (
        "CHW pixels were reshaped to (H, W, C), which turns them into a grid of grey copies",
        "image = image.reshape(channels, height, width).permute(1, 2, 0)  # .transpose in NumPy",
    ),
)


def format_range(seen: list[ImageStats]) -> str:
    return f"{min(stats.low for stats in seen):.4g} to {max(stats.high for stats in seen):.4g}"


def check_unscaled_input(results: ProbeResults, reader: LoaderReader) -> CheckResult:
    found = non_blank_images_of(results, reader)
    seen = [stats for _, stats in found]
    values = f"{seen[0].dtype} values from {format_range(seen)}"
    if not seen[0].dtype.startswith("float"):
        return values
    low, high = min(stats.low for stats in seen), max(stats.high for stats in seen)
    brightest = max(found, key=lambda pair: pair[1].high)[0]
    evidence = f"{reader.name} gives {values} ({brightest.location} reaches {high:.4g})"
    mean, std = next(iter(brightest.normalisations), ((), ()))
    # The mistake may be in only one of several joined datasets.
    is_in_part = sum(stats.high > 100 for stats in seen) >= max(2, len(seen) / 10)
    is_large = is_in_part or median(stats.high for stats in seen) > _BEYOND_NORMALISED
    # Subtracting a mean of 0-255 data, with no std, leaves large values on both sides of zero.
    if is_large and low > -0.1 * high:
        is_colour = len(seen[0].means) == 3
        has_levels = all(stats.is_whole for stats in seen) or 200 < high <= _LEVELS_END
        if mean and max(mean) <= 1:
            return Problem(
                "error",
                f"{evidence}. Normalize(mean={format_constants(mean)}, "
                f"std={format_constants(std)}) has constants for values from 0 to 1, but is given "
                "values up to 255.",
                format_fix("Scale the image before Normalize.", *_TO_UNIT_RANGE),
            )
        if is_colour or has_levels or low < 0:
            cause = "Constants for values from 0 to 1 seem to be applied to values up to 255."
            if low >= 0 and (has_levels or high <= _LEVELS_END):
                cause = "The levels were cast to floats, but never scaled."
            return Problem(
                "error" if is_colour or has_levels else "warning",
                f"{evidence}. {cause} Most models expect values of about 1.",
                format_fix(
                    "Scale the image first, unless the model does so itself.",
                    *_TO_UNIT_RANGE,
                    "dataset = stoker.Images(pixels, labels, transform=ToTensor())  # or this",
                ),
            )
    if 0 < (span := max(stats.span for stats in seen)) < _SCALED_TWICE:
        return Problem(
            "warning",
            f"{reader.name} gives {values}, and no channel of {len(seen)} images spans more than "
            f"{span:.2g}. They were divided by 255 twice, or normalised with constants for 0-255.",
            format_fix(
                "Scale once. ToTensor() and ToDtype(scale=True) already divide by 255.",
                "Compose([ToTensor(), Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))])",
            ),
        )
    return values


def check_wasteful_dtype(results: ProbeResults, reader: LoaderReader) -> CheckResult:
    found = images_of(results, reader)
    for summary, stats in found:
        if stats.dtype == "float64":
            return Problem(
                "warning",
                f"The image of {summary.location} is float64. That takes twice the memory and "
                "transfer of float32, and a model converts it or refuses it.",
                format_fix(
                    "NumPy makes float64 out of `array / 255`. Convert first.",
                    "image = image.astype(np.float32) / 255",
                ),
            )
    return f"{found[0][1].dtype} images"


def format_constants(values: tuple[float, ...]) -> str:
    return f"[{', '.join(f'{value:.4g}' for value in values)}]"


def read_non_finite_rows(reader: LoaderReader) -> Iterator[tuple[str, list[FieldStats]]] | None:
    return None if reader.is_stream else _read_non_finite_rows(reader)


def _read_non_finite_rows(reader: LoaderReader) -> Iterator[tuple[str, list[FieldStats]]]:
    """Reads the samples whose stored rows are not finite.

    Sampling would miss one bad row among thousands, but it is quickly found where it is stored. The
    dataset may mend the row or not use it, so its sample is read.
    """
    rows = {
        (id(inner), row) for _, inner in leaf_datasets(reader.dataset) for row in _bad_rows(inner)
    }
    for key in reader.keys(_MOST_KEYS) if rows else ():
        inner, row = locate_key(reader.dataset, key)
        if isinstance(row, int) and (id(inner), row) in rows:
            for read in reader.read_keys([key]):
                if isinstance(read, SampleRead):
                    yield read.location, measure_fields(reader.deliver(read.sample))


def _bad_rows(dataset: Any) -> Iterator[int]:
    for _, item in objects_in(("", dataset)):
        for array in _float_arrays(item):
            if array.shape[:1] == (len(dataset),) and 0 < array.size <= _MOST_STORED_VALUES:
                sums = array.sum(tuple(range(1, array.ndim)))
                yield from np.flatnonzero(~np.isfinite(sums))[:_ROWS_AN_ARRAY].tolist()


def _float_arrays(item: Any) -> list[Any]:
    if hasattr(type(item), "select_dtypes"):  # A DataFrame.
        return list(item.select_dtypes("float").to_numpy(float, na_value=np.nan).T)
    if type(item) is list and item and isinstance(item[0], float):
        item = np.array([x if isinstance(x, float) else 0 for x in item], float)
    elif type(item) is torch.Tensor and item.layout == torch.strided and not item.is_nested:
        item = as_array(item)
    return [item] if isinstance(item, np.ndarray) and item.dtype.kind == "f" else []


def _has_unknown_targets(reader: LoaderReader) -> bool:
    """`Images.from_table` gives a NaN only where `values=` asks for it."""
    return any(
        isinstance(holder, Images)
        and holder._columns.columns
        and isinstance(holder._labels, RowTargets)
        and np.isnan(holder._labels.values).any()
        for _, holder in datasets_in(reader.dataset)
    )


def check_non_finite(results: ProbeResults, reader: LoaderReader) -> CheckResult:
    samples = {summary.location: summary.fields for summary in summaries_of(results, reader)}
    samples |= dict(results.of(read_non_finite_rows, reader).records)
    samples = {location: fields for location, fields in samples.items() if fields}
    if not samples:
        why_incomplete = results.of(summarise_samples, reader).stop_reason
        raise UndecidedError(
            why_incomplete or f"no numbers were found in the samples of {reader.name}"
        )
    allows_nan = _has_unknown_targets(reader)
    faults = [
        (location, field)
        for location, fields in samples.items()
        for field in fields
        if field.infinities or (field.nans and (field.is_input or not allows_nan))
    ]
    if not faults:
        allowed = ", but for the targets that values= made NaN" * allows_nan
        return f"{counted(len(samples), 'sample')} had finite values{allowed}"
    worst = max((field for _, field in faults), key=lambda f: (f.is_input, not f.marks_unknowns))
    alike = [(location, field) for location, field in faults if field.path == worst.path]
    examples = list_some((f"{location} has {field}" for location, field in alike), 2, "; ")
    evidence = f"is not finite in {len(alike)} of the {len(samples)} samples read: {examples}"
    if worst.is_input:
        return Problem(
            "error",
            f"The input of {reader.name} {evidence}. One such value makes the loss and then all "
            "weights NaN. A blank image that is divided by its own range or std is a common cause.",
            format_fix(
                "Keep each divisor above zero, and replace values that are missing in the data.",
                "image = (image - image.min()) / (image.max() - image.min()).clamp(min=1e-6)",
                "image = image.nan_to_num(nan=0.0, posinf=0.0, neginf=0.0)",
            ),
        )
    is_marked = any(field.marks_unknowns for _, field in alike)
    return Problem(
        "note" if is_marked else "warning",
        f"The field {worst.path} of {reader.name} {evidence}. "
        + "They seem to mark what is unknown. " * is_marked
        + "The loss is NaN unless it leaves them out.",
        format_fix(
            "Fill in or remove those samples, or mask the values before the loss.",
            "known = target.isfinite()",
            "loss = criterion(output[known], target[known])",
        ),
    )


def check_scrambled_image(results: ProbeResults, reader: LoaderReader) -> CheckResult:
    found = {r.location: r.scrambling for r, _ in images_of(results, reader) if r.scrambling}
    problems = []
    for number, (cause, line) in enumerate(_RESHAPE_MISTAKES):
        ratios = sorted((scrambling[number], location) for location, scrambling in found.items())
        suspects = [ratio for ratio, _ in ratios if ratio < _MAYBE_SCRAMBLED]
        # The mistake may be in only one of several joined datasets.
        if len(suspects) >= _FEWEST_IMAGES and (
            3 * len(suspects) >= len(found) or suspects[_FEWEST_IMAGES - 1] < _SURELY_SCRAMBLED
        ):
            message = (
                f"{len(suspects)} of {len(found)} images of {reader.name} are scrambled: in "
                f"{ratios[0][1]}, pixels far apart differ {ratios[0][0]:.2f} times as much as "
                f"neighbours do. {cause}."
            )
            advice = format_fix(
                "Move the axes. reshape() and view() keep the order of the values.", line
            )
            problems.append((median(suspects), Problem("error", message, advice)))
    if problems:
        return min(problems)[1]
    if len(found) < _FEWEST_IMAGES or median(map(min, found.values())) < _UNSCRAMBLED:
        raise UndecidedError(
            f"the images of {reader.name} have one channel, or show no rows and columns"
        )
    return f"{len(found)} images have their pixels in order"


UNSCALED_INPUT = Check("unscaled-input", EACH, check_unscaled_input, (summarise_samples,))
WASTEFUL_DTYPE = Check("wasteful-dtype", EACH, check_wasteful_dtype, (summarise_samples,))
NON_FINITE = Check("non-finite", EACH, check_non_finite, (summarise_samples, read_non_finite_rows))
SCRAMBLED_IMAGE = Check("scrambled-image", EACH, check_scrambled_image, (summarise_samples,))
