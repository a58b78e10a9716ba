"""The stored index of a shard."""

import os
import tarfile
from pathlib import Path

import numpy as np
import pytest

from stoker import Images, _core
from stoker.cache.keys import key_of
from stoker.datasets.columns import TextColumn
from stoker.datasets.folder import readable_extensions
from stoker.datasets.shards import index
from stoker.datasets.shards.contents import ShardContents, scan_shard
from stoker.io.sources.strings import PackedStrings
from stoker.io.tar import Tar
from tests.internals import pixels_of
from tests.messages import naming
from tests.support import settle
from tests.tars import link, npy, photo, write_shards, write_tar

FIXTURE = Path(__file__).parent / "shard-index-1"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    return tmp_path / "home/stoker/shards"


@pytest.fixture
def scans(monkeypatch):
    tars = []
    monkeypatch.setattr(index, "scan_shard", lambda tar: tars.append(tar) or scan_shard(tar))
    return tars


@pytest.fixture
def pattern(tmp_path):
    (tmp_path / "data").mkdir()
    return write_shards(tmp_path / "data", 2, 3)


def described(dataset):
    return [pixels_of(dataset).read(n) for n in range(len(dataset))], dataset.targets.tolist()


def test_a_shard_is_scanned_once_and_its_folder_is_left_alone(pattern, scans, home, tmp_path):
    assert described(Images.from_tar(pattern)) == described(Images.from_tar(pattern))
    assert len(scans) == len(os.listdir(home)) == len(os.listdir(tmp_path / "data")) == 2


def test_a_changed_shard_is_scanned_again_even_with_its_old_size_and_date(tmp_path, scans, home):
    for label in "12":
        shard = write_tar(tmp_path / "a.tar", {"a.jpg": photo(0), "a.cls": label})
        os.utime(shard, (0, 0))
        settle()
        assert Images.from_tar(shard).targets.tolist() == [int(label)]
    assert (len(scans), len(os.listdir(home))) == (2, 1)


@pytest.mark.parametrize(
    "damage",
    [
        lambda stored: b"",
        lambda stored: stored[:-1],
        lambda stored: stored[:-40] + b"?" + stored[-39:],
        lambda stored: stored[:8] + b"\2" + stored[9:],
        lambda stored: stored[:16] + b"\1" + stored[17:],
    ],
    ids=["empty", "cut short", "altered", "later version", "wrong length"],
)
def test_a_damaged_index_is_made_again(pattern, scans, home, damage):
    expected = described(Images.from_tar(pattern))
    path = next(home.iterdir())
    path.write_bytes(damage(path.read_bytes()))
    for _ in range(2):
        assert described(Images.from_tar(pattern)) == expected
    assert len(scans) == 3


@pytest.mark.needs("file modes")
def test_indexes_and_their_folders_are_private(pattern, scans, home, tmp_path):
    Images.from_tar(pattern)
    made = [tmp_path / "home", *(tmp_path / "home").rglob("*")]
    assert [path.stat().st_mode & 0o077 for path in made] == [0] * 5
    next(home.iterdir()).chmod(0o644)
    Images.from_tar(pattern)
    assert ([path.stat().st_mode & 0o077 for path in made], len(scans)) == ([0] * 5, 2)


def test_shards_open_where_no_index_can_be_written(pattern, tmp_path):
    (tmp_path / "home").write_text("a file is in the way")
    assert len(Images.from_tar(pattern)) == 6


def test_version_1_still_opens_and_is_what_is_written():
    stored, shard = (FIXTURE / "a.index").read_bytes(), (FIXTURE / "a.tar").read_bytes()
    contents = index.from_bytes(stored, "state")
    assert list(contents.names) == ["v1.0/é.jpg", "b.png"]
    assert [shard[at : at + size] for at, size, _ in contents.places.tolist()] == [b"one", b"two!"]
    assert {name: [column[0], column[1]] for name, column in contents.columns.items()} == {
        "folder": ["v1.0", ""],
        ".cls": ['"7"', ""],
        "field fold": ["", "3"],
        ".json": ["", '["x", "y"]'],
    }
    assert contents.left_out == {".md": 1}
    scanned = scan_shard(Tar("a.tar", len(shard), lambda span: shard[span.start : span.stop]))
    assert index.to_bytes(scanned, "state") == stored


def index_as_released(shard, images, labels=None, left_out=None):
    """Stores the index that 0.1.0 made: `images` maps names to numbers of the tar's files."""
    settle()
    data = shard.read_bytes()
    files = list(Tar("", len(data), lambda span: data[span.start : span.stop]).files())
    cells = {"folder": [""] * len(images)} | ({".cls": labels} if labels else {})
    contents = ShardContents(
        PackedStrings.of(images),
        np.array([files[number][2:] for number in images.values()], np.uint64),
        {
            name: TextColumn(name, PackedStrings.of(["", *own]), np.arange(len(own)) + 1)
            for name, own in cells.items()
        },
        left_out or {},
    )
    state = key_of([_core.stamp(str(shard)), sorted(readable_extensions())])
    index.folder().mkdir(parents=True)
    (index.folder() / f"{key_of([1, str(shard)])}.index").write_bytes(
        index.to_bytes(contents, state)
    )


def test_a_released_index_that_is_still_right_spares_the_scan(tmp_path, scans):
    shard = write_tar(
        tmp_path / "a.tar", {"0.jpg": b"a", "0.cls": "4", "1.jpg": b"b", "1.cls": "2"}
    )
    index_as_released(shard, {"0.jpg": 0, "1.jpg": 2}, ['"4"', '"2"'])
    assert (described(Images.from_tar(shard)), scans) == (([b"a", b"b"], [4, 2]), [])


@pytest.mark.filterwarnings("ignore::stoker.errors.StokerWarning")
@pytest.mark.parametrize(
    ("members", "released", "expected"),
    [
        ({"0.jpg": b"a", "0.label.npy": npy(3)}, [{"0.jpg": 0}], ([b"a"], [3])),
        (
            {"0.jpg": b"a", "0.cls": npy(3)},
            [{"0.jpg": 0}, None, {"unreadable .cls": 1}],
            ([b"a"], [3]),
        ),
        (
            {"0.depth.png": b"d", "0.rgb.png": b"a", "0.cls": "3"},
            [{"0.depth.png": 0}, ['"3"'], {"further image of a sample": 1}],
            ([b"a"], [3]),
        ),
        (
            [
                ("0.jpg", b"a"),
                ("1.jpg", link(tarfile.LNKTYPE, "0.jpg")),
                ("0.jpg", b"b"),
                ("0.cls", "0"),
                ("1.cls", "1"),
            ],
            [{"1.jpg": 1, "0.jpg": 1}, ['"1"', '"0"']],
            ([b"a", b"b"], [1, 0]),
        ),
    ],
    ids=["array label", "array in .cls", "depth for a photo", "hard link"],
)
def test_a_released_index_that_is_wrong_is_replaced(
    tmp_path, scans, home, members, released, expected
):
    shard = write_tar(tmp_path / "a.tar", members)
    index_as_released(shard, *released)
    assert [described(Images.from_tar(shard)) for _ in range(2)] == [expected] * 2
    assert len(scans) == len(os.listdir(home)) == 1


def test_a_released_index_does_not_keep_raw_bytes_as_names(tmp_path):
    shard = write_tar(tmp_path / "a.tar", {"0.jpg": b"a", "0.cls": b"\5"})
    index_as_released(shard, {"0.jpg": 0}, [r'"\u0005"'])
    with pytest.raises(ValueError, match=naming("a.tar:0.jpg", "not a line")):
        Images.from_tar(shard)
