"""The reader's quick ways through usual rows give what its general ones do."""

import json
import random
from unittest import mock

import pytest

from stoker.datasets.table import formats, text
from stoker.datasets.table.cells import to_text, to_texts
from stoker.datasets.table.text import RowLayout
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
    draw, pattern, matches = random.Random(0), text._usual_line, []

    def noted(line):
        matches.append(pattern(line))
        return matches[-1]

    for _ in range(80):
        content = random_list(draw, [" ", "  ", " \t"])
        with mock.patch.object(text, "_usual_line", return_value=None):
            expected = outcome(load, content)
        matches.clear()
        with mock.patch.object(text, "_usual_line", noted):
            assert outcome(load, content) == expected, content
        assert any(matches)


def test_blocks_split_at_once_equal_rows_parsed_one_by_one(load):
    draw, at_once = random.Random(1), 0
    for _ in range(80):
        content = random_list(draw, [",", "\t", ";", " "])
        with mock.patch.object(RowLayout, "are_data", return_value=False):
            expected = outcome(load, content)
        with mock.patch.object(text, "make_blocks", wraps=text.make_blocks) as rows:
            assert outcome(load, content) == expected, content
        at_once += not rows.called
    assert at_once >= 20


@pytest.mark.parametrize(
    "pool",
    [
        ["a", "", "1"],
        [1, -1, 0, 10**30],
        [1, "1", None],
        [True, False, None, "x"],
        [1, True, 1.0, "1", None, [1]],
        [0.0, -0.0, None],
        [[], ["a", 'b"'], [1, 2.5], ["\0", "é"]],
        [["a"], ["], ["]],
        [["a"], [[1], [2]]],
    ],
    ids=range(9),
)
def test_a_column_spelled_at_once_equals_its_cells_spelled_one_by_one(pool):
    column = random.Random(2).choices(pool, k=50)
    assert list(map(str, to_texts(column))) == list(map(to_text, column))


@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize("size", [1, 50, 1000])
def test_a_json_array_is_read_alike_wherever_it_is_cut(load, monkeypatch, size, indent):
    # A note and a nested record both look like the start of an entry.
    extras = [{}, {"note": '}, {"file": 1'}, {"parts": [{"file": 1}, {"file": 2}]}]
    records = [{"file": NAMES[n % 6], "label": "ab"[n % 2]} | extras[n % 3] for n in range(60)]
    content = json.dumps(records, indent=indent)
    monkeypatch.setattr(formats, "_JSON_PIECE_CHARACTERS", size)
    assert samples(load(content)) == [(n % 6 + 1, "ab"[n % 2]) for n in range(60)]
    before, _, after = content.rpartition('"label"')
    with pytest.raises(ValueError, match=rf"char {len(before)}\)"):
        load(f"{before}label{after}")
    with pytest.raises(ValueError, match="'label' twice"):
        load(content.replace('"note"', '"label"', 1))


@pytest.mark.parametrize("colon", [":", " : ", "\t:"])
@pytest.mark.parametrize(("note", "decodes"), [("http://a:1/b", 1), ('a": b', 2), ("a : b", 2)])
def test_colons_in_values_hide_no_repeated_key(load, colon, note, decodes):
    records = [{"file": name, "label": "ab"[n % 2], "note": note} for n, name in enumerate(NAMES)]
    content = json.dumps(records, separators=(",", colon))
    with mock.patch.object(formats.jiter, "from_json", wraps=formats.jiter.from_json) as decode:
        assert samples(load(content)) == [(n + 1, "ab"[n % 2]) for n in range(6)]
    # The last entry is a piece of its own.
    assert decode.call_count == 2 * decodes
    with pytest.raises(ValueError, match="'label' twice"):
        load(content.replace('"note"', '"label"', 1))


@pytest.mark.parametrize("size", [1, 50, 1000])
def test_json_lines_keep_their_numbers_wherever_they_are_cut(load, monkeypatch, size):
    lines = [json.dumps({"file": name, "label": "ab"[n % 2]}) for n, name in enumerate(NAMES)]
    monkeypatch.setattr(formats, "_JSON_PIECE_CHARACTERS", size)
    assert samples(load("\n\n\n".join(lines))) == [(n + 1, "ab"[n % 2]) for n in range(6)]
    with pytest.raises(ValueError, match="line 16 is not"):
        load("\n\n\n".join(lines)[:-1])
