"""after-normalize and train-val-mismatch."""

import re

import albumentations as A
import cv2
import pytest
import torch
from torch.utils.data import TensorDataset
from torchvision import transforms as T
from torchvision.transforms import v2
from torchvision.transforms.functional import adjust_gamma, normalize

import stoker
from tests.support import MEAN_AND_STD, noise
from tests.tools.doctor.helpers import (
    AUGMENT,
    BY_LEVELS,
    NORMALISE,
    PLAIN,
    UNSCALED,
    Arrays,
    Files,
    HandWritten,
    assert_passes,
    finding,
    pictures,
    run_fix,
    saved,
    tensors,
    why_unchecked,
)

UNIT, PICTURES = tensors(), pictures()
MEAN, STD = map(torch.tensor, MEAN_AND_STD)
JITTER, HALVES = T.ColorJitter(0.4, 0.4, 0.4), T.Normalize(0.5, 0.5)
V2 = v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32, True), v2.Normalize(*MEAN_AND_STD)])
UNDO = T.Normalize(-MEAN / STD, 1 / STD)


def steps(*transforms, images=None):
    return Arrays(T.Compose(transforms), images)


def albumented(*transforms):
    return HandWritten(lambda index: A.Compose(list(transforms))(image=PICTURES[index]))


@pytest.mark.parametrize(
    ("train", "evidence"),
    [
        (steps(PLAIN, JITTER), "adjust_"),
        (steps(V2, v2.RandomApply([v2.Compose([v2.ColorJitter(hue=0.1)])], 0.3)), "adjust_hue"),
        (steps(PLAIN, v2.RandomHorizontalFlip(), v2.RandomSolarize(0.5)), "solarize"),
        (steps(PLAIN, T.ToPILImage(), JITTER, T.ToTensor()), "to_pil_image"),
        (
            HandWritten(lambda i: {"x": adjust_gamma(normalize(UNIT[i], MEAN, STD), 2)}),
            "adjust_gamma",
        ),
        (steps(PLAIN, NORMALISE), "Normalize(mean=[0.485, 0.456, 0.406]"),
        (steps(V2, HALVES, images=noise(16, 16, 16, 3)), "twice"),
        (stoker.Images(PICTURES, transform=T.Compose([PLAIN, JITTER])), "adjust_"),
        (stoker.DataLoader(Arrays(), 4, batch_transform=lambda b: NORMALISE(b[0])), "twice"),
        (albumented(A.Normalize(), A.RandomBrightnessContrast(p=1)), "RandomBrightnessContrast"),
    ],
    ids=["v1", "v2", "flipped", "PIL", "functions", "twice", "noise", "Images", "batch", "A"],
)
def test_a_step_on_what_normalize_returned_is_an_error(train, evidence):
    assert evidence in finding("after-normalize", train)


@pytest.mark.parametrize(
    "train",
    [
        HandWritten(lambda i: JITTER(UNIT[i] * 4 - 2)),
        HandWritten(lambda i: NORMALISE(TensorDataset(UNIT * 4 - 2)[i][0])),
        steps(PLAIN, lambda image: (image * 1.1).clamp(0, 1)),
        steps(V2, v2.GaussianNoise()),
    ],
    ids=["inline", "stored", "own clamp", "clipped noise"],
)
def test_values_that_only_look_normalised_are_a_warning(train):
    assert "train_loader.dataset[" in finding("after-normalize", train, None, "warning")


@pytest.mark.parametrize("late", [JITTER, NORMALISE], ids=["colour", "twice"])
def test_the_advice_keeps_the_values_below_the_mean(late):
    names = vars(T) | {"colour_steps": [JITTER], "mean": MEAN, "std": STD}
    mended = Arrays(run_fix("after-normalize", steps(PLAIN, late), **names)["transform"])
    assert_passes("after-normalize", mended)
    assert -2.2 < min(mended[index][0].min() for index in range(16)) < -1


def noisy(image):
    return image + torch.randn_like(image)


@pytest.mark.parametrize(
    "train",
    [
        steps(T.ToTensor(), T.Resize(40, T.InterpolationMode.BICUBIC), JITTER, NORMALISE),
        steps(PLAIN, T.RandomErasing(1, value="random"), T.GaussianBlur(3), T.RandomRotation(9)),
        steps(T.ToTensor(), T.Normalize(0, 1), JITTER, NORMALISE, T.Normalize(0, 1)),
        steps(PLAIN, UNDO, JITTER, HALVES),
        steps(PLAIN, T.Normalize(0, 1 / STD), T.Normalize(-MEAN, 1), T.ToPILImage(), PLAIN),
        steps(T.ToTensor(), T.Normalize(MEAN, 1), T.Normalize(0, STD)),
        steps(T.PILToTensor(), torch.Tensor.float, T.Normalize(0, 255), NORMALISE),
        steps(T.ToTensor(), lambda x: [NORMALISE(x), NORMALISE(noisy(x)), NORMALISE(JITTER(x))]),
        steps(T.ToTensor(), lambda x: [NORMALISE(x), NORMALISE((4 * x - 1.5).clamp(0, 1))]),
        steps(T.ToTensor(), lambda x: x * 2000 - 1000, T.Normalize(-100, 400)),
        albumented(A.ColorJitter(p=1), A.Normalize(), A.HorizontalFlip()),
    ],
    ids=[
        "overshoot",
        "no colour",
        "identity",
        "undone",
        "undone in two",
        "in two",
        "scaling",
        "noisy views",
        "own contrast",
        "hounsfield",
        "A",
    ],
)
def test_steps_in_a_sound_order_pass(train):
    assert_passes("after-normalize", train)


def test_without_such_steps_nothing_is_compared():
    assert "no Normalize" in why_unchecked("after-normalize", TensorDataset(UNIT))


def test_constants_taken_from_each_image_are_no_mismatch():
    def standardised(images):
        return HandWritten(
            lambda i: normalize(images[i], images[i].mean((1, 2)), images[i].std((1, 2)))
        )

    assert_passes("train-val-mismatch", standardised(UNIT), standardised(tensors(seed=1)))


def normalised(mean, std):
    return Arrays(T.Compose([T.ToTensor(), T.Normalize(mean, std)]), pictures(seed=1))


@pytest.mark.parametrize(
    ("val", "evidence"),
    [
        (Arrays(T.ToTensor()), ["val_loader", "float32", "0 to 1."]),
        (normalised([0.5], [0.5]), ["Normalize([0.5], [0.5])"]),
        (normalised(MEAN_AND_STD[0], (0.2023, 0.1994, 0.201)), ["0.2023"]),
        (Arrays(v2.Compose([*UNSCALED, NORMALISE])), [" to 1"]),
        (TensorDataset(UNIT * 2 - 1), ["-1 to 1"]),
        (TensorDataset(UNIT[:, :1]), ["3 channels"]),
    ],
    ids=["none", "halves", "other std", "unscaled", "inline", "grey"],
)
def test_another_scale_or_normalisation_for_validation_is_an_error(val, evidence):
    message = finding("train-val-mismatch", Arrays(AUGMENT), val)
    assert re.search(".*".join(map(re.escape, evidence)), message)


def test_opencv_beside_pillow_is_found_by_comparing_with_the_files(tmp_path):
    paths = saved(tmp_path, pictures(24))
    by_opencv = Files(paths, lambda path: cv2.imread(str(path)))
    assert "as BGR" in finding("train-val-mismatch", by_opencv, Files(paths))
    assert_passes("train-val-mismatch", by_opencv, by_opencv)


def test_swapped_channels_in_stored_tensors_are_found_by_their_averages():
    train, val = TensorDataset(tensors(32)), TensorDataset(tensors(32, seed=1).flip(1))
    assert "BGR" in finding("train-val-mismatch", train, val, "warning")


@pytest.mark.parametrize(
    "steps",
    [
        [T.RandomResizedCrop(8), PLAIN],
        [T.ColorJitter(0.8, 0.8, 0.8, 0.2), T.RandomGrayscale(0.2), PLAIN],
        [PLAIN, T.RandomErasing(1, value="random")],
        [*UNSCALED, BY_LEVELS],
        [T.ToTensor(), lambda image: (image - MEAN[:, None, None]) / STD[:, None, None]],
    ],
    ids=["crop size", "jitter", "erasing", "0-255 constants", "inline"],
)
def test_other_augmentation_or_spelling_is_no_mismatch(steps):
    assert_passes("train-val-mismatch", Arrays(T.Compose(steps)), Arrays(PLAIN, pictures(seed=1)))
