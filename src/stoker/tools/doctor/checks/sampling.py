"""Checks of samplers and batching: the order of classes, weights, and dropped samples."""

from collections import Counter
from collections.abc import Hashable, Iterator
from itertools import groupby, islice
from typing import Any, NamedTuple

from torch.utils import data

from stoker.loader import DataLoader
from stoker.order.ranks import Steps, shard_of
from stoker.rng.generators import reseed
from stoker.tools.doctor.checks.definition import (
    EACH,
    TRAIN,
    VAL,
    Check,
    CheckResult,
    Problem,
    format_fix,
)
from stoker.tools.doctor.draw_order import (
    MOST_KEYS,
    SHUFFLERS,
    acts_as,
    batches_of,
    draw_keys,
    sampler_of,
    samplers_in,
    spread,
)
from stoker.tools.doctor.probes.class_ids import MOST_LABELS, read_labels
from stoker.tools.doctor.reader import LoaderReader, ReadFailure, SampleRead
from stoker.tools.doctor.tasks import ProbeResults, ProbeStopped, UndecidedError
from stoker.tools.inspect.sample import label_in
from stoker.tools.text import counted

_PAIRS = 40
# In a random order, a class is followed by itself half of the time at most, on average.
_SORTED_AGREEMENT = 0.75

_STREAM_ITEMS = 2048
# Without replacement, weights matter little once this share of the samples is drawn.
_NEARLY_ALL = 0.9
_IMBALANCE = 1.5
# A chi-squared excess of fewer standard deviations than this may be chance.
_SURE = 6


class Neighbours(NamedTuple):
    position: int
    label: Hashable | None
    next_label: Hashable | None


def _why_order_is_fine(reader: LoaderReader) -> str | None:
    if reader.is_stream:
        return "the loader shuffles it" if getattr(reader.loader, "shuffle", None) is True else None
    sampler = sampler_of(reader.loader)
    shuffles = any(acts_as(sampler, kind) for kind in SHUFFLERS)
    shuffles |= acts_as(sampler, data.DistributedSampler) and sampler.shuffle
    return f"a {type(sampler).__name__} shuffles" if shuffles else None


def _has_own_batches(reader: LoaderReader) -> bool:
    return not reader.is_stream and sampler_of(reader.loader) is None


def read_neighbours(reader: LoaderReader) -> Iterator[Neighbours | ReadFailure | str] | None:
    """Yields the labels of consecutive samples, or one text that says why the order is fine."""
    if _why_order_is_fine(reader) or _has_own_batches(reader):
        return None
    return _read_stream_neighbours(reader) if reader.is_stream else _read_neighbours(reader)


def _read_neighbours(reader: LoaderReader) -> Iterator[Neighbours | ReadFailure | str]:
    sampler = sampler_of(reader.loader)
    keys: Any = reader.population
    if not acts_as(sampler, data.SequentialSampler):
        keys = _draw_epoch(reader, 0)
        if keys != _draw_epoch(reader, 1):
            yield f"the {type(sampler).__name__} gives another order in each epoch"
            return
    if 0 < len(keys) <= (reader.loader.batch_size or 1):
        yield "all samples are in one batch"
        return
    for position in spread(len(keys) - 1, _PAIRS):
        reads = list(reader.read_keys(keys[position : position + 2]))
        yield from (read for read in reads if isinstance(read, ReadFailure))
        labels = [label_in(read.sample) for read in reads if isinstance(read, SampleRead)]
        if len(labels) == 2:
            yield Neighbours(position, *labels)


def _draw_epoch(reader: LoaderReader, epoch: int) -> list[Any]:
    reseed(epoch)
    for layer in samplers_in(sampler_of(reader.loader))[:1]:
        getattr(layer, "set_epoch", lambda _: None)(epoch)
    return list(islice(draw_keys(reader.loader), MOST_KEYS))


def _read_stream_neighbours(reader: LoaderReader) -> Iterator[Neighbours | ReadFailure | str]:
    previous, changes = None, 0
    for position, read in enumerate(reader.read_many(_STREAM_ITEMS)):
        if isinstance(read, ReadFailure):
            yield read
            return
        label = label_in(read.sample)
        if position:
            yield Neighbours(position - 1, previous, label)
            changes += label != previous
        if label is None or changes >= _PAIRS:
            return
        previous = label


def check_unshuffled(results: ProbeResults, train: LoaderReader) -> CheckResult:
    if reason := _why_order_is_fine(train):
        return reason
    if _has_own_batches(train):
        raise UndecidedError("a batch sampler of your own decides the order, and may group classes")
    result = results.of(read_neighbours, train)
    if result.records and isinstance(result.records[0], str):
        return result.records[0]
    pairs = sorted(pair for pair in result.records if pair.label is not None)
    if len(pairs) < (8 if result.why_incomplete else 1):
        raise UndecidedError(
            result.why_incomplete or f"the samples of {train.name} have no single class"
        )
    seen = Counter(pair.label for pair in pairs)
    if len(seen) == 1:
        raise UndecidedError(f"the samples of {train.name} that were read are of one class")
    agreeing = Counter(pair.label for pair in pairs if pair.label == pair.next_label)
    if not agreeing and len(seen) == len(pairs) and isinstance(pairs[0].label, str):
        raise UndecidedError(
            f"the targets of {train.name} are texts that do not repeat, not classes"
        )
    # The average is over classes, because a dominant class follows itself in any order.
    agreement = sum(agreeing[label] / count for label, count in seen.items()) / len(seen)
    runs = [(label, next(run).position) for label, run in groupby(pairs, lambda p: p.label)]
    beyond_the_commonest = agreeing.total() - max(agreeing.values(), default=0)
    if agreement < _SORTED_AGREEMENT or beyond_the_commonest < 2:
        return (
            "the order is fixed, but not by class" if not train.is_stream else "classes are mixed"
        )
    course = ", ".join(f"class {label!r} at position {position:,}" for label, position in runs[:3])
    line = "DataLoader(dataset, batch_size=batch_size, shuffle=True)"
    return Problem(
        "error",
        f"{train.name} gives its samples in class order: {course}. {agreeing.total()} of "
        f"{len(pairs)} samples were followed by one of their own class, so a batch holds few "
        "classes and the model forgets the earlier ones.",
        format_fix("Shuffle the training data.", f"stoker.{line}" if train.is_stream else line),
    )


def _find_weighted_sampler(reader: LoaderReader) -> data.WeightedRandomSampler | None:
    samplers = samplers_in(reader.loader._index_sampler)
    return next((s for s in samplers if isinstance(s, data.WeightedRandomSampler)), None)


def read_length(reader: LoaderReader) -> Iterator[int] | None:
    return None if _find_weighted_sampler(reader) is None else map(len, [reader.dataset])


def _has_equal_weights(sampler: data.WeightedRandomSampler) -> bool:
    return bool(sampler.weights.min() >= (1 - 1e-6) * sampler.weights.max())


def read_labels_if_equally_weighted(reader: LoaderReader) -> Iterator[Hashable] | None:
    sampler = _find_weighted_sampler(reader)
    return read_labels(reader) if sampler is not None and _has_equal_weights(sampler) else None


def check_sampler_weights(results: ProbeResults, reader: LoaderReader) -> CheckResult:
    if (sampler := _find_weighted_sampler(reader)) is None:
        return "no WeightedRandomSampler is used"
    weights, (length,) = len(sampler.weights), results.require(read_length, reader)
    advice = format_fix(
        "Give each sample the weight of its class, from the labels of this very dataset.",
        "weights = (1 / torch.bincount(labels))[labels]",
        "sampler = WeightedRandomSampler(weights, num_samples=len(weights), replacement=True)",
    )
    subject = f"The WeightedRandomSampler of {reader.name}"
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
        if imbalance := _describe_imbalance(results, reader, length):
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
    if is_whole and not sampler.replacement and acts_as(sampler, data.WeightedRandomSampler):
        return Problem(
            "warning",
            f"{subject} has replacement=False and draws {drawn:,} of {len(eligible):,} samples, so "
            "an epoch keeps the classes' shares whatever the weights are. They only put the "
            "heavier samples first.",
            advice,
        )
    return "there is one weight for each sample"


def _describe_imbalance(results: ProbeResults, reader: LoaderReader, length: int) -> str | None:
    """Describes uneven classes, or returns None for even ones, which rightly get equal weights."""
    labels = results.require(read_labels_if_equally_weighted, reader, least=MOST_LABELS // 4)
    sizes = Counter(labels).most_common()
    if None in labels or not 1 < len(sizes) <= len(labels) / 2:
        raise UndecidedError(
            f"the weights of {reader.name} are equal, and the sizes of its classes are unknown"
        )
    (largest, most), (smallest, fewest) = sizes[0], sizes[-1]
    even, freedom = len(labels) / len(sizes), len(sizes) - 1
    excess = sum((size - even) ** 2 / even for _, size in sizes) - freedom
    is_sure = len(labels) == length or excess > _SURE * (2 * freedom) ** 0.5
    if most < _IMBALANCE * fewest or not is_sure:
        return None
    return f"of {len(labels)} samples, {most} are of class {largest!r} and {fewest} of {smallest!r}"


class ScoredCount(NamedTuple):
    present: int
    scored: int
    cause: str


def count_scored_samples(val: LoaderReader) -> Iterator[ScoredCount | ProbeStopped | None]:
    """Yields one count, or None for a stream that is too long to count."""
    loader = val.loader
    if val.is_stream:
        if loader.drop_last:
            length = sum(1 for _ in val.read_good(_STREAM_ITEMS))
            ends = length < _STREAM_ITEMS
            yield (
                ScoredCount(length, length - length % loader.batch_size, "drop_last=True")
                if ends
                else None
            )
        return
    present = len(val.population)
    sampler, batches = sampler_of(loader), batches_of(loader)
    if sampler is None:
        keys = list(islice(draw_keys(loader), MOST_KEYS))
        if len(keys) == MOST_KEYS:
            yield ProbeStopped(
                f"the batch sampler of {val.name} was followed for {len(keys):,} samples only"
            )
            return
        inner = getattr(batches, "sampler", None)
        present = (
            len(inner)
            if isinstance(inner, data.Sampler | list) and hasattr(inner, "__len__")
            else present
        )
        yield ScoredCount(present, len(keys), f"its {type(batches).__name__}")
        return
    is_own = isinstance(loader, DataLoader) and loader._own_sampler
    if is_own and (shard := shard_of(loader._option_values["shard"])):
        steps = Steps(0, present, loader.batch_size or 1, shard[1], loader.drop_last)
        cause = (
            "drop_last=True" if loader.drop_last else "too few samples to even out the last batches"
        )
        yield ScoredCount(
            present, steps.position(len(steps)) + steps.repeats, f"{cause} on {shard[1]} ranks"
        )
        return
    own = len(sampler) if hasattr(sampler, "__len__") else present
    ranks = sampler.num_replicas if isinstance(sampler, data.DistributedSampler) else 1
    causes = []
    if not isinstance(sampler, (data.DistributedSampler, *SHUFFLERS)):
        present = own
    elif isinstance(sampler, data.DistributedSampler) and not acts_as(
        sampler, data.DistributedSampler
    ):
        present = own * ranks
    elif own * ranks != present:
        causes.append(f"its {type(sampler).__name__}{f' over {ranks} ranks' * (ranks > 1)}")
    if batches is not None and batches.drop_last and own % batches.batch_size:
        causes.append(f"drop_last=True with batches of {batches.batch_size}")
        own -= own % batches.batch_size
    yield ScoredCount(present, own * ranks, " and ".join(causes))


def check_eval_truncated(results: ProbeResults, val: LoaderReader) -> CheckResult:
    if val.is_stream and not val.loader.drop_last:
        return "drop_last is off"
    (count,) = results.require(count_scored_samples, val)
    advice = format_fix(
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


UNSHUFFLED = Check("unshuffled", TRAIN, check_unshuffled, (read_neighbours,))
SAMPLER_WEIGHTS = Check(
    "sampler-weights", EACH, check_sampler_weights, (read_length, read_labels_if_equally_weighted)
)
EVAL_TRUNCATED = Check("eval-truncated", VAL, check_eval_truncated, (count_scored_samples,))
