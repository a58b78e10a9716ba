"""The commands on a folder of images and masks."""

import shutil

import numpy as np
import pytest
from PIL import Image

from tests.commands import ESCAPED, HOSTILE, as_json, put, stoker
from tests.messages import assert_names
from tests.support import picture

IDS = np.repeat(np.uint8([0, 7, 255]), [10, 8, 2])[:, None].repeat(30, 1)


@pytest.fixture
def sound(tmp_path):
    for number in range(4):
        put(tmp_path, f"set/images/{number}.jpg", picture(20, 30, number))
        put(tmp_path, f"set/masks/{number}.png", Image.fromarray(IDS).convert("LP"[number % 2]))
    put(tmp_path, "set/lists/train.txt", b"0")
    return tmp_path / "set"


@pytest.fixture
def faulty(sound):
    put(sound, f"images/{HOSTILE}.jpg", picture(20, 30, 9))
    put(sound, "masks/spare.png", Image.fromarray(IDS))
    put(sound, "masks/0.png", Image.fromarray(IDS[:10]))
    put(sound, "masks/1.png", b"")
    put(sound, "masks/2.png", picture(20, 30))
    return sound


def test_a_sound_folder_has_pairs_and_no_classes(sound):
    report = as_json("check", sound)
    assert (report["files"], report["class_counts"], report["duplicates"]) == (4, {}, [])
    assert [entry["path"] for entry in report["left_out"]] == [str(sound / "lists" / "train.txt")]
    masks = report["masks"]
    assert masks.pop("ids") == [
        {"id": number, "masks": 4, "pixels": 4 * 30 * rows}
        for number, rows in ((0, 10), (7, 8), (255, 2))
    ]
    assert masks.pop("pairs") == 4
    assert not any(masks.values())
    printed = stoker("check", sound).out
    assert_names(printed, 7, 4, "40.00%")
    assert "class" not in printed.lower().replace(str(sound).lower(), "")


def test_each_fault_is_in_the_json(faulty):
    masks = as_json("check", faulty, code=1)["masks"]
    assert masks["images_without_mask"] == [str(faulty / "images" / f"{HOSTILE}.jpg")]
    assert masks["masks_without_image"] == [str(faulty / "masks" / "spare.png")]
    assert masks["size_mismatches"] == [
        {
            "image": str(faulty / "images" / "0.jpg"),
            "mask": str(faulty / "masks" / "0.png"),
            "image_size": [30, 20],
            "mask_size": [30, 10],
        }
    ]
    empty, coloured = masks["unreadable"]
    assert ("empty" in empty["reason"], "colours" in coloured["reason"]) == (True, True)
    assert masks["blank"] == [str(faulty / "masks" / "0.png")]


def test_each_fault_is_in_the_text_and_on_the_page(faulty, tmp_path):
    printed = stoker("check", faulty, "--html", tmp_path / "page.html").out
    page = (tmp_path / "page.html").read_text()
    assert f"images/{ESCAPED}.jpg" in printed
    assert HOSTILE.encode(errors="replace").decode() not in page
    for text in (printed, page):
        assert_names(text, "masks/0.png", "30x10", "images/0.jpg", "30x20")
        assert_names(text, "masks/1.png", "empty")
        assert_names(text, "4 images", "no mask")
        assert "masks/spare.png" in text


def test_a_spare_mask_is_no_error(sound):
    put(sound, "masks/spare.png", Image.fromarray(IDS))
    assert len(as_json("check", sound)["masks"]["masks_without_image"]) == 1


def test_splits_that_are_no_layout_of_classes_are_paired(sound):
    for split in ("train", "test"):
        shutil.copytree(sound / "images", sound.parent / "camvid" / split)
        shutil.copytree(sound / "masks", sound.parent / "camvid" / f"{split}annot")
    assert as_json("check", sound.parent / "camvid")["masks"]["pairs"] == 8


def test_naming_the_classes_turns_pairing_off(sound):
    flags = [part for name in ("images", "masks") for part in ("--classes", name)]
    report = as_json("check", sound, *flags)
    assert (report["class_counts"], "masks" in report) == ({"images": 4, "masks": 4}, False)


def test_stats_are_of_the_images_alone(sound):
    assert as_json("stats", sound) == as_json("stats", sound / "images")


def test_show_draws_each_mask_beside_its_image(faulty, tmp_path):
    shown = as_json("show", faulty, "--png", tmp_path / "a.png", code=1)["images"]
    assert len(shown) == 5
    assert [entry["mask"] for entry in shown if entry["mask"] and not entry["reason"]] == [
        str(faulty / "masks/3.png")
    ]
