"""The rows of what the core reads, decodes and transforms."""

import tarfile

import fsspec
from torchvision import datasets, transforms

import stoker
from stoker.tools.profile.costs import Resource
from stoker.tools.profile.native_steps import split_fused_times
from tests.messages import assert_names
from tests.support import assert_obeys_rule, settle
from tests.tools.profile.helpers import SMALL, rows_of, steps_in


def test_native_steps_are_listed_in_order(photos):
    rows = rows_of(stoker.DataLoader(photos, 4, cache=False))
    steps = ["RandomResizedCrop(48x48)", "RandomHorizontalFlip", "ToTensor", "Normalize"]
    assert steps_in(rows, Resource.NATIVE) == ["read", "decode", *steps, "collate"]


def test_the_cache_is_measured_as_it_stands_and_left_so(photo_root):
    settle()
    loader = stoker.DataLoader(datasets.ImageFolder(photo_root, SMALL), 4)
    assert_names(loader.profile(), "cache", "0%", "samples")
    assert assert_obeys_rule(loader).cache_hits == 0
    assert steps_in(rows_of(loader), Resource.NATIVE) == ["cache", "ToTensor", "collate"]


def test_the_core_decodes_ahead_in_the_profile_where_it_does_in_a_pass(photo_root):
    dataset = datasets.ImageFolder(photo_root, transforms.Compose([lambda x: x, SMALL]))
    rows = rows_of(stoker.DataLoader(dataset, 2, threads=2))
    assert rows["decode"].resource is Resource.NATIVE
    assert "hand-over to Python" in rows
    assert "open" not in rows


def test_shards_and_urls_are_read_where_they_are(photo_root, tmp_path):
    with tarfile.open(tmp_path / "all.tar", "w") as shard:
        shard.add(photo_root, "photos")
    in_tar = stoker.Images.from_tar(tmp_path / "all.tar", transform=SMALL)
    assert rows_of(stoker.DataLoader(in_tar, 4))["read"].resource is Resource.NATIVE
    memory, root = fsspec.filesystem("memory"), f"memory://{tmp_path.name}"
    memory.put(str(photo_root), root, recursive=True)
    try:
        remote = stoker.Images.from_folder(root, transform=SMALL)
        loader = stoker.DataLoader(remote, 4, cache_dir=tmp_path / "cache")
        assert rows_of(loader)["read"].resource is Resource.FETCH
        list(loader)
        assert "read" not in rows_of(loader)
    finally:
        memory.rm(root, recursive=True)


def test_fused_steps_add_up_and_a_crop_shares_a_row_with_what_it_spares():
    names = list(enumerate(["Resize", "Crop", "Flip", "ToTensor"]))
    rows = [
        (c.name, c.seconds) for c in split_fused_times(names, [90, 80, 60, 75], 10, last_crop=1)
    ]
    assert rows == [("Resize + Crop", 50), ("Flip", 0), ("ToTensor", 15)]
