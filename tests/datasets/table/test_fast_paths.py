"""The reader's quick ways through usual rows give what its general ones do."""

import gc
import json
import random
from unittest import mock

import pytest
from torch.utils.data import Subset

from stoker.datasets.table import formats, read, text
from stoker.datasets.table.cells import to_text
from stoker.datasets.table.grid import TableSource, build_grid, trim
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


@pytest.mark.parametrize("row", ["{label} {name}", "{stem} {label}"])
def test_plain_lines_without_a_usual_path_are_only_split(load, row):
    names = NAMES * 2000
    lines = [row.format(name=n, stem=n[:-4], label="ab"[i % 2]) for i, n in enumerate(names)]
    with mock.patch.object(text, "_split_words", wraps=text._split_words) as by_word:
        dataset = load("\n".join(line.ljust(100) for line in lines))
    last = Subset(dataset, range(len(lines) - 6, len(lines)))
    last.classes = dataset.classes
    assert samples(last) == [(n + 1, "ab"[n % 2]) for n in range(6)]
    assert by_word.call_count < len(lines) / 2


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
def test_packed_columns_hold_each_cells_text(pool):
    draw = random.Random(2)
    rows = [draw.choices([*pool, " ", n], k=draw.randint(0, 3)) for n in range(1500)]
    texts = [[trim(to_text(cell)) for cell in [*row, "", "", ""][:3]] for row in rows]
    grid = build_grid(TableSource("test"), ["a", "b", "c"], enumerate(rows))
    packed = {line: [column[at] for column in grid] for at, line in enumerate(grid[0].lines)}
    assert packed == {line: cells for line, cells in enumerate(texts) if any(cells)}


@pytest.mark.parametrize("names", [[], ["a"], ['b"', "\0", "é\\", "\udce9"]])
def test_a_list_of_names_is_spelled_as_json(names):
    assert to_text(names) == json.dumps(names, ensure_ascii=False)


@pytest.mark.parametrize("is_enabled", [True, False])
@pytest.mark.parametrize("content", [f"{NAMES[0]},a\n", "{"], ids=["sound", "faulty"])
def test_the_garbage_collector_is_left_as_it_was(load, is_enabled, content):
    (gc.enable if is_enabled else gc.disable)()
    try:
        outcome(load, content)
        assert gc.isenabled() == is_enabled
    finally:
        gc.enable()


def test_a_collector_that_another_thread_resumes_meanwhile_stays_on(load, monkeypatch):
    def resume_and_read(*arguments):
        gc.enable()
        return formats.read_file(*arguments)

    monkeypatch.setattr(read, "read_file", resume_and_read)
    gc.disable()
    try:
        load(f"{NAMES[0]},a\n")
        assert gc.isenabled()
    finally:
        gc.enable()


def test_a_line_that_looks_like_the_end_mark_loses_no_row(load):
    content = f"file,label\n{NAMES[0]},a\n\uffff\n{NAMES[1]},b\n"
    assert samples(load(content, encoding="utf-8")) == [(1, "a"), (2, "b")]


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
