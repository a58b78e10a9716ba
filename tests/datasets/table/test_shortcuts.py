"""The reader's quick ways through usual rows give what its general ones do."""

import random
from unittest import mock

from stoker.datasets.table import cells, whitespace
from stoker.datasets.table.header import Layout
from tests.tables import NAMES, samples


def outcome(load, content):
    try:
        dataset = load(content)
    except (ValueError, FileNotFoundError) as error:
        return str(error)
    return repr(dataset), dataset.classes and samples(dataset)


def random_list(draw, gaps):
    columns = draw.sample(
        [["oak", "silver birch"], ["0", "1"], ["train", "test"]], draw.randint(0, 2)
    )
    rows = [[name, *map(draw.choice, columns)] for name in NAMES]
    if draw.random() < 0.4:
        odd = draw.choice([[], ["Total", "6"], [NAMES[0]], [NAMES[0], "a", "b", "c"], ["# note"]])
        rows.insert(draw.randint(1, 6), odd)
    gap, start, end = draw.choice(gaps), draw.choice(["", " "]), draw.choice(["\n", " \n"])
    return "".join(start + gap.join(row) + end for row in rows)


def test_lines_cut_by_one_pattern_equal_lines_cut_by_word(load):
    draw, pattern, matches = random.Random(0), whitespace._usual_line, []

    def noted(line):
        matches.append(pattern(line))
        return matches[-1]

    for _ in range(80):
        content = random_list(draw, [" ", "  ", " \t"])
        with mock.patch.object(whitespace, "_usual_line", return_value=None):
            expected = outcome(load, content)
        matches.clear()
        with mock.patch.object(whitespace, "_usual_line", noted):
            assert outcome(load, content) == expected, content
        assert any(matches)


def test_blocks_split_at_once_equal_rows_parsed_one_by_one(load):
    draw, at_once = random.Random(1), 0
    for _ in range(80):
        content = random_list(draw, [",", "\t", ";", " "])
        with mock.patch.object(Layout, "are_data", return_value=False):
            expected = outcome(load, content)
        with mock.patch.object(Layout, "blocks", autospec=True, side_effect=Layout.blocks) as rows:
            assert outcome(load, content) == expected, content
        at_once += not rows.called
    assert at_once >= 20


def test_a_column_spelled_at_once_equals_its_cells_spelled_one_by_one():
    draw = random.Random(2)
    for pool in (["a", "", "1"], [1, -1, 0, 10**30], [1, True, 1.0, "1", None, [1]]):
        column = draw.choices(pool, k=50)
        expected = list(map(cells.text_of, column))
        with mock.patch.object(cells, "text_of", wraps=cells.text_of) as one_by_one:
            assert cells.texts_of(column) == expected
        assert one_by_one.called == (None in pool)
