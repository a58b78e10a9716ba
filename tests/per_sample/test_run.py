"""Which back end makes which step, and how they hand over to each other."""

import random

import numpy as np
import pytest
import torch
from torchvision import transforms as v1
from torchvision.transforms import v2

import stoker
from stoker.errors import StokerWarning
from stoker.per_sample.segments import Backend
from tests.internals import forget_verified_steps
from tests.messages import naming
from tests.per_sample import oracle
from tests.support import MEAN_AND_STD

CROP_AND_FLIP = [v2.RandomCrop(28, padding=4), v2.RandomHorizontalFlip()]
TO_FLOATS = [v2.ToDtype(torch.float32, scale=True), v2.Normalize(*MEAN_AND_STD)]


def count_steps(steps, images, as_on_device=False):
    """Requires an exact result, and returns how many steps an image each back end made."""
    transform = v1.Compose(steps)
    ours, run = oracle.run(transform, images, as_on_device)
    oracle.assert_equal(ours, oracle.by_the_rule(transform, images))
    return {backend: steps / len(images) for backend, steps in run.counts.items()}


def add_noise(image):
    return image + torch.randn(3, 1, 1) + random.gauss(0, 1) + np.random.normal()


def test_the_core_makes_the_cifar_recipe(kernels):
    assert count_steps([*CROP_AND_FLIP, *TO_FLOATS], oracle.batch()) == {Backend.CORE: 4}


def test_the_core_resumes_after_a_step_that_torchvision_makes():
    steps = [*CROP_AND_FLIP, v2.GaussianBlur(3), v2.RandomVerticalFlip(), *TO_FLOATS]
    assert count_steps(steps, oracle.batch()) == {Backend.CORE: 5, Backend.EXACT: 1}


def test_the_core_makes_a_detour_through_pillow():
    steps = [v1.ToPILImage(), v1.RandomRotation(30), v1.ColorJitter(0.4, 0.4), v1.ToTensor()]
    assert count_steps(steps, oracle.batch()) == {Backend.CORE: 4}


def test_torch_takes_over_where_an_image_is_too_large_for_the_cores_mean():
    images = oracle.batch(count=2, size=(260, 260))
    assert count_steps([v2.ColorJitter(contrast=0.5)], images) == {Backend.EXACT: 1}


@pytest.mark.parametrize("backend", [Backend.EXACT, Backend.DEVICE])
def test_known_steps_stay_batched_around_unknown_ones_that_draw_from_every_generator(backend):
    choice = v1.RandomChoice([v1.RandomVerticalFlip(), v1.RandomErasing(1, value="random")])
    weighted = v2.RandomChoice([v2.RandomVerticalFlip(), v2.RandomInvert()], [1, 2])
    steps = [choice, *CROP_AND_FLIP, add_noise, choice, weighted, add_noise, *CROP_AND_FLIP]
    images = oracle.batch(torch.float32)
    assert count_steps(steps, images, backend is Backend.DEVICE) == {backend: 7, None: 2}


def test_unknown_code_may_reseed_and_give_images_of_different_sizes_and_dtypes():
    def scramble(image):
        torch.default_generator.manual_seed(random.randrange(9))
        return image[:, : random.choice([25, 30])].to(random.choice([torch.uint8, torch.float64]))

    counts = count_steps([scramble, *CROP_AND_FLIP, *TO_FLOATS], oracle.batch(count=12))
    assert counts[None] == 1
    assert counts[Backend.CORE] + counts[Backend.EXACT] == 4


def test_steps_between_two_tensors_run_image_by_image():
    steps = [torch.Tensor.numpy, np.flipud, np.copy, torch.from_numpy, *CROP_AND_FLIP]
    assert count_steps(steps, oracle.batch()) == {None: 4, Backend.CORE: 2}


def test_a_container_with_an_unknown_member_runs_image_by_image():
    steps = [v2.RandomApply([v2.RandomInvert(), add_noise]), *CROP_AND_FLIP]
    assert count_steps(steps, oracle.batch(torch.float32)) == {None: 1, Backend.EXACT: 2}


def test_sixteen_bit_images_are_batched_from_their_conversion_on():
    steps = [v2.RandomVerticalFlip(), *TO_FLOATS, *CROP_AND_FLIP]
    assert count_steps(steps, oracle.batch(torch.int16)) == {None: 1, Backend.EXACT: 4}


def test_a_float_image_is_posterized_even_to_eight_bits():
    images = oracle.batch(torch.float32) * 0.9
    assert count_steps([v2.RandomPosterize(8, p=1)], images) == {Backend.EXACT: 1}


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32], ids=str)
def test_a_step_that_torchvision_has_changed_runs_image_by_image(monkeypatch, dtype):
    forget_verified_steps(monkeypatch)
    monkeypatch.setattr(v2.functional, "vertical_flip", v2.functional.horizontal_flip)
    steps = [v2.RandomCrop(20), v2.RandomVerticalFlip(), *TO_FLOATS]
    assert count_steps(steps, oracle.batch(dtype))[None] == 1
    with pytest.warns(StokerWarning, match=naming("RandomVerticalFlip", "differs")):
        stoker.PerSample(v2.Compose(steps))(oracle.batch(dtype))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32], ids=str)
@pytest.mark.parametrize(
    "step",
    [
        v2.ColorJitter(contrast=0.5),
        v2.RandomEqualize(),
        v2.Grayscale(),
        v2.GaussianBlur(5),
        v2.RandomRotation(30, fill=1),
        v2.RandomErasing(value="random"),
        v2.Resize(17, v2.InterpolationMode.LANCZOS),
    ],
    ids=lambda step: type(step).__name__,
)
def test_the_device_back_end_takes_images_that_differ_in_size_for_a_while(step, dtype):
    sizes = v2.RandomChoice([v2.Pad(3), v2.RandomCrop((22, 35)), v2.RandomVerticalFlip()])
    transform, images = v2.Compose([sizes, step, v2.CenterCrop(17)]), oracle.batch(dtype)
    try:
        expected = torch.stack(oracle.as_on_a_device(transform, images))
    except NotImplementedError:
        pytest.skip("this torch has no Lanczos filter")
    ours, run = oracle.run(transform, images, as_on_device=True)
    oracle.assert_within_allowance(ours, expected)
    assert set(run.counts) == {Backend.DEVICE}
