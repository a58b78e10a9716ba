"""unshuffled, sampler-weights and eval-truncated."""

import itertools
import random

import pytest
import torch
from torch.utils.data import (
    BatchSampler,
    DistributedSampler,
    RandomSampler,
    Subset,
    TensorDataset,
    WeightedRandomSampler,
)

import stoker
from tests.messages import assert_names
from tests.tools.doctor.helpers import (
    HandWritten,
    Streamed,
    assert_passes,
    finding,
    loader,
    run_fix,
    why_unchecked,
)

IMAGE = torch.rand(3, 8, 8)


def labelled(labels):
    return HandWritten(lambda index: (IMAGE, labels[index]), len(labels))


SORTED = labelled([n // 10 for n in range(40)])


class Grouped:
    """Runs of one class, as metric learning wants them."""

    def __iter__(self):
        return (10 * label + n for label in random.sample(range(4), 4) for n in range(10))


@pytest.mark.parametrize(
    "train",
    [
        SORTED,
        HandWritten(
            lambda i: {"index": i, "image": IMAGE, "label": f"class {i // 1000}"}, 10_000_000
        ),
        TensorDataset(IMAGE.expand(40, 3, 8, 8), torch.eye(4).repeat_interleave(10, 0)),
        HandWritten(lambda index: (index, *SORTED[index]), 40),
        labelled([0] * 90 + [1] * 10),
        loader(SORTED, sampler=DistributedSampler(SORTED, 2, 0, shuffle=False)),
        Streamed(lambda: ((IMAGE, n // 20) for n in range(60))),
        stoker.DataLoader(SORTED, 4),
    ],
    ids=[
        "plain",
        "ten million",
        "one-hot",
        "index first",
        "imbalanced",
        "distributed",
        "stream",
        "stoker",
    ],
)
def test_training_in_class_order_is_an_error(train):
    assert " at position " in finding("unshuffled", train)


@pytest.mark.parametrize(
    "train",
    [
        loader(SORTED, shuffle=True),
        loader(SORTED, sampler=Grouped()),
        Subset(SORTED, random.Random(0).sample(range(40), 40)),
        labelled(random.Random(0).choices([0, 1], [19, 1], k=200)),
        loader(SORTED, batch_size=40),
        Streamed(lambda: ((IMAGE, n % 3) for n in itertools.count())),
    ],
    ids=["shuffled", "grouped", "mixed", "imbalanced", "one batch", "endless"],
)
def test_other_orders_pass(train):
    assert_passes("unshuffled", train, SORTED)


def test_a_stream_is_judged_by_the_order_that_its_buffer_gives():
    items = [(IMAGE, n // 40) for n in range(120)]
    assert finding("unshuffled", stoker.DataLoader(stoker.Stream(items, shuffle_buffer=2), 4))
    assert_passes("unshuffled", stoker.DataLoader(stoker.Stream(items, shuffle_buffer=100), 4))
    assert_passes("unshuffled", stoker.DataLoader(Streamed(lambda: items), 4, shuffle=True))


def test_order_cannot_be_judged_without_classes():
    assert "no single class" in why_unchecked("unshuffled", HandWritten(lambda index: IMAGE))


def weighted(weights, drawn=40, dataset=SORTED, replacement=True):
    return loader(dataset, sampler=WeightedRandomSampler(weights, drawn, replacement))


def test_weights_must_be_one_a_sample():
    assert_names(finding("sampler-weights", weighted([1, 2, 3, 4])), "4 weights", "40 samples")
    part = Subset(SORTED, range(30))
    message = finding("sampler-weights", weighted([1] * 40, dataset=part))
    assert_names(message, "40 weights", "30 samples")
    batches = BatchSampler(WeightedRandomSampler([1, 2], 40), 4, False)
    assert finding("sampler-weights", loader(SORTED, batch_size=1, batch_sampler=batches))
    assert "num_samples=2" in finding("sampler-weights", weighted([1, 2] * 20, 2), None, "warning")
    assert_passes("sampler-weights", weighted([1, 2] * 20, 12))


RARE = torch.tensor([0] * 900 + [1] * 100)
SKEWED, BALANCING = labelled(RARE), (1 / RARE.bincount())[RARE]


@pytest.mark.parametrize(
    ("train", "evidence"),
    [
        (weighted(BALANCING, 1000, SKEWED, False), ["draws", 1000, 1000]),
        (weighted(BALANCING, 992, SKEWED, False), ["draws", 992, 1000]),
        (weighted([0.001] * 1000, 1000, SKEWED), ["weight", "0.001"]),
        (weighted([1] * 12, 12, labelled([0] * 9 + [1] * 3)), [9, "class", 0, 3, 1]),
        (
            stoker.DataLoader(SKEWED, 4, sampler=WeightedRandomSampler(BALANCING, 1000, False)),
            ["replacement=False"],
        ),
    ],
    ids=["no replacement", "whole batches", "equal", "small", "stoker"],
)
def test_weights_that_cannot_change_the_draws_are_a_warning(train, evidence):
    assert_names(finding("sampler-weights", train, None, "warning"), *evidence)


def test_the_advice_on_weights_balances_the_classes():
    names = {"torch": torch, "labels": RARE, "WeightedRandomSampler": WeightedRandomSampler}
    sampler = run_fix("sampler-weights", weighted(BALANCING, 1000, SKEWED, False), **names)[
        "sampler"
    ]
    with stoker.seeded(0):
        assert 400 < RARE[list(sampler)].sum() < 600
    assert_passes("sampler-weights", loader(SKEWED, sampler=sampler))


@pytest.mark.parametrize(
    "train",
    [
        weighted(BALANCING, 200, SKEWED, False),
        weighted([0.1] * 40),
        weighted([1] * 900, 900, labelled(random.Random(0).choices(range(9), k=900))),
        weighted([1, 0] * 20, 20, replacement=False),
    ],
    ids=["undersampling", "even classes", "about even", "a filter"],
)
def test_weights_that_do_their_job_pass(train):
    assert_passes("sampler-weights", train)


def test_equal_weights_cannot_be_judged_without_classes():
    assert "unknown" in why_unchecked(
        "sampler-weights", weighted([1] * 40, 40, HandWritten(lambda _: IMAGE, 40))
    )


def ranked(ranks, **options):
    return loader(SORTED, sampler=DistributedSampler(SORTED, ranks, 0, **options))


@pytest.mark.parametrize(
    ("val", "evidence"),
    [
        (loader(SORTED, batch_size=16, drop_last=True), [32, 40]),
        (ranked(3), ["2 counted twice"]),
        (ranked(3, drop_last=True), ["1 left out"]),
        (loader(SORTED, sampler=RandomSampler(SORTED, num_samples=10)), ["30 left out"]),
        (stoker.DataLoader(SORTED, 4, shard=(1, 3), drop_last=True), ["4 left out"]),
        (loader(Streamed(lambda: range(10)), drop_last=True), ["2 left out"]),
        (loader(Streamed(itertools.count), drop_last=True), ["3 items"]),
    ],
    ids=["drop_last", "padded", "cut", "num_samples", "shard", "stream", "long stream"],
)
def test_evaluation_that_changes_the_count_is_a_warning(val, evidence):
    assert_names(finding("eval-truncated", SORTED, val, "warning"), *evidence)


@pytest.mark.parametrize(
    "val",
    [
        loader(SORTED, batch_size=16),
        loader(SORTED, drop_last=True),
        ranked(4),
        stoker.DataLoader(SORTED, 4, shard=(2, 3)),
    ],
    ids=["short batch", "nothing to drop", "even ranks", "shard"],
)
def test_evaluation_of_every_sample_once_passes(val):
    assert_passes("eval-truncated", loader(SORTED, batch_size=16, drop_last=True), val)
