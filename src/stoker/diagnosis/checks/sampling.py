"""Samplers and batching that change which samples an epoch has."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from torch.utils import data

from stoker.diagnosis import order
from stoker.diagnosis.exam import EACH, VAL, Check, Exam, Problem, UndecidedError, Verdict, fix
from stoker.diagnosis.patient import Patient
from stoker.diagnosis.probing.tasks import Trouble
from stoker.loader import DataLoader
from stoker.order.ranks import Steps, shard_of
from stoker.report.phrases import counted

_STREAM_ITEMS = 2048


def _weighted(patient: Patient) -> data.WeightedRandomSampler | None:
    samplers = order.samplers_in(patient.loader._index_sampler)
    return next((s for s in samplers if isinstance(s, data.WeightedRandomSampler)), None)


def lengths(patient: Patient) -> Iterator[int] | None:
    return None if _weighted(patient) is None else map(len, [patient.dataset])


def sampler_weights(exam: Exam, patient: Patient) -> Verdict:
    if (sampler := _weighted(patient)) is None:
        return "no WeightedRandomSampler is used"
    weights, (length,) = len(sampler.weights), exam.notes(lengths, patient)
    advice = fix(
        "Give each sample the weight of its class, from the labels of this very dataset.",
        "weights = (1 / torch.bincount(labels))[labels]",
        "sampler = WeightedRandomSampler(weights, num_samples=len(weights))",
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
    return "there is one weight for each sample"


class Count(NamedTuple):
    present: int
    scored: int
    cause: str


def counts(val: Patient) -> Iterator[Count | Trouble | None]:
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


def eval_truncated(exam: Exam, val: Patient) -> Verdict:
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


SAMPLER_WEIGHTS = Check("sampler-weights", EACH, sampler_weights, (lengths,))
EVAL_TRUNCATED = Check("eval-truncated", VAL, eval_truncated, (counts,))
