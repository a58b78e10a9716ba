"""Loaders over local shards."""

import io
import os
import pickle

import pytest
from PIL import UnidentifiedImageError
from torchvision import transforms

import stoker
from stoker import DataLoader, Images
from stoker.errors import StokerWarning
from tests.messages import naming
from tests.support import (
    assert_native,
    assert_obeys_rule,
    assert_same,
    exif_with,
    hits,
    picture,
    settle,
)
from tests.tars import photo, write_shards, write_tar


def encoded(kind, **options):
    file = io.BytesIO()
    picture(40, 56).save(file, kind, **options)
    return file.getvalue()


def test_shards_take_the_native_path_with_a_global_shuffle(tmp_path, train_transform):
    dataset = Images.from_tar(write_shards(tmp_path), transform=train_transform)
    loader = DataLoader(pickle.loads(pickle.dumps(dataset)), 8, shuffle=True, seed=0, cache=False)
    assert len({index // 8 for index, _ in next(iter(loader.schedule()))}) == 3
    assert_native(loader)
    assert_native(DataLoader(stoker.split(dataset, [0.5, 0.5])[1], 5, sampler=[3, 3, 0]))


def test_other_formats_and_orientations_are_as_in_files(tmp_path, train_transform):
    members = {"a.png": encoded("PNG"), "b.jpg": encoded("WEBP"), "c.tif": encoded("TIFF")}
    for orientation in range(1, 9):
        members[f"{orientation}.jpg"] = encoded("JPEG", exif=exif_with(orientation))
    for name, contents in members.items():
        (tmp_path / name).write_bytes(contents)
    shard = write_tar(tmp_path / "a.tar", members)
    for same in ({}, {"exif": False, "mode": "L"}):
        packed = Images.from_tar(shard, **same)
        assert_same(list(packed), list(Images([tmp_path / name for name in members], **same)))
    assert_native(DataLoader(Images.from_tar(shard, transform=train_transform), 4), by_pillow=2)


def test_pixels_are_cached_across_runs_until_the_shard_changes(tmp_path, train_transform):
    pattern = write_shards(tmp_path)

    def loader():
        dataset = Images.from_tar(pattern, transform=train_transform)
        return DataLoader(dataset, 8, cache_dir=tmp_path / "cache")

    first = loader()
    assert (hits(first), hits(first), hits(loader())) == (0, 24, 24)
    # The same header, and other pixels behind it.
    with open(tmp_path / "shard-00.tar", "r+b") as shard:
        shard.seek(512 + 30)
        shard.write(b"\x40")
    settle()
    assert hits(first) == 16


def test_seek_points_shorten_later_epochs(tmp_path, train_transform):
    pattern = write_shards(tmp_path, 2, 3, lambda n: photo(n, 400, 500))
    loader = DataLoader(Images.from_tar(pattern, transform=train_transform), 3, cache=False, seed=0)
    assert [assert_obeys_rule(loader).sought > 0 for _ in range(2)] == [False, True]


def test_workers_read_members(tmp_path):
    steps = transforms.Compose([transforms.RandomCrop(32), lambda image: image.rotate(5)])
    dataset = Images.from_tar(write_shards(tmp_path), transform=steps)
    assert assert_obeys_rule(DataLoader(dataset, 4, num_workers=2, collate_fn=list)).core == 24


@pytest.mark.parametrize(
    ("contents", "error"), [(b"<html>", UnidentifiedImageError), (photo(5)[:-400], OSError)]
)
def test_a_bad_member_is_named_or_skipped(tmp_path, train_transform, contents, error):
    pattern = write_shards(tmp_path, 2, 4, lambda n: contents if n == 5 else photo(n))
    dataset = Images.from_tar(pattern, transform=train_transform)
    with pytest.raises(error, match=r"shard-01\.tar:0005\.jpg \(sample 5\)"):
        list(DataLoader(dataset, 4))
    loader = DataLoader(dataset, 4, on_error="skip")
    with pytest.warns(StokerWarning, match="skipping"):
        assert [len(images) for images, _ in loader] == [4, 3]
    assert [skipped.path for skipped in loader.skipped] == [f"{tmp_path}/shard-01.tar:0005.jpg"]


@pytest.mark.parametrize("change", ["cut", "renamed"])
def test_a_shard_that_changed_never_gives_another_members_pixels(tmp_path, train_transform, change):
    shard = write_tar(tmp_path / "a.tar", {"a.jpg": photo(0), "b.jpg": photo(1)})
    settle()
    loader = DataLoader(Images.from_tar(shard, transform=train_transform), 2)
    assert_native(loader)
    if change == "cut":
        os.truncate(shard, 1024 + len(photo(0)) + 900)
    else:
        write_tar(shard, {"a.jpg": photo(0), "c.jpg": photo(1)})
    with pytest.raises(OSError, match=naming("a.tar:b.jpg", "no longer")):
        list(loader)
