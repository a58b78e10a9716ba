import os
import tempfile

import pytest
from PIL import Image

import stoker as library
from stoker.tools.show import display
from tests.commands import ESCAPED, HOSTILE, as_json, put, refused, stoker
from tests.internals import pixels_of
from tests.messages import assert_names

COLOURS = {"red": (255, 0, 0), "green": (0, 128, 0), "blue": (0, 0, 255)}


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    for number, (name, colour) in enumerate(COLOURS.items()):
        put(tmp_path, f"data/{name}/{number}.png", Image.new("RGB", (448, 100 + number), colour))
    return tmp_path / "data"


def colours_in(path):
    with Image.open(path) as picture:
        return {colour for count, colour in picture.getcolors(1 << 20) if count > 5000}


def test_images_of_mixed_sizes_are_drawn_with_labels_and_names(root, tmp_path, monkeypatch):
    sheets, draw = [], display.draw
    monkeypatch.setattr(display, "draw", lambda sheet: sheets.append(sheet) or draw(sheet))
    result = stoker("show", root, "--png", tmp_path / "a.png")
    summary, saved = result.out.splitlines()
    assert (result.code, saved.split()[-1]) == (0, f"{tmp_path}/a.png")
    assert_names(summary, root, 3, 3)
    assert colours_in(tmp_path / "a.png") >= set(COLOURS.values())
    assert {cell.caption: cell.pictures[0].getpixel((0, 0)) for cell in sheets[0].cells} == {
        f"{name} ({number}.png)": colour for number, (name, colour) in enumerate(COLOURS.items())
    }


def test_the_images_are_a_loaders_first_batch(photo_root, tmp_path):
    dataset = library.Images.from_folder(photo_root)
    for seed in (0, 7):
        draws = next(iter(library.DataLoader(dataset, 5, shuffle=True, seed=seed).schedule()))
        flags = "--images", 5, "--seed", seed, "--png", tmp_path / "a.png"
        assert [(e["path"], e["label"]) for e in as_json("show", photo_root, *flags)["images"]] == [
            (pixels_of(dataset).name(index), dataset.classes[dataset.targets[index]])
            for index, _ in draws
        ]


def test_without_a_path_it_is_a_new_temporary_file(root):
    printed = stoker("show", root).out.split()[-1]
    listed = as_json("show", root)["png"]
    assert printed != listed
    assert colours_in(printed) == colours_in(listed) >= set(COLOURS.values())


def test_an_unreadable_file_leaves_a_gap_and_its_name_stays_text(root):
    put(root, f"{HOSTILE}/{HOSTILE}.jpg", b"")
    result = stoker("show", root)
    assert result.code == 1
    assert_names(result.out, f"{ESCAPED}/{ESCAPED}.jpg", "empty")
    reasons = [image["reason"] for image in as_json("show", root, code=1)["images"]]
    assert ["empty" in reason for reason in reasons if reason] == [True]


def test_the_picture_replaces_only_an_earlier_one_and_stays_out_of_the_data(root, tmp_path):
    assert [stoker("show", root, "--png", tmp_path / "a.png").code for _ in range(2)] == [0, 0]
    sample = root / "red" / "0.png"
    before = sample.read_bytes()
    assert "not write" in refused("show", root, "--png", sample)
    assert "the dataset" in refused("show", root, "--png", root / "red" / "new.png")
    assert (sample.read_bytes(), os.listdir(sample.parent)) == (before, ["0.png"])
    assert_names(refused("show", root, "--images", 257), 256)
