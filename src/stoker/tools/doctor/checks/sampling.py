"""Samplers and batching that change which samples an epoch has."""

from collections import Counter
from collections.abc import Hashable, Iterator
from itertools import islice
from typing import NamedTuple

from torch.utils import data

from stoker.loader import DataLoader
from stoker.order.ranks import Steps, shard_of
from stoker.tools.doctor import order
from stoker.tools.doctor.class_ids import MOST_LABELS, sampled_labels
from stoker.tools.doctor.exam import (
    EACH,
    VAL,
    Check,
    ProbeResults,
    Problem,
    UndecidedError,
    Verdict,
    fix,
)
from stoker.tools.doctor.patient import LoaderProbe
from stoker.tools.doctor.probing.tasks import Trouble
from stoker.tools.text import counted

_STREAM_ITEMS = 2048
# Without replacement, weights matter little once this share of the samples is drawn.
_NEARLY_ALL = 0.9
_IMBALANCE = 1.5
# Standard deviations of the chi-squared statistic. A smaller excess may be chance.
_SURE = 6


def _weighted(patient: LoaderProbe) -> data.WeightedRandomSampler | None:
    samplers = order.samplers_in(patient.loader._index_sampler)
    return next((s for s in samplers if isinstance(s, data.WeightedRandomSampler)), None)


def lengths(patient: LoaderProbe) -> Iterator[int] | None:
    return None if _weighted(patient) is None else map(len, [patient.dataset])


def _has_equal_weights(sampler: data.WeightedRandomSampler) -> bool:
    return bool(sampler.weights.min() >= (1 - 1e-6) * sampler.weights.max())


def equally_weighted(patient: LoaderProbe) -> Iterator[Hashable] | None:
    sampler = _weighted(patient)
    return sampled_labels(patient) if sampler is not None and _has_equal_weights(sampler) else None


def sampler_weights(exam: ProbeResults, patient: LoaderProbe) -> Verdict:
    if (sampler := _weighted(patient)) is None:
        return "no WeightedRandomSampler is used"
    weights, (length,) = len(sampler.weights), exam.notes(lengths, patient)
    advice = fix(
        "Give each sample the weight of its class, from the labels of this very dataset.",
        "weights = (1 / torch.bincount(labels))[labels]",
        "sampler = WeightedRandomSampler(weights, num_samples=len(weights), replacement=True)",
    )
    subject = f"The WeightedRandomSampler of {patient.name}"
    if weights != length:
        effect = "It will draw indices that do not exist, and the weights belong to other samples."
        if weights < length:
            effect = f"It needs one for each sample, and draws only the samples 0 to {weights - 1}."
        return Problem(
            "error", f"{subject} has {weights:,} weights for {length:,} samples. {effect}", advice
        )
    drawn = sampler.num_samples
    if 1 < drawn < length / 10 and drawn == len(sampler.weights.unique()):
        return Problem(
            "warning",
            f"{subject} has num_samples={drawn}, one for each class, so an epoch has {drawn} of "
            f"the {length:,} samples.",
            advice,
        )
    if _has_equal_weights(sampler):
        if imbalance := _imbalance(exam, patient, length):
            return Problem(
                "warning",
                f"{subject} gives every sample the weight {float(sampler.weights[0]):.3g}, so it "
                f"balances nothing: {imbalance}.",
                advice,
            )
        return "the weights are equal, and the classes that were read are about even"
    # Equal weights beside zeros pick a subset, which they do without replacement too.
    eligible = sampler.weights[sampler.weights > 0]
    is_whole = drawn >= _NEARLY_ALL * len(eligible) and len(eligible.unique()) > 1
    if is_whole and not sampler.replacement and order.acts_as(sampler, data.WeightedRandomSampler):
        return Problem(
            "warning",
            f"{subject} has replacement=False and draws {drawn:,} of {len(eligible):,} samples, so "
            "an epoch keeps the classes' shares whatever the weights are. They only put the "
            "heavier samples first.",
            advice,
        )
    return "there is one weight for each sample"


def _imbalance(exam: ProbeResults, patient: LoaderProbe, length: int) -> str | None:
    """Classes of one size rightly get equal weights."""
    labels = exam.notes(equally_weighted, patient, least=MOST_LABELS // 4)
    sizes = Counter(labels).most_common()
    if None in labels or not 1 < len(sizes) <= len(labels) / 2:
        raise UndecidedError(
            f"the weights of {patient.name} are equal, and the sizes of its classes are unknown"
        )
    (largest, most), (smallest, fewest) = sizes[0], sizes[-1]
    even, freedom = len(labels) / len(sizes), len(sizes) - 1
    excess = sum((size - even) ** 2 / even for _, size in sizes) - freedom
    is_sure = len(labels) == length or excess > _SURE * (2 * freedom) ** 0.5
    if most < _IMBALANCE * fewest or not is_sure:
        return None
    return f"of {len(labels)} samples, {most} are of class {largest!r} and {fewest} of {smallest!r}"


class Count(NamedTuple):
    present: int
    scored: int
    cause: str


def counts(val: LoaderProbe) -> Iterator[Count | Trouble | None]:
    loader = val.loader
    if val.is_stream:
        if loader.drop_last:
            length = sum(1 for _ in val.good_reads(_STREAM_ITEMS))
            ends = length < _STREAM_ITEMS
            yield (
                Count(length, length - length % loader.batch_size, "drop_last=True")
                if ends
                else None
            )
        return
    present = len(val.population)
    sampler, batches = order.sampler_of(loader), order.batches_of(loader)
    if sampler is None:
        keys = list(islice(order.drawn(loader), order.MOST_KEYS))
        if len(keys) == order.MOST_KEYS:
            yield Trouble(
                f"the batch sampler of {val.name} was followed for {len(keys):,} samples only"
            )
            return
        inner = getattr(batches, "sampler", None)
        present = (
            len(inner)
            if isinstance(inner, data.Sampler | list) and hasattr(inner, "__len__")
            else present
        )
        yield Count(present, len(keys), f"its {type(batches).__name__}")
        return
    is_own = isinstance(loader, DataLoader) and loader._own_sampler
    if is_own and (shard := shard_of(loader._option_values["shard"])):
        steps = Steps(0, present, loader.batch_size or 1, shard[1], loader.drop_last)
        cause = (
            "drop_last=True" if loader.drop_last else "too few samples to even out the last batches"
        )
        yield Count(
            present, steps.position(len(steps)) + steps.repeats, f"{cause} on {shard[1]} ranks"
        )
        return
    own = len(sampler) if hasattr(sampler, "__len__") else present
    ranks = sampler.num_replicas if isinstance(sampler, data.DistributedSampler) else 1
    causes = []
    if not isinstance(sampler, (data.DistributedSampler, *order.SHUFFLERS)):
        present = own
    elif isinstance(sampler, data.DistributedSampler) and not order.acts_as(
        sampler, data.DistributedSampler
    ):
        present = own * ranks
    elif own * ranks != present:
        causes.append(f"its {type(sampler).__name__}{f' over {ranks} ranks' * (ranks > 1)}")
    if batches is not None and batches.drop_last and own % batches.batch_size:
        causes.append(f"drop_last=True with batches of {batches.batch_size}")
        own -= own % batches.batch_size
    yield Count(present, own * ranks, " and ".join(causes))


def eval_truncated(exam: ProbeResults, val: LoaderProbe) -> Verdict:
    if val.is_stream and not val.loader.drop_last:
        return "drop_last is off"
    (count,) = exam.notes(counts, val)
    advice = fix(
        "Keep the last batch. Over several ranks, shard=True scores each sample exactly once.",
        "DataLoader(val_set, batch_size=batch_size, drop_last=False)",
        "stoker.DataLoader(val_set, batch_size=batch_size, shard=True)",
    )
    if count is None:
        most = val.loader.batch_size - 1
        return Problem(
            "warning",
            f"{val.name} has drop_last=True, so up to {most} items at the end of each "
            "worker's stream are never scored.",
            advice,
        )
    if not count.present:
        raise UndecidedError(f"{val.name} has no samples")
    if count.scored == count.present:
        return f"each of {counted(count.present, 'sample')} is scored once"
    gap = abs(count.present - count.scored)
    effect = f"{gap:,} left out" if count.scored < count.present else f"{gap:,} counted twice"
    return Problem(
        "warning",
        f"{val.name} scores {count.scored:,} samples where there are {count.present:,} ({effect}), "
        f"because of {count.cause}.",
        advice,
    )


SAMPLER_WEIGHTS = Check("sampler-weights", EACH, sampler_weights, (lengths, equally_weighted))
EVAL_TRUNCATED = Check("eval-truncated", VAL, eval_truncated, (counts,))
