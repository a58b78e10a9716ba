"""Streams on ranks that have a process group."""

import warnings
from contextlib import contextmanager
from itertools import chain, islice

import pytest
import torch
from torch import distributed

import stoker
from tests.messages import assert_names
from tests.order.resuming import loaded
from tests.ranks import on_ranks
from tests.support import Noisy

EVEN, UNEVEN = [6] * 12, [3, 20, 4, 20]


class Files:
    def __init__(self, lengths):
        self.lengths, self.opened = lengths, []

    def __call__(self, file):
        self.opened.append(file)
        return range(100 * file, 100 * file + self.lengths[file])


def streaming(lengths, shuffle=True, **options):
    stream = stoker.Stream(
        range(len(lengths)), read=Files(lengths), transform=lambda n: (n, torch.rand(()))
    )
    return stoker.DataLoader(stream, 4, shuffle, collate_fn=plain, **{"shard": True} | options)


def plain(samples):
    return [(item, float(noise)) for item, noise in samples]


@contextmanager
def noting(report, name):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield
    report[name] = [str(warning.message) for warning in caught]


def run_and_resume(lengths):
    loader, batches, states = streaming(lengths), [], []
    for batch in loader:
        batches.append(batch)
        states.append(loader.state_dict())
    opened, following = list(loader.dataset.read.opened), list(loader)
    distributed.broadcast_object_list(states, 0)
    resumed = [list(loaded(streaming(lengths), state)) for state in states]
    return batches, opened, following, resumed, states


def run_every_case():
    report, rank = {}, distributed.get_rank()
    report["even"] = run_and_resume(EVEN)
    report["workers"] = list(streaming(EVEN, num_workers=1 + rank))
    with noting(report, "tail"):
        report["uneven"] = list(streaming(UNEVEN, shuffle=False))
    with noting(report, "tails"):
        report["uneven resumed"] = run_and_resume([3, 20])
    report["one file"] = list(streaming([9]))
    loader = streaming(EVEN)
    report["peeked"] = loader.peek() if rank == 0 else None
    report["broken off"] = list(islice(loader, 2)), len(list(loader))
    with pytest.raises(RuntimeError, match="same batch"):
        next(iter(streaming(EVEN, seed=rank)))
    with noting(report, "forgotten"):
        for options in ({}, {"shuffle": False}, {"shard": (0, 1)}):
            loader = stoker.DataLoader(Noisy(), 6, **{"shuffle": True} | options)
            assert len([*loader, *loader]) == 4
    return report


def resume(state):
    with warnings.catch_warnings(action="ignore"):
        return list(loaded(streaming(EVEN), state))


@pytest.fixture(scope="module")
def reports():
    return on_ranks(2, run_every_case)


def samples(shares):
    return sorted(chain.from_iterable(chain.from_iterable(shares)))


def test_each_file_has_one_reader_and_each_sample_the_bytes_that_it_has_alone(reports):
    shares, opened, *_ = zip(*(report["even"] for report in reports), strict=True)
    assert sorted(chain(*opened)) == list(range(12))
    assert list(map(len, shares)) == [9, 9]
    assert samples(shares) == samples([streaming(EVEN)])
    assert [report["workers"] for report in reports] == list(shares)


@pytest.mark.parametrize("case", ["even", "uneven resumed"])
def test_rank_zeros_state_resumes_every_rank_from_every_step(reports, case):
    for batches, _, following, resumed, _ in (report[case] for report in reports):
        assert resumed == [batches[step:] or following for step in range(1, len(batches) + 1)]


def test_ranks_end_together_and_all_report_the_tail(reports):
    for report in reports:
        assert len(report["uneven"]) == 2
        (warning,) = report["tail"]
        assert_names(warning, 1, "2 ranks", "ran out", 2, "4 files")


def test_fewer_files_than_ranks_are_shared_item_by_item(reports):
    assert [len(report["one file"]) for report in reports] == [2, 2]
    assert samples(report["one file"] for report in reports) == samples([streaming([9])])


def test_one_rank_may_peek_and_all_may_break(reports):
    assert reports[0]["peeked"] == reports[0]["even"][0][0]
    for report in reports:
        assert report["broken off"] == (report["even"][0][:2], 9)


def test_a_stream_saved_on_two_ranks_resumes_on_three_without_repeats(reports):
    seen = [report["even"][0][:3] for report in reports]
    *_, states = reports[0]["even"]
    shares = on_ranks(3, lambda: resume(states[2]))
    assert list(map(len, shares)) == [4] * 3
    assert samples(seen + shares) == samples([streaming(EVEN)])


def test_a_shuffled_loader_that_nobody_shards_warns_once(reports):
    (warning,) = reports[0]["forgotten"]
    assert_names(warning, "2 ranks", "whole dataset", "shard=True")
