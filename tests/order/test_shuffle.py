"""The orders themselves are frozen in tests/rng/test_seeds.py."""

import numpy as np
import pytest

from stoker.order.shuffle import permutation, shuffle_through_buffer


@pytest.mark.parametrize(
    "shuffle",
    [lambda key: permutation(key, 4), lambda key: list(shuffle_through_buffer(range(4), 4, key))],
    ids=["permutation", "a buffer that holds everything"],
)
def test_every_order_is_equally_likely(shuffle):
    orders, counts = np.unique([shuffle(key) for key in range(4800)], axis=0, return_counts=True)
    assert len(orders) == 24
    assert ((counts - 200) ** 2 / 200).sum() < 50  # Chi-squared with 23 degrees of freedom.
