"""Whether a sample changes between reads: it should for training, and not for evaluation."""

from typing import NamedTuple

from torch.utils import data

from stoker.frontend.walk import attributes_of
from stoker.tools.doctor.borders import vary_as_augmentation
from stoker.tools.doctor.checks.mutation import is_mutated, mutations
from stoker.tools.doctor.exam import (
    BOTH,
    TRAIN,
    VAL,
    Check,
    ProbeResults,
    Problem,
    UndecidedError,
    Verdict,
    fix,
)
from stoker.tools.doctor.order import sampler_of, samplers_in
from stoker.tools.doctor.patient import LoaderProbe
from stoker.tools.doctor.survey import (
    FEWEST,
    STREAM_ITEMS,
    Reading,
    readings,
    require_batches,
    survey,
)
from stoker.tools.inspect.meaning import leaf_datasets, transforms_of
from stoker.tools.text import some

_AUGMENT_ON_EACH_READ = (
    "dataset = stoker.Images(raw_images, labels, transform=augment)",
    "image = augment(self.images[index])  # or this, in your own __getitem__",
)
_SEPARATE_TRANSFORMS = fix(
    "Give each part a dataset of its own.",
    "train, val = stoker.split(dataset, [0.8, 0.2])",
    "train, val = train.with_transform(augment), val.with_transform(centre_crop)",
)


class Changes(NamedTuple):
    compared: int
    spots: list[str]

    def __str__(self) -> str:
        return f"{len(self.spots)} of {self.compared} samples ({some(self.spots, 2)})"


def changes(exam: ProbeResults, patient: LoaderProbe) -> Changes:
    """Which samples were different on their second read."""
    first = readings(exam, patient)
    if not any(reading.digest for reading in first):
        raise UndecidedError(f"no numbers or text were found in the samples of {patient.name}")
    second = [reading for reading in exam.notes(survey, patient) if reading.is_repeat]
    if patient.is_stream:
        pairs = _stream_pairs(patient, first, second)
    else:
        by_spot = {reading.spot: reading for reading in first}
        pairs = [(by_spot[again.spot], again) for again in second if again.spot in by_spot]
    spots = [one.spot for one, other in pairs if one.digest != other.digest]
    if not spots and len(pairs) < min(
        2 * FEWEST, len(first) + bool(exam.outcome(survey, patient).trouble)
    ):
        excuse = exam.outcome(survey, patient).excuse
        raise UndecidedError(excuse or f"too few items of {patient.name} came a second time")
    return Changes(len(pairs), spots)


def _stream_pairs(
    patient: LoaderProbe, first: list[Reading], second: list[Reading]
) -> list[tuple[Reading, Reading]]:
    by_origin = {reading.origin or reading.digest: reading for reading in first}
    pairs = [
        (by_origin[key], again)
        for again in second
        if (key := again.origin or again.digest) in by_origin
    ]
    is_complete = len(first) == len(second) < STREAM_ITEMS
    if is_complete and len(pairs) == len(second):
        return pairs
    labels = [[reading.label for reading in one_pass] for one_pass in (first, second)]
    keeps_its_order = labels[0] == labels[1] and len(set(labels[0])) > 1
    return list(zip(first, second, strict=True)) if is_complete or keeps_its_order else pairs


def frozen_augmentation(exam: ProbeResults, train: LoaderProbe) -> Verdict:
    first = readings(exam, train)
    if any(reading.batch_varies for reading in first):
        return "each batch is augmented anew"
    if not any(reading.views for reading in first):
        raise UndecidedError(f"no image was found in the samples of {train.name}")
    changed = changes(exam, train)
    if changed.spots:
        return f"{len(changed.spots)} of {changed.compared} samples changed on a second read"
    evidence = f"{changed.compared} samples of {train.name} were read twice, and none changed"
    if vary_as_augmentation([reading.border for reading in first]):
        marked = [f"{r.spot} has {r.border}" for r in first if r.border]
        return Problem(
            "error",
            f"{evidence}, yet {len(marked)} of {len(first)} have padding that differs between "
            f"samples: {'; '.join(marked[:2])}. They were augmented once and stored, so every "
            "epoch sees the same pixels.",
            fix("Store the raw images, and augment on each read.", *_AUGMENT_ON_EACH_READ),
        )
    if train.batch_transform is not None:
        require_batches(exam, train)
        return "samples are fixed, and go through a batch_transform"
    return Problem(
        "note",
        f"{evidence}. That is fine if you do not augment, or do so in the training loop.",
        fix("If they are meant to vary, augment on each read.", *_AUGMENT_ON_EACH_READ),
    )


def random_eval(exam: ProbeResults, val: LoaderProbe) -> Verdict:
    for sampler in samplers_in(sampler_of(val.loader)):
        draws = isinstance(sampler, data.RandomSampler) and sampler.replacement
        if draws or (isinstance(sampler, data.WeightedRandomSampler) and sampler.replacement):
            return Problem(
                "warning",
                f"The {type(sampler).__name__} of {val.name} draws with replacement, so each "
                "evaluation scores other samples, and some of them twice.",
                fix("Evaluate without a sampler.", "DataLoader(val_set, batch_size=batch_size)"),
            )
    first = readings(exam, val)
    if any(reading.batch_varies for reading in first):
        return Problem(
            "warning",
            f"The collate_fn or batch_transform of {val.name} gave two different batches for the "
            "same samples, so the score changes from one evaluation to the next.",
            fix(
                "Keep random batch steps for training.",
                "DataLoader(val_set, batch_size=batch_size)",
            ),
        )
    changed = changes(exam, val)
    if not changed.spots:
        require_batches(exam, val)
        return f"{changed.compared} samples were the same on a second read"
    if is_mutated(exam, val):
        raise UndecidedError(f"reading changes the stored samples of {val.name}")
    # A contrastive loss is validated on random views.
    has_views = first[0].views > 1
    return Problem(
        "note" if has_views else "warning",
        f"{changed} of {val.name} were different on a second read, so the score changes from one "
        f"evaluation to the next.{' With several views a sample that may be meant.' * has_views}",
        fix(
            "Take the random steps out of the validation transform.",
            "val_transform = Compose([Resize(256), CenterCrop(224), ToTensor(), normalize])",
        ),
    )


def shared_transform(exam: ProbeResults, train: LoaderProbe, val: LoaderProbe) -> Verdict:
    ours = leaf_datasets(train.dataset, f"{train.name}.dataset")
    theirs = {id(inner): path for path, inner in leaf_datasets(val.dataset, f"{val.name}.dataset")}
    shared = [(path, inner) for path, inner in ours if id(inner) in theirs]
    if not shared:
        return "each loader has a dataset of its own"
    path, inner = shared[0]
    sharing = f"{path} and {theirs[id(inner)]} are one {type(inner).__name__}"
    for patient in (train, val):
        if patient.dataset is not inner and attributes_of(patient.dataset).get("transform"):
            return Problem(
                "warning",
                f"{patient.name}.dataset.transform is set, but a "
                f"{type(patient.dataset).__name__} never calls it. {sharing}, and only that "
                "one's transform is used.",
                _SEPARATE_TRANSFORMS,
            )
    if not (names := list(transforms_of(inner))):
        return "the dataset that they share has no transform"
    sharing += f", so setting its .{names[0]} for one loader set it for both"
    changed = changes(exam, val)
    if changed.spots:
        return Problem(
            "note" if readings(exam, val)[0].views > 1 else "error",
            f"{sharing}. Validation is augmented: {changed} changed on a second read.",
            _SEPARATE_TRANSFORMS,
        )
    return Problem(
        "note",
        f"{sharing}. It is not random, which is fine unless training was meant to be augmented.",
        _SEPARATE_TRANSFORMS,
    )


FROZEN_AUGMENTATION = Check("frozen-augmentation", TRAIN, frozen_augmentation, (survey,))
RANDOM_EVAL = Check("random-eval", VAL, random_eval, (survey, mutations))
SHARED_TRANSFORM = Check("shared-transform", BOTH, shared_transform, (survey,))
