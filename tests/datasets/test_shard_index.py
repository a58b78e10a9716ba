"""The stored index of a shard."""

import os
from pathlib import Path

import pytest

from stoker import Images
from stoker.datasets.shards import index
from stoker.datasets.shards.contents import contents_of
from stoker.storage.tar import Tar
from tests.support import settle
from tests.tars import photo, write_shards, write_tar

FIXTURE = Path(__file__).parent / "shard-index-1"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    return tmp_path / "home/stoker/shards"


@pytest.fixture
def scans(monkeypatch):
    tars = []
    monkeypatch.setattr(index, "contents_of", lambda tar: tars.append(tar) or contents_of(tar))
    return tars


@pytest.fixture
def pattern(tmp_path):
    (tmp_path / "data").mkdir()
    return write_shards(tmp_path / "data", 2, 3)


def described(dataset):
    return [dataset._pixels.read(n) for n in range(len(dataset))], dataset.targets.tolist()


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
    scanned = contents_of(Tar("a.tar", len(shard), lambda span: shard[span.start : span.stop]))
    assert index.to_bytes(scanned, "state") == stored
