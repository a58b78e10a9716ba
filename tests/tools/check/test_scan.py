import errno
import os
import random

import numpy as np
import pytest
from PIL import Image

import stoker
from stoker.tools.check import scan
from tests.commands import as_json, put
from tests.internals import pixels_of
from tests.support import REAL_DATA, exif_with, jpeg_bytes, needs_real_data, noise, picture


def names(entries, field):
    return {os.path.basename(entry["path"]): entry[field] for entry in entries}


def failing_in_training(dataset):
    failing = set()
    for index in range(len(dataset)):
        try:
            dataset[index]
        except Exception:
            failing.add(pixels_of(dataset).path(index))
    return failing


def test_plain_jpegs_are_decoded_by_the_core_alone(photo_root, monkeypatch):
    monkeypatch.setattr(Image, "open", None)
    assert as_json("check", photo_root) == {
        "files": 20,
        "formats": {"JPEG RGB": 20},
        "unreadable": [],
        "duplicates": [],
        "odd": [],
        "left_out": [],
        "class_counts": {"cat": 10, "dog": 10},
        "unlabelled": 0,
        "notes": [],
    }


def test_unreadable_files_have_their_reasons(tmp_path, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 5000)
    whole = jpeg_bytes(picture(60, 60))
    put(tmp_path, "fine.jpg", whole)
    put(tmp_path, "large.jpg", picture(90, 90))
    cases = {
        "cut.jpg": (whole[:-400], "truncated"),
        "cut.png": (put(tmp_path, "cut.png").read_bytes()[:-900], "truncated"),
        "empty.jpg": (b"", "empty"),
        "page.jpg": (b"\n<!DOCTYPE html><p>404", "failed download"),
        "pointer.png": (b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        "text.jpg": (b"hello", "not an image"),
        "bomb.jpg": (picture(120, 120), "exceeds limit"),
        "range.tif": (Image.new("F", (9, 9), 7.5), "0 to 1"),
    }
    for name, (content, _) in cases.items():
        put(tmp_path, name, content)
    reasons = names(as_json("check", tmp_path, code=1)["unreadable"], "reason")
    assert reasons.keys() == cases.keys()
    assert [name for name, (_, words) in cases.items() if words not in reasons[name]] == []


def test_a_file_that_vanishes_is_reported(tmp_path, monkeypatch):
    paths = [put(tmp_path, f"{number}.jpg", seed=number) for number in range(2)]
    lower = scan.lower
    monkeypatch.setattr(scan, "lower", lambda dataset: paths[0].unlink() or lower(dataset))
    report = as_json("check", tmp_path, code=1)
    assert names(report["unreadable"], "reason") == {"0.jpg": os.strerror(errno.ENOENT).lower()}


@pytest.mark.filterwarnings("ignore::UserWarning:PIL", "ignore::RuntimeWarning:PIL")
def test_the_unreadable_files_are_those_that_the_dataset_fails_on(tmp_path, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100_000)
    kinds = [(".jpg", {}), (".jpg", {"progressive": True}), (".jpg", {"exif": exif_with(6)})]
    kinds += [(ending, {}) for ending in (".png", ".gif", ".webp", ".bmp")]
    draws = random.Random(0)
    for kind, (ending, options) in enumerate(kinds):
        whole = put(tmp_path, f"{kind}{ending}", **options).read_bytes()
        for number in range(80):
            spoilt = bytearray(whole if number % 5 else whole[: draws.randrange(len(whole))])
            spoilt[draws.randrange(len(spoilt))] = draws.choice([0, 255, draws.randrange(256)])
            put(tmp_path, f"{kind}-{number}{ending}", bytes(spoilt))
    report = as_json("check", tmp_path, code=1)
    expected = failing_in_training(stoker.Images.from_folder(tmp_path))
    assert {entry["path"] for entry in report["unreadable"]} == expected
    assert 80 < len(expected) < 400
    # These are more files than the 512 that are scanned at once.
    assert sum(report["formats"].values()) + len(expected) == report["files"] == 567


def test_each_oddity_is_found_and_no_other(tmp_path):
    colour, whole = picture(40, 48), jpeg_bytes(picture(40, 48))
    cases = {
        "plain.jpg": (colour, {}, []),
        "plain.JPEG": (colour, {"exif": exif_with(1)}, []),
        "plain.png": (colour, {}, []),
        "plain.mpo": (colour, {"save_all": True, "append_images": [colour]}, []),
        "junk.jpg": (whole[:-300] + b"\xff\xd9", {}, ["damaged"]),
        "blank.jpg": (Image.new("RGB", (40, 40), "red"), {}, ["blank"]),
        "blank.png": (Image.new("RGB", (40, 40)), {}, ["blank"]),
        "jpeg.png": (whole, {}, ["wrong-extension"]),
        "png.jpg": (colour, {"format": "PNG"}, ["wrong-extension"]),
        "print.jpg": (colour.convert("CMYK"), {}, ["cmyk"]),
        "scan.png": (Image.fromarray(noise(40, 40) * np.uint16(257)), {}, ["deep", "greyscale"]),
        "logo.png": (colour.convert("RGBA"), {}, ["alpha"]),
        "icon.png": (colour.convert("P"), {"transparency": 0}, ["alpha", "palette"]),
        "grey.jpg": (colour.convert("L"), {}, ["greyscale"]),
        "phone.jpg": (colour, {"exif": exif_with(6)}, ["exif-turned"]),
        "phone.png": (colour, {"exif": exif_with(3)}, ["exif-turned"]),
        "phone.tif": (colour, {"exif": exif_with(8)}, ["exif-turned"]),
        "film.webp": (
            colour,
            {"save_all": True, "append_images": [colour.rotate(9)]},
            ["animated"],
        ),
        "dot.jpg": (picture(9, 9), {}, ["tiny"]),
        "poster.jpg": (colour.resize((1100, 1000)), {}, ["huge"]),
        "banner.jpg": (picture(30, 121), {}, ["extreme-ratio"]),
    }
    for name, (content, options, _) in cases.items():
        put(tmp_path, name, content, **options)
    odd = as_json("check", tmp_path)["odd"]
    assert names(odd, "codes") == {name: codes for name, (*_, codes) in cases.items() if codes}
    widths = names(odd, "width")
    assert [widths[f"phone.{ending}"] for ending in ("jpg", "png", "tif")] == [40, 48, 40]


def test_small_grey_digits_are_not_odd(tmp_path):
    for number in range(4):
        put(tmp_path, f"{number}.png", Image.fromarray(noise(28, 28, seed=number)))
    assert as_json("check", tmp_path)["odd"] == []


@needs_real_data
@pytest.mark.filterwarnings("ignore::stoker.errors.StokerWarning")
def test_real_formats_agree_with_the_dataset():
    report = as_json("check", REAL_DATA / "formats", code=1)
    dataset = stoker.Images.from_folder(REAL_DATA / "formats", transform=lambda image: image)
    failing = failing_in_training(dataset)
    assert {entry["path"] for entry in report["unreadable"]} == failing
    alike = {}
    for index in range(len(dataset)):
        if (path := pixels_of(dataset).path(index)) not in failing:
            image, _ = dataset[index]
            alike.setdefault((image.size, image.tobytes()), []).append(path)
    found = [[file["path"] for file in group["files"]] for group in report["duplicates"]]
    assert sorted(found) == sorted(paths for paths in alike.values() if len(paths) > 1)
    codes = names(report["odd"], "codes")
    assert "deep" in codes["basn2c16.png"]
    assert "deep" in codes["tiff_16bit_RGB.tiff"]
    assert [name for name in codes if {"damaged", "wrong-extension"} & set(codes[name])] == []
