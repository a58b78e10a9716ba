"""Pipelines of other libraries give right results, and their Pillow calls run natively."""

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils import data
from torchvision import datasets, tv_tensors
from torchvision.ops import masks_to_boxes
from torchvision.transforms import v2

import stoker
from tests.internals import counters_of
from tests.support import (
    REAL_DATA,
    assert_native,
    assert_obeys_rule,
    assert_same,
    exif_with,
    jpeg_bytes,
    needs_real_data,
    picture,
)


class Coco(data.Dataset):
    def __init__(self, transform, make):
        self.masks = sorted((REAL_DATA / "coco" / "masks").iterdir())[:12]
        self.transform, self.make = transform, make

    def __len__(self):
        return len(self.masks)

    def __getitem__(self, index):
        image = Image.open(REAL_DATA / "coco" / "images" / f"{self.masks[index].stem}.jpg")
        return self.make(
            self.transform, image.convert("RGB"), np.array(Image.open(self.masks[index]))
        )


def assert_right_with_any_workers(dataset, **options):
    loaders = [
        stoker.DataLoader(dataset, 4, True, seed=1, num_workers=n, **options) for n in (0, 2)
    ]
    assert_same(*map(list, loaders))
    return [assert_obeys_rule(loader) for loader in loaders]


@needs_real_data
def test_segmentation_with_tv_tensors_is_recorded():
    steps = [v2.RandomResizedCrop(64), v2.RandomHorizontalFlip(), v2.ColorJitter(0.3), v2.ToImage()]
    dataset = Coco(v2.Compose(steps), lambda t, image, mask: t(image, tv_tensors.Mask(mask)))
    for counters in assert_right_with_any_workers(dataset):
        assert counters.recorded["open"] == 2 * len(dataset)


@needs_real_data
def test_detection_with_tv_tensors_is_recorded():
    def make(transform, image, mask):
        mask = torch.from_numpy(np.atleast_3d(mask)[..., 0])
        boxes = masks_to_boxes(mask == mask.unique()[:, None, None])
        boxes = tv_tensors.BoundingBoxes(boxes, format="XYXY", canvas_size=mask.shape)
        return transform({"image": image, "boxes": boxes, "labels": mask.unique()})

    steps = [v2.ToImage(), v2.RandomIoUCrop(), v2.Resize(80), v2.SanitizeBoundingBoxes()]
    dataset = Coco(v2.Compose(steps), make)
    for counters in assert_right_with_any_workers(dataset, collate_fn=list):
        assert counters.recorded["v2.resize"] == len(dataset)


@needs_real_data
def test_albumentations_is_reseeded_for_each_sample():
    import albumentations as A
    from albumentations.pytorch import ToTensorV2

    def pipeline(seed):
        steps = [A.RandomResizedCrop((64, 64)), A.OneOf([A.GaussNoise(), A.ColorJitter()], p=0.9)]
        return A.Compose([*steps, A.HorizontalFlip(), ToTensorV2()], seed=seed)

    def make(pipelines, image, mask):
        return [each(image=np.array(image), mask=mask) for each in pipelines]

    dataset = Coco([pipeline(5), pipeline(6)], make)
    before = dataset.transform[0].py_random.getstate()
    assert_right_with_any_workers(dataset)
    assert dataset.transform[0].py_random.getstate() == before
    first, second = stoker.DataLoader(dataset, 2, sampler=[0, 0]).peek()
    assert not torch.equal(first["mask"][0], first["mask"][1])
    assert not torch.equal(first["image"], second["image"])


@pytest.mark.parametrize("recipe", ["rand-m9-mstd0.5-inc1", "augmix-m5-w3", "original", "3a", None])
def test_timms_training_recipes_are_recorded(photo_root, recipe):
    from timm.data import create_transform

    steps = create_transform(
        72,
        is_training=True,
        auto_augment=recipe,
        interpolation="random",
        re_prob=0.5,
        re_mode="pixel",
    )
    for counters in assert_right_with_any_workers(datasets.ImageFolder(photo_root, steps)):
        assert (counters.recorded["resize"], counters.recorded["normalize"]) == (20, 20)
        assert not counters.forced


@pytest.mark.parametrize("is_training", [False, True])
def test_timms_own_dataset_is_recorded_under_its_own_collation(photo_root, is_training):
    from timm.data import ImageDataset, create_transform
    from timm.data.loader import fast_collate

    steps = create_transform(72, is_training=is_training, use_prefetcher=True)
    dataset = ImageDataset(str(photo_root), transform=steps)
    for counters in assert_right_with_any_workers(dataset, collate_fn=fast_collate):
        assert (counters.recorded["open"], counters.recorded["pil_to_tensor"]) == (20, 20)
        assert not counters.forced


@pytest.mark.parametrize("use_prefetcher", [False, True])
def test_timms_evaluation_steps_are_all_known(photo_root, use_prefetcher, monkeypatch):
    from timm.data import create_transform

    steps = create_transform(64, use_prefetcher=use_prefetcher)
    assert_native(stoker.DataLoader(datasets.ImageFolder(photo_root, steps), 4))
    kind = type(steps.transforms[2])
    original = kind.__call__
    monkeypatch.setattr(kind, "__call__", lambda step, image: original(step, image).flip(0))
    loader = stoker.DataLoader(datasets.ImageFolder(photo_root, steps), 4)
    assert not loader.explain().native
    assert_obeys_rule(loader)


@pytest.fixture
def hugging_face(photo_root):
    import datasets as hf

    paths = [str(path) for path in sorted(photo_root.glob("*/*"))]
    return hf.Dataset.from_dict({"image": paths, "label": range(20)}).cast_column(
        "image", hf.Image()
    )


def test_a_hugging_face_dataset_fetches_whole_batches_under_the_batchs_seed(
    hugging_face, train_transform
):
    dataset = hugging_face.with_transform(
        lambda rows: {
            "pixels": [train_transform(image) for image in rows["image"]],
            "label": rows["label"],
        }
    )
    loaders = [stoker.DataLoader(dataset, 4, True, seed=1, num_workers=n) for n in (0, 2)]
    expected = []
    for draws in loaders[0].schedule():
        with stoker.seeded(draws.seed):
            expected.append(loaders[0].collate_fn([dataset[index] for index, _ in draws]))
    for loader in loaders:
        assert_same(list(loader), expected)
        counters = counters_of(loader)
        assert (counters.recorded["ToTensor+Normalize"], counters.own_decoder) == (20, 20)
        assert not counters.forced


def test_hugging_face_images_stay_deferred_when_exif_turns_them():
    import datasets as hf

    def encode(orientation):
        exif = exif_with(orientation)
        return {"bytes": jpeg_bytes(picture(40, 60, orientation), exif=exif), "path": None}

    table = hf.Dataset.from_dict({"image": list(map(encode, range(1, 9)))})
    dataset = table.cast_column("image", hf.Image()).with_transform(
        lambda rows: {"pixels": [np.array(image.resize((9, 9))) for image in rows["image"]]}
    )
    counters = assert_obeys_rule(stoker.DataLoader(dataset, 4))
    assert (counters.recorded["transpose"], counters.own_decoder, counters.forced) == (7, 8, {})


@pytest.mark.parametrize(
    ("name", "call"),
    [("ViTImageProcessor", "transformers.preprocess"), ("ViTImageProcessorPil", "resize")],
)
def test_the_image_processors_of_transformers_are_recorded(hugging_face, name, call):
    import transformers

    processor = getattr(transformers, name)(size={"height": 32, "width": 32})
    dataset = hugging_face.with_transform(
        lambda rows: processor([x.convert("RGB") for x in rows["image"]], return_tensors="pt")
    )
    loader = stoker.DataLoader(dataset, 4)
    assert_same(list(loader), list(data.DataLoader(dataset, 4)))
    counters = counters_of(loader)
    assert counters.recorded[call] >= 20
    assert (counters.own_decoder, counters.forced) == (20, {})


def test_a_hugging_face_stream_shards_itself_over_workers(hugging_face):
    stream = (
        hugging_face.remove_columns("image").to_iterable_dataset(num_shards=4).with_format("torch")
    )
    labels = torch.cat([batch["label"] for batch in stoker.DataLoader(stream, 3, num_workers=2)])
    assert sorted(labels.tolist()) == list(range(20))
