"""Lists without a header or quotes: spaces in paths and labels, and captions."""

import random

import pytest
from torchvision import transforms as T

import stoker
from tests.messages import naming
from tests.support import assert_native
from tests.tables import NAMES, samples, save, table

CAPTIONS = [
    "A dog runs, jumps and barks in the park.",
    'A sign that says "stop"; two cars wait',
    "Two  children play with a ball on 1,000 m of beach",
    '"Hello" is written on the wall',
]


@pytest.fixture(autouse=True)
def spaced_files(root):
    save(root / "Street Photos" / "day one.png", 7)
    save(root / "shot  (2).png", 8)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("Street Photos/day one.png 1\nshot  (2).png 0\n", {7: "1", 8: "0"}),
        ("path label\nStreet Photos/day one.png 1\n001.png 0\n", {7: "1", 1: "0"}),
        ("Street Photos/day one 1\n001 0\n", {7: "1", 1: "0"}),
        ("C:\\My Data\\001.png oak\nC:\\My Data\\002.png ash\n", {1: "oak", 2: "ash"}),
        ("001.png oak\nshot  (2).png silver birch\n", {1: "oak", 8: "silver birch"}),
        ("001.png sea lion\n002.png tabby cat\n", {1: "sea lion", 2: "tabby cat"}),
        ("001 A320\n002 Cessna Skyhawk II\n", {1: "A320", 2: "Cessna Skyhawk II"}),
        ("001.png oak train\n002.png silver birch test\n", {1: "oak", 2: "silver birch"}),
        ("oak 001.png\nsilver birch shot  (2).png\n", {1: "oak", 8: "silver birch"}),
        ("5 Street Photos/day one.png\n2 shot  (2).png\n", {7: "5", 8: "2"}),
        ("001.png 3 7 12\n002.png 5\n", {1: {"3", "7", "12"}, 2: {"5"}}),
        ('"file" "y"\n"1" "shot  (2).png" "sea lion"\n', {8: "sea lion"}),
        (
            "file label\n001.png Boeing 737\n002.png Airbus 320\n",
            {1: "Boeing 737", 2: "Airbus 320"},
        ),
        ("Image Name Label\n001.png a\n002.png b\n", {1: "a", 2: "b"}),
        ("001.png oak\n# more\n002.png ash\n", {1: "oak", 2: "ash"}),
        ("# my list of trees\n001.png oak\n# and more\n002.png ash\n", {1: "oak", 2: "ash"}),
    ],
)
def test_paths_and_labels_may_hold_spaces(load, content, expected):
    assert samples(load(content)) == list(expected.items())


def test_spaces_may_first_appear_far_down(load):
    dataset = load("001.png oak\n" * 20_000 + "shot  (2).png silver birch\n")
    assert (len(dataset), dataset.classes) == (20_001, ["oak", "silver birch"])
    assert samples(dataset.where(**{"column 1": "silver birch"})) == [(8, "silver birch")]


def test_words_stay_columns_when_they_are_named_or_chosen(load):
    body = "001.png cat indoor\n002.png dog outdoor\n"
    assert load(body, labels=2).classes == ["indoor", "outdoor"]
    assert load("file label place\n" + body).classes == ["cat", "dog"]
    with pytest.raises(ValueError, match=naming("line 4", "4 cells")):
        load("file label place\n" + body + "003.png sea lion outdoor\n")


def test_random_lists_are_read_back(load):
    draw, paths = (
        random.Random(0),
        {"Street Photos/day one.png": 7, "shot  (2).png": 8, "001.png": 1},
    )
    for _ in range(40):
        pool = draw.choice([["0", "1", "2"], ["oak", "silver birch", "Norway blue spruce"]])
        rows = [(path, draw.choice(pool)) for path in draw.sample(list(paths), draw.randint(1, 3))]
        gap, end = draw.choice([" ", "  ", "\t", " \t"]), draw.choice(["\n", "\r\n", " \n"])
        dataset = load("".join(f"{path}{gap}{label}{end}" for path, label in rows), classes=pool)
        assert samples(dataset) == [(paths[path], label) for path, label in rows]


@pytest.mark.parametrize("header", [False, True])
@pytest.mark.parametrize("mark", [",", "\t", " ", "|", ";", "#0\t", ", "])
def test_captions_are_the_targets_as_written(load, mark, header):
    lines = [f"{name}{mark}{text}\n" for name, text in zip(NAMES, CAPTIONS, strict=False)]
    dataset = load(f"image{mark.removeprefix('#0')}caption\n" * header + "".join(lines))
    assert (dataset.classes, dataset.targets) == (None, CAPTIONS)
    assert samples(dataset) == list(enumerate(CAPTIONS, 1))


@pytest.mark.parametrize(
    ("content", "texts"),
    [
        (table("caption", "cat", "", '"a, ""b""\nc"'), ["cat", "", 'a, "b"\nc']),
        (table("p", *["It is a dog."] * 4), ["It is a dog."] * 4),
        (table("text", "STOP", "0042"), ["STOP", "0042"]),
        (table("y", "一只猫坐在沙发上", "草地上的一只狗"), ["一只猫坐在沙发上", "草地上的一只狗"]),
        (table("y", "Ein Hund läuft über eine Wiese"), ["Ein Hund läuft über eine Wiese"]),
        (
            "001.png a photo of cat 1\n002.png a photo of dog 2\n",
            ["a photo of cat 1", "a photo of dog 2"],
        ),
        (
            '{"001.png": ["A dog runs fast.", "It is a dog, I think."]}',
            [["A dog runs fast.", "It is a dog, I think."]],
        ),
    ],
)
def test_texts_of_other_kinds_are_targets_as_written(load, content, texts):
    assert samples(load(content)) == list(enumerate(texts, 1))


@pytest.mark.parametrize(
    ("header", "names"),
    [
        ("text", ["cat", "dog"]),
        ("description", ["Stop", "Priority road", "Dangerous curve to the left"]),
        ("label", ["end of all limits", "ice on the road"]),
        ("y", ["2012 Tesla Model S Sedan", "BMW M3 Coupe 2012"]),
        ("y", ["bird of paradise", "rose", "tulip"]),
    ],
)
def test_names_that_look_like_captions_stay_classes(load, header, names):
    cells = (names * 3)[:6]
    assert samples(load(table(header, *cells))) == list(enumerate(cells, 1))


def test_an_image_with_several_captions_is_several_samples(load):
    content = "".join(f"00{n // 2 + 1}.png#{n % 2}\t{text}\n" for n, text in enumerate(CAPTIONS))
    assert samples(load(content)) == list(zip([1, 1, 2, 2], CAPTIONS, strict=True))


def test_text_targets_go_through_the_loader_and_a_split(load):
    dataset = load(table("caption", *"abcdef"), transform=T.ToTensor())
    assert_native(stoker.DataLoader(dataset, batch_size=4))
    parts = stoker.split(dataset, [0.5, 0.5])
    assert sorted(part[i][1] for part in parts for i in range(3)) == list("abcdef")
