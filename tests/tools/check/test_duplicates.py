import os
import random

import pytest
from PIL import Image, ImageOps

from stoker.io.sources.pixels import FilePixels
from stoker.tools.check import duplicates
from tests.commands import as_json, put, stoker
from tests.messages import assert_names
from tests.support import exif_with, jpeg_bytes, noise, picture


def groups(*arguments, code=0):
    return [
        (g["same"], g["labels_differ"], [os.path.basename(file["path"]) for file in g["files"]])
        for g in as_json("check", *arguments, code=code)["duplicates"]
    ]


def test_copies_are_by_bytes_or_by_pixels_and_conflicts_come_first(tmp_path):
    put(tmp_path, "cat/a2.jpg", put(tmp_path, "cat/a1.jpg").read_bytes())
    with Image.open(put(tmp_path, "cat/b1.jpg", seed=1)) as decoded:
        put(tmp_path, "dog/b2.png", decoded)
    put(tmp_path, "dog/b3.jpg", seed=1)
    put(tmp_path, "dog/c.jpg", seed=2)
    assert groups(tmp_path) == [
        ("pixels", True, ["b1.jpg", "b2.png", "b3.jpg"]),
        ("bytes", False, ["a1.jpg", "a2.jpg"]),
    ]


def test_a_turned_jpeg_equals_its_upright_copy(tmp_path):
    with Image.open(put(tmp_path, "a.jpg", exif=exif_with(6))) as decoded:
        put(tmp_path, "b.png", ImageOps.exif_transpose(decoded))
    assert groups(tmp_path) == [("pixels", False, ["a.jpg", "b.png"])]


def test_mirrored_and_unreadable_files_are_no_duplicates(tmp_path):
    put(tmp_path, "a.png")
    put(tmp_path, "mirrored.png", ImageOps.mirror(picture(40, 48)))
    put(tmp_path, "empty.png", b"")
    put(tmp_path, "void.png", b"")
    assert groups(tmp_path, code=1) == []


def test_only_suspects_are_read_again_and_copies_are_not_decoded_again(tmp_path, monkeypatch):
    for number in range(6):
        put(tmp_path, f"{number}.jpg", seed=min(number, 4))
    hashed, read = [], FilePixels.read
    monkeypatch.setattr(FilePixels, "read", lambda own, i: hashed.append(i) or read(own, i))
    monkeypatch.setattr(duplicates, "decode_within_budget", lambda *_: pytest.fail("decoded again"))
    assert groups(tmp_path) == [("bytes", False, ["4.jpg", "5.jpg"])]
    assert sorted(hashed) == [4, 5]


@pytest.mark.parametrize("seed", range(3))
def test_random_folders_agree_with_comparing_everything(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(duplicates, "_MOST_WAITING", 3)
    draws, alike = random.Random(seed), {}
    for number in range(60):
        pixels = noise(8, 8, 3, seed=draws.randrange(14))[:: draws.choice([1, -1])]
        name = f"{draws.choice('aab')}/{number:02}.{draws.choice(['png', 'png', 'bmp'])}"
        alike.setdefault(pixels.tobytes(), []).append(put(tmp_path, name, Image.fromarray(pixels)))
    expected = [
        (
            "bytes" if len({path.read_bytes() for path in paths}) == 1 else "pixels",
            len({path.parent for path in paths}) > 1,
            [path.name for path in sorted(paths)],
        )
        for paths in alike.values()
        if len(paths) > 1
    ]
    assert sorted(groups(tmp_path)) == sorted(expected)


@pytest.mark.parametrize(
    ("cells", "differ"),
    [("x y,y x,z", False), ("x y,x,z", True), ("0.1,0.1,0.7", False), ("0.1,0.2,0.7", True)],
)
def test_lists_of_labels_and_numbers_are_compared(tmp_path, cells, differ):
    for name in "abc":
        put(tmp_path, f"{name}.jpg", seed=name == "c")
    rows = (f"{name}.jpg,{cell}" for name, cell in zip("abc", cells.split(","), strict=True))
    (tmp_path / "t.csv").write_text("\n".join(["file,labels", *rows]))
    assert groups(tmp_path / "t.csv") == [("bytes", differ, ["a.jpg", "b.jpg"])]


def test_the_examples_of_a_conflict_show_both_labels(tmp_path):
    for name in (*(f"cat/{number}" for number in range(9)), "dog/9"):
        put(tmp_path, f"{name}.jpg", jpeg_bytes(picture(40, 40)))
    printed = stoker("check", tmp_path).out
    assert_names(printed, 10, "bytes", "DIFFERENT LABELS")
    assert_names(printed, "dog/9.jpg", "dog")
