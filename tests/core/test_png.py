"""PNG files in the core's threads, under ImageFolder's reader and under that of `Images`."""

import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageFile, PngImagePlugin
from torchvision import transforms as T

import stoker
from stoker import _core
from stoker.runtime.counters import Counters
from tests import pngs, support
from tests.core.outcomes import assert_behaves_as_dataset, uncached_loader
from tests.internals import counters_of
from tests.png_chunks import CHUNKS, exif_chunk
from tests.pngs import KINDS, chunk
from tests.support import REAL_DATA, assert_native, needs_real_data

CROP = T.Compose([T.RandomResizedCrop(9, (0.001, 1), (0.1, 10)), T.PILToTensor()])
DATASETS = {
    "ImageFolder": support.files,
    "Images": lambda paths, transform: stoker.Images(paths, transform=transform),
    "grey Images": lambda paths, transform: stoker.Images(paths, transform=transform, mode="L"),
}


def write(folder, files):
    paths = [folder / f"{number}.png" for number in range(len(files))]
    for path, contents in zip(paths, files, strict=True):
        path.write_bytes(contents)
    return paths


def test_this_build_decodes_png():
    assert _core.png_library(), "install libdeflate's headers: these tests need them"


@pytest.mark.parametrize("dataset", DATASETS)
def test_every_kind_filter_and_size_is_native(kernels, tmp_path, dataset):
    sizes = (1, 1), (2, 300), (33, 1), (31, 17), (32, 16), (65, 49), (100, 3)
    choices = range(5), (0, 2), (3,), (4,)
    files = [
        pngs.make(kind, *size, seed, choices[seed % 4], piece=(7, 1 << 16)[seed % 2])
        for number, kind in enumerate(KINDS)
        for seed, size in enumerate(sizes, number)
    ]
    paths = write(tmp_path, files)
    for transform in (T.PILToTensor(), CROP):
        assert_native(uncached_loader(DATASETS[dataset](paths, transform), seed=0))


@needs_real_data
def test_pngsuite_is_native_where_it_is_plain(kernels):
    paths = sorted((REAL_DATA / "formats" / "pngsuite").glob("basn*.png"))
    plain = "0g08", "0g16", "2c08", "3p01", "3p02", "3p04", "3p08", "6a08"
    others = [path for path in paths if not path.stem.endswith(plain)]
    assert len(paths) - len(others) == len(plain)
    assert_native(
        uncached_loader(stoker.Images(paths, transform=CROP), seed=0), by_pillow=len(others)
    )


@pytest.mark.parametrize("level", [0, 1, 9], ids=["stored", "fast", "best"])
def test_a_file_that_was_sound_is_inflated_only_as_far_as_needed(kernels, tmp_path, level):
    files = [pngs.make("RGB", 400, 90, seed, level=level) for seed in range(6)]
    loader = uncached_loader(support.files(write(tmp_path, files * 3), CROP), 6, seed=0)
    for _ in range(3):
        assert_native(loader)
    # libdeflate copies a stored block whole or not at all.
    assert counters_of(loader).sought >= 3 or level == 0


def test_damage_below_the_crop_is_found_after_a_file_was_sound(tmp_path):
    rows = bytearray(pngs.scanlines("RGB", 400, 90))
    (path,) = write(tmp_path, [pngs.assemble("RGB", 400, 90, zlib.compress(rows, 0))])
    loader = uncached_loader(support.files([path], T.Compose([T.CenterCrop(4), T.PILToTensor()])))
    for _ in range(2):
        assert_native(loader)
    rows[-(1 + 3 * 90)] = 5
    path.write_bytes(pngs.assemble("RGB", 400, 90, zlib.compress(rows, 0)))
    with pytest.raises(OSError, match="data stream"):
        list(loader)


@given(
    kind=st.sampled_from([*KINDS]),
    position=st.floats(0, 1, exclude_max=True),
    garbage=st.binary(max_size=3),
    removed=st.sampled_from([0, 1, 4, 10**6]),
    layer=st.sampled_from(["file", "stream", "rows"]),
)
def test_a_damaged_png_behaves_as_in_the_dataset(tmp_path, kind, position, garbage, removed, layer):
    def damage(own, contents):
        at = int(position * len(contents))
        return contents[:at] + garbage + contents[at + removed :] if own == layer else contents

    stream = damage("stream", zlib.compress(damage("rows", pngs.scanlines(kind, 20, 9))))
    early, late = chunk(b"gAMA", bytes(4)), chunk(b"tEXt", b"a\0b")
    paths = write(tmp_path, [damage("file", pngs.assemble(kind, 20, 9, stream, early, late, 99))])
    assert_behaves_as_dataset(uncached_loader(support.files(paths * 2, CROP), seed=0))


def dynamic_block(distances="00000", distance_lengths="0", distance="0"):
    """A zero and a match of 258. Its code for lengths has 0 for 1, 10 for 2 and 11 for zeros."""
    code_of_lengths = "0111", "000 000 010", "000" * 12, "010 000 100"
    lengths = "0", "11 1111111", "11 0101011", "10", "11 1000100", "10", distance_lengths
    return "1 01", "10111", distances, *code_of_lengths, *lengths, "0 11", distance, "10"


# Only the first two are valid, but libdeflate inflates them all, and all checksums are right.
CODES = {
    "fixed": ("1 10", "00110000", "11000101 00000", "0000000"),
    "dynamic": dynamic_block(),
    "length symbol 286": ("1 10", "00110000", "11000110 00000", "0000000"),
    "unused distance code": dynamic_block(distance="1"),
    "32 distance symbols": dynamic_block(distances="11111", distance_lengths="0 11 0010100"),
    "too many zeros": dynamic_block(distances="10000", distance_lengths="0 11 0000000"),
}


@pytest.mark.parametrize("name", CODES)
def test_codes_that_only_libdeflate_accepts_fail_as_in_pillow(tmp_path, name):
    stream = pngs.deflate_by_hand(bytes(259), *CODES[name])
    loader = uncached_loader(
        support.files(write(tmp_path, [pngs.assemble("L", 1, 258, stream)]), CROP)
    )
    if name in ("fixed", "dynamic"):
        assert_native(loader)
    else:
        with pytest.raises(OSError, match="broken data stream"):
            list(loader)


def with_info(image):
    return repr(image.info), image.size, image.tobytes()


@pytest.mark.parametrize("dataset", ["ImageFolder", "Images"])
@pytest.mark.parametrize("place", ["early", "late"])
def test_other_chunks_have_pillows_effect(tmp_path, dataset, place):
    files = [pngs.make("RGB", 12, 20, **{place: own}) for own, *_ in CHUNKS.values()]
    paths = write(tmp_path, files)
    loader = uncached_loader(DATASETS[dataset](paths, T.PILToTensor()))
    assert_behaves_as_dataset(loader)
    taken = sum(own[1 if place == "early" else 2] for own in CHUNKS.values())
    assert counters_of(loader).core == taken
    assert_behaves_as_dataset(uncached_loader(DATASETS[dataset](paths, with_info), threads=2))


@pytest.mark.parametrize("dataset", ["ImageFolder", "Images"])
def test_a_python_step_sees_pillows_metadata_with_and_without_the_cache(tmp_path, dataset):
    early = CHUNKS["text"][0] + CHUNKS["XMP"][0]
    paths = write(tmp_path, [pngs.make(kind, 12, 20, early=early) for kind in KINDS])
    support.settle()
    steps = T.Compose([T.Resize(8), with_info])
    loader = stoker.DataLoader(DATASETS[dataset](paths, steps), None, cache="1MB", threads=2)
    assert support.assert_obeys_rule(loader) == Counters(core=len(paths))
    assert support.hits(loader) == len(paths)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_images_turns_a_png_upright(tmp_path, orientation):
    paths = write(tmp_path, [pngs.make("RGB", 12, 20, early=exif_chunk(orientation))])
    assert_native(uncached_loader(stoker.Images(paths, transform=CROP), seed=0))


def test_bits_scale_values_and_refuse_one_outside_the_crop(tmp_path):
    values = np.arange(4096, dtype=np.uint16).reshape(64, 64)
    Image.fromarray(values).save(path := tmp_path / "deep.png")
    assert_native(uncached_loader(stoker.Images([path], transform=T.PILToTensor(), bits=12)))
    steps = T.Compose([T.CenterCrop(4), T.PILToTensor()])
    loader = uncached_loader(stoker.Images([path], transform=steps, bits=12))
    values[-1, -1] = 4096
    Image.fromarray(values).save(path)
    with pytest.raises(Exception, match="4096"):
        list(loader)


@pytest.mark.parametrize("limit", [Image.MAX_IMAGE_PIXELS, None])
def test_a_huge_header_is_left_to_pillow(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", limit)
    side = 60_000 if limit else 3_000
    paths = write(tmp_path, [pngs.assemble("L", side, side, zlib.compress(bytes(99))[:-6])])
    with pytest.raises(Image.DecompressionBombError if limit else OSError):
        list(uncached_loader(support.files(paths, CROP)))


def test_pillows_settings_hold(tmp_path, monkeypatch):
    whole = pngs.make("RGB", 30, 30, early=CHUNKS["profile"][0])
    cut, long_text = write(tmp_path, [whole[:-200], whole])
    with monkeypatch.context() as patch:
        patch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
        assert_native(uncached_loader(support.files([cut], CROP)), by_pillow=1)
    monkeypatch.setattr(PngImagePlugin, "MAX_TEXT_CHUNK", 99)
    with pytest.raises(ValueError, match=r"(?i)too large"):
        list(uncached_loader(support.files([long_text], CROP)))
