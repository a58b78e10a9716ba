"""The numbers that the model gets: their scale and their type."""

from statistics import median

from stoker.tools.doctor.exam import EACH, Check, ProbeResults, Problem, Verdict, fix
from stoker.tools.doctor.patient import LoaderProbe
from stoker.tools.doctor.survey import Look, looks, survey, varied_looks

# No normalised image typically reaches this, and even dark ones do in levels of 0 to 255.
_BEYOND_NORMALISED = 16
# 255, and what bicubic resizing or noise adds.
_LEVELS_END = 300
# 1/255, over the smallest usual std.
_SCALED_TWICE = 0.025
_TO_UNIT_RANGE = (
    "image = image.float() / 255",
    "v2.ToDtype(torch.float32, scale=True)  # or ToTensor(), on uint8: neither scales floats",
)


def value_range(seen: list[Look]) -> str:
    return f"{min(look.low for look in seen):.4g} to {max(look.high for look in seen):.4g}"


def unscaled_input(exam: ProbeResults, patient: LoaderProbe) -> Verdict:
    found = varied_looks(exam, patient)
    seen = [look for _, look in found]
    values = f"{seen[0].dtype} values from {value_range(seen)}"
    if not seen[0].dtype.startswith("float"):
        return values
    low, high = min(look.low for look in seen), max(look.high for look in seen)
    brightest = max(found, key=lambda pair: pair[1].high)[0]
    evidence = f"{patient.name} gives {values} ({brightest.spot} reaches {high:.4g})"
    mean, std = next(iter(brightest.normalisations), ((), ()))
    # One of several joined datasets may be the only one.
    is_in_part = sum(look.high > 100 for look in seen) >= max(2, len(seen) / 10)
    is_large = is_in_part or median(look.high for look in seen) > _BEYOND_NORMALISED
    # Subtracting a mean of 0-255 data, with no std, leaves large values on both sides of zero.
    if is_large and low > -0.1 * high:
        is_colour = len(seen[0].means) == 3
        has_levels = all(look.is_whole for look in seen) or 200 < high <= _LEVELS_END
        if mean and max(mean) <= 1:
            return Problem(
                "error",
                f"{evidence}. Normalize(mean={constants(mean)}, std={constants(std)}) has "
                "constants for values from 0 to 1, but is given values up to 255.",
                fix("Scale the image before Normalize.", *_TO_UNIT_RANGE),
            )
        if is_colour or has_levels or low < 0:
            cause = "Constants for values from 0 to 1 seem to be applied to values up to 255."
            if low >= 0 and (has_levels or high <= _LEVELS_END):
                cause = "The levels were cast to floats, but never scaled."
            return Problem(
                "error" if is_colour or has_levels else "warning",
                f"{evidence}. {cause} Most models expect values of about 1.",
                fix(
                    "Scale the image first, unless the model does so itself.",
                    *_TO_UNIT_RANGE,
                    "dataset = stoker.Images(pixels, labels, transform=ToTensor())  # or this",
                ),
            )
    if 0 < (span := max(look.span for look in seen)) < _SCALED_TWICE:
        return Problem(
            "warning",
            f"{patient.name} gives {values}, and no channel of {len(seen)} images spans more than "
            f"{span:.2g}. They were divided by 255 twice, or normalised with constants for 0-255.",
            fix(
                "Scale once. ToTensor() and ToDtype(scale=True) already divide by 255.",
                "Compose([ToTensor(), Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))])",
            ),
        )
    return values


def wasteful_dtype(exam: ProbeResults, patient: LoaderProbe) -> Verdict:
    found = looks(exam, patient)
    for reading, look in found:
        if look.dtype == "float64":
            return Problem(
                "warning",
                f"The image of {reading.spot} is float64. That takes twice the memory and transfer "
                "of float32, and a model converts it or refuses it.",
                fix(
                    "NumPy makes float64 out of `array / 255`. Convert first.",
                    "image = image.astype(np.float32) / 255",
                ),
            )
    return f"{found[0][1].dtype} images"


def constants(values: tuple[float, ...]) -> str:
    return f"[{', '.join(f'{value:.4g}' for value in values)}]"


UNSCALED_INPUT = Check("unscaled-input", EACH, unscaled_input, (survey,))
WASTEFUL_DTYPE = Check("wasteful-dtype", EACH, wasteful_dtype, (survey,))
