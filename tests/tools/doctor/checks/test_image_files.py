"""clipped-16-bit, exif-ignored and unreadable-file."""

import functools

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps
from torchvision import transforms as T

import stoker
from stoker.tools.doctor.draw_order import spread
from tests.messages import assert_names
from tests.support import exif_with, files
from tests.tools.doctor.helpers import (
    Arrays,
    Files,
    HandWritten,
    assert_passes,
    finding,
    pictures,
    report_on,
    saved,
    why_unchecked,
)

GREY = pictures(4)[..., 0]


def test_deep_images_that_pillow_clips_are_an_error(tmp_path):
    paths = saved(tmp_path, pictures(200, side=8))
    Image.fromarray(GREY[0].astype(np.uint16) * 16).save(paths[77])
    highest = 16 * int(GREY[0].max())
    assert_names(finding("clipped-16-bit", files(paths)), paths[77], "I;16", highest)
    floats = saved(tmp_path, GREY / np.float32(255), "tiff")
    assert f"{floats[0]} (floats" in finding("clipped-16-bit", Files(floats))


def test_white_documents_small_masks_and_careful_readers_pass(tmp_path):
    deep = saved(tmp_path / "deep", GREY.astype(np.uint16) * 257)
    assert_passes("clipped-16-bit", Files(saved(tmp_path / "white", np.maximum(GREY, 254))))
    assert_passes("clipped-16-bit", Files(saved(tmp_path / "masks", GREY.astype(np.uint16) % 20)))
    assert_passes("clipped-16-bit", stoker.Images(deep))
    assert_passes(
        "clipped-16-bit", Files(deep, lambda p: np.array(Image.open(p)) / 65535, np.array)
    )
    assert "not seen" in why_unchecked("clipped-16-bit", Arrays())


def turned(folder, orientation=6):
    return saved(folder, pictures(4), "jpg", exif=exif_with(orientation))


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
def paths(tmp_path):
    """More files than the doctor reads through the dataset."""
    return saved(tmp_path, pictures(8, side=64), "jpg") * 25


def test_a_damaged_file_among_many_is_found_with_its_index(paths, tmp_path):
    damaged = [tmp_path / f"connection-{kind}.jpg" for kind in ("cut", "html", "empty", "deleted")]
    damaged[0].write_bytes(paths[0].read_bytes()[:-300])
    damaged[1].write_text("<html>Not found</html>")
    damaged[2].write_bytes(b"")
    # The doctor comes to these indices last, and only by way of the files' headers.
    last = spread(len(paths), len(paths))[-2:]
    pairs = [dict(zip(last, pair, strict=True)) for pair in (damaged[:2], damaged[2:])]
    train, val = (Files(pair.get(n, path) for n, path in enumerate(paths)) for pair in pairs)
    findings = report_on("unreadable-file", train, val).findings
    for found, pair in zip(findings, pairs, strict=True):
        assert found.severity == "error"
        assert all(f"dataset[{n}] ({path}) raises" in found.message for n, path in pair.items())


def forgiving(path):
    try:
        return Image.open(path).convert("RGB")
    except OSError:
        return Image.new("RGB", (64, 64))


def test_errors_that_are_hidden_or_skipped_are_warnings(paths):
    paths = paths[:8]
    paths[0].write_bytes(b"")
    assert str(paths[0]) in finding("unreadable-file", Files(paths, forgiving), None, "warning")
    skipping = stoker.DataLoader(files(paths), 4, on_error="skip")
    assert str(paths[0]) in finding("unreadable-file", skipping, severity="warning")


def test_bytes_after_a_jpegs_end_are_no_damage(paths):
    paths[0].write_bytes(paths[0].read_bytes() + bytes(500))
    assert_passes("unreadable-file", Files(paths[:8]))


def test_a_sample_that_raises_without_a_file_is_named():
    message = finding("unreadable-file", HandWritten(lambda index: 1 / (index - 5)))
    assert "train_loader.dataset[5] raises ZeroDivisionError" in message
