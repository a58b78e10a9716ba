"""A broken file fails on the line where Pillow fails, and a sound one is read when Pillow reads."""

import io
import os
import random
import struct

import numpy as np
import pytest
from PIL import Image, ImageFile
from torchvision.transforms import functional as F

import stoker
from tests.frontend.pillow.outcomes import assert_invisible, outcome
from tests.frontend.pillow.reading import read_sample
from tests.frontend.pillow.recording import recording
from tests.support import (
    REAL_DATA,
    assert_obeys_rule,
    count_examples,
    jpeg_bytes,
    needs_real_data,
    noise,
    picture,
)

EXAMPLES = 2 * count_examples(75)
IMAGE = picture(56, 72)
JPEGS = {
    "baseline": jpeg_bytes(IMAGE),
    "grey": jpeg_bytes(IMAGE.convert("L"), optimize=True),
    "restarts": jpeg_bytes(IMAGE, subsampling=0, restart_marker_blocks=5),
    "progressive": jpeg_bytes(IMAGE, progressive=True),
}
JPEG = JPEGS["baseline"]


def damage(contents, pick):
    markers = [at for at in range(len(contents) - 1) if contents[at] == 255 and contents[at + 1]]
    near_marker = min(pick.choice(markers) + pick.randrange(20), len(contents) - 1)
    at = pick.choice(
        [near_marker, pick.randrange(len(contents)), len(contents) - pick.randint(1, 9)]
    )
    before, after = contents[:at], contents[at:]
    marker = bytes([255, pick.choice([0, 1, 0xC0, 0xC4, 0xD0, 0xD8, 0xD9, 0xDA, 0xDB, 0xFE, 255])])
    return pick.choice(
        [
            before,
            before + b"\xff\xd9",
            before + pick.randbytes(1) + after[1:],
            before + bytes([after[0] ^ 1 << pick.randrange(8)]) + after[1:],
            before + marker + after[pick.choice([0, 2]) :],
            before + after[pick.randint(1, 99) :],
            before + bytes(40) + after[40:],
            contents + pick.choice([pick.randbytes(30), contents, marker]),
        ]
    )


@pytest.mark.parametrize("allows_truncation", [False, True])
@pytest.mark.parametrize("kind", JPEGS)
def test_a_damaged_file_gives_pillows_error_or_pixels(monkeypatch, kind, allows_truncation):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", allows_truncation)
    # A damaged header can claim any size.
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100_000)
    pick, deferred = random.Random(f"{kind} {allows_truncation}"), 0
    for _ in range(EXAMPLES):
        contents = damage(JPEGS[kind], pick)
        counters = assert_invisible(lambda contents=contents: read_sample(io.BytesIO(contents)))
        deferred += "open" in counters.recorded
    assert 0 < deferred < EXAMPLES


class Damaged:
    def __init__(self):
        pick, sound = random.Random(0), jpeg_bytes(picture(240, 200), quality=95)
        self.files = [damage(sound, pick) for _ in range(EXAMPLES // 3)]

    def __len__(self):
        return len(self.files)

    def __getitem__(self, index):
        left, top = random.randrange(170), random.randrange(210)
        image = io.BytesIO(self.files[index])
        return repr(outcome(lambda: Image.open(image).crop((left, top, left + 30, top + 30))))


@pytest.mark.parametrize("cache", [False, "64MB", "200kB"])
def test_parts_of_damaged_files_are_pillows_in_every_epoch(monkeypatch, cache):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 200_000)
    loader = stoker.DataLoader(Damaged(), 10, cache=cache, seed=0)
    for _ in range(3):
        assert assert_obeys_rule(loader).recorded["crop"]


def test_a_large_damaged_scan_is_decoded_as_by_pillow_and_warns_once():
    exif = b"Exif\0\0MM\0*\0\0\0\x08\0\x05\x01\x12"
    contents = jpeg_bytes(Image.fromarray(noise(300, 400, 3)), quality=95, exif=exif)
    contents = contents[:70_000] + contents[75_000:]
    assert len(outcome(lambda: read_sample(io.BytesIO(contents)))[1]) == 1
    assert assert_invisible(lambda: read_sample(io.BytesIO(contents))).recorded["open"]


@needs_real_data
def test_files_of_every_format_give_pillows_error_or_pixels(monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 2_000_000)
    paths = sorted(path for path in (REAL_DATA / "formats").rglob("*") if path.is_file())
    deferred = 0
    for path in paths:
        deferred += "open" in assert_invisible(lambda path=path: read_sample(path)).recorded
    assert deferred > 10


@pytest.mark.parametrize("most", [1000, 3000, 5000, None])
def test_the_limit_on_pixels_holds(monkeypatch, most):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", most)
    for side in (10, 80, 200):
        assert_invisible(lambda side=side: Image.open(io.BytesIO(JPEG)).crop((0, 0, side, side)))


@pytest.mark.parametrize("change", [os.remove, lambda path: path.write_bytes(b"other")])
@pytest.mark.parametrize("read", [Image.Image.copy, lambda image: image.load() and image])
def test_a_file_may_change_once_pillow_would_have_read_it(tmp_path, read, change):
    def run():
        (path := tmp_path / "a.jpg").write_bytes(JPEG)
        with path.open("rb") as file:
            image = read(Image.open(file))
            was_closed = file.closed
        change(path)
        return was_closed, image

    counters = assert_invisible(run)
    assert counters.recorded["open"]
    assert counters.forced == {}


def test_a_buffer_may_be_reused_once_pillow_would_have_read_it():
    def run():
        image = Image.open(buffer := io.BytesIO(JPEG)).convert("RGB")
        buffer.getbuffer()[:] = bytes(len(JPEG))
        return image, buffer.tell()

    assert assert_invisible(run).recorded["open"]


def test_a_file_that_pillow_opened_is_closed_by_loading(tmp_path):
    (path := tmp_path / "a.jpg").write_bytes(JPEG)
    with recording() as counters:
        file = (image := Image.open(path)).fp
        assert not file.closed
        image.load()
        assert file.closed
    assert counters.recorded["open"]


USES = (
    np.array,
    F.to_tensor,
    F.pil_to_tensor,
    Image.Image.copy,
    lambda own: F.pad(own, 2, 0, "edge"),
)


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize(
    "close",
    [
        Image.Image.close,
        lambda own: own.fp.close(),
        lambda own: own.__exit__(),
        lambda own: own.verify(),
    ],
)
def test_a_file_that_was_closed_too_soon_fails_as_with_pillow(close, use):
    def run():
        close(image := Image.open(io.BytesIO(JPEG)))
        return [outcome(lambda: use(image)) for _ in range(2)], outcome(image.load)

    assert "open" not in assert_invisible(run).recorded


class Masked:
    """Decodes what it reads, passes on all else, and fails at a given point."""

    def __init__(self, file, error):
        self.file, self.error = file, error

    def __getattr__(self, name):
        return getattr(self.file, name)

    def seek(self, position):
        self.file.seek(position)

    def read(self, count):
        if self.error and count > 10_000:
            raise self.error
        return bytes(255 - level for level in self.file.read(count))


@pytest.mark.parametrize("error", [None, IndexError, struct.error, TimeoutError, ValueError])
def test_a_users_stream_is_read_through_its_own_methods(tmp_path, error):
    (path := tmp_path / "masked").write_bytes(bytes(255 - level for level in JPEG))
    with path.open("rb") as file:
        counters = assert_invisible(lambda: read_sample(Masked(file, error)))
    assert ("open" in counters.recorded) == (error is None)
