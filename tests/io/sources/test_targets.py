"""Labels in a list become an array only where that stands for the very same values."""

import enum

import numpy as np
import pytest

from stoker.io.sources.targets import ObjectTargets, as_list, take_integers

Colour = enum.IntEnum("Colour", ["RED"])


def test_plain_integers_are_taken_as_an_array():
    entries = [5, -(2**63), 2**63 - 1, "not taken"]
    taken = take_integers(entries, np.array([2, 0, 1, 0]))
    assert taken.dtype == np.int64
    assert taken.tolist() == [2**63 - 1, 5, -(2**63), 5]


@pytest.mark.parametrize("odd", [True, 2**63, -(2**63) - 1, 1.0, np.int64(1), Colour.RED, None])
def test_any_other_label_keeps_its_type(odd):
    taken = ObjectTargets([7, odd]).take(np.array([1, 0]))
    assert type(taken) is list
    assert taken[0] is odd


@pytest.mark.parametrize("kind", [list, tuple])
def test_indices_mean_what_they_do_in_python(kind):
    targets = ObjectTargets(kind([7, 8, 9]))
    assert as_list(targets.take(np.array([-1, 0, 1, 0])[::2])) == [9, 8]
    with pytest.raises(IndexError):
        targets.take(np.array([0, 3]))
