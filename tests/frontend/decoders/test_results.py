"""A decoder that the core serves returns, raises and warns as the library's own does."""

import os
import random
import threading
from functools import partial

import numpy as np
import pytest
import torch
import torchvision.io
from torch.utils.flop_counter import FlopCounterMode

from stoker.frontend.decoders import pictures
from tests.frontend.decoders.libraries import (
    CALLERS,
    compare,
    compare_served,
    cv2,
    imread,
    torchcodec,
)
from tests.frontend.decoders.samples import random_file, save, tiff
from tests.frontend.pillow.recording import recording
from tests.support import REAL_DATA, count_examples, needs_real_data

EXAMPLES = 4 * count_examples(75)

pytestmark = pytest.mark.filterwarnings("ignore:The image decoding and encoding")


@pytest.fixture
def photo(tmp_path):
    return save(tmp_path / "photo.jpg")


@pytest.mark.parametrize("library", CALLERS)
def test_random_files_give_what_the_library_gives(library, tmp_path):
    calls = []
    for seed in range(EXAMPLES):
        rng = random.Random(f"{library}{seed}")
        (path := tmp_path / str(seed)).write_bytes(random_file(rng))
        calls += [partial(call, path) for call in rng.sample(CALLERS[library], 4)]
    assert compare_served(calls) > len(calls) / 8


@needs_real_data
@pytest.mark.parametrize("library", CALLERS)
def test_real_files_of_every_format_give_what_the_library_gives(library, monkeypatch):
    # Most of these would be left to the library for being small.
    monkeypatch.setattr(pictures, "FEWEST_PIXELS", 1)
    rng, paths = random.Random(0), sorted((REAL_DATA / "formats").glob("*/*"))
    callers = CALLERS[library]
    count = min(EXAMPLES // 150, len(callers) - 1)
    calls = [
        partial(call, path) for path in paths for call in (callers[0], *rng.sample(callers, count))
    ]
    assert compare_served(calls) > len(paths) / 2


# By kind of file, the flags of OpenCV and the modes of the other two that the core serves.
SERVED = {
    ("jpg", "RGB"): ((1, 0, -1, 2, 4, 256), ("RGB", "GRAY", "UNCHANGED")),
    ("jpg", "L"): ((1, 0, -1, 2, 4, 256), ("RGB", "GRAY", "UNCHANGED")),
    ("png", "L"): ((1, 0, -1, 2, 4, 256), ("RGB", "GRAY", "UNCHANGED")),
    ("png", "RGB"): ((1, -1, 4, 256), ("RGB", "UNCHANGED")),
    ("png", "P"): ((1, -1, 4, 256), ("RGB", "UNCHANGED")),
    ("png", "RGBA"): ((1, -1, 4, 256), ("RGB", "RGB_ALPHA", "UNCHANGED")),
    ("png", "I;16"): ((1, -1, 2, 6, 256), ("GRAY", "UNCHANGED")),
}


@pytest.mark.parametrize(("ending", "mode"), SERVED)
def test_the_usual_files_are_served(kernels, tmp_path, ending, mode):
    path, (flags, modes) = save(tmp_path / f"a.{ending}", mode, dpi=(72, 72)), SERVED[ending, mode]
    calls = [partial(imread, path, own) for own in flags]
    calls += [partial(torchvision.io.decode_image, path, own) for own in modes]
    calls += [
        partial(torchcodec.decode_image, path, mode=own, output_dtype="auto") for own in modes
    ]
    assert all(compare(calls))


@pytest.mark.parametrize("start", [b"Exif\0\0", b"Exif\0\xff"])
@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_each_orientation_is_served(tmp_path, mode, start):
    paths = [save(tmp_path / f"{n}.jpg", mode, exif=start + tiff(n)) for n in range(10)]
    reads = [partial(imread, flags=flags) for flags in (1, 0, -1, 129)]
    reads += [
        partial(torchvision.io.decode_image, apply_exif_orientation=own) for own in (False, True)
    ]
    reads.append(torchcodec.decode_image)
    assert all(compare([partial(read, path) for path in paths for read in reads]))


def test_a_damaged_jpeg_is_left_to_each_library(photo):
    contents, paths = photo.read_bytes(), [photo.with_name(name) for name in "abc"]
    for path, ending in zip(paths, (b"", b"\xff\xd9", b"\xff\xd3" + contents[-99:]), strict=True):
        path.write_bytes(contents[:-99] + ending)
    reads = [*CALLERS["cv2"][:2], torchvision.io.decode_image, torchcodec.decode_image]
    assert not any(compare([partial(read, path) for path in paths for read in reads]))


def test_opencv_takes_its_arguments_in_any_way(photo):
    name, array = str(photo), np.fromfile(photo, np.uint8)
    usual = [
        lambda: cv2.imread(photo),
        lambda: cv2.imread(np.array([name])[0]),
        lambda: cv2.imread(name, flags=0),
        lambda: cv2.imread(flags=0, filename=name),
        lambda: cv2.imdecode(buf=array[:, None], flags=1),
        lambda: cv2.imdecode(np.frombuffer(array.tobytes(), np.uint8), 1),
    ]
    others = [
        lambda: cv2.imread(),
        lambda: cv2.imread(name, filename=name),
        lambda: cv2.imread(name, 1, 1),
        lambda: cv2.imread(name, True),
        lambda: cv2.imread(name, 1.0),
        lambda: cv2.imread(name, np.zeros((60, 75, 3), np.uint8)),
        lambda: cv2.imread(name + "\0"),
        lambda: cv2.imread(name + ".missing"),
        lambda: cv2.imread(str(photo.parent)),
        lambda: cv2.imread(name.encode()),
        lambda: cv2.imread(None),
        lambda: cv2.imdecode(array),
        lambda: cv2.imdecode(array[:0], 1),
        lambda: cv2.imdecode(array.tobytes(), 1),
        lambda: cv2.imdecode(array.astype(np.int32), 1),
        lambda: cv2.imdecode(array.repeat(2)[::2], 1),
    ]
    assert compare(usual + others) == [True] * len(usual) + [False] * len(others)


def test_torchs_operators_take_their_arguments_in_any_way(photo):
    data = torch.from_numpy(np.fromfile(photo, np.uint8))
    usual = [
        lambda: torchvision.io.decode_jpeg([data, data]),
        lambda: torchvision.io.decode_image(torch.cat([data[:3], data])[3:]),
        lambda: torch.inference_mode()(torchvision.io.decode_image)(data),
        lambda: torchcodec.decode_jpeg([photo, photo.read_bytes()], mode="RGBA"),
    ]
    sources = (
        data[:0],
        data[None],
        data[0],
        data.repeat_interleave(2)[::2],
        data.char(),
        data.to("meta"),
    )
    others = [
        *(partial(torchvision.io.decode_image, source) for source in sources),
        lambda: torchvision.io.decode_image(photo.with_name("missing")),
        lambda: torchvision.io.decode_png(data),
        lambda: torch.ops.image.decode_image(data, mode=3),
        lambda: torch.ops.image.decode_image(data, 9, False),
    ]
    assert compare(usual + others) == [True] * len(usual) + [False] * len(others)
    with recording() as counters, FlopCounterMode(display=False):
        torchvision.io.decode_image(data)
    assert not counters.recorded


def test_torchvision_reads_a_file_as_it_always_does(photo):
    (empty := photo.with_name("empty.jpg")).touch()
    paths = photo, empty, photo.parent, photo.with_name("missing"), save(photo.with_name("a.bmp"))
    compare([partial(torchvision.io.read_file, path) for path in paths])
    with recording() as counters:
        torchvision.io.read_file(photo).zero_()
        assert torchvision.io.read_file(photo).numpy().tobytes() == photo.read_bytes()
    assert counters.recorded == {"read_file": 2}


@pytest.mark.needs("named pipes")
def test_a_pipe_is_left_unopened_for_opencv(photo):
    os.mkfifo(pipe := photo.with_name("pipe.jpg"))
    # OpenCV may close a pipe unread, so writing anything could fail.
    writer = threading.Thread(target=pipe.write_bytes, args=(b"",))
    with recording():
        writer.start()
        # A second opening would wait for ever.
        assert cv2.imread(str(pipe)) is None
    writer.join()
