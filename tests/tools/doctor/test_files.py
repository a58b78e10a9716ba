"""clipped-16-bit, exif-ignored and unreadable-file."""

import functools

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps
from torchvision import transforms as T

import stoker
from tests.support import files
from tests.tools.doctor.clinic import (
    Arrays,
    Files,
    Made,
    assert_passes,
    excuse,
    finding,
    pictures,
    saved,
)

GREY = pictures(4)[..., 0]


def test_deep_images_that_pillow_clips_are_an_error(tmp_path):
    paths = saved(tmp_path, pictures(200, side=8))
    Image.fromarray(GREY[0].astype(np.uint16) * 16).save(paths[77])
    assert f"{paths[77]} (mode I;16, values up to" in finding("clipped-16-bit", files(paths))
    floats = saved(tmp_path, GREY / np.float32(255), "tiff")
    assert "become black" in finding("clipped-16-bit", Files(floats))


def test_white_documents_small_masks_and_careful_readers_pass(tmp_path):
    deep = saved(tmp_path / "deep", GREY.astype(np.uint16) * 257)
    assert_passes("clipped-16-bit", Files(saved(tmp_path / "white", np.maximum(GREY, 254))))
    assert_passes("clipped-16-bit", Files(saved(tmp_path / "masks", GREY.astype(np.uint16) % 20)))
    assert_passes("clipped-16-bit", stoker.Images(deep))
    assert_passes(
        "clipped-16-bit", Files(deep, lambda p: np.array(Image.open(p)) / 65535, np.array)
    )
    assert "not seen to open" in excuse("clipped-16-bit", Arrays())


def turned(folder, orientation=6):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return saved(folder, pictures(4), "jpg", exif=exif)


def test_an_ignored_orientation_is_a_warning_unless_it_is_rare(tmp_path):
    paths, upright = turned(tmp_path), turned(tmp_path / "upright", 1)
    message = finding("exif-ignored", files(paths, T.RandomCrop(8)), severity="warning")
    assert f"{paths[0]} (orientation 6)" in message
    assert "1 of 61" in finding("exif-ignored", files(paths[:1] + upright * 15), severity="note")
    assert_passes("exif-ignored", Files(upright))
    cached = Files(paths, functools.cache(lambda path: Image.open(path).copy()))
    assert finding("exif-ignored", cached, severity="warning")


@pytest.mark.parametrize(
    "make",
    [
        stoker.Images,
        lambda paths: Files(paths, lambda path: ImageOps.exif_transpose(Image.open(path))),
        lambda paths: Files(paths, functools.cache(lambda path: cv2.imread(str(path)))),
    ],
    ids=["Images", "exif_transpose", "OpenCV and a cache"],
)
def test_readers_that_turn_pictures_pass(tmp_path, make):
    assert_passes("exif-ignored", make(turned(tmp_path)))


@pytest.fixture
def paths(tmp_path, monkeypatch):
    """Far more than are read in full."""
    monkeypatch.setattr("stoker.tools.doctor.survey._SAMPLES", (8, 8))
    return saved(tmp_path, pictures(8, side=64), "jpg") * 25


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_bytes(path.read_bytes()[:-300]),
        lambda path: path.write_text("<html>Not found</html>"),
        lambda path: path.write_bytes(b""),
        lambda path: path.unlink(),
    ],
    ids=["truncated", "html", "empty", "deleted"],
)
def test_one_damaged_file_among_many_is_found_with_its_index(paths, tmp_path, damage):
    paths[100] = tmp_path / "connection.jpg"
    paths[100].write_bytes(paths[0].read_bytes())
    damage(paths[100])
    assert f"dataset[100] ({paths[100]}) raises" in finding("unreadable-file", Files(paths))


def forgiving(path):
    try:
        return Image.open(path).convert("RGB")
    except OSError:
        return Image.new("RGB", (64, 64))


def test_errors_that_are_hidden_or_skipped_are_warnings(paths):
    paths[0].write_bytes(b"")
    assert "hides the error" in finding("unreadable-file", Files(paths, forgiving), None, "warning")
    skipping = stoker.DataLoader(files(paths[:8]), 4, on_error="skip")
    assert "skipped" in finding("unreadable-file", skipping, severity="warning")


def test_bytes_after_a_jpegs_end_are_no_damage(paths):
    paths[0].write_bytes(paths[0].read_bytes() + bytes(500))
    assert_passes("unreadable-file", Files(paths[:8]))


def test_a_sample_that_raises_without_a_file_is_named():
    message = finding("unreadable-file", Made(lambda index: 1 / (index - 5)))
    assert "train_loader.dataset[5] raises ZeroDivisionError" in message
