"""Version 1 of the cache file, as docs/internals/formats.md has it. Users have such files."""

import json
import shutil
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from torchvision import transforms as T
from torchvision.transforms import v2

import stoker
from stoker.cache.keys import describe_prefix, key_of
from tests import support
from tests.internals import plan_of
from tests.support import hits

STORED = Path(__file__).with_name("version-1")
SALTS = 0xBB67AE8584CAA73B, 0x3C6EF372FE94F82B, 0xA54FF53A5F1D36F1, 0x510E527FADE682D1
resized_as_stored = pytest.mark.skipif(
    support.PILLOW < 13, reason="an older Pillow resizes to other pixels, which have other keys"
)


def digest(content, seed=0):
    def fold(a, b):
        return (a * b ^ a * b >> 64) % 2**64

    states = [seed ^ salt for salt in (*SALTS[1:], SALTS[0])]
    for words in struct.iter_unpack("<8Q", content + bytes(64 - len(content) % 64)):
        states = [fold(words[2 * i] ^ SALTS[i], words[2 * i + 1] ^ states[i]) for i in range(4)]
    result = len(content)
    for state, salt in zip(states, SALTS, strict=True):
        result = fold(result ^ state, salt)
    return result


def read(path):
    """The label, and each record's stamp, note and payload by its key."""
    content = path.read_bytes()
    magic, version, length, slots, checksum = struct.unpack_from("<8sIIQI", content)
    text = content[128 : 128 + length]
    assert (magic, version, checksum) == (b"STOKER\0C", 1, zlib.crc32(content[:24] + text))
    label, records = json.loads(text), {}
    for key, at in struct.iter_unpack("<2Q", content[4096 : 4096 + 16 * slots]):
        if at:
            check, own, stamp, payload_check, size, noted = struct.unpack_from("<6Q", content, at)
            note = content[at + 48 :][:noted]
            payload = content[at + 48 + -(-noted // 16) * 16 :][:size]
            assert (own, payload_check) == (key, digest(payload))
            assert check == digest(note, digest(content[at + 8 : at + 48]))
            records[key ^ int(label["key"][:16], 16)] = stamp, note, payload
    return label, records


def small_arrays():
    images = (np.arange(4 * 12 * 10 * 3) * 7 % 251).astype(np.uint8).reshape(4, 12, 10, 3)
    return stoker.Images(images, transform=T.Compose([T.Resize((5, 4)), T.ToTensor()]))


@resized_as_stored
def test_a_stored_cache_opens_whole(tmp_path):
    (stored,) = STORED.glob("*.cache")
    shutil.copy(stored, tmp_path)
    assert hits(stoker.DataLoader(small_arrays(), cache_dir=tmp_path)) == 4
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [stored.read_bytes()]


def test_a_files_record_has_the_documented_key_stamp_and_note(photo_root, tmp_path):
    path = photo_root / "cat" / "00.jpg"
    dataset = support.files([path], T.Compose([T.Resize((5, 7)), T.PILToTensor()]))
    list(stoker.DataLoader(dataset, cache_dir=tmp_path))
    label, records = read(*tmp_path.iterdir())
    facts = path.stat()
    stamp = struct.pack("<4Q", facts.st_size, facts.st_ino, facts.st_mtime_ns, facts.st_ctime_ns)
    note, pixels = struct.pack("<6i", 60, 190, 5, 7, 3, 3), dataset[0][0].numpy().tobytes()
    assert records == {digest(bytes(path)): (digest(stamp) | 1, note, pixels)}
    prefix = plan_of(stoker.DataLoader(dataset)).leaves[0].prefix
    assert label["key"] == key_of([1, "pixels", str(path.parent), describe_prefix(prefix)])


KEYS = [
    ([], "77d681997546e34ecae3c1277e12fe07"),
    ([T.Resize(256), T.CenterCrop(224), T.ToTensor()], "50e03208d5a0686c542e39cf7375b66d"),
    (
        [T.Resize((9, 8), T.InterpolationMode.BICUBIC), T.Grayscale(), T.Pad(1, 7)],
        "acf25e42bd974bfe882c3395e817f9c7",
    ),
    (
        [v2.Grayscale(), v2.RGB(), v2.ToImage(), v2.Pad(2, padding_mode="edge")],
        "87f21bf6206c8eb67159982e16a5dee7",
    ),
]


@resized_as_stored
@pytest.mark.parametrize(("steps", "key"), KEYS)
def test_keys_stay_what_they_were(photo_root, monkeypatch, steps, key):
    monkeypatch.setattr("stoker.plan.leaf.decoders", lambda: ("13.0.0", "2.1.5", False))
    monkeypatch.setattr(
        "stoker.frontend.pillow.rounding.fuses_resizing", lambda interpolation: False
    )
    paths, transform = [photo_root / "cat" / "00.jpg"], T.Compose(steps)
    datasets = support.files(paths, transform), stoker.Images(paths, transform=transform)
    prefixes = [plan_of(stoker.DataLoader(dataset)).leaves[0].prefix for dataset in datasets]
    assert key_of([describe_prefix(prefix) for prefix in prefixes]) == key


def test_a_seek_index_has_the_bytes_that_it_had(tmp_path):
    path = STORED / "noise.jpg"
    dataset = support.files([path], T.PILToTensor())
    list(stoker.DataLoader(dataset, cache=False, cache_dir=tmp_path))
    label, records = read(*tmp_path.iterdir())
    assert label["key"] == key_of([1, "seek points", str(STORED)])
    index = (STORED / "noise.index").read_bytes()
    assert records == {digest(bytes(path)): (digest(path.read_bytes()), b"", index)}
