"""Images that were reshaped where their axes should have been permuted."""

from statistics import median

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
from stoker.tools.doctor.survey import looks, survey

# Noise of 8x8 pixels seldom falls below the first, and no healthy image was seen below the second.
_SUSPICIOUS, _CERTAIN = 0.85, 0.5
_FEWEST_IMAGES = 3
_ORDERLY = 1.1
# In the order of the fields of a Scrambling.
_MISTAKES = (
    (
        "HWC pixels were reshaped to (C, H, W), which turns them into stripes",
        "image = image.permute(2, 0, 1)  # .transpose(2, 0, 1) in NumPy",
    ),
    (
        "CHW pixels were reshaped to (H, W, C), which turns them into a grid of grey copies",
        "image = image.reshape(channels, height, width).permute(1, 2, 0)  # .transpose in NumPy",
    ),
)


def scrambled_image(exam: ProbeResults, patient: LoaderProbe) -> Verdict:
    found = {r.spot: r.scrambling for r, _ in looks(exam, patient) if r.scrambling}
    verdicts = []
    for number, (cause, line) in enumerate(_MISTAKES):
        ratios = sorted((scrambling[number], spot) for spot, scrambling in found.items())
        suspects = [ratio for ratio, _ in ratios if ratio < _SUSPICIOUS]
        # One of several joined datasets may be the only one.
        if len(suspects) >= _FEWEST_IMAGES and (
            3 * len(suspects) >= len(found) or suspects[_FEWEST_IMAGES - 1] < _CERTAIN
        ):
            message = (
                f"{len(suspects)} of {len(found)} images of {patient.name} are scrambled: in "
                f"{ratios[0][1]}, pixels far apart differ {ratios[0][0]:.2f} times as much as "
                f"neighbours do. {cause}."
            )
            advice = fix("Move the axes. reshape() and view() keep the order of the values.", line)
            verdicts.append((median(suspects), Problem("error", message, advice)))
    if verdicts:
        return min(verdicts)[1]
    if len(found) < _FEWEST_IMAGES or median(map(min, found.values())) < _ORDERLY:
        raise UndecidedError(
            f"the images of {patient.name} have one channel, or show no rows and columns"
        )
    return f"{len(found)} images have their pixels in order"


SCRAMBLED_IMAGE = Check("scrambled-image", EACH, scrambled_image, (survey,))
