"""Images of more than 8 bits a channel."""

import os
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, UnidentifiedImageError
from torchvision import transforms as T

from stoker import DataLoader, Images
from stoker.cache import allocator, keys
from stoker.io.sources import readers
from tests.commands import as_json, put, refused
from tests.messages import naming
from tests.pngs import SIGNATURE, chunk
from tests.support import assert_native, hits, settle
from tests.tars import write_tar


def values(bits, channels=1, shape=(9, 21), seed=0):
    drawn = np.random.default_rng(seed).integers(0, 2**bits, (*shape, channels), np.uint16)
    drawn[0, 0] = 2**bits - 1
    return drawn


def levels(stored, bits):
    return np.rint(stored / (2**bits - 1) * 255).astype(np.uint8)


def read(path, channels=1, **options):
    mode = ("L", "LA", "RGB", "RGBA")[channels - 1]
    return np.atleast_3d(Images([path], transform=np.asarray, **{"mode": mode} | options)[0])


def tiff(
    stored, bits, order="<", photometric=None, *, deflate=False, planar=False, tiled=False, more=()
):
    height, width, channels = stored.shape
    rows, span = (16, 16) if tiled else (4, width)
    if tiled:
        stored = np.pad(stored, ((0, -height % 16), (0, -width % 16), (0, 0)))
    has_predictor = deflate and bits == 16

    def packed(block):
        block = np.diff(block, axis=1, prepend=np.uint16(0)) if has_predictor else block
        block = block.reshape(len(block), -1)
        each_bit = (block[..., None] >> np.arange(bits)[::-1] & 1).reshape(len(block), -1)
        data = (block.astype(f"{order}u2") if bits == 16 else np.packbits(each_bit, 1)).tobytes()
        return zlib.compress(data) if deflate else data

    blocks = [
        packed(plane[y : y + rows, x : x + span])
        for plane in (np.dsplit(stored, channels) if planar else [stored])
        for y in range(0, height, rows)
        for x in range(0, width, span)
    ]
    sizes = list(map(len, blocks))
    offsets, data = np.cumsum([8, *sizes[:-1]]).tolist(), b"".join(blocks)
    tags = {256: [width], 257: [height], 258: [bits] * channels, 259: [8 if deflate else 1]}
    tags |= {262: [(2 if channels > 1 else 1) if photometric is None else photometric]}
    tags |= {277: [channels], 284: [1 + planar], 317: [1 + has_predictor], **dict(more)}
    tags |= (
        {322: [16], 323: [16], 324: offsets, 325: sizes}
        if tiled
        else {273: offsets, 278: [rows], 279: sizes}
    )
    entries = b""
    for tag, own in sorted(tags.items()):
        field = struct.pack(f"{order}{len(own)}H", *own)
        if len(field) > 4:
            field, data = struct.pack(f"{order}I", 8 + len(data)), data + field
        entries += struct.pack(f"{order}HHI4s", tag, 3, len(own), field)
    head = struct.pack(f"{order}2sHI", b"II" if order == "<" else b"MM", 42, 8 + len(data))
    return head + data + struct.pack(f"{order}H", len(tags)) + entries + bytes(4)


def png(stored, significant=None):
    height, width, channels = stored.shape
    header = struct.pack(">IIBB3x", width, height, 16, (0, 4, 2, 6)[channels - 1])
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in stored)
    declared = chunk(b"sBIT", bytes([significant] * channels)) if significant else b""
    pixels = chunk(b"IDAT", zlib.compress(rows))
    return SIGNATURE + chunk(b"IHDR", header) + declared + pixels + chunk(b"IEND")


def netpbm(stored, maxval=65535):
    height, width, channels = stored.shape
    head = f"P{5 if channels == 1 else 6} {width} {height} {maxval}\n"
    return head.encode() + stored.astype(">u2").tobytes()


@given(
    bits=st.sampled_from([10, 12, 14, 16]),
    photometric=st.sampled_from([0, 1, 2]),
    order=st.sampled_from("<>"),
    options=st.fixed_dictionaries(dict.fromkeys(["deflate", "planar", "tiled"], st.booleans())),
    shape=st.tuples(st.integers(1, 20), st.integers(1, 35)),
)
def test_a_tiff_is_scaled_as_it_declares(tmp_path, bits, photometric, order, options, shape):
    channels = 3 if photometric == 2 else 1
    stored = values(bits, channels, shape)
    path = put(tmp_path, "a.tif", tiff(stored, bits, order, photometric, **options))
    expected = levels(stored, bits) if photometric else 255 - levels(stored, bits)
    # Pillow's way with 16-bit colour, the high byte, is up to a level off.
    is_cut = (bits, channels) == (16, 3)
    np.testing.assert_allclose(read(path, channels).astype(int), expected, atol=int(is_cut))
    if channels == 1:
        np.testing.assert_array_equal(read(path, mode="I"), stored)


@pytest.mark.parametrize("bits", [10, 12, 14, 16])
@pytest.mark.parametrize("channels", [1, 3])
def test_libtiff_finds_the_same_values_in_the_tests_tiffs(tmp_path, bits, channels):
    cv2, stored = pytest.importorskip("cv2"), values(bits, channels)
    path = put(tmp_path, "a.tif", tiff(stored, bits, ">", deflate=True))
    theirs = np.atleast_3d(cv2.imread(str(path), cv2.IMREAD_UNCHANGED))[..., ::-1]
    np.testing.assert_array_equal(theirs >> 16 - bits, stored)


@pytest.mark.parametrize("bits", [1, 2, 4, 8])
def test_white_is_zero_in_few_bits(tmp_path, bits):
    path = put(tmp_path, "a.tif", tiff(values(bits), bits, photometric=0))
    np.testing.assert_array_equal(read(path), 255 - levels(values(bits), bits))


def test_white_is_zero_in_floats(tmp_path):
    path = put(tmp_path, "a.tif", Image.fromarray(np.float32([[0, 1]])), tiffinfo={262: 0})
    assert read(path).ravel().tolist() == [255, 0]


@pytest.mark.parametrize("exif", [True, False])
def test_a_tiff_that_pillow_lacks_is_turned_like_any_other(tmp_path, exif):
    path = put(tmp_path, "a.tif", tiff(values(10), 10, more={274: [6]}))
    np.testing.assert_array_equal(read(path, exif=exif), np.rot90(levels(values(10), 10), -exif))
    assert_native(DataLoader(Images([path], exif=exif)), by_pillow=1)


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
def test_a_broken_tiff_is_an_error(tmp_path):
    with pytest.raises(UnidentifiedImageError):
        read(put(tmp_path, "a.tif", tiff(values(10), 10)[:99]))
    with pytest.raises(OSError, match="truncated"):
        read(put(tmp_path, "a.tif", tiff(values(10), 10, more={256: [400]})))


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("bits", [None, 12])
def test_netpbm_files_are_scaled_by_their_maxval(tmp_path, channels, bits):
    path = put(tmp_path, "a.ppm", netpbm(values(10, channels), 1023))
    np.testing.assert_array_equal(read(path, channels, bits=bits), levels(values(10, channels), 10))


@pytest.mark.parametrize(
    ("write", "channels"),
    [
        *((png, channels) for channels in (1, 2, 3, 4)),
        *((netpbm, channels) for channels in (1, 3)),
        *((lambda stored: tiff(stored, 16, deflate=True), channels) for channels in (1, 3, 4)),
    ],
)
@pytest.mark.parametrize("bits", [10, 12])
def test_fewer_bits_in_a_16_bit_file_need_bits(tmp_path, write, channels, bits):
    stored = values(bits, channels)
    path = put(tmp_path, "a", write(stored))
    with pytest.raises(ValueError, match=naming("black", f"bits={bits}", "bits=16")):
        read(path, channels)
    np.testing.assert_array_equal(read(path, channels, bits=bits), levels(stored, bits))
    assert read(path, channels, bits=16).max() <= 2 ** (bits - 8)
    with pytest.raises(ValueError, match=naming(0, 255, f"bits={bits}")):
        read(path, channels, bits=8)


def test_bits_work_with_white_is_zero_and_with_full_alpha(tmp_path):
    path = put(tmp_path, "a.tif", tiff(values(10), 16, photometric=0))
    np.testing.assert_array_equal(read(path, bits=10), 255 - levels(values(10), 10))
    path = put(tmp_path, "a.png", png(np.dstack([values(10, 3), np.full((9, 21), 65535)])))
    np.testing.assert_array_equal(read(path, 3, bits=10), levels(values(10, 3), 10))


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("bits", [10, 14])
def test_significant_bits_are_honoured_whether_or_not_the_writer_scaled(tmp_path, channels, bits):
    stored = values(bits, channels)
    dark = stored >> 7
    for written, meant in [
        (stored, stored),
        (stored << 16 - bits, stored),
        (dark << 16 - bits, dark),
    ]:
        path = put(tmp_path, "a.png", png(written, bits))
        np.testing.assert_allclose(read(path, channels).astype(int), levels(meant, bits), atol=1)


def test_sets_that_lose_nothing_are_not_refused(tmp_path):
    for stored in (values(10) * 0, values(3) * 257):
        np.testing.assert_array_equal(read(put(tmp_path, "a.png", png(stored))), stored // 257)
    paths = [put(tmp_path, f"{bits}.png", png(values(bits))) for bits in (9, 10, 16)]
    assert Images(paths)[2].max() == 1


def test_arrays_take_bits():
    stored = values(10, 5).transpose(2, 0, 1)
    with pytest.raises(ValueError, match="bits=10"):
        Images(stored)
    np.testing.assert_array_equal(
        Images(stored, bits=10, transform=np.asarray)[3], levels(stored[3], 10)
    )
    with pytest.raises(ValueError, match=naming("16-bit", "uint8")):
        Images(stored.astype(np.uint8), bits=10)


@pytest.mark.parametrize(
    "options", [*({"bits": b} for b in (0, 17, 10.0, "10", True)), {"bits": 10, "mode": "I"}]
)
def test_bits_that_make_no_sense_are_refused(options):
    with pytest.raises(ValueError, match="bits"):
        Images(["a.png"], **options)


@pytest.mark.needs("named pipes")
def test_only_a_few_files_are_opened_and_broken_ones_are_passed_over(tmp_path, monkeypatch):
    opened = []
    monkeypatch.setattr(readers, "open", lambda *both: opened.append(both) or open(*both), False)  # noqa: SIM115
    Images([put(tmp_path, "a.JPG", b"x")] * 1000)
    assert not opened
    Images([put(tmp_path, "a.png")] * 1000)
    assert len(opened) == 16
    os.mkfifo(tmp_path / "pipe.png")
    broken = [put(tmp_path, "cut.png", png(values(10))[:80]), tmp_path / "pipe.png", "gone.png"]
    assert len(Images(broken)) == 3
    with pytest.raises(ValueError, match=r"dark\.png.*bits=10"):
        Images([*broken, put(tmp_path, "dark.png", png(values(10)))])


def test_remote_files_and_members_are_sampled_too(web):
    put(web.folder, "plain.png")
    write_tar(web.folder / "a.tar", {f"{n}.png": png(values(10)) for n in range(20)})
    Images([f"{web.url}/plain.png"] * 1000)
    assert len(web.take_sent()) == 4
    with pytest.raises(ValueError, match=r"sample of 16.*bits=10"):
        Images.from_tar(f"{web.url}/a.tar")
    assert Images.from_tar(f"{web.url}/a.tar", bits=10)[0].max() == 1


def test_the_loader_and_its_cache_follow_bits(tmp_path):
    paths = [put(tmp_path, f"data/{c}.png", png(values(10, c))) for c in (1, 3)]
    paths += [put(tmp_path, "data/a.tif", tiff(values(14), 14)), put(tmp_path, "data/a.jpg")]
    settle()
    transform = T.Compose([T.Resize((8, 8)), T.RandomHorizontalFlip(), T.ToTensor()])
    for bits in (10, 12, 16):
        dataset = Images(paths, transform=transform, bits=bits)
        assert_native(DataLoader(dataset, 2, cache=False), by_pillow=2)
        assert [hits(DataLoader(dataset, 2, cache_dir=tmp_path / "cache")) for _ in "12"] == [0, 4]


@pytest.mark.parametrize("name", ["a.TIF", "misnamed.png"])
def test_a_cache_that_holds_a_tiff_at_the_old_scale_is_not_used(tmp_path, monkeypatch, name):
    dataset = Images([put(tmp_path, f"data/{name}", tiff(values(12), 12))])
    settle()
    with monkeypatch.context() as patch:
        released = {"CarefulReader": {"mode": "RGB", "exif": True}}
        patch.setattr(
            allocator,
            "describe_prefix",
            lambda own: keys.describe_prefix(own) | {"reader": released},
        )
        assert [hits(DataLoader(dataset, cache_dir=tmp_path)) for _ in "12"] == [0, 1]
    assert hits(DataLoader(dataset, cache_dir=tmp_path)) == 0


@pytest.mark.parametrize("data", ["data", "a.tar", "t.csv"])
def test_the_command_line_takes_bits(tmp_path, data):
    put(tmp_path, "data/a.png", png(values(10)))
    write_tar(tmp_path / "a.tar", {"a.png": png(values(10))})
    put(tmp_path, "t.csv", b"file,label\ndata/a.png,cat")
    assert "bits= is --bits" in refused("stats", tmp_path / data)
    mean = as_json("stats", tmp_path / data, "--bits", 10)["mean"][0]
    assert mean == pytest.approx(levels(values(10), 10).mean() / 255)
    assert as_json("check", tmp_path / data, "--bits", 10)["unreadable"] == []
    (file,) = as_json("check", tmp_path / data, "--bits", 8, code=1)["unreadable"]
    assert "bits=10" in file["reason"]
