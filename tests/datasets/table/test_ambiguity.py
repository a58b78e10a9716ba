"""Tables with more than one reading: each is an error, and its advice leads to that reading."""

import json
import math
import re

import pytest

from tests.tables import NAMES, samples, save, table

SENTENCES = ["a photo of a cat", "a photo of a dog"] * 3
OBJECTS = [
    {"bbox": [[1.0, 2.0, 3.0, n]] * 2, "kind": ["cat", ["cat", "dog"][n % 2]]} for n in range(2)
]
BOXES = [
    ["n01 1 2 30 40", "n02 5 6 7 8 n02 1 1 9 9"],
    ["sea lion 0.1 0.2 0.5 0.5|cat 1 2 3 4"],
    ["1;2;3;4;cat"] * 4,
    ["cat [1 2 3 4]", "dog [1 2 3 4]"],
]
IDS = "001 1 1 1\n002 1 1 1\n003 2 1 2\n004 3 2 1\n"


def json_lines(name, values):
    rows = zip(NAMES, values, strict=False)
    return "".join(json.dumps({"file": file, name: value}) + "\n" for file, value in rows)


def numbered(template, numbers):
    return "".join(template.format(n=n, file=file) for n, file in zip(numbers, NAMES, strict=False))


# A table, an argument as its error spells it, and the targets with that argument.
QUESTIONS = [
    (json_lines("objects", OBJECTS), "classes=[]", {"classes": []}, list(map(json.dumps, OBJECTS))),
    (
        json_lines("label", [[{"c": "cat"}], []]),
        "classes=[]",
        {"classes": []},
        ['[{"c": "cat"}]', "[]"],
    ),
    (table("y", "{'a': 1}", "{'a': 2}"), "classes=[]", {"classes": []}, ["{'a': 1}", "{'a': 2}"]),
    (json_lines("labels", [[], [[1, 2], [3, 4]]]), "labels=[]", {"labels": []}, None),
    (numbered("{n} {file}\n", range(1, 4)), "labels=[]", {"labels": []}, None),
    (
        numbered("{file},{n}\n", [3, 0, 5, 1, 4, 2]),
        "labels='column 1'",
        {"labels": "column 1"},
        list("305142"),
    ),
    ("No,file\n" + numbered("{n:04},{file}\n", [2, 30, 71]), "labels=[]", {"labels": []}, None),
    (numbered("{n} {file} 1\n", range(6)), "labels=", {"labels": 2}, ["1"] * 6),
    (numbered("{n},{file},0.5\n", range(2)), "labels=", {"labels": 2}, [0.5, 0.5]),
    (table("y", "cat;", "dog"), "separator=';'", {"separator": ";"}, [{"cat"}, {"dog"}]),
    (table("y", "|cat", "dog"), 'separator=""', {"separator": ""}, ["|cat", "dog"]),
    (IDS, "labels='column 1'", {"labels": "column 1"}, list("1123")),
    (IDS, "list of several", {"labels": [3, 2]}, [[1, 1], [1, 1], [2, 1], [1, 2]]),
    (
        table("root,vowel", "15,9", "159,9", "22,3", "53,3"),
        "labels='root'",
        {"labels": "root"},
        ["15", "159", "22", "53"],
    ),
    (
        "001.png 0 0.5 0.25\n002.png 1 0.75 0.5\n",
        "labels='column 1'",
        {"labels": "column 1"},
        ["0", "1"],
    ),
    (
        table("ill", 1, -1, 0),
        "classes=['-1', '0', '1']",
        {"classes": ["-1", "0", "1"]},
        ["1", "-1", "0"],
    ),
    (table("ill", 1.0, -1.0, 0.0), "classes=[]", {"classes": []}, [1, -1, 0]),
    (table("kind", 7, -1, 3), "classes=[]", {"classes": []}, [7, -1, 3]),
    ("001.png 1\n002.png -1\n", "classes=['-1', '1']", {"classes": ["-1", "1"]}, ["1", "-1"]),
    (
        table("p", "10 20 30 40", "5 6 70 80"),
        "classes=[]",
        {"classes": []},
        [[10, 20, 30, 40], [5, 6, 70, 80]],
    ),
    (table("p", "1 2", "3 4 5 6"), "separator=", {"separator": " "}, [{"1", "2"}, set("3456")]),
    (
        "001.png 1,2,30,40,0 5,6,7,8,1\n002.png 3,4,50,60,1\n",
        "classes=[]",
        {"classes": []},
        ["1,2,30,40,0 5,6,7,8,1", "3,4,50,60,1"],
    ),
    *((table("label", *cells), "classes=[]", {"classes": []}, cells) for cells in BOXES),
    (
        table("p", "cat 0.9 1 2 3 4", "dog 0.8 5 6 7 8"),
        "classes=[]",
        {"classes": []},
        ["cat 0.9 1 2 3 4", "dog 0.8 5 6 7 8"],
    ),
    (
        table("labels", "cat:0.9|dog:0.2", "cat:0.4"),
        "classes=[]",
        {"classes": []},
        ["cat:0.9|dog:0.2", "cat:0.4"],
    ),
    (table("p", *SENTENCES), "classes=[]", {"classes": []}, SENTENCES),
    (table("p", *SENTENCES), 'separator=""', {"separator": ""}, SENTENCES),
    (
        table("labels", "a dog on the grass", "the cat is asleep"),
        "classes=[]",
        {"classes": []},
        ["a dog on the grass", "the cat is asleep"],
    ),
    (
        table("p", "kot śpi na dużej kanapie", "pies biega po zielonej trawie"),
        "classes=[]",
        {"classes": []},
        ["kot śpi na dużej kanapie", "pies biega po zielonej trawie"],
    ),
    (
        table("comment_number,comment", "0,A dog runs on the grass", "1,The cat is on a mat"),
        "'comment'",
        {"labels": "comment"},
        ["A dog runs on the grass", "The cat is on a mat"],
    ),
    (table("mask", "004.png", "005.png"), "labels=[]", {"labels": []}, None),
    (
        "001.png Audi S4 2007\n002.png Audi S4 2012\n",
        'separator=""',
        {"separator": ""},
        ["Audi S4 2007", "Audi S4 2012"],
    ),
    (table("label", "a", ""), 'separator="|"', {"separator": "|"}, [{"a"}, set()]),
]


@pytest.mark.parametrize(
    ("content", "advice", "options", "targets"), QUESTIONS, ids=range(len(QUESTIONS))
)
def test_an_error_asks_and_its_advice_settles_it(load, content, advice, options, targets):
    with pytest.raises(ValueError, match=re.escape(advice)):
        load(content)
    dataset = load(content, **options)
    if targets is None:
        assert dataset.targets is None
    else:
        assert samples(dataset) == list(enumerate(targets, 1))


def test_advice_for_unknown_targets_never_makes_them_a_real_class(load):
    for cell in "-1", "":
        with pytest.raises(ValueError, match=rf"values={{['\"]{cell}['\"]: -100}}"):
            load(table("ill", 1, cell, 0))
        assert load(table("ill", 1, cell, 0), values={cell: -100}).targets.tolist() == [1, -100, 0]
    assert load(table("y", 0.5, ""), values={"": math.nan}).targets.isnan().tolist() == [
        False,
        True,
    ]


def test_a_key_for_each_image_is_no_class(load, root):
    for number in range(100):
        save(root / f"{number}.png", number)
    for spell in ("k{:x}".format, lambda n: n * 7919 % 10_007):
        content = "".join(f"{n}.png,{spell(n)}\n" for n in range(100))
        with pytest.raises(ValueError, match="identifier"):
            load(content)
        assert len(set(load("file,label\n" + content).targets.tolist())) == 100


@pytest.mark.parametrize(
    ("content", "targets"),
    [
        ("001.png 0\n002.png 1\n003.png 2\n", list("012")),
        (
            numbered("{file} {n}\n", [65, 970, 230, 809, 516, 57]),
            ["65", "970", "230", "809", "516", "57"],
        ),
        (table("label", *range(6)), list("012345")),
        (table("x1,y1,width", "0,1,5", "1,1,5"), [[0, 1, 5], [1, 1, 5]]),
        (table("length,girth", "31,12", "45,20"), [[31, 12], [45, 20]]),
        (table("a,b", "0.5,1", "0.25,0"), [[0.5, 1], [0.25, 0]]),
        (table("angle", -1, 0, 1), [-1, 0, 1]),
        (table("p", -1, 0.5, 1), [-1, 0.5, 1]),
        (table("bbox", "10 20 30 40", "5 6 70 80"), [[10, 20, 30, 40], [5, 6, 70, 80]]),
        (table("labels", "3 7", "1 2"), [{"3", "7"}, {"1", "2"}]),
        (table("labels", "\"{'cat', 'dog'}\"", "{}"), [{"cat", "dog"}, set()]),
        (table("labels", "2019|cat|dog", "cat"), [{"2019", "cat", "dog"}, {"cat"}]),
        (table("class,xmin,ymin,xmax,ymax", "cat,1,2,3,4", "dog,5,6,7,8"), ["cat", "dog"]),
        (table("a,b", "\uff11,0", "0,\uff58"), [{"a"}, {"b"}]),
        (table("kind", "\uff11", "0"), ["1", "0"]),
        (table("a,b", "1,0", "1,1") + "Total,2,1\n", [{"a"}, {"a", "b"}]),
        (table("a,b", "1,0", "1,1") + "Total,002,001\n", [{"a"}, {"a", "b"}]),
        ("total,001.png\npartial,002.png\n", ["total", "partial"]),
        ("grade,file\naverage,001\ngood,002\n", ["average", "good"]),
    ],
)
def test_tables_with_one_reading_are_not_questioned(load, content, targets):
    assert samples(load(content)) == list(enumerate(targets, 1))
