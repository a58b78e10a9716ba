"""torchvision's datasets of files, on miniature copies."""

import json

import pytest
import torch
from torchvision import datasets

import stoker
from stoker.runtime.counters import Counters
from tests import support
from tests.support import assert_native, assert_obeys_rule


def write_pictures(folder, names):
    for seed, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        support.picture(50 + seed, 70, seed).save(folder / name)


def test_food101_is_native(tmp_path, train_transform):
    listing = {dish: [f"{dish}/{number}" for number in range(3)] for dish in ("soup", "pie")}
    write_pictures(tmp_path / "food-101/images", [f"{n}.jpg" for d in listing.values() for n in d])
    (tmp_path / "food-101/meta").mkdir()
    (tmp_path / "food-101/meta/train.json").write_text(json.dumps(listing))
    assert_native(stoker.DataLoader(datasets.Food101(tmp_path, transform=train_transform), 4, True))


def test_flowers102_is_native(photo_root, train_transform):
    files = sorted(photo_root.glob("*/*"))
    fields = {"_image_files": files, "_labels": list(range(20)), "transform": train_transform}
    dataset = support.without_files(
        datasets.Flowers102, loader=datasets.folder.default_loader, **fields
    )
    assert_native(stoker.DataLoader(dataset, 8, True))


@pytest.fixture
def pets(tmp_path):
    root, names = tmp_path / "oxford-iiit-pet", ["Tabby_1", "Tabby_2", "pug_1"]
    write_pictures(root / "images", [f"{name}.jpg" for name in names])
    write_pictures(root / "annotations/trimaps", [f"{name}.png" for name in names])
    lines = [f"{name} {1 + name.islower()} {1 + name.islower()} 1\n" for name in names]
    (root / "annotations/trainval.txt").write_text("".join(lines))
    return tmp_path


@pytest.mark.parametrize("types", ["category", "binary-category", ["category", "binary-category"]])
def test_pets_use_the_transform_that_they_were_built_with(pets, train_transform, types):
    dataset = datasets.OxfordIIITPet(pets, target_types=types, transform=train_transform)
    dataset.transform = None
    assert_native(stoker.DataLoader(dataset, 2))
    dataset = datasets.OxfordIIITPet(
        pets, target_types=types, transform=train_transform, target_transform=str
    )
    assert_native(stoker.DataLoader(dataset, 2))


@pytest.mark.parametrize(
    "options", [{"target_types": "segmentation"}, {"transforms": lambda *pair: pair}]
)
def test_pets_with_masks_or_joint_transforms_run_in_python(pets, options):
    loader = stoker.DataLoader(
        datasets.OxfordIIITPet(pets, **options), 2, collate_fn=lambda s: s[0][0]
    )
    assert assert_obeys_rule(loader) == Counters(python=3)


def celeba(root, types, transform):
    names = [f"{number}.jpg" for number in range(6)]
    write_pictures(root / "celeba/img_align_celeba", names)
    widths = {"attr": 40, "identity": 1, "bbox": 4, "landmarks_align": 10}
    tables = {name: torch.randint(99, (6, width)) for name, width in widths.items()}
    return support.without_files(
        datasets.CelebA,
        root=str(root),
        filename=names,
        target_type=types,
        transform=transform,
        **tables,
    )


@pytest.mark.parametrize("types", [["attr"], ["identity"], ["bbox", "identity", "landmarks"]])
def test_celeba_is_native_with_any_target_types(tmp_path, train_transform, types):
    assert_native(stoker.DataLoader(celeba(tmp_path, types, train_transform), 4, True))


def test_celeba_does_not_convert_a_grey_file(tmp_path, train_transform):
    del train_transform.transforms[-1]
    dataset = celeba(tmp_path, ["attr"], train_transform)
    support.picture(40, 40).convert("L").save(tmp_path / "celeba/img_align_celeba/2.jpg")
    support.picture(40, 40).convert("P").save(tmp_path / "celeba/img_align_celeba/4.jpg", "PNG")
    assert assert_obeys_rule(stoker.DataLoader(dataset)) == Counters(core=4, python=2)
