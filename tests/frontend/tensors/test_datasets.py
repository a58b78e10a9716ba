"""torchvision's datasets for segmentation and detection, with the usual recipes, run natively."""

import json

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import datasets, tv_tensors
from torchvision.transforms import v2

import stoker
from tests.support import MEAN_AND_STD, assert_obeys_rule, picture

COUNT = 6
BY_TYPE = {tv_tensors.Image: (123, 117, 104), tv_tensors.Mask: 255, "others": 0}
TYPES = {tv_tensors.Image: torch.float32, tv_tensors.Mask: torch.int64, "others": None}


def save_photo(path, number):
    path.parent.mkdir(parents=True, exist_ok=True)
    picture(90 + 3 * number, 120, number).save(path)


def save_mask(path, number, mode="L"):
    path.parent.mkdir(parents=True, exist_ok=True)
    ids = np.random.default_rng(number).integers(0, 21, (9, 12), np.uint8)
    mask = Image.fromarray(ids).resize((120, 90 + 3 * number), Image.Resampling.NEAREST)
    if mode == "P":
        mask.putpalette(bytes(range(255, -1, -1)) * 3)
    mask.save(path)


def voc(root, steps):
    folder = root / "VOCdevkit" / "VOC2012"
    for n in range(COUNT):
        save_photo(folder / "JPEGImages" / f"{n}.jpg", n)
        save_mask(folder / "SegmentationClass" / f"{n}.png", n, "P")
    (sets := folder / "ImageSets" / "Segmentation").mkdir(parents=True)
    (sets / "train.txt").write_text("".join(f"{n}\n" for n in range(COUNT)))
    return datasets.VOCSegmentation(root, transforms=steps)


def cityscapes(root, steps):
    for n in range(COUNT):
        save_photo(root / "leftImg8bit" / "train" / "ulm" / f"ulm_{n}_leftImg8bit.png", n)
        save_mask(root / "gtFine" / "train" / "ulm" / f"ulm_{n}_gtFine_labelIds.png", n)
    return datasets.Cityscapes(root, target_type="semantic", transforms=steps)


def pets(root, steps):
    folder = root / "oxford-iiit-pet"
    for n in range(COUNT):
        save_photo(folder / "images" / f"cat_{n}.jpg", n)
        save_mask(folder / "annotations" / "trimaps" / f"cat_{n}.png", n)
    rows = "".join(f"cat_{n} 1 1 1\n" for n in range(COUNT))
    (folder / "annotations" / "trainval.txt").write_text(rows)
    return datasets.OxfordIIITPet(root, target_types="segmentation", transforms=steps)


def coco(root, steps):
    pytest.importorskip("pycocotools")
    images, objects = [], []
    for n in range(COUNT):
        save_photo(root / f"{n}.jpg", n)
        images.append({"id": n, "file_name": f"{n}.jpg", "height": 90 + 3 * n, "width": 120})
        for k in range(1 + n % 4):
            x, y = 5 + 17 * k, 4 + 11 * k
            shape = {"bbox": [x, y, 50, 40], "segmentation": [[x, y, x + 50, y, x + 20, y + 40]]}
            objects.append({"id": len(objects), "image_id": n, "category_id": k, **shape})
    listing = {"images": images, "annotations": objects, "categories": []}
    (root / "objects.json").write_text(json.dumps(listing))
    return datasets.CocoDetection(root, root / "objects.json", transforms=steps)


def as_tuples(samples):
    return tuple(zip(*samples, strict=True))


def calls_in_a_pass(dataset, **options):
    loader = stoker.DataLoader(dataset, 3, True, seed=0, cache=False, **options)
    counters = assert_obeys_rule(loader, same_strides=True)
    assert not counters.forced
    return counters.recorded


@pytest.mark.parametrize("make", [voc, cityscapes, pets])
@pytest.mark.parametrize("converts_first", [True, False])
def test_segmentation_is_recorded(tmp_path, make, converts_first):
    fill = BY_TYPE if converts_first else {tv_tensors.Mask: 255, "others": 0}
    steps = [v2.RandomResize(64, 130), v2.RandomCrop((96, 70), pad_if_needed=True, fill=fill)]
    steps.insert(0 if converts_first else 2, v2.ToImage())
    steps += [v2.RandomHorizontalFlip(), v2.ToDtype(TYPES, True), v2.Normalize(*MEAN_AND_STD)]
    calls = calls_in_a_pass(
        datasets.wrap_dataset_for_transforms_v2(make(tmp_path, v2.Compose(steps)))
    )
    assert (calls["open"], calls["v2.to_dtype"], calls["v2.normalize"]) == (12, 12, COUNT)
    assert calls["v2.resize"] + calls.get("resize", 0) == 2 * COUNT


DETECTION = {
    "ssd": [v2.RandomPhotometricDistort(p=1), v2.RandomZoomOut(BY_TYPE, p=1), v2.RandomIoUCrop()],
    "large scale jitter": [v2.ScaleJitter((128, 128), (0.6, 2)), v2.RandomCrop(96, None, True)],
    "many scales": [v2.RandomShortestSize([70, 100, 130], 150)],
}
KERNEL_OF = {"ssd": "v2.pad", "large scale jitter": "v2.resize", "many scales": "v2.resize"}


@pytest.mark.parametrize(("recipe", "workers"), [*((name, 0) for name in DETECTION), ("ssd", 1)])
def test_detection_with_a_mask_for_each_object_is_recorded(tmp_path, recipe, workers):
    steps = [v2.ToImage(), *DETECTION[recipe], v2.RandomHorizontalFlip()]
    steps += [v2.SanitizeBoundingBoxes(), v2.ToDtype(torch.float32, True), v2.ToPureTensor()]
    dataset = datasets.wrap_dataset_for_transforms_v2(
        coco(tmp_path, v2.Compose(steps)), target_keys=("boxes", "labels", "masks", "image_id")
    )
    calls = calls_in_a_pass(dataset, collate_fn=as_tuples, num_workers=workers)
    assert (calls["open"], calls["v2.to_dtype"]) == (COUNT, COUNT)
    assert calls[KERNEL_OF[recipe]] == 2 * COUNT


def test_a_fixed_resize_of_a_tensor_is_cached(tmp_path):
    steps = v2.Compose([v2.ToImage(), v2.Resize((70, 80)), v2.RandomCrop(64), v2.ToDtype(TYPES)])
    loader = stoker.DataLoader(datasets.wrap_dataset_for_transforms_v2(voc(tmp_path, steps)), 3)
    assert_obeys_rule(loader)
    counters = assert_obeys_rule(loader)
    assert counters.cache_hits >= COUNT
    assert counters.own_decoder == 0
