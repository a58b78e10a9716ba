"""Steps for values from 0 to 1 that are given normalised ones."""

from collections.abc import Iterator, Sequence

from stoker.tools.doctor.checks.values import constants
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
from stoker.tools.doctor.probing.steps import CLAMP, Step
from stoker.tools.doctor.survey import readings, survey
from stoker.tools.text import counted

# Bicubic resizing overshoots by less, and black becomes -0.42 with MNIST's constants.
_NORMALISED = -0.35


def _needs_unit_range(step: Step) -> bool:
    """Not so a Normalize that undoes another, only shifts or only scales, or does nothing."""
    if step.constants is None:
        return True
    mean, std = step.constants
    return min(mean) > 0.1 and max(mean) < 1 and max(std) < 0.6


def _misplaced(steps: Sequence[Step]) -> Iterator[tuple[Step, bool]]:
    """Each such step, and whether it is certain that it was given what a Normalize returned."""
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


def after_normalize(exam: ProbeResults, patient: LoaderProbe) -> Verdict:
    traced = {r.spot: r.steps for r in readings(exam, patient) if r.steps}
    found = [(spot, *x) for spot, steps in traced.items() for x in _misplaced(steps)]
    for spot, step, is_certain in sorted(found, key=lambda x: not x[2]):
        # Unclamped augmentation darkens a few images as far, but normalising does so to most.
        affected = {where for where, other, _ in found if other.name == step.name}
        given = sum(any(s.name == step.name for s in steps) for steps in traced.values())
        if is_certain or len(affected) >= max(2, given / 2):
            return _problem(spot, step, is_certain)
    if not (watched := sum(any(s.name != CLAMP for s in steps) for steps in traced.values())):
        raise UndecidedError(
            exam.outcome(survey, patient).trouble
            or f"no Normalize or colour step was seen to work on floats in {patient.name}"
        )
    return f"the steps were in order for {counted(watched, 'sample')}"


def _problem(spot: str, step: Step, is_certain: bool) -> Problem:
    origin = "that a Normalize returned" if is_certain else "that seem to be normalised"
    given = f"is given values from {step.low:.3g} to {step.high:.3g} {origin}"
    if step.constants is None:
        return Problem(
            "error" if is_certain else "warning",
            f"For {spot}, {step.name} {given}. It is made for values from 0 to 1, and ruins the "
            "others, such as all that were below the mean.",
            fix(
                "Put the colour steps first, and Normalize after them.",
                "transform = Compose([*colour_steps, ToTensor(), Normalize(mean, std)])",
            ),
        )
    mean, std = map(constants, step.constants)
    return Problem(
        "error" if is_certain else "warning",
        f"For {spot}, Normalize(mean={mean}, std={std}) {given}. Its constants are for values from "
        "0 to 1, so the image is normalised twice.",
        fix(
            "Normalise once. Look in the dataset, its transform, collate_fn and batch_transform.",
            "transform = Compose([ToTensor(), Normalize(mean, std)])",
        ),
    )


AFTER_NORMALIZE = Check("after-normalize", EACH, after_normalize, (survey,))
