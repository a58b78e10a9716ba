"""Checks of augmentation: it should vary for each training sample, and not in evaluation.

Frozen augmentation is proved by padding that varies between samples. Flips and crops leave none,
and so get only a note.
"""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from torch.utils import data

from stoker.errors import list_some
from stoker.frontend.unpatched import has_own_batch_fetch
from stoker.frontend.walk import attributes_of
from stoker.rng.generators import reseed
from stoker.tools.doctor.artefacts import vary_as_augmentation
from stoker.tools.doctor.checks.definition import (
    BOTH,
    TRAIN,
    VAL,
    Check,
    CheckResult,
    Problem,
    format_fix,
)
from stoker.tools.doctor.checks.mutation import find_mutations, is_mutated
from stoker.tools.doctor.draw_order import sampler_of, samplers_in
from stoker.tools.doctor.probes.summaries import (
    FEWEST_SAMPLES,
    STREAM_ITEMS,
    SampleSummary,
    require_batches,
    summaries_of,
    summarise_samples,
)
from stoker.tools.doctor.reader import LoaderReader, ReadFailure, SampleRead
from stoker.tools.doctor.tasks import ProbeResults, UndecidedError
from stoker.tools.inspect.dataset import leaf_datasets, transforms_of
from stoker.tools.inspect.sample import Array, batch_inputs, is_blank, subsample

_AUGMENT_ON_EACH_READ = (
    "dataset = stoker.Images(raw_images, labels, transform=augment)",
    "image = augment(self.images[index])  # or this, in your own __getitem__",
)
_SEPARATE_TRANSFORMS = format_fix(
    "Give each part a dataset of its own.",
    "train, val = stoker.split(dataset, [0.8, 0.2])",
    "train, val = train.with_transform(augment), val.with_transform(centre_crop)",
)

_TRIAL_SAMPLES = 3
_COPIES = 8
_BATCHES = 12
# With independent draws, images are equal as often within a batch as across batches. Mixing
# flipped copies can double the share within a batch.
_SUSPICIOUS_GAP = 0.15
_SUSPICIOUS_RATIO = 4


class _Changes(NamedTuple):
    compared: int
    locations: list[str]

    def __str__(self) -> str:
        return f"{len(self.locations)} of {self.compared} samples ({list_some(self.locations, 2)})"


def _find_changes(results: ProbeResults, reader: LoaderReader) -> _Changes:
    """Which samples were different on their second read."""
    first = summaries_of(results, reader)
    if not any(summary.digest for summary in first):
        raise UndecidedError(f"no numbers or text were found in the samples of {reader.name}")
    second = [
        summary for summary in results.require(summarise_samples, reader) if summary.is_repeat
    ]
    if reader.is_stream:
        pairs = _stream_pairs(first, second)
    else:
        by_location = {summary.location: summary for summary in first}
        pairs = [
            (by_location[again.location], again)
            for again in second
            if again.location in by_location
        ]
    locations = [one.location for one, other in pairs if one.digest != other.digest]
    if not locations and len(pairs) < min(
        2 * FEWEST_SAMPLES, len(first) + bool(results.of(summarise_samples, reader).stop_reason)
    ):
        why_incomplete = results.of(summarise_samples, reader).why_incomplete
        raise UndecidedError(why_incomplete or f"too few items of {reader.name} came a second time")
    return _Changes(len(pairs), locations)


def _stream_pairs(
    first: list[SampleSummary], second: list[SampleSummary]
) -> list[tuple[SampleSummary, SampleSummary]]:
    """Pairs the reads of two passes: by source or digest, or else by position."""
    by_source = {summary.source_id or summary.digest: summary for summary in first}
    pairs = [
        (by_source[key], again)
        for again in second
        if (key := again.source_id or again.digest) in by_source
    ]
    is_complete = len(first) == len(second) < STREAM_ITEMS
    if is_complete and len(pairs) == len(second):
        return pairs
    labels = [[summary.label for summary in one_pass] for one_pass in (first, second)]
    keeps_its_order = labels[0] == labels[1] and len(set(labels[0])) > 1
    return list(zip(first, second, strict=True)) if is_complete or keeps_its_order else pairs


def check_frozen_augmentation(results: ProbeResults, train: LoaderReader) -> CheckResult:
    first = summaries_of(results, train)
    if any(summary.batch_varies for summary in first):
        return "each batch is augmented anew"
    if not any(summary.views for summary in first):
        raise UndecidedError(f"no image was found in the samples of {train.name}")
    changed = _find_changes(results, train)
    if changed.locations:
        return f"{len(changed.locations)} of {changed.compared} samples changed on a second read"
    evidence = f"{changed.compared} samples of {train.name} were read twice, and none changed"
    if vary_as_augmentation([summary.padding for summary in first]):
        padded = [f"{r.location} has {r.padding}" for r in first if r.padding]
        return Problem(
            "error",
            f"{evidence}, yet {len(padded)} of {len(first)} have padding that differs between "
            f"samples: {'; '.join(padded[:2])}. They were augmented once and stored, so every "
            "epoch sees the same pixels.",
            format_fix("Store the raw images, and augment on each read.", *_AUGMENT_ON_EACH_READ),
        )
    if train.batch_transform is not None:
        require_batches(results, train)
        return "samples are fixed, and go through a batch_transform"
    return Problem(
        "note",
        f"{evidence}. That is fine if you do not augment, or do so in the training loop.",
        format_fix("If they are meant to vary, augment on each read.", *_AUGMENT_ON_EACH_READ),
    )


def check_random_eval(results: ProbeResults, val: LoaderReader) -> CheckResult:
    for sampler in samplers_in(sampler_of(val.loader)):
        draws = isinstance(sampler, data.RandomSampler) and sampler.replacement
        if draws or (isinstance(sampler, data.WeightedRandomSampler) and sampler.replacement):
            return Problem(
                "warning",
                f"The {type(sampler).__name__} of {val.name} draws with replacement, so each "
                "evaluation scores other samples, and some of them twice.",
                format_fix(
                    "Evaluate without a sampler.", "DataLoader(val_set, batch_size=batch_size)"
                ),
            )
    first = summaries_of(results, val)
    if any(summary.batch_varies for summary in first):
        return Problem(
            "warning",
            f"The collate_fn or batch_transform of {val.name} gave two different batches for the "
            "same samples, so the score changes from one evaluation to the next.",
            format_fix(
                "Keep random batch steps for training.",
                "DataLoader(val_set, batch_size=batch_size)",
            ),
        )
    changed = _find_changes(results, val)
    if not changed.locations:
        require_batches(results, val)
        return f"{changed.compared} samples were the same on a second read"
    if is_mutated(results, val):
        raise UndecidedError(f"reading changes the stored samples of {val.name}")
    # A contrastive loss is validated on random views.
    has_views = first[0].views > 1
    return Problem(
        "note" if has_views else "warning",
        f"{changed} of {val.name} were different on a second read, so the score changes from one "
        f"evaluation to the next.{' With several views a sample that may be meant.' * has_views}",
        format_fix(
            "Take the random steps out of the validation transform.",
            "val_transform = Compose([Resize(256), CenterCrop(224), ToTensor(), normalize])",
        ),
    )


def check_shared_transform(
    results: ProbeResults, train: LoaderReader, val: LoaderReader
) -> CheckResult:
    ours = leaf_datasets(train.dataset, f"{train.name}.dataset")
    theirs = {id(inner): path for path, inner in leaf_datasets(val.dataset, f"{val.name}.dataset")}
    shared = [(path, inner) for path, inner in ours if id(inner) in theirs]
    if not shared:
        return "each loader has a dataset of its own"
    path, inner = shared[0]
    sharing = f"{path} and {theirs[id(inner)]} are one {type(inner).__name__}"
    for reader in (train, val):
        if reader.dataset is not inner and attributes_of(reader.dataset).get("transform"):
            return Problem(
                "warning",
                f"{reader.name}.dataset.transform is set, but a "
                f"{type(reader.dataset).__name__} never calls it. {sharing}, and only that "
                "one's transform is used.",
                _SEPARATE_TRANSFORMS,
            )
    if not (names := list(transforms_of(inner))):
        return "the dataset that they share has no transform"
    sharing += f", so setting its .{names[0]} for one loader set it for both"
    changed = _find_changes(results, val)
    if changed.locations:
        return Problem(
            "note" if summaries_of(results, val)[0].views > 1 else "error",
            f"{sharing}. Validation is augmented: {changed} changed on a second read.",
            _SEPARATE_TRANSFORMS,
        )
    return Problem(
        "note",
        f"{sharing}. It is not random, which is fine unless training was meant to be augmented.",
        _SEPARATE_TRANSFORMS,
    )


class BatchTrial(NamedTuple):
    """Batches made of copies of one sample, which MixUp and CutMix leave as they are."""

    location: str
    batch_code: str
    # The share of image pairs that are equal: within a batch, and across two batches.
    within: float
    across: float

    @property
    def is_shared(self) -> bool:
        gap = self.within - self.across
        is_far = self.within > _SUSPICIOUS_RATIO * self.across or gap > 2 * _SUSPICIOUS_GAP
        return (gap > _SUSPICIOUS_GAP and is_far) or self.within == 1 > self.across


def run_batch_trials(reader: LoaderReader) -> Iterator[BatchTrial | ReadFailure | None] | None:
    fetches_batches = reader.takes_lists or _may_fetch_batches(reader.dataset)
    is_batched = reader.loader.batch_sampler is not None or reader.takes_lists
    is_at_risk = is_batched and reader.loader.batch_size != 1
    return (
        _run_batch_trials(reader)
        if is_at_risk and (reader.has_batch_code or fetches_batches)
        else None
    )


def _may_fetch_batches(dataset: Any) -> bool:
    return hasattr(type(dataset), "__getitems__") and has_own_batch_fetch(dataset)


def _run_batch_trials(reader: LoaderReader) -> Iterator[BatchTrial | ReadFailure | None]:
    keys = [None] * _TRIAL_SAMPLES if reader.is_stream else reader.keys(_TRIAL_SAMPLES)
    batch_code = "collate_fn" if reader.batch_transform is None else "collate_fn or batch_transform"
    for key, read in zip(keys, reader.read_many(_TRIAL_SAMPLES), strict=False):
        if not isinstance(read, SampleRead):
            yield read
            continue
        if reader.has_batch_code and not reader.takes_lists:
            yield _run_trial(
                read.location, batch_code, partial(reader.make_batch, [read.sample] * _COPIES)
            )
        if reader.takes_lists or _may_fetch_batches(reader.dataset):
            yield _run_trial(read.location, "batched read", partial(_fetch_copies, reader, key))


def _fetch_copies(reader: LoaderReader, key: Any, seed: int) -> Any:
    reseed(seed)
    return reader.finish(reader.fetch([key] * _COPIES))


def _run_trial(location: str, batch_code: str, make: Callable[[int], Any]) -> BatchTrial | None:
    """Compares the images of batches made with different seeds, or returns None if it cannot."""
    shows_detail = False
    # Batches of different sizes are not compared: multi-scale training has one size a batch.
    by_shape: dict[Any, list[list[Array]]] = {}
    for seed in range(_BATCHES):
        rows = batch_inputs(make(seed), _COPIES)[:_COPIES]
        if len(rows) < _COPIES:
            return None
        shows_detail |= any(np.isfinite(row).all() and not is_blank(row) for row in rows)
        shapes = tuple(row.shape for row in rows)
        by_shape.setdefault(shapes, []).append([subsample(row, 24).ravel() for row in rows])
        # Levels may be rounded after they are mixed.
        tolerance = 1 if rows[0].dtype.kind in "iu" else 1e-4 * float(np.abs(rows[0]).max())
    batches = max(by_shape.values(), key=len)
    with contextlib.suppress(ValueError):
        if len(batches) > 1 and shows_detail:
            images: Array = np.array(batches).reshape(len(batches) * _COPIES, -1)
            equal = np.array([np.abs(images - image).max(1) <= tolerance for image in images])
            owners = np.arange(len(images)) // _COPIES
            together = owners[:, None] == owners
            within = equal[together & ~np.eye(len(images), dtype=bool)].mean()
            return BatchTrial(location, batch_code, float(within), float(equal[~together].mean()))
    return None


def check_shared_batch_randomness(results: ProbeResults, train: LoaderReader) -> CheckResult:
    if run_batch_trials(train) is None:
        return "no code of yours sees several samples at once"
    made = [trial for trial in results.require(run_batch_trials, train) if trial]
    if not made:
        raise UndecidedError(f"the batches of {train.name} gave no images that could be compared")
    for trial in made:
        if trial.is_shared:
            return Problem(
                "warning",
                f"The {trial.batch_code} of {train.name} makes one random draw for a whole batch. "
                f"In {_BATCHES} batches of {_COPIES} copies of {trial.location}, "
                f"{trial.within:.0%} of the pairs of images within a batch were equal, but "
                f"{trial.across:.0%} of those from two batches. torchvision's transforms treat a "
                "batch as one image.",
                format_fix(
                    "Draw for each image, or move the step into the dataset's transform.",
                    "augment = stoker.PerSample(augment)",
                    "images = augment(images)",
                ),
            )
    return "copies of one sample in a batch share no random draw"


FROZEN_AUGMENTATION = Check(
    "frozen-augmentation", TRAIN, check_frozen_augmentation, (summarise_samples,)
)
RANDOM_EVAL = Check("random-eval", VAL, check_random_eval, (summarise_samples, find_mutations))
SHARED_TRANSFORM = Check("shared-transform", BOTH, check_shared_transform, (summarise_samples,))
SHARED_BATCH_RANDOMNESS = Check(
    "shared-batch-randomness", TRAIN, check_shared_batch_randomness, (run_batch_trials,)
)
