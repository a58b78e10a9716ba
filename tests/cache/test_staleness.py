"""Whatever changes, the next epoch shows it."""

import os

import pytest
from PIL import Image, ImageFile
from torchvision import datasets
from torchvision import transforms as T

import stoker
from tests import support
from tests.internals import pixel_files_of
from tests.support import hits, settle


def filled(root, place, **options):
    dataset = datasets.ImageFolder(root, T.Compose([T.Resize((30, 30)), T.ToTensor()]))
    loader = stoker.DataLoader(dataset, 6, shuffle=True, **place, **options)
    list(loader)
    assert hits(loader) == len(dataset)
    return loader


def edit_keeping_size_and_date(path):
    before, content = path.stat(), bytearray(path.read_bytes())
    content[content.index(b"\xff\xdb") + 5] += 9  # The first quantisation step.
    with path.open("r+b") as file:
        file.write(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def replace(path):
    support.picture(33, 44, seed=99).save(new := path.with_name("new.png"))
    new.replace(path)


def link_elsewhere(path):
    path.unlink()
    path.symlink_to(path.with_name("02.jpg"))


@pytest.mark.parametrize("change", [edit_keeping_size_and_date, replace, link_elsewhere])
def test_a_changed_file_is_decoded_and_stored_again(own_photos, place, change):
    loader = filled(own_photos, place)
    before = loader.dataset[0][0]
    change(own_photos / "cat" / "00.jpg")
    settle()
    assert not loader.dataset[0][0].equal(before)
    assert [hits(loader), hits(loader)] == [19, 20]


def test_edits_within_one_tick_of_the_clock_are_noticed(tmp_path, place):
    path = tmp_path / "0.bmp"
    support.picture(8, 8).save(path)
    loader = stoker.DataLoader(support.files([path], T.ToTensor()), **place)
    for seed in range(40):
        support.picture(8, 8, seed).save(path)
        assert hits(loader) == 0


def test_a_deleted_file_raises_as_it_would_without_the_cache(own_photos, place):
    loader = filled(own_photos, place)
    (own_photos / "dog" / "01.jpg").unlink()
    with pytest.raises(FileNotFoundError, match=r"01\.jpg"):
        list(loader)


def test_reordered_samples_keep_their_own_pixels(own_photos, place):
    loader = filled(own_photos, place)
    samples = loader.dataset.samples
    samples[1:-1] = samples[-2:0:-1]
    assert hits(loader) == 20


def test_a_changed_transform_is_noticed(photo_root, place):
    loader = filled(photo_root, place)
    steps = loader.dataset.transform.transforms
    steps[0].interpolation = T.InterpolationMode.BICUBIC
    assert [hits(loader), hits(loader)] == [0, 20]
    steps.insert(1, T.RandomCrop(20))
    assert hits(loader) == 20
    steps.insert(0, T.RandomHorizontalFlip())
    assert [hits(loader), hits(loader)] == [0, 20]


def test_an_array_edited_in_place_is_noticed(place):
    dataset = support.cifar(T.Compose([T.Resize(16), T.ToTensor()]))
    loader = stoker.DataLoader(dataset, 8, **place)
    assert [hits(loader), hits(loader)] == [0, 24]
    dataset.data[5, 31, 31, 2] += 100
    assert [hits(loader), hits(loader)] == [23, 24]


def test_old_versions_do_not_clog_the_cache_for_good(place):
    dataset = support.cifar(T.Compose([T.Resize(24), T.ToTensor()]))
    loader = stoker.DataLoader(dataset, 8, cache="100kB", **place)
    for _ in range(6):
        dataset.data += 1
        assert hits(loader) == 0
    assert [hits(loader) for _ in range(3)][-1] == 24
    assert pixel_files_of(loader)[0].size <= 100_000


def test_pillows_limits_apply_to_stored_pictures(own_photos, place, monkeypatch):
    path = own_photos / "cat" / "00.jpg"
    path.write_bytes(path.read_bytes()[:-900])
    settle()
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    loader = filled(own_photos, place)
    with monkeypatch.context() as patch:
        patch.setattr(Image, "MAX_IMAGE_PIXELS", 1000)
        with pytest.raises(Image.DecompressionBombError):
            list(loader)
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", False)
    with pytest.raises(OSError, match="truncated"):
        list(loader)


def test_another_decoder_does_not_get_this_ones_pixels(photo_root, tmp_path, monkeypatch):
    loader = filled(photo_root, {"cache_dir": tmp_path})
    monkeypatch.setattr("stoker._core.jpeg_library", lambda: "9.9")
    assert hits(stoker.DataLoader(loader.dataset, cache_dir=tmp_path)) == 0
