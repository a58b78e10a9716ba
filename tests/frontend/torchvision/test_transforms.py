import random

import numpy as np
import pytest
import torch
from PIL import ImageOps
from torch import nn
from torchvision import models, tv_tensors
from torchvision import transforms as v1
from torchvision.transforms import v2

import stoker
from stoker.frontend.datasets import lower
from stoker.runtime.counters import Counters
from tests import support
from tests.internals import plan_of
from tests.messages import places_of
from tests.support import MEAN_AND_STD, assert_native, assert_obeys_rule, cifar, mnist

pytestmark = pytest.mark.filterwarnings("ignore:The transform `ToTensor")


@pytest.mark.parametrize(("margin", "offset"), [(1, 0), (3, 2), (5, 2), (7, 4)])
def test_center_crop_rounds_half_to_even(margin, offset):
    dataset = mnist(v1.Compose([v1.CenterCrop(28 - margin), v1.PILToTensor()]))
    loader = stoker.DataLoader(dataset, 4)
    assert_native(loader)
    assert torch.equal(loader.peek()[0][:, 0, 0, 0], dataset.data[:4, offset, offset])


def test_nested_containers_of_both_versions_are_native(photos):
    inner = nn.Sequential(v2.RandomResizedCrop(20), nn.Sequential(v1.RandomVerticalFlip()))
    last = v2.Compose([v2.ToImage(), nn.Sequential(v2.ToDtype(torch.float32, scale=True))])
    photos.transform = v1.Compose([v2.Compose([inner]), v1.Compose([]), last])
    assert_native(stoker.DataLoader(photos, 8))


def test_three_means_broadcast_over_one_channel_as_v2_does():
    transform = v2.Compose(
        [v2.ToImage(), v2.ToDtype(torch.float32, True), v2.Normalize(*MEAN_AND_STD)]
    )
    assert_native(stoker.DataLoader(mnist(transform), 8))


def test_a_lambda_keeps_the_native_steps_before_it_and_continues_their_draws(photos):
    def add_noise(image):
        return image + torch.randn_like(image) + random.random() + np.random.rand()

    photos.transform.transforms[3:3] = [v1.Lambda(add_noise), v1.RandomVerticalFlip()]
    for workers in (0, 2):
        loader = stoker.DataLoader(photos, 8, shuffle=True, num_workers=workers)
        assert assert_obeys_rule(loader) == Counters(core=20)
        assert not loader.explain().native
    assert places_of(loader) == {
        "ImageFolder (20 files)": "native",
        "RandomResizedCrop(48x48)": "native",
        "RandomHorizontalFlip": "native",
        "ToTensor": "native",
        "Lambda(add_noise)": "python",
        "RandomVerticalFlip": "python",
        "Normalize": "python",
    }


def test_python_steps_see_the_strides_that_they_would_see(photos):
    steps = [v2.ToImage(), v2.ToDtype(torch.float32), v2.RandomCrop(40)]
    photos.transform = v1.Compose([*steps, lambda x: torch.randn_like(x) + x.mean()])
    assert assert_obeys_rule(stoker.DataLoader(photos, 8)) == Counters(core=20)


@pytest.mark.parametrize("suffix", ["jpg", "png"])
@pytest.mark.parametrize("first", [v1.Resize((30, 20)), v1.Pad(2), v1.Grayscale(), v1.Grayscale(3)])
def test_python_steps_see_the_metadata_that_they_would_see(tmp_path, suffix, first):
    support.picture(40, 50).save(tmp_path / f"turned.{suffix}", exif=support.exif_with(6))
    transform = v1.Compose([first, ImageOps.exif_transpose, v1.ToTensor()])
    dataset = support.files(tmp_path.iterdir(), transform)
    assert assert_obeys_rule(stoker.DataLoader(dataset)).python == 0


@pytest.mark.parametrize("workers", [0, 2])
def test_collate_fn_and_target_transform_leave_the_pixels_native(photos, workers):
    photos.target_transform = lambda label: {"label": label, "noise": torch.rand(2)}
    assert_native(stoker.DataLoader(photos, 8, num_workers=workers))
    assert_native(stoker.DataLoader(photos, 8, num_workers=workers, collate_fn=list))


def test_collate_fn_draws_from_a_seed_of_its_batch(photos):
    def run(**options):
        return list(
            stoker.DataLoader(photos, 8, seed=1, collate_fn=lambda _: torch.rand(1), **options)
        )

    support.assert_same(run(), run(num_workers=2))
    assert len(torch.cat(run()).unique()) == 3


def test_torchs_collate_function_counts_as_the_default(photos):
    loader = stoker.DataLoader(
        photos, 8, num_workers=2, collate_fn=torch.utils.data.default_collate
    )
    assert plan_of(loader).workers == 0
    assert "No worker" in str(loader.explain())
    assert_native(loader)


def test_tv_tensors_keep_their_class_where_torch_would_keep_it():
    loader = stoker.DataLoader(cifar(v2.ToImage()), 8)
    with tv_tensors.set_return_type("TVTensor"):
        assert_native(loader)
        assert type(loader.peek()[0]) is tv_tensors.Image
    assert type(loader.peek()[0]) is torch.Tensor


class Subclass(v1.CenterCrop):
    def forward(self, image):
        return super().forward(image).rotate(180)


def hooked():
    crop = v1.CenterCrop(9)
    crop.register_forward_hook(lambda module, inputs, output: output.rotate(90))
    return crop


def with_own_forward():
    crop = v1.CenterCrop(9)
    crop.forward = lambda image: image.resize((3, 3))
    return crop


@pytest.mark.parametrize(
    ("steps", "reason"),
    [
        ([Subclass(9), v1.ToTensor()], "unknown code"),
        ([hooked(), v1.ToTensor()], "hooks"),
        ([with_own_forward(), v1.ToTensor()], "its forward"),
        ([v1.RandomPerspective(), v1.ToTensor()], "no native form"),
    ],
)
def test_what_is_not_native_says_why_and_is_right(steps, reason):
    loader = stoker.DataLoader(cifar(v1.Compose(steps)), 8)
    assert not loader.explain().native
    assert reason in str(loader.explain())
    assert assert_obeys_rule(loader) == Counters(core=24)


def test_float64_as_the_default_dtype_is_followed(train_transform):
    with support.default_dtype(torch.float64):
        loader = stoker.DataLoader(cifar(train_transform), 8)
        assert_obeys_rule(loader)
        assert loader.peek()[0].dtype == torch.float64


@pytest.mark.parametrize(
    ("steps", "error"),
    [
        ([v1.Normalize(0.5, 0.5)], TypeError),
        ([v1.ToTensor(), v1.ToTensor()], TypeError),
        ([v1.ToTensor(), v1.Normalize((0, 0), (1, 1))], RuntimeError),
        ([v1.ToTensor(), v1.Normalize(0, 0)], ValueError),
        ([v1.RandomCrop(33), v1.ToTensor()], ValueError),
        ([v1.Resize(8, max_size=8), v1.ToTensor()], ValueError),
        ([v1.Pad(1, fill=(1, 2)), v1.ToTensor()], ValueError),
    ],
)
def test_a_wrong_pipeline_raises_torchvisions_own_error(steps, error):
    with pytest.raises(error, match="sample 0"):
        next(iter(stoker.DataLoader(cifar(v1.Compose(steps)), 8)))


@pytest.mark.parametrize(
    ("steps", "reason"),
    [
        ([v1.PILToTensor(), v1.ConvertImageDtype(torch.float16)], "torch.float16"),
        ([v1.ToTensor(), v1.Normalize(torch.rand(3, 32, 32), 1)], "plain number"),
        ([v1.ToTensor(), v1.Normalize(0.5, 0.3), v1.RandomCrop(32, 4)], "pad before normalising"),
        ([v1.ToTensor(), v1.RandomErasing(0.9, value="random"), v1.RandomVerticalFlip()], "noise"),
        ([v1.ToTensor(), v1.RandomErasing(1, value=0.3), v1.Normalize(0.5, 0.3)], "no 8-bit level"),
        ([v1.RandomApply([v1.Grayscale()]), v1.Grayscale(), v1.ToTensor()], "some samples only"),
    ],
)
@pytest.mark.parametrize("workers", [0, 2])
def test_known_steps_without_a_native_form_run_on_threads(steps, reason, workers):
    loader = stoker.DataLoader(cifar(v1.Compose(steps)), 8, num_workers=workers)
    assert reason in str(loader.explain())
    assert_native(loader)


def test_python_goes_on_from_the_draws_of_steps_on_threads():
    steps = [v1.RandomOrder([v1.RandomInvert(), v1.Pad(1)]), v1.ToTensor(), v1.ColorJitter(0.5)]
    dataset = cifar(v1.Compose([*steps, lambda x: x + torch.randn_like(x) + random.random()]))
    assert assert_obeys_rule(stoker.DataLoader(dataset, 8)) == Counters(core=24)


def test_native_steps_resume_after_a_blur(photos):
    blurs = v1.RandomApply([v1.GaussianBlur(5), v1.RandomEqualize(), v1.GaussianBlur(3)])
    photos.transform.transforms[1:1] = [blurs, v1.RandomSolarize(100)]
    loader = stoker.DataLoader(photos, 8, shuffle=True)
    assert_native(loader)
    assert places_of(loader)["RandomApply"] == "threads"
    assert places_of(loader)["RandomSolarize"] == places_of(loader)["Normalize"] == "native"


def test_the_contrast_of_a_large_tensor_is_torchs_own():
    transform = v2.Compose([v2.ToImage(), v2.ColorJitter(contrast=0.9, brightness=0.3)])
    assert_native(stoker.DataLoader(cifar(transform, count=4, size=(600, 700)), 2))


def test_unknown_code_inside_a_container_keeps_it_in_python():
    inner = v1.RandomApply([v1.Lambda(lambda image: image.rotate(90))])
    loader = stoker.DataLoader(cifar(v1.Compose([v1.Pad(1), inner, v1.ToTensor()])), 8)
    assert not loader.explain().native
    assert assert_obeys_rule(loader) == Counters(core=24)


def test_the_presets_of_all_classification_weights_are_native(photos):
    presets = {}
    for name in models.list_models(module=models):
        for weights in models.get_model_weights(name):
            preset = weights.transforms()
            presets[preset.interpolation, preset.crop_size[0] == preset.resize_size[0]] = preset
            photos.transform = preset
            assert lower(photos).leaves[0].lowered, weights
    for preset in presets.values():
        photos.transform = preset
        assert_native(stoker.DataLoader(photos, 10))
