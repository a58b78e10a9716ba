"""Random draws that come again: in each worker, in each epoch, or for each sample."""

from stoker.tools.doctor.checks.mutation import is_mutated, mutations
from stoker.tools.doctor.crew import ROUND, Sighting, by_worker, sightings, starts_by_fork
from stoker.tools.doctor.exam import (
    EACH,
    Check,
    ProbeResults,
    Problem,
    UndecidedError,
    Verdict,
    fix,
)
from stoker.tools.doctor.findings import Severity
from stoker.tools.doctor.patient import LoaderProbe
from stoker.tools.doctor.survey import FEWEST, readings, survey
from stoker.tools.inspect.meaning import global_generators

# Fewer random samples than this could agree by chance.
_FEWEST_RANDOM = 3
_PAIRS = {"worker": ((0, 0), (0, 1)), "epoch": ((0, 0), (1, 0))}
_DRAW_AFRESH = fix(
    "Draw from the global generators, which each worker seeds anew, or from a fresh one.",
    "rng = np.random.default_rng(torch.randint(2**62, ()).item())  # in __getitem__",
)
_OF_ALBUMENTATIONS = (".py_random", ".random_generator")
_SEED_ALBUMENTATIONS = fix(
    "Use stoker.DataLoader, which seeds Albumentations for each sample, or seed it in each worker.",
    "DataLoader(..., worker_init_fn=lambda _: transform.set_random_seed(torch.initial_seed()))",
)


def cloned_rng(exam: ProbeResults, patient: LoaderProbe) -> Verdict:
    if problem := _constant_seed(exam, patient):
        return problem
    if not patient.loader.num_workers:
        if patient.name == "train_loader":
            readings(exam, patient)  # A constant seed shows only in samples that were read.
        return "without workers no generator is copied"
    reads = by_worker(exam.notes(sightings, patient))
    judges_outputs = starts_by_fork(patient) and not (
        patient.is_stream or is_mutated(exam, patient)
    )
    paths: list[str] = []
    repeated: list[str] = []
    has_compared = False
    for each, (first, second) in _PAIRS.items():
        one, other = reads.get(first, []), reads.get(second, [])
        # Albumentations draws for steps that always apply too, which does no harm.
        is_random = patient.name == "train_loader" if patient.is_stream else _varying(one) > 0
        clones = _clones(one, other) if is_random else []
        has_states = min(len(_states(one)), len(_states(other))) == 2
        has_outputs = any(sighting.digest for sighting in one + other)
        has_compared |= has_states and (is_random if patient.is_stream else has_outputs)
        if clones or (judges_outputs and _same_random_outputs(one, other)):
            paths += clones
            repeated.append(each)
    if not repeated:
        if trouble := exam.outcome(sightings, patient).trouble:
            raise UndecidedError(trouble)
        if not has_compared:
            raise UndecidedError(_why_not_compared(patient))
        return "real workers repeated no draws over two epochs"
    where = " and ".join(f"every {each}" for each in repeated)
    severity: Severity = "error" if "worker" in repeated and not patient.is_stream else "warning"
    owned = [path for path in dict.fromkeys(paths) if path not in global_generators()]
    if paths and not owned:
        return Problem(
            severity,
            f"The worker_init_fn of {patient.name} gives {paths[0]} the same state in {where}, so "
            "the same random draws come again.",
            fix(
                "Remove it, since torch seeds each worker itself, or derive the seed from torch's.",
                "np.random.seed(torch.initial_seed() % 2**32)",
            ),
        )
    if owned:
        evidence = f"The generator {owned[0]} is in use, and has the same state in {where}"
    else:
        evidence = (
            f"The samples of {patient.name} vary from read to read, yet {2 * ROUND} reads gave the "
            f"same sequence in {where}. A generator has the same state in all"
        )
    return Problem(
        severity,
        f"{evidence}, so the same random draws come again. Each worker starts from a copy of it.",
        _SEED_ALBUMENTATIONS if owned and owned[0].endswith(_OF_ALBUMENTATIONS) else _DRAW_AFRESH,
    )


def _why_not_compared(patient: LoaderProbe) -> str:
    if not patient.is_stream:
        return f"no numbers or text were found in the samples of {patient.name}"
    if patient.name == "train_loader":
        return f"the workers of {patient.name} gave fewer than {2 * ROUND} items each"
    return "the generators of a validation stream are not compared"


def _constant_seed(exam: ProbeResults, patient: LoaderProbe) -> Problem | None:
    draws = [reading.draws for reading in exam.outcome(survey, patient).notes]
    if patient.name != "train_loader" or len(draws) < FEWEST:
        return None
    for name, values in zip(global_generators(), zip(*draws, strict=True), strict=False):
        if len(set(values)) == 1:
            return Problem(
                "error",
                f"After each of {len(draws)} reads of {patient.name}.dataset, whatever the index "
                f"and the seed, {name} was in the same state. The dataset seeds it with a "
                "constant, so all samples get the same random draws.",
                fix(
                    "Seed once, at the start of the program, and not in __getitem__.",
                    "torch.manual_seed(seed)",
                ),
            )
    return None


def _states(reads: list[Sighting]) -> list[dict[str, int]]:
    return [sighting.states for sighting in reads if sighting.states is not None][:2]


def _clones(one: list[Sighting], other: list[Sighting]) -> list[str]:
    """The generators that move, and move alike. One that is seeded by the index comes back."""
    ours, theirs = _states(one), _states(other)
    if len(ours) < 2 or len(theirs) < 2:
        return []
    return [
        path
        for path, state in ours[0].items()
        if state != ours[1].get(path, state)
        and all(a[path] == b.get(path) for a, b in zip(ours, theirs, strict=True))
    ]


def _same_random_outputs(one: list[Sighting], other: list[Sighting]) -> bool:
    ours, theirs = ([s.input_digest for s in side] for side in (one, other))
    varying = sum(a != b for a, b in zip(ours, ours[ROUND:], strict=False))
    return ours == theirs and varying >= _FEWEST_RANDOM


def _varying(reads: list[Sighting]) -> int:
    return sum(a.digest != b.digest for a, b in zip(reads, reads[ROUND:], strict=False))


CLONED_RNG = Check("cloned-rng", EACH, cloned_rng, (sightings, mutations, survey))
