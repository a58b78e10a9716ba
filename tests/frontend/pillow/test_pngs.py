"""PNG files and masks stay deferred through a repository's own paired transforms."""

import io
import itertools
import random
import zlib

import numpy as np
import pytest
from PIL import Image, ImageFile, ImageOps
from torchvision.transforms import InterpolationMode
from torchvision.transforms import functional as F

import stoker
from stoker.frontend.pillow import geometry
from stoker.runtime.selfcheck.recorded import check_calls
from tests import pngs
from tests.frontend.pillow.outcomes import assert_invisible, outcome
from tests.frontend.pillow.reading import open_bytes, read_sample
from tests.internals import counters_of, forget_checked_calls
from tests.messages import assert_names
from tests.png_chunks import CHUNKS
from tests.pngs import KINDS, chunk
from tests.support import assert_obeys_rule, hits

NEAREST = Image.Resampling.NEAREST
MASKS = {
    **{kind: pngs.make(kind, 70, 93) for kind in ("L", "P", "P;2", "I;16B")},
    "L, transparent": pngs.make("L", 70, 93, early=chunk(b"tRNS", b"\0\7")),
    "P, transparent": pngs.make("P", 70, 93, early=chunk(b"tRNS", b"\xff\0")),
}
STEPS = {
    "copy": Image.Image.copy,
    "exif_transpose": ImageOps.exif_transpose,
    "crop": lambda mask: mask.crop((-4, 9, 50, 90)),
    "resize": lambda mask: F.resize(mask, [133, 40], InterpolationMode.NEAREST),
    "resize a box": lambda mask: mask.resize((31, 77), NEAREST, (3.3, 2.5, 70.1, 51)),
    "transpose": lambda mask: F.hflip(mask).transpose(Image.Transpose.ROTATE_90),
    "rotate": lambda mask: mask.rotate(31, expand=True, fillcolor=255),
    "affine": lambda mask: F.affine(mask, 9, [3, 4], 1.3, [5.0, 0.0], fill=255),
    "pad": lambda mask: F.pad(mask, [0, 0, 9, 20], 255),
    "expand": lambda mask: ImageOps.expand(mask, 5, 1000 if mask.mode == "I;16" else 3),
}


@pytest.mark.parametrize("kind", MASKS)
def test_a_mask_needs_no_real_pixels(kernels, kind):
    def run(step):
        mask = step(open_bytes(MASKS[kind]))
        return np.array(mask), F.pil_to_tensor(mask), mask.info, mask.getpalette()

    for name, step in STEPS.items():
        counters = assert_invisible(lambda step=step: run(step))
        assert (counters.recorded["open"], counters.forced) == (1, {}), name
        assert_invisible(lambda step=step: step(open_bytes(MASKS[kind])))


def test_sixteen_bits_are_resized_with_pillows_own_rounding():
    def run():
        mask = open_bytes(MASKS["I;16B"])
        sides = itertools.product(range(1, 70, 4), range(1, 140, 9))
        return [np.array(mask.crop((0, 0, a, a)).resize((b, b), NEAREST)) for a, b in sides]

    assert assert_invisible(run).forced == {}


@pytest.mark.parametrize("mode", ["L", "RGB"])
@pytest.mark.parametrize("transparency", [None, b"\xff\0", b"\x80\x40"])
def test_a_palette_is_looked_up_in_the_core(mode, transparency):
    contents = pngs.make("P", 20, 30, early=chunk(b"tRNS", transparency) if transparency else b"")

    def run():
        converted = open_bytes(contents).crop((1, 2, 19, 17)).convert(mode)
        return np.array(converted), converted.info

    assert assert_invisible(run).forced == {}


@pytest.mark.parametrize("kind", ["L", "RGB", "RGBA"])
def test_the_other_kinds_are_converted_in_the_core(kind):
    def run():
        image = ImageOps.exif_transpose(open_bytes(pngs.make(kind, 20, 30)))
        return [np.array(own) for own in (image.convert("L"), image.convert("RGB"), image)]

    assert assert_invisible(run).forced == {}


@pytest.mark.parametrize("place", ["early", "late"])
def test_other_chunks_have_pillows_effect(place):
    def run(contents):
        image = Image.open(file := io.BytesIO(contents))
        turned = image.rotate(5)
        return turned, image, file.tell(), dict(image.getexif()), image.text, image.private_chunks

    for name, (own, *is_taken) in CHUNKS.items():
        contents = pngs.make("RGB", 12, 20, **{place: own})
        counters = assert_invisible(lambda contents=contents: run(contents))
        expected = is_taken[place == "late"] or (name, place) == ("transparency", "early")
        assert ("open" in counters.recorded) == expected, name


@pytest.mark.parametrize("allows_truncation", [False, True])
def test_a_damaged_file_gives_pillows_error_on_the_same_line(monkeypatch, allows_truncation):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", allows_truncation)
    pick, deferred = random.Random(allows_truncation), 0

    def damage(contents):
        at, kind = pick.randrange(len(contents)), pick.randrange(9)
        changes = b"", pick.randbytes(1) + contents[at + 1 :], contents[at + 1 :]
        return contents[:at] + changes[kind] if kind < len(changes) else contents

    for kind in [*KINDS] * 20:
        stream = damage(zlib.compress(damage(pngs.scanlines(kind, 14, 9))) + bytes(kind == "P;1"))
        contents = damage(pngs.assemble(kind, 14, 9, stream, piece=50))
        counters = assert_invisible(lambda contents=contents: read_sample(io.BytesIO(contents)))
        deferred += "open" in counters.recorded
    assert 20 < deferred < 100


@pytest.mark.parametrize(
    "other",
    [pngs.make("P;4", 20, 30), pngs.make("P", 20, 30, 1), pngs.make("P", 20, 30, piece=9)],
    ids=["depth", "pixels", "pieces"],
)
def test_a_file_that_changes_after_its_header_was_read_behaves_as_in_pillow(other):
    def run():
        image = Image.open(file := io.BytesIO(pngs.make("P", 20, 30)))
        file.seek(0)
        file.write(other)
        return image.copy()

    assert_invisible(run)


def test_a_bad_palette_fails_before_the_file_is_read():
    def run():
        image = open_bytes(MASKS["P"])
        image.putpalette(bytes(999))
        return outcome(image.load), image

    assert "open" not in assert_invisible(run).recorded


def test_the_self_check_finds_a_call_that_differs_only_on_masks(monkeypatch):
    forget_checked_calls(monkeypatch)
    monkeypatch.setattr(geometry, "_filter_in_mode", lambda name, mode: name)
    (complaint,) = check_calls().complaints
    assert_names(complaint, "resize")


class Pairs:
    def __init__(self):
        photos = [pngs.make(kind, 300, 93, seed) for seed, kind in enumerate(["RGB", "RGBA"] * 2)]
        masks = [pngs.make(kind, 300, 93) for kind in ("L", "P", "P;4", "I;16B")]
        self.pairs = list(zip(photos, masks, strict=True))

    def __len__(self):
        return len(self.pairs)

    def __getitem__(self, index):
        photo, mask = map(open_bytes, self.pairs[index])
        pair = photo.convert("RGB").resize((70, 200)), mask.resize((70, 200), NEAREST)
        left, top = random.randrange(40), random.randrange(100)
        photo, mask = (F.crop(F.pad(own, 3, 255), top, left, 32, 32) for own in pair)
        return F.to_tensor(photo), np.array(mask).astype(np.int64)


def test_photos_and_masks_are_cached(tmp_path):
    for place in ({"cache": "8MB"}, {"cache_dir": tmp_path}):
        loader = stoker.DataLoader(Pairs(), 2, seed=0, **place)
        assert [hits(loader) for _ in range(2)] == [0, 8]
        assert counters_of(loader).forced == {}


def test_without_the_cache_later_epochs_stop_inflating_at_the_crop():
    loader = stoker.DataLoader(Pairs(), 2, cache=False, seed=0)
    sought = [assert_obeys_rule(loader).sought for _ in range(2)]
    assert sought[0] == 0 < sought[1]
