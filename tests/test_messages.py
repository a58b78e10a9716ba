"""A matcher that accepted too much would weaken every test that uses it."""

import re

import pytest

from tests.messages import naming

MESSAGE = "3 of the 1,200 files in /tmp/run-7/8 take 4.5 kB (sample 12).\nPass root=."


@pytest.mark.parametrize("facts", [[3, 1200], ["1,200 files", "4.5 kB"], ["(sample 12)"], [12]])
def test_facts_are_found_among_any_words(facts):
    assert re.search(naming(*facts), MESSAGE)


@pytest.mark.parametrize(
    "facts",
    [[1200, 3], [3, "root="], [1], [200], [7], [8], [4], [5], ["200 files"], ["sample 1"], ["4x5"]],
)
def test_another_order_another_line_or_a_part_of_a_number_is_no_match(facts):
    assert not re.search(naming(*facts), MESSAGE)
