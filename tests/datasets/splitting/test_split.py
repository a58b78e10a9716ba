"""Which samples go where."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from stoker import Images, split, split_by_class
from tests.messages import naming


def numbered(targets, count=None, **options):
    """Each image is one pixel that holds its index."""
    count = len(targets) if count is None else count
    return Images(np.arange(count, dtype=np.float32).reshape(-1, 1, 1), targets, **options)


def members(parts):
    return [[int(s[0] if isinstance(s, tuple) else s) for s in part] for part in parts]


def many_labels(count):
    return np.random.default_rng(0).random((count, 20)) < np.geomspace(0.005, 0.4, 20)


IDS = [index % 3 for index in range(12)]
ROWS = [[index % 2, index % 3 == 0, index % 5 == 0] for index in range(12)]


@pytest.mark.parametrize(
    ("targets", "options", "expected"),
    [
        (IDS, {}, [[6, 10, 11], [0, 1, 2]]),
        (IDS, {"seed": 1}, [[1, 3, 5], [6, 10, 11]]),
        (IDS, {"stratify": False}, [[2, 9, 10], [0, 1, 6]]),
        (ROWS, {}, [[6, 10, 11], [0, 1, 2]]),
        (np.arange(12) / 7, {}, [[2, 9, 10], [0, 1, 6]]),
        (IDS, {"groups": list("aabcccdeefgg")}, [[0, 1, 2], [6, 7, 8]]),
        (ROWS, {"groups": list("aabcccdeefgg")}, [[0, 1, 2], [6, 7, 8]]),
    ],
)
def test_a_seed_gives_the_same_split_in_every_version(targets, options, expected):
    assert members(split(numbered(targets), [0.5, 0.25, 0.25], **options))[1:] == expected


@pytest.mark.parametrize(
    ("fractions", "sizes"),
    [
        ([0.7, 0.2, 0.1], [7, 2, 1]),
        ([1 / 3] * 3, [4, 3, 3]),
        (np.array([0.14, 0.86], np.float32), [1, 9]),
        (torch.tensor([3, 0, 7]), [3, 0, 7]),
        ((1, 0), [10, 0]),
    ],
)
def test_fractions_or_counts_give_the_sizes(fractions, sizes):
    assert list(map(len, split(numbered(None, 10), fractions))) == sizes


def test_each_class_is_divided_in_proportion():
    parts = split(numbered([0] * 900 + [1] * 90 + [2] * 10), [0.7, 0.2, 0.1])
    counts = [part.targets.bincount().tolist() for part in parts]
    assert counts == [[630, 63, 7], [180, 18, 2], [90, 9, 1]]


def test_every_sample_is_as_likely_to_be_held_out():
    images = numbered([0, 1, 2, 2, 3, 3, 3, 3, 3, 3])
    held_out = [members(split(images, [0.7, 0.3], seed=seed)[1:])[0] for seed in range(600)]
    assert np.bincount(np.ravel(held_out)) / 600 == pytest.approx([0.3] * 10, abs=0.07)


@pytest.mark.parametrize("as_names", [False, True])
def test_each_of_several_labels_is_divided_in_proportion(as_names):
    rows = many_labels(2000)
    targets = [list(map(str, np.flatnonzero(row))) for row in rows] if as_names else rows
    _, held_out = split(numbered(targets), [0.8, 0.2])
    assert len(held_out) == 400
    assert np.abs(held_out.targets.sum(0).numpy() - rows.sum(0) * 0.2).max() < 1.5


def test_a_measurement_is_divided_by_quantiles():
    _, held_out = split(numbered(np.arange(320.0) ** 3), [0.8, 0.2])
    assert np.bincount(np.array(members([held_out])[0]) // 10).tolist() == [2] * 32


def test_groups_are_balanced_by_class():
    groups = np.arange(1000) // 5
    parts = split(numbered((groups % 10 == 0).astype(int)), [0.8, 0.2], groups=groups)
    assert [part.targets.bincount().tolist() for part in parts] == [[720, 80], [180, 20]]


def test_groups_are_balanced_by_each_of_several_labels():
    rows, groups = many_labels(2000), np.random.default_rng(1).integers(0, 500, 2000)
    _, held_out = split(numbered(rows), [0.8, 0.2], groups=groups)
    assert len(held_out) == pytest.approx(400, abs=2)
    assert np.abs(held_out.targets.sum(0).numpy() - rows.sum(0) * 0.2).max() < 4


def test_groups_that_are_classes_still_give_the_sizes():
    people = np.random.default_rng(0).integers(0, 100, 2000)
    assert len(split(numbered(people), [0.8, 0.2], groups=people)[1]) == pytest.approx(400, abs=15)


def test_the_seed_matters_when_all_groups_differ_in_size():
    groups = np.repeat(np.arange(12), np.arange(8, 20))
    images = numbered(None, len(groups))
    splits = [split(images, [0.7, 0.3], groups=groups, seed=seed) for seed in range(5)]
    assert len({str(members(parts)) for parts in splits}) == 5


@pytest.mark.parametrize(
    "spell",
    [
        torch.tensor,
        lambda groups: list(torch.tensor(groups)),
        lambda groups: [("site", -group) for group in groups],
        lambda groups: pd.Series([f"p{9 - group}" for group in groups], index=groups),
    ],
)
def test_what_groups_are_called_does_not_matter(spell):
    images, groups = numbered(IDS), [index % 5 for index in range(12)]
    expected = members(split(images, [0.6, 0.4], groups=groups))
    assert members(split(images, [0.6, 0.4], groups=spell(groups))) == expected


def test_a_tables_column_can_name_the_groups(photo_root):
    paths = sorted(photo_root.glob("*/*.jpg"))
    patients = [f"p{9 - number // 2}" for number in range(20)]
    table = pd.DataFrame({"file": map(str, paths), "label": range(20), "patient": patients})
    images = Images.from_table(table, image="file", labels="label")

    def rows(dataset, groups):
        return [part.targets.tolist() for part in split(dataset, [0.6, 0.4], groups=groups)]

    assert rows(images, "patient") == rows(images, patients)
    assert [len({row // 2 for row in part}) for part in rows(images, "patient")] == [6, 4]
    tail = torch.utils.data.Subset(images, range(5, 20))
    assert rows(tail, "patient") == rows(tail, patients[5:])


@st.composite
def cases(draw):
    sizes = draw(st.lists(st.integers(0, 15), min_size=1, max_size=5))
    entry = draw(
        st.sampled_from(
            [
                st.integers(-1, 6),
                st.floats(width=32),
                st.lists(st.sampled_from("abcde"), max_size=3),
                st.tuples(st.booleans(), st.booleans()),
                st.tuples(st.floats(0, 1), st.floats(0, 1)),
            ]
        )
    )
    targets = draw(st.lists(entry, min_size=sum(sizes), max_size=sum(sizes)))
    return numbered(targets), sizes, draw(st.integers())


@given(cases(), st.booleans())
def test_parts_are_disjoint_complete_and_of_the_sizes_asked_for(case, stratify):
    images, sizes, seed = case
    parts = members(split(images, sizes, seed=seed, stratify=stratify))
    assert list(map(len, parts)) == sizes
    assert sorted(index for part in parts for index in part) == list(range(len(images)))


@given(cases(), st.data())
def test_groups_stay_whole_and_no_part_stays_empty(case, data):
    images, sizes, seed = case
    needed = sum(map(bool, sizes))
    rest = len(images) - needed
    groups = [*range(needed), *data.draw(st.lists(st.integers(0, 8), min_size=rest, max_size=rest))]
    parts = members(split(images, sizes, seed=seed, groups=groups))
    assert sorted(index for part in parts for index in part) == list(range(len(images)))
    assert sum(len({groups[index] for index in part}) for part in parts) == len(set(groups))
    assert list(map(bool, parts)) == list(map(bool, sizes))


@given(st.lists(st.integers(0, 7), min_size=10, max_size=80), st.integers(1, 9), st.integers())
def test_in_two_parts_each_class_is_within_one_of_its_share(targets, size, seed):
    part, _ = split(numbered(targets), [size, len(targets) - size], seed=seed)
    shares = np.bincount(targets, minlength=8) * size / len(targets)
    assert np.abs(np.bincount(part.targets, minlength=8) - shares).max() < 1


def test_a_million_samples_are_divided_exactly():
    parts = split(numbered(np.arange(10**6) % 1000), [0.9, 0.1])
    assert [set(part.targets.bincount().tolist()) for part in parts] == [{900}, {100}]


@pytest.mark.parametrize(
    ("fractions", "options", "error", "message"),
    [
        (0.8, {}, TypeError, naming("[0.8, 0.2]")),
        ([], {}, ValueError, "from 0 up"),
        ([1.5, -0.5], {}, ValueError, "from 0 up"),
        ([float("nan"), 1], {}, ValueError, "from 0 up"),
        ([0.8, 0.1], {}, ValueError, naming("0.9")),
        ([80, 20], {}, ValueError, naming(100, "12 samples")),
        ([0.99, 0.01], {}, ValueError, "empty part"),
        ([6, 6], {"seed": None}, TypeError, "seed.*integer"),
        ([6, 6], {"stratify": IDS}, TypeError, "stratify.*True"),
        ([6, 6], {"groups": [1, 2]}, ValueError, naming("12 samples", "2 values")),
        ([6, 6], {"groups": set(range(12))}, TypeError, "groups.* set"),
        ([6, 6], {"groups": [0] * 12}, ValueError, naming("group", "2 parts")),
        ([6, 6], {"groups": [*range(11), np.nan]}, ValueError, naming("sample 11", "nan")),
        ([6, 6], {"groups": [pd.NA, *range(11)]}, ValueError, naming("sample 0", "<NA>")),
        ([6, 6], {"groups": "patient"}, ValueError, "table"),
    ],
)
def test_a_mistake_is_named(fractions, options, error, message):
    with pytest.raises(error, match=message):
        split(numbered(IDS), fractions, **options)


@pytest.mark.parametrize(
    ("targets", "classes", "expected"),
    [
        (["dog", "cat", "dog"], None, {"cat": [1], "dog": [0, 2]}),
        ([16, 3, 16], None, {3: [1], 16: [0, 2]}),
        ([2, -1, 0], ["a", "b", "c"], {-1: [1], "a": [2], "c": [0]}),
        ([["b", "a"], [], ["b"]], None, {"a": [0], "b": [0, 2]}),
        ([[1, 1], [0, 0], [0, 1]], ["a", "b"], {"a": [0], "b": [0, 2]}),
        ([1.0, 0.0, 1.0], None, {0: [1], 1: [0, 2]}),
    ],
)
def test_split_by_class_gives_each_class_its_samples(targets, classes, expected):
    parts = split_by_class(numbered(targets, classes=classes))
    assert list(zip(parts, members(parts.values()), strict=True)) == list(expected.items())


def test_split_by_class_needs_classes():
    with pytest.raises(ValueError, match=r"find.*labels"):
        split_by_class(numbered(None, 3))
    with pytest.raises(ValueError, match="measurements"):
        split_by_class(numbered([0.5, 1.5]))
