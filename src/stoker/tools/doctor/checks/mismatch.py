"""Training and validation images that reach the model in different units."""

from dataclasses import dataclass

import numpy as np

from stoker.tools.doctor.checks.values import constants, value_range
from stoker.tools.doctor.exam import BOTH, Check, ProbeResults, Problem, Verdict, fix
from stoker.tools.doctor.patient import LoaderProbe
from stoker.tools.doctor.survey import Look, Reading, survey, varied_looks
from stoker.tools.inspect.sample import Array

# Augmentation alone changes an image's range by less than this.
_SCALE_RATIO = 1.8
# Where the same Normalize ran, or none on values from 0 to 1, only a factor like 255 counts.
_GROSS_RATIO = 30
# Standard errors. A smaller difference may be chance.
_SURE = 4
_ONE_ENDING = fix(
    "End both pipelines with the same steps.",
    "finish = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize(mean, std)]",
    "train_transform = v2.Compose([*augmentation, *finish])",
    "val_transform = v2.Compose([*resizing, *finish])",
)


@dataclass(frozen=True)
class Side:
    name: str
    readings: list[Reading]
    looks: list[Look]

    @property
    def normalisations(self) -> list[tuple[tuple[float, ...], ...]]:
        """Without those whose constants are taken from each image."""
        first, *others = (reading.normalisations for reading in self.readings)
        return [step for step in first if not others or any(step in other for other in others)]

    @property
    def ends(self) -> Array:
        """Black and white, as nearly as the images show them."""
        lows, highs = zip(*((look.low, look.high) for look in self.looks), strict=True)
        return np.array([np.quantile(lows, 0.1), np.quantile(highs, 0.9)])

    @property
    def is_in_unit_range(self) -> bool:
        return all(look.low >= 0 and look.high <= 1 for look in self.looks)

    @property
    def tints(self) -> Array:
        """Red minus blue for each image, with any Normalize undone."""
        means = np.array([look.means for look in self.looks])
        for mean, std in reversed(self.normalisations):
            means = means * std + mean
        return np.asarray(means[:, 0] - means[:, 2])

    def __str__(self) -> str:
        steps = [f"Normalize({constants(m)}, {constants(s)})" for m, s in self.normalisations]
        after = f" after {' and '.join(steps)}" if steps else ""
        return f"{self.name} gives {self.looks[0].dtype} from {value_range(self.looks)}{after}"


def train_val_mismatch(exam: ProbeResults, *patients: LoaderProbe) -> Verdict:
    train, val = (_side(exam, patient) for patient in patients)
    channels = len(train.looks[0].means), len(val.looks[0].means)
    if channels[0] != channels[1]:
        return Problem(
            "error",
            f"Images have {channels[0]} channels in {train.name}, but {channels[1]} in {val.name}.",
            fix("Convert both to one mode.", 'image = Image.open(path).convert("RGB")'),
        )
    if _constants_differ(train, val) or _scales_differ(train, val):
        # The training loop may finish uint8 batches on the device.
        is_unfinished = "uint8" in (train.looks[0].dtype, val.looks[0].dtype)
        return Problem(
            "warning" if is_unfinished else "error",
            f"{train}, but {val}. The model is scored on values that it was not trained on.",
            _ONE_ENDING,
        )
    return _channel_orders(train, val) if channels[0] == 3 else "both have one scale"


def _side(exam: ProbeResults, patient: LoaderProbe) -> Side:
    found = varied_looks(exam, patient)
    alike = [pair for pair in found if len(pair[1].means) == len(found[0][1].means)]
    return Side(patient.name, [reading for reading, _ in alike], [look for _, look in alike])


def _constants_differ(train: Side, val: Side) -> bool:
    if not (train.normalisations and val.normalisations):
        return False
    ours, theirs = _mapping(train), _mapping(val)
    # One may have constants for 0-255 and the other for 0-1. Their ranges then show the rest.
    same_factor = any(np.allclose(ours[1], theirs[1] * f, 0.02, 0) for f in (1, 255, 1 / 255))
    return not (same_factor and np.allclose(ours[0], theirs[0], 0.02, 0.02))


def _mapping(side: Side) -> Array:
    """For each channel, the offset and the factor of all its Normalize steps together."""
    offset, factor = np.zeros(len(side.looks[0].means)), np.ones(len(side.looks[0].means))
    for mean, std in side.normalisations:
        if len(mean) in (1, len(offset)):
            offset, factor = (offset - mean) / std, factor / std
    return np.stack([offset, factor])


def _scales_differ(train: Side, val: Side) -> bool:
    narrow, wide = sorted((train.ends, val.ends), key=np.ptp)
    if not np.ptp(narrow):
        return False
    ratio = float(np.ptp(wide) / np.ptp(narrow))
    is_unit = train.is_in_unit_range and val.is_in_unit_range
    are_bytes = train.looks[0].dtype == val.looks[0].dtype == "uint8"
    if is_unit or are_bytes or (train.normalisations and val.normalisations):
        return ratio > _GROSS_RATIO
    for plain, other in ((train, val), (val, train)):
        if other.normalisations and plain.is_in_unit_range and other.ends[0] < 0:
            return True
    shifts = (train.ends - val.ends) / np.ptp(wide)
    return ratio > _SCALE_RATIO or (abs(shifts).min() > 0.25 and shifts[0] * shifts[1] > 0)


def _channel_orders(train: Side, val: Side) -> Verdict:
    advice = fix(
        "OpenCV reads BGR and Pillow reads RGB. Convert wherever OpenCV is used.",
        "image = cv2.cvtColor(cv2.imread(path), cv2.COLOR_BGR2RGB)",
    )
    orders = _order(train), _order(val)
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
    is_visible = apart > 0.02 * np.ptp(val.ends) / _mapping(val)[1].mean()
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


def _order(side: Side) -> str | None:
    """By whether the pictures that are redder in their files come out redder.

    Colour augmentation can drown that in the result, but not in what the transform is given.
    """
    in_files = np.array([reading.file_tint for reading in side.readings], float)
    untransformed = np.array([reading.untransformed_tint for reading in side.readings], float)
    for tints in (side.tints, untransformed):
        known = ~np.isnan(in_files + tints)
        if known.sum() >= 8 and in_files[known].std() > 1e-3 and tints[known].std():
            correlation = np.corrcoef(in_files[known], tints[known])[0, 1]
            if abs(correlation) >= min(0.9, _SURE / np.sqrt(known.sum())):
                return "RGB" if correlation > 0 else "BGR"
    return None


TRAIN_VAL_MISMATCH = Check("train-val-mismatch", BOTH, train_val_mismatch, (survey,))
