"""`stoker.Images` on the native path."""

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import transforms as T

import stoker
from stoker.runtime.counters import Counters
from tests import support
from tests.core.outcomes import assert_behaves_as_dataset
from tests.internals import counters_of
from tests.messages import assert_names
from tests.support import (
    REAL_DATA,
    REAL_FORMATS,
    assert_native,
    assert_obeys_rule,
    needs_real_data,
    noise,
)

TARGETS = {
    "none": None,
    "ids": list(range(20)),
    "names": ["a", "b"] * 10,
    "multi-hot": [["a"], [], ["b", "a"], ["c"]] * 5,
    "numbers": np.linspace(0, 1, 20),
    "rows": np.arange(40).reshape(20, 2),
}


@pytest.mark.parametrize("targets", TARGETS)
@pytest.mark.parametrize("options", [{}, {"collate_fn": list}, {"batch_size": None}])
def test_files_with_any_targets_are_native(photo_root, train_transform, targets, options):
    dataset = stoker.Images(
        sorted(photo_root.glob("*/*")), TARGETS[targets], transform=train_transform
    )
    assert_native(stoker.DataLoader(dataset, **{"batch_size": 8} | options, shuffle=True))


@pytest.mark.parametrize("shape", [(20, 9, 11), (20, 9, 11, 3), (20, 3, 9, 11), (20, 9, 11, 1)])
@pytest.mark.parametrize("mode", [None, "L", "RGB"])
@pytest.mark.parametrize("transform", [None, T.Compose([T.RandomCrop(8, 2), T.ToTensor()])])
def test_arrays_in_any_layout_and_mode_are_native(shape, mode, transform):
    dataset = stoker.Images(noise(*shape), TARGETS["ids"], mode=mode, transform=transform)
    assert_native(stoker.DataLoader(dataset, 8, shuffle=True))


def test_arrays_give_the_batches_of_torchvisions_dataset():
    theirs = support.mnist(T.Compose([T.RandomCrop(28, 2), T.ToTensor(), T.Normalize(0.3, 0.4)]))
    ours = stoker.Images(theirs.data, theirs.targets, transform=theirs.transform)
    support.assert_same(*(list(stoker.DataLoader(d, 8, True, seed=1)) for d in (ours, theirs)))


def test_a_memory_mapped_array_is_native_in_spawned_workers(tmp_path):
    np.save(tmp_path / "images.npy", noise(20, 9, 11, 3))
    dataset = stoker.Images(
        np.load(tmp_path / "images.npy", mmap_mode="r"), TARGETS["ids"], target_transform=str
    )
    assert_native(stoker.DataLoader(dataset, 8, num_workers=1, multiprocessing_context="spawn"))


@pytest.mark.parametrize(
    "array", [np.ones((6, 9, 9), "f8") * 300, noise(6, 9, 9, 4), np.full((6, 9, 9), 40_000, "u2")]
)
def test_other_arrays_run_in_python_and_say_why(array):
    loader = stoker.DataLoader(stoker.Images(array), 4)
    assert_names(loader.explain(), "python", "channels", "uint8")
    assert assert_obeys_rule(loader) == Counters(python=6)


def test_parts_stay_native(photo_root, train_transform):
    dataset = stoker.Images.from_folder(photo_root, transform=train_transform)
    arrays = stoker.Images(noise(20, 9, 9), TARGETS["multi-hot"])
    parts = [*stoker.split(dataset, [0.6, 0.4]), *stoker.split_by_class(dataset).values()]
    for part in (*parts, *stoker.split(arrays, [0.5, 0.5]), parts[0] + parts[1]):
        assert_native(stoker.DataLoader(part, 4, shuffle=True))


@pytest.mark.parametrize("orientation", range(10))
@pytest.mark.parametrize("exif", [True, False])
@pytest.mark.parametrize("endian", "<>")
def test_every_orientation_is_native(tmp_path, orientation, exif, endian):
    tags = Image.Exif()
    tags.endian = endian
    tags.update({0x010F: "maker", 0x0112: orientation})
    support.picture(45, 70).save(tmp_path / "photo.jpg", exif=tags)
    for transform in (None, T.RandomCrop(30), T.RandomResizedCrop(20)):
        dataset = stoker.Images([tmp_path / "photo.jpg"] * 4, transform=transform, exif=exif)
        assert_native(stoker.DataLoader(dataset, 4, collate_fn=list))


def test_an_orientation_in_xmp_is_followed_also_in_a_damaged_file(tmp_path):
    xmp = b'<x:xmpmeta tiff:Orientation="3"/>'
    whole = support.jpeg_bytes(support.picture(45, 70), xmp=xmp)
    (tmp_path / "0.jpg").write_bytes(whole)
    (tmp_path / "1.jpg").write_bytes(whole[:-600] + b"\xff\xd9")
    dataset = stoker.Images(sorted(tmp_path.iterdir()))
    turned = not torch.equal(dataset[0], stoker.Images([tmp_path / "0.jpg"], exif=False)[0])
    # Pillow 11.0 does not look for it there, and an upright damaged file needs only its decoder.
    assert turned or support.PILLOW < 12
    expected = Counters(core=1, python=1) if turned else Counters(core=1, pillow=1)
    assert assert_obeys_rule(stoker.DataLoader(dataset, 2)) == expected


@needs_real_data
@pytest.mark.parametrize("mode", [None, "L"])
@pytest.mark.parametrize("exif", [True, False])
def test_every_format_gives_the_datasets_pixels_or_its_error(mode, exif):
    transform = T.Compose([T.RandomResizedCrop(20), T.PILToTensor()])
    loader = stoker.DataLoader(
        stoker.Images(REAL_FORMATS, transform=transform, mode=mode, exif=exif), seed=0
    )
    assert loader.explain().native
    assert_behaves_as_dataset(loader)
    assert counters_of(loader).python <= 3


@needs_real_data
def test_a_real_table_of_photos_is_native():
    transform = T.Compose([T.Resize((256, 256)), T.ToTensor()])
    dataset = stoker.Images.from_table(
        REAL_DATA / "coco/labels.csv", REAL_DATA / "coco/images", transform=transform
    )
    assert_native(stoker.DataLoader(dataset.where(is_valid=False), 32, shuffle=True))
