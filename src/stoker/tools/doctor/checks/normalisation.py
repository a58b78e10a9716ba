"""Checks of normalisation: steps that wrongly follow it, and loaders that differ in it.

Only torchvision's and Albumentations' colour steps and torch's clamp are watched, so hand-written
arithmetic after Normalize goes unseen.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from stoker.tools.doctor.checks.definition import (
    BOTH,
    EACH,
    Check,
    CheckResult,
    Problem,
    format_fix,
)
from stoker.tools.doctor.checks.values import format_constants, format_range
from stoker.tools.doctor.hooks import CLAMP, ColourStep
from stoker.tools.doctor.probes.summaries import (
    ImageStats,
    SampleSummary,
    non_blank_images_of,
    summaries_of,
    summarise_samples,
)
from stoker.tools.doctor.reader import LoaderReader
from stoker.tools.doctor.tasks import ProbeResults, UndecidedError
from stoker.tools.inspect.sample import Array
from stoker.tools.text import counted

# Values below this look normalised. Bicubic resizing overshoots by less, and MNIST's constants turn
# black into -0.42.
_NORMALISED = -0.35

# Augmentation alone changes an image's range by less than this.
_SCALE_RATIO = 1.8
# Where the same Normalize ran, or none on values from 0 to 1, only a factor like 255 counts.
_GROSS_RATIO = 30
# A difference of fewer standard errors than this may be chance.
_SURE = 4
_END_ALIKE = format_fix(
    "End both pipelines with the same steps.",
    "finish = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize(mean, std)]",
    "train_transform = v2.Compose([*augmentation, *finish])",
    "val_transform = v2.Compose([*resizing, *finish])",
)


def _needs_unit_range(step: ColourStep) -> bool:
    """False for a Normalize that undoes another, only shifts, only scales, or does nothing."""
    if step.constants is None:
        return True
    mean, std = step.constants
    return min(mean) > 0.1 and max(mean) < 1 and max(std) < 0.6


def _find_misplaced(steps: Sequence[ColourStep]) -> Iterator[tuple[ColourStep, bool]]:
    """Yields each step that got normalised values, and whether those surely came from Normalize."""
    for number, step in enumerate(steps):
        if step.low >= 0 or not _needs_unit_range(step):
            continue
        lows = [earlier.low_after for earlier in steps[:number] if earlier.constants]
        if step.name == CLAMP:
            # Hand-written contrast overshoots and clamps too, but before its Normalize.
            is_last = not any(later.constants for later in steps[number:])
            if is_last and lows and max(lows[-1], step.darkest) < _NORMALISED:
                yield step, False
        elif step.low < _NORMALISED / 2 and any(abs(step.low - low) < 1e-3 for low in lows):
            yield step, True
        elif step.darkest < _NORMALISED:
            yield step, False


def check_after_normalize(results: ProbeResults, reader: LoaderReader) -> CheckResult:
    traced = {r.location: r.steps for r in summaries_of(results, reader) if r.steps}
    found = [(location, *x) for location, steps in traced.items() for x in _find_misplaced(steps)]
    for location, step, is_certain in sorted(found, key=lambda x: not x[2]):
        # Unclamped augmentation darkens a few images as far, but normalising does so to most.
        affected = {where for where, other, _ in found if other.name == step.name}
        given = sum(any(s.name == step.name for s in steps) for steps in traced.values())
        if is_certain or len(affected) >= max(2, given / 2):
            return _describe_misplaced(location, step, is_certain)
    if not (watched := sum(any(s.name != CLAMP for s in steps) for steps in traced.values())):
        raise UndecidedError(
            results.of(summarise_samples, reader).stop_reason
            or f"no Normalize or colour step was seen to work on floats in {reader.name}"
        )
    return f"the steps were in order for {counted(watched, 'sample')}"


def _describe_misplaced(location: str, step: ColourStep, is_certain: bool) -> Problem:
    cause = "that a Normalize returned" if is_certain else "that seem to be normalised"
    given = f"is given values from {step.low:.3g} to {step.high:.3g} {cause}"
    if step.constants is None:
        return Problem(
            "error" if is_certain else "warning",
            f"For {location}, {step.name} {given}. It is made for values from 0 to 1, and ruins "
            "the others, such as all that were below the mean.",
            format_fix(
                "Put the colour steps first, and Normalize after them.",
                "transform = Compose([*colour_steps, ToTensor(), Normalize(mean, std)])",
            ),
        )
    mean, std = map(format_constants, step.constants)
    return Problem(
        "error" if is_certain else "warning",
        f"For {location}, Normalize(mean={mean}, std={std}) {given}. Its constants are for values "
        "from 0 to 1, so the image is normalised twice.",
        format_fix(
            "Normalise once. Look in the dataset, its transform, collate_fn and batch_transform.",
            "transform = Compose([ToTensor(), Normalize(mean, std)])",
        ),
    )


@dataclass(frozen=True)
class _LoaderImages:
    """The images of one loader that have the same number of channels as its first."""

    name: str
    summaries: list[SampleSummary]
    stats: list[ImageStats]

    @property
    def normalisations(self) -> list[tuple[tuple[float, ...], ...]]:
        """The Normalize constants, without those that are computed from each image."""
        first, *others = (summary.normalisations for summary in self.summaries)
        return [step for step in first if not others or any(step in other for other in others)]

    @property
    def ends(self) -> Array:
        """Black and white, as nearly as the images show them."""
        lows, highs = zip(*((image.low, image.high) for image in self.stats), strict=True)
        return np.array([np.quantile(lows, 0.1), np.quantile(highs, 0.9)])

    @property
    def is_in_unit_range(self) -> bool:
        return all(image.low >= 0 and image.high <= 1 for image in self.stats)

    @property
    def tints(self) -> Array:
        """Red minus blue for each image, with any Normalize undone."""
        means = np.array([image.means for image in self.stats])
        for mean, std in reversed(self.normalisations):
            means = means * std + mean
        return np.asarray(means[:, 0] - means[:, 2])

    def __str__(self) -> str:
        steps = [
            f"Normalize({format_constants(m)}, {format_constants(s)})"
            for m, s in self.normalisations
        ]
        after = f" after {' and '.join(steps)}" if steps else ""
        return f"{self.name} gives {self.stats[0].dtype} from {format_range(self.stats)}{after}"


def check_train_val_mismatch(results: ProbeResults, *readers: LoaderReader) -> CheckResult:
    train, val = (_collect_images(results, reader) for reader in readers)
    channels = len(train.stats[0].means), len(val.stats[0].means)
    if channels[0] != channels[1]:
        return Problem(
            "error",
            f"Images have {channels[0]} channels in {train.name}, but {channels[1]} in {val.name}.",
            format_fix("Convert both to one mode.", 'image = Image.open(path).convert("RGB")'),
        )
    if _constants_differ(train, val) or _scales_differ(train, val):
        # The training loop may finish uint8 batches on the device.
        is_unfinished = "uint8" in (train.stats[0].dtype, val.stats[0].dtype)
        return Problem(
            "warning" if is_unfinished else "error",
            f"{train}, but {val}. The model is scored on values that it was not trained on.",
            _END_ALIKE,
        )
    return _compare_channel_orders(train, val) if channels[0] == 3 else "both have one scale"


def _collect_images(results: ProbeResults, reader: LoaderReader) -> _LoaderImages:
    found = non_blank_images_of(results, reader)
    alike = [pair for pair in found if len(pair[1].means) == len(found[0][1].means)]
    return _LoaderImages(
        reader.name, [summary for summary, _ in alike], [image for _, image in alike]
    )


def _constants_differ(train: _LoaderImages, val: _LoaderImages) -> bool:
    if not (train.normalisations and val.normalisations):
        return False
    ours, theirs = _offset_and_factor(train), _offset_and_factor(val)
    # One may have constants for 0-255 and the other for 0-1. Their ranges then show the rest.
    same_factor = any(np.allclose(ours[1], theirs[1] * f, 0.02, 0) for f in (1, 255, 1 / 255))
    return not (same_factor and np.allclose(ours[0], theirs[0], 0.02, 0.02))


def _offset_and_factor(side: _LoaderImages) -> Array:
    """For each channel, the offset and the factor of all its Normalize steps together."""
    offset, factor = np.zeros(len(side.stats[0].means)), np.ones(len(side.stats[0].means))
    for mean, std in side.normalisations:
        if len(mean) in (1, len(offset)):
            offset, factor = (offset - mean) / std, factor / std
    return np.stack([offset, factor])


def _scales_differ(train: _LoaderImages, val: _LoaderImages) -> bool:
    narrow, wide = sorted((train.ends, val.ends), key=np.ptp)
    if not np.ptp(narrow):
        return False
    ratio = float(np.ptp(wide) / np.ptp(narrow))
    is_unit = train.is_in_unit_range and val.is_in_unit_range
    are_bytes = train.stats[0].dtype == val.stats[0].dtype == "uint8"
    if is_unit or are_bytes or (train.normalisations and val.normalisations):
        return ratio > _GROSS_RATIO
    for plain, other in ((train, val), (val, train)):
        if other.normalisations and plain.is_in_unit_range and other.ends[0] < 0:
            return True
    shifts = (train.ends - val.ends) / np.ptp(wide)
    return ratio > _SCALE_RATIO or (abs(shifts).min() > 0.25 and shifts[0] * shifts[1] > 0)


def _compare_channel_orders(train: _LoaderImages, val: _LoaderImages) -> CheckResult:
    advice = format_fix(
        "OpenCV reads BGR and Pillow reads RGB. Convert wherever OpenCV is used.",
        "image = cv2.cvtColor(cv2.imread(path), cv2.COLOR_BGR2RGB)",
    )
    orders = _channel_order(train), _channel_order(val)
    if all(orders):
        if orders[0] == orders[1]:
            return f"both have one scale, and are {orders[0]}"
        return Problem(
            "error",
            f"Compared with the files, {train.name} gives its channels as {orders[0]}, "
            f"but {val.name} as {orders[1]}.",
            advice,
        )
    ours, theirs = train.tints, val.tints
    error = np.sqrt(ours.var() / len(ours) + theirs.var() / len(theirs))
    apart, swapped = abs(ours.mean() - theirs.mean()), abs(ours.mean() + theirs.mean())
    is_visible = apart > 0.02 * np.ptp(val.ends) / _offset_and_factor(val)[1].mean()
    if (
        min(len(ours), len(theirs)) < 16
        or not is_visible
        or apart < max(_SURE * error, 2 * swapped)
    ):
        return "both have one scale, and their colours do not suggest different channel orders"
    return Problem(
        "warning",
        f"The first channel minus the third averages {ours.mean():.3g} in {train.name}, but "
        f"{theirs.mean():.3g} in {val.name}. One seems to be RGB and the other BGR.",
        advice,
    )


def _channel_order(side: _LoaderImages) -> str | None:
    """RGB or BGR, by whether pictures that are redder in their files come out redder.

    Colour augmentation can hide that in the result, but not in the transform's input.
    """
    in_files = np.array([summary.file_tint for summary in side.summaries], float)
    untransformed = np.array([summary.untransformed_tint for summary in side.summaries], float)
    for tints in (side.tints, untransformed):
        known = ~np.isnan(in_files + tints)
        if known.sum() >= 8 and in_files[known].std() > 1e-3 and tints[known].std():
            correlation = np.corrcoef(in_files[known], tints[known])[0, 1]
            if abs(correlation) >= min(0.9, _SURE / np.sqrt(known.sum())):
                return "RGB" if correlation > 0 else "BGR"
    return None


AFTER_NORMALIZE = Check("after-normalize", EACH, check_after_normalize, (summarise_samples,))
TRAIN_VAL_MISMATCH = Check(
    "train-val-mismatch", BOTH, check_train_val_mismatch, (summarise_samples,)
)
