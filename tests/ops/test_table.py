"""The one equality test that all transforms share, and the manual's table that it keeps true."""

import random
import re

import numpy as np
import pytest
import torch
from torchvision import datasets
from torchvision import transforms as v1
from torchvision.transforms import v2

import stoker
from stoker.frontend.torchvision.registry import RULES
from tests import support
from tests.messages import explained_steps
from tests.ops_table import ROWS

pytestmark = pytest.mark.filterwarnings("ignore:The transform `ToTensor")

INPUTS = {
    "pil": lambda t: [],
    "uint8": lambda t: [v2.ToImage() if t is v2 else v1.PILToTensor()],
    "float": lambda t: [v1.ToTensor()],
}
NEED_BYTES_IN_V1 = (
    "RandomPosterize",
    "RandomEqualize",
    "RandAugment",
    "TrivialAugmentWide",
    "AutoAugment",
)


def cases():
    for name, variants, *places in ROWS:
        for t in (v1, v2):
            for kind, place in zip(INPUTS, places, strict=True):
                if place and hasattr(t, name) and is_accepted(t, name, kind):
                    label = f"{name}-{'v2' if t is v2 else 'v1'}-{kind}"
                    yield pytest.param(t, name, variants, kind, place, id=label)


def is_accepted(t, name, kind):
    """v1 refuses the inputs that v2 passes through."""
    needs_tensor = name in ("RandomErasing", "ToPILImage", "ConvertImageDtype")
    if t is v1 and (needs_tensor if kind == "pil" else name in ("ToTensor", "PILToTensor")):
        return False
    return not (t is v1 and kind == "float" and name in NEED_BYTES_IN_V1)


def pictures(channels, transform, count):
    """Ordinary pictures, a dull one, a flat one and noise."""
    images = [np.asarray(support.picture(37, 53, seed)) for seed in range(3)]
    images += [images[0] // 4 + 70, images[0] * 0 + 9, support.noise(37, 53, 3)]
    data = np.stack(images * (count // len(images)))
    if channels == 1:
        data, kind = torch.from_numpy(data[..., 0]), datasets.MNIST
    else:
        kind = datasets.CIFAR10
    return support.without_files(kind, data=data, targets=[0] * len(data), transform=transform)


def with_next_draws(label):
    return torch.rand(1), random.random()


@pytest.mark.parametrize(("t", "name", "variants", "kind", "place"), list(cases()))
def test_equals_torchvision(kernels, t, name, variants, kind, place):
    count = 120 if "Augment" in name and kind != "float" else 12
    for variant in variants:
        for channels in (1, 3):
            step = getattr(t, name)(**variant(t) if callable(variant) else variant)
            dataset = pictures(channels, v1.Compose([*INPUTS[kind](t), step]), count)
            # The target shows whether the step left the generators where the real one does.
            dataset.target_transform = with_next_draws
            loader = stoker.DataLoader(dataset, 60, seed=channels, collate_fn=list)
            assert loader.explain().native, loader.explain()
            counters = support.assert_obeys_rule(loader, same_strides=True)
            # The contrast of a flat uint8 tensor can hang on how torch rounds: it is left to torch.
            has_contrast = name in ("ColorJitter", "RandomPhotometricDistort") or "Augment" in name
            flat = count // 6 if has_contrast and (t, kind) == (v2, "uint8") else 0
            assert counters.core >= count - flat
            if t is v2 or kind == "pil":
                assert place in [
                    s.place for s in explained_steps(loader) if s.name.startswith(name)
                ]


@pytest.mark.parametrize("layout", [[], [v2.RandomEqualize(1)]], ids=["interleaved", "planar"])
@pytest.mark.parametrize("width", [3, 8, 15, 31, 61])
def test_tensor_blends_are_exact_where_one_rounding_decides_the_level(layout, width):
    """Blending a level with itself gives that level or the one below, in torch's loop tails too."""
    data = np.repeat(support.noise(200, 1, 1, 1), 3 * width * 3).reshape(200, 3, width, 3)
    for step in (
        v2.ColorJitter(saturation=1),
        v2.ColorJitter(contrast=1),
        v2.RandomAdjustSharpness(0.3),
    ):
        transform = v2.Compose([v2.ToImage(), *layout, step])
        dataset = support.without_files(
            datasets.CIFAR10, data=data, targets=[0] * 200, transform=transform
        )
        assert support.assert_obeys_rule(stoker.DataLoader(dataset, 200, seed=0)).core > 150


def test_every_known_transform_has_a_row():
    assert {kind.__name__ for kind in RULES} == {row[0] for row in ROWS} | {"ImageClassification"}


def test_the_manual_lists_exactly_these_rows():
    page = (support.ROOT / "docs" / "reference.md").read_text()
    listed = {}
    for names, *places in re.findall(
        r"^\| (`.*?) \| (\S+) \| (\S+) \| (\S+) \|$", page, re.MULTILINE
    ):
        listed |= dict.fromkeys(re.findall(r"`(\w+)`", names), places)
    assert listed == {name: [place or "-" for place in places] for name, _, *places in ROWS}


@pytest.mark.parametrize("to_tensor", [[], [v2.ToImage()]])
def test_hue_and_saturation_are_exact_for_every_colour(to_tensor):
    colours = np.arange(2**24, dtype="<u4").view("u1").reshape(16, 1024, 1024, 4)[..., :3]
    jitter = v2.ColorJitter(saturation=(0.3, 1.9), hue=0.5)
    transform = v2.Compose([*to_tensor, jitter, v2.PILToTensor()])
    dataset = support.without_files(
        datasets.CIFAR10, data=colours, targets=[0] * 16, transform=transform
    )
    support.assert_native(stoker.DataLoader(dataset, 4, seed=0))


@pytest.mark.parametrize("suffix", ["jpg", "png"])
@pytest.mark.parametrize("row", [row for row in ROWS if row[2]], ids=lambda row: row[0])
def test_later_code_sees_the_same_metadata(tmp_path, suffix, row):
    support.picture(40, 50).save(tmp_path / f"turned.{suffix}", exif=support.exif_with(6))
    for variant in row[1]:
        step = getattr(v2, row[0])(**variant(v2) if callable(variant) else variant)
        dataset = support.files([tmp_path / f"turned.{suffix}"] * 24, step)
        loader = stoker.DataLoader(dataset, 24, seed=0, collate_fn=list)
        assert support.assert_obeys_rule(loader).python == 0


@pytest.mark.parametrize("t", [v1, v2])
def test_affine_maps_are_exact_where_the_matrixs_last_bit_decides(t):
    """The centre of an image with odd sides falls exactly on a pixel, give or take that bit."""
    affine = t.RandomAffine(
        90, scale=(0.7, 1.5), shear=(-9, 9, -9, 9), interpolation=v1.InterpolationMode.BILINEAR
    )
    dataset = support.cifar(t.Compose([affine, t.PILToTensor()]), count=500, size=(5, 7))
    support.assert_native(stoker.DataLoader(dataset, 500, seed=0))
