"""stoker's own decoder gives Pillow's pixels, and leaves what is doubtful to the library."""

import itertools

import numpy as np
import pytest
from PIL import Image
from torchvision import transforms as T

from tests import support
from tests.core.outcomes import assert_behaves_as_dataset, uncached_loader
from tests.internals import counters_of

JFIF, STEPS, FRAME, CODES, SCAN = (bytes([0xFF, marker]) for marker in b"\xe0\xdb\xc0\xc4\xda")


def own_decodes(folder, files):
    """How many of the files stoker's own decoder took. Each must behave as it does in Pillow."""
    paths = [folder / f"{number}.jpg" for number in range(len(files))]
    for path, contents in zip(paths, files, strict=True):
        path.write_bytes(contents)
    loader = uncached_loader(support.files(paths, T.PILToTensor()), seed=0)
    assert_behaves_as_dataset(loader)
    return counters_of(loader).own_decoder


def body(jpeg, marker):
    start = jpeg.index(marker) + 4
    return jpeg[start : start - 2 + int.from_bytes(jpeg[start - 2 : start])]


def segment(marker, contents):
    return marker + (2 + len(contents)).to_bytes(2) + contents


def replaced(jpeg, marker, *segments):
    return jpeg.replace(segment(marker, body(jpeg, marker)), b"".join(segments), 1)


def with_steps(jpeg, steps):
    return replaced(jpeg, STEPS, segment(STEPS, b"\x10" + np.asarray(steps, ">u2").tobytes()))


def with_ids(jpeg, ids):
    frame, scan = bytearray(body(jpeg, FRAME)), bytearray(body(jpeg, SCAN))
    frame[6::3] = scan[1:7:2] = ids
    return replaced(replaced(jpeg, FRAME, segment(FRAME, frame)), SCAN, segment(SCAN, scan))


def adobe(transform):
    return segment(b"\xff\xee", b"Adobe\0\x64" + bytes(4) + bytes([transform]))


def test_flat_and_full_blocks_of_every_quality_equal_pillows(kernels, tmp_path):
    rng, files = np.random.default_rng(0), []
    for detail, quality in itertools.product([1, 3, 9, 24, 56], [1, 20, 60, 90, 100]):
        # Black and white overshoot the most.
        pixels = rng.choice([0, 255], (detail, detail, 3)).astype(np.uint8)
        image = Image.fromarray(pixels).resize((56, 40), Image.Resampling.BICUBIC)
        files.append(support.jpeg_bytes(image, quality=quality, subsampling=len(files) % 3))
    assert own_decodes(tmp_path, files) == len(files)


def test_samples_far_out_of_range_are_left_to_the_library(kernels, tmp_path):
    grey = Image.fromarray(support.noise(16, 24, 3)).convert("L")
    jpeg = support.jpeg_bytes(grey, quality=100)
    assert own_decodes(tmp_path, [with_steps(jpeg, [step] * 64) for step in (0, 2, 3)]) == 3
    large = 6, 30, 255, 4096, 32767, 32768, 65535
    assert own_decodes(tmp_path, [with_steps(jpeg, [step] * 64) for step in large]) == 0


def test_a_coefficient_that_wraps_around_to_a_small_one_is_left_to_the_library(kernels, tmp_path):
    # Its only coefficient is 8, and 8 * 8192 is 0 in 16 bits.
    jpeg = support.jpeg_bytes(Image.new("L", (8, 8), 129), quality=100)
    assert own_decodes(tmp_path, [with_steps(jpeg, [8192] * 64)]) == 0


@pytest.mark.parametrize(
    ("markers", "ids", "is_own"),
    [
        ([], b"\1\2\3", True),
        ([], b"YCC", False),
        ([], b"\0\1\2", True),
        ([], b"RGB", False),
        ([adobe(0)], b"\1\2\3", False),
        ([adobe(1)], b"RGB", True),
        ([adobe(2)], b"\1\2\3", False),
        ([adobe(0), segment(JFIF, b"JFIF\0\1\1" + bytes(7))], b"RGB", True),
        ([segment(JFIF, b"JFIF\0\1\1" + bytes(5))], b"RGB", False),
        ([segment(JFIF, b"JFIF\0\3\1" + bytes(7))], b"\1\2\3", False),
    ],
    ids=range(10),
)
def test_the_colour_space_is_guessed_as_libjpeg_does(tmp_path, markers, ids, is_own):
    jpeg = replaced(support.jpeg_bytes(support.picture(20, 30)), JFIF, *markers)
    assert own_decodes(tmp_path, [with_ids(jpeg, ids)]) == is_own


def test_a_later_table_replaces_an_earlier_one(tmp_path):
    jpeg = support.jpeg_bytes(support.picture(20, 30))
    unused = segment(STEPS, bytes(65)) + segment(CODES, b"\0" + b"\x09" * 16 + bytes(144))
    assert own_decodes(tmp_path, [replaced(jpeg, JFIF, unused)]) == 1


def test_a_video_frame_without_huffman_tables_gets_the_standard_ones(tmp_path):
    jpeg = support.jpeg_bytes(support.picture(20, 30))
    while CODES in jpeg:
        jpeg = replaced(jpeg, CODES)
    assert own_decodes(tmp_path, [jpeg]) == 0


def test_any_one_wrong_byte_in_the_header_gives_pillows_pixels_or_its_error(tmp_path):
    jpeg, rng = support.jpeg_bytes(support.picture(20, 30), optimize=True), np.random.default_rng(0)
    places = range(jpeg.index(SCAN) + 14)
    # A wrong size could ask for a picture of gigabytes.
    sizes = jpeg.index(FRAME) + 5, jpeg.index(FRAME) + 7
    files = [jpeg[:at] + rng.bytes(1) + jpeg[at + 1 :] for at in places if at not in sizes]
    assert own_decodes(tmp_path, files) > 50
