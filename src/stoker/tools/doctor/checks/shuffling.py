"""Training data that comes in class order."""

from collections import Counter
from collections.abc import Hashable, Iterator
from itertools import groupby, islice
from typing import Any, NamedTuple

from torch.utils import data

from stoker.rng.generators import reseed
from stoker.tools.doctor import order
from stoker.tools.doctor.exam import (
    TRAIN,
    Check,
    ProbeResults,
    Problem,
    UndecidedError,
    Verdict,
    fix,
)
from stoker.tools.doctor.patient import Failure, LoaderProbe, Read
from stoker.tools.inspect.sample import label_in

_PAIRS = 40
_STREAM_ITEMS = 2048
# In a random order, a class is followed by itself half of the time at most, on average.
_SORTED_AGREEMENT = 0.75


class Neighbours(NamedTuple):
    position: int
    label: Hashable | None
    next_label: Hashable | None


def _why_order_is_fine(patient: LoaderProbe) -> str | None:
    if patient.is_stream:
        return (
            "the loader shuffles it" if getattr(patient.loader, "shuffle", None) is True else None
        )
    sampler = order.sampler_of(patient.loader)
    shuffles = any(order.acts_as(sampler, kind) for kind in order.SHUFFLERS)
    shuffles |= order.acts_as(sampler, data.DistributedSampler) and sampler.shuffle
    return f"a {type(sampler).__name__} shuffles" if shuffles else None


def _has_own_batches(patient: LoaderProbe) -> bool:
    return not patient.is_stream and order.sampler_of(patient.loader) is None


def neighbours(patient: LoaderProbe) -> Iterator[Neighbours | Failure | str] | None:
    if _why_order_is_fine(patient) or _has_own_batches(patient):
        return None
    return _stream_neighbours(patient) if patient.is_stream else _neighbours(patient)


def _neighbours(patient: LoaderProbe) -> Iterator[Neighbours | Failure | str]:
    sampler = order.sampler_of(patient.loader)
    keys: Any = patient.population
    if not order.acts_as(sampler, data.SequentialSampler):
        keys = _epoch(patient, 0)
        if keys != _epoch(patient, 1):
            yield f"the {type(sampler).__name__} gives another order in each epoch"
            return
    if 0 < len(keys) <= (patient.loader.batch_size or 1):
        yield "all samples are in one batch"
        return
    for position in order.spread(len(keys) - 1, _PAIRS):
        reads = list(patient.reads_of(keys[position : position + 2]))
        yield from (read for read in reads if isinstance(read, Failure))
        labels = [label_in(read.sample) for read in reads if isinstance(read, Read)]
        if len(labels) == 2:
            yield Neighbours(position, *labels)


def _epoch(patient: LoaderProbe, epoch: int) -> list[Any]:
    reseed(epoch)
    for layer in order.samplers_in(order.sampler_of(patient.loader))[:1]:
        getattr(layer, "set_epoch", lambda _: None)(epoch)
    return list(islice(order.drawn(patient.loader), order.MOST_KEYS))


def _stream_neighbours(patient: LoaderProbe) -> Iterator[Neighbours | Failure | str]:
    previous, changes = None, 0
    for position, read in enumerate(patient.reads(_STREAM_ITEMS)):
        if isinstance(read, Failure):
            yield read
            return
        label = label_in(read.sample)
        if position:
            yield Neighbours(position - 1, previous, label)
            changes += label != previous
        if label is None or changes >= _PAIRS:
            return
        previous = label


def unshuffled(exam: ProbeResults, train: LoaderProbe) -> Verdict:
    if reason := _why_order_is_fine(train):
        return reason
    if _has_own_batches(train):
        raise UndecidedError("a batch sampler of your own decides the order, and may group classes")
    outcome = exam.outcome(neighbours, train)
    if outcome.notes and isinstance(outcome.notes[0], str):
        return outcome.notes[0]
    pairs = sorted(pair for pair in outcome.notes if pair.label is not None)
    if len(pairs) < (8 if outcome.excuse else 1):
        raise UndecidedError(outcome.excuse or f"the samples of {train.name} have no single class")
    seen = Counter(pair.label for pair in pairs)
    if len(seen) == 1:
        raise UndecidedError(f"the samples of {train.name} that were read are of one class")
    agreeing = Counter(pair.label for pair in pairs if pair.label == pair.next_label)
    if not agreeing and len(seen) == len(pairs) and isinstance(pairs[0].label, str):
        raise UndecidedError(
            f"the targets of {train.name} are texts that do not repeat, not classes"
        )
    # Class by class, since a dominant one follows itself in any order.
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
        fix("Shuffle the training data.", f"stoker.{line}" if train.is_stream else line),
    )


UNSHUFFLED = Check("unshuffled", TRAIN, unshuffled, (neighbours,))
