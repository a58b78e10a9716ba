"""The checks of masks: that they lie on their images, and that their ids are unharmed."""

import random

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw, ImageFilter, ImageOps
from torch.utils.data import default_collate
from torchvision import transforms as T
from torchvision import tv_tensors
from torchvision.transforms import functional as F
from torchvision.transforms import v2

import stoker
from stoker.tools.doctor.checks import masks as checks
from tests.messages import assert_names
from tests.support import REAL_DATA, needs_real_data, picture
from tests.tools.doctor.helpers import (
    Arrays,
    HandWritten,
    Streamed,
    assert_passes,
    doctor,
    finding,
    loader,
    why_unchecked,
)

COUNT, SIDE, IDS = 12, 48, (3, 9, 20)
NEAREST = T.InterpolationMode.NEAREST
MOVE = T.Compose([T.RandomCrop(32), T.RandomHorizontalFlip()])
TOGETHER = v2.Compose([v2.RandomResizedCrop(32), v2.RandomHorizontalFlip(), v2.RandomRotation(20)])
CHECKS = checks.MISALIGNED_MASK, checks.BLENDED_IDS, checks.SCALED_IDS


def scene(seed):
    """A picture with three objects, and their ids."""
    draws = random.Random(seed)
    image, mask = picture(SIDE, SIDE, seed), Image.new("L", (SIDE, SIDE))
    for number in IDS:
        x, y = draws.randint(0, 30), draws.randint(0, 30)
        box = x, y, x + draws.randint(9, 18), y + draws.randint(9, 18)
        ImageDraw.Draw(image).ellipse(box, tuple(draws.randbytes(3)))
        ImageDraw.Draw(mask).ellipse(box, number)
    return image, mask


SCENES = [scene(seed) for seed in range(COUNT)]


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    """These masks are of other scenes, so that only a test pattern can show where they belong."""
    folder = tmp_path_factory.mktemp("pairs")
    pairs = [(folder / f"{n}.jpg", folder / f"{n}.png") for n in range(COUNT)]
    for number, (image, mask) in enumerate(pairs):
        SCENES[number][0].save(image)
        SCENES[number - 1][1].save(mask)
    return pairs


def from_files(paths, recipe):
    return HandWritten(lambda index: recipe(*map(Image.open, paths[index])), len(paths))


def in_memory(recipe):
    return HandWritten(lambda index: recipe(*SCENES[index]), COUNT)


def finish(image, mask):
    return F.to_tensor(image), torch.from_numpy(np.array(mask)).long()


def together(image, mask):
    image, mask = TOGETHER(image, tv_tensors.Mask(mask))
    return F.to_tensor(image), mask.long()


def twice(step):
    return lambda image, mask: finish(step(image), step(mask))


def alone(step):
    return lambda image, mask: finish(step(image), mask)


def slice_at_random(image):
    top, left = np.random.randint(0, 16, 2)
    return np.array(image)[top : top + 32, left : left + 32]


def flip_at_random(image):
    return ImageOps.mirror(image) if random.random() < 0.5 else image


def reseeding(seed_with):
    def recipe(image, mask):
        seed_with(seed := np.random.randint(1 << 30))
        image = MOVE(image)
        seed_with(seed)
        return finish(image, MOVE(mask))

    return recipe


def binary(mask):
    return mask.point(lambda value: 255 * (value > 0))


def codes(dataset):
    report = doctor(loader(dataset), checks=CHECKS)
    assert "failed" not in str(report.unchecked)
    return [found.code for found in report.findings]


@pytest.mark.parametrize(
    ("recipe", "facts"),
    [
        (twice(MOVE), ("cropped", "twice")),
        (twice(slice_at_random), ("cropped", "twice")),
        (twice(flip_at_random), ("left to right", "twice")),
        (reseeding(random.seed), ("cropped", "twice")),
        (alone(T.RandomVerticalFlip()), ("top to bottom", "the mask is not")),
        (alone(T.RandomRotation(25)), ("rotated", "the mask is not")),
        (lambda x, m: finish(F.center_crop(x, 32), F.resize(m, 32, NEAREST)), ("fixed",)),
    ],
)
def test_a_test_pattern_shows_how_image_and_mask_came_apart(paths, recipe, facts):
    assert_names(finding("misaligned-mask", from_files(paths, recipe)), "[1]", *facts)


@pytest.mark.parametrize(
    ("recipe", "fact"),
    [
        (twice(T.RandomCrop(32)), "draws are made equal"),
        (twice(slice_at_random), "draws are made equal"),
        (alone(T.RandomRotation(40)), "draws are made equal"),
        (twice(flip_at_random), "left to right"),
    ],
)
def test_without_files_the_edges_show_it(recipe, fact):
    assert fact in finding("misaligned-mask", in_memory(recipe))


def test_a_mask_that_is_made_from_the_images_own_file_is_followed(paths):
    def recipe(index):
        image = F.to_tensor(Image.open(paths[index][0]))
        return MOVE(image), MOVE(image.mean(0) > image.mean()).long()

    assert "test pattern" in finding("misaligned-mask", HandWritten(recipe, COUNT))


def test_streams_and_collate_functions_are_followed(paths):
    def flip_images(samples):
        images, masks = default_collate(samples)
        return images.flip(-1), masks

    assert finding("misaligned-mask", loader(from_files(paths, finish), collate_fn=flip_images))
    apart = from_files(paths, twice(MOVE))
    assert finding("misaligned-mask", Streamed(lambda: map(apart.make, range(COUNT))))


def test_images_with_masks_pass(paths):
    steps = v2.Compose([TOGETHER, v2.ToImage(), v2.ToDtype(torch.float32, scale=True)])
    images, masks = zip(*paths, strict=True)
    dataset = stoker.Images(images, masks=masks, transform=steps)
    report = doctor(stoker.DataLoader(dataset, 4), checks=CHECKS)
    assert (report.findings, report.unchecked) == ([], {})
    assert "test pattern" in report.passed["misaligned-mask"]


def with_target(make):
    """A healthy recipe whose second field is made from its mask."""

    def recipe(*pair):
        image, mask = together(*pair)
        return image, make(mask)

    return recipe


def patches(generator):
    return torch.from_numpy(generator.random((4, 4)).repeat(8, 0).repeat(8, 1) < 0.6)


def padded(image, _):
    pixels = F.to_tensor(flip_at_random(image))[:, :, : random.randint(20, 40)]
    is_padding = torch.arange(SIDE).expand(SIDE, -1) >= pixels.shape[2]
    return F.pad(pixels, [0, 0, SIDE - pixels.shape[2], 0]), is_padding


COLOURS = T.Compose([T.ColorJitter(0.8, 0.8, 0.8, 0.3), T.RandomSolarize(128), T.GaussianBlur(3)])
SMOOTH = T.Compose([T.Resize(40), T.ToTensor()])
HEALTHY = {
    "v2": together,
    "seeded twice": reseeding(torch.manual_seed),
    "colours and erasing": lambda x, m: (
        T.RandomErasing(value="random")(F.to_tensor(COLOURS(x))),
        finish(x, m)[1],
    ),
    "soft": lambda image, mask: (SMOOTH(image), SMOOTH(binary(mask))),
    "scaled back": lambda x, m: (F.to_tensor(x), (F.to_tensor(m) * 255).round().long()),
    "foreground": lambda image, mask: (F.to_tensor(image), (F.to_tensor(mask) > 0).float()),
    "depth": lambda x, _: (SMOOTH(x), SMOOTH(x.convert("L").filter(ImageFilter.BoxBlur(6)))),
    "one object": with_target(lambda mask: mask == random.choice(IDS)),
    "masked modelling": with_target(lambda _: patches(np.random.default_rng())),
    "padding": padded,
    "kept for evaluation": alone(T.CenterCrop(32)),
}


@pytest.mark.parametrize("name", HEALTHY)
def test_healthy_recipes_are_left_alone(paths, name):
    assert codes(from_files(paths, HEALTHY[name])) == codes(in_memory(HEALTHY[name])) == []


def test_masks_that_are_chosen_at_random_are_not_about_the_image(paths):
    def recipe(index):
        return twice(MOVE)(Image.open(paths[index][0]), Image.open(random.choice(paths)[1]))

    assert "edges" in why_unchecked("misaligned-mask", HandWritten(recipe, COUNT))


def test_an_image_and_its_mask_may_share_a_file(tmp_path):
    for number, (image, mask) in enumerate(SCENES):
        Image.fromarray(np.hstack([image.convert("L"), mask])).save(tmp_path / f"{number}.png")

    def recipe(index):
        return finish(*np.hsplit(np.array(Image.open(tmp_path / f"{index}.png")), 2))

    assert codes(HandWritten(recipe, COUNT)) == []


def resize_with_opencv(image):
    cv2 = pytest.importorskip("cv2")
    # The third argument is not the filter, though it looks as if it were.
    return cv2.resize(np.array(image), (40, 40), cv2.INTER_NEAREST)


@pytest.mark.parametrize(
    ("recipe", "step"),
    [
        (twice(T.Resize(40)), "Resize"),
        (twice(lambda image: image.rotate(10, Image.Resampling.BILINEAR)), "transform"),
        (lambda x, m: (SMOOTH(x), v2.Resize(40)(F.pil_to_tensor(m)).long()), "Resize"),
        (twice(resize_with_opencv), "resize"),
    ],
)
def test_the_step_that_blends_ids_is_named(recipe, step):
    # Without OpenCV this skips the test, which a probe's process could not do.
    recipe(*SCENES[0])
    assert_names(finding("blended-ids", in_memory(recipe)), "[1]", step, "test_masks.py:")


def test_ids_that_were_blended_before_they_were_stored_get_a_warning():
    pairs = [twice(T.Resize(128))(*pair) for pair in SCENES]
    assert finding("blended-ids", HandWritten(pairs.__getitem__, COUNT), severity="warning")


@pytest.mark.parametrize(
    ("convert", "step"),
    [
        (T.ToTensor(), "ToTensor"),
        (lambda mask: F.to_tensor(mask).long()[0], "to_tensor"),
        (v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]), "ToDtype"),
        (lambda mask: F.pil_to_tensor(mask) / 255, "division"),
    ],
)
def test_the_step_that_scales_ids_is_named(convert, step):
    dataset = in_memory(lambda image, mask: (F.to_tensor(image), convert(mask)))
    assert_names(finding("scaled-ids", dataset), "[1]", step, "test_masks.py:", *IDS)


def test_ids_that_numpy_scaled_get_a_warning():
    dataset = in_memory(lambda x, m: (F.to_tensor(x), np.array(m, np.float32) / 255))
    assert_names(finding("scaled-ids", dataset, severity="warning"), *IDS, 255)


def test_one_transform_for_both_can_do_all_the_harm():
    steps = T.Compose([T.Resize(40), T.RandomHorizontalFlip(), T.ToTensor(), T.Normalize(0.5, 0.5)])
    dataset = in_memory(lambda image, mask: (steps(image.convert("L")), steps(mask)))
    assert codes(dataset) == [check.code for check in CHECKS]


@pytest.mark.parametrize(
    ("code", "recipe"),
    [
        ("misaligned-mask", twice(MOVE)),
        ("blended-ids", twice(T.Resize(40))),
        ("scaled-ids", lambda image, mask: (F.to_tensor(image), F.to_tensor(mask))),
    ],
)
def test_following_the_fix_mends_it(code, recipe):
    names = {"v2": v2, "tv_tensors": tv_tensors, "torch": torch, "np": np, "size": 32}
    (found,) = doctor(loader(in_memory(recipe)), checks=CHECKS).findings

    def mended(image, mask):
        exec(found.fix.partition("\n")[2], result := names | {"image": image, "mask": mask})
        return v2.functional.to_image(result["image"]), result["mask"]

    assert found.code == code
    assert_passes(code, in_memory(mended))


@pytest.mark.parametrize("check", CHECKS, ids=lambda check: check.code)
def test_nothing_passes_without_masks_that_hold_something(check):
    assert "no mask" in why_unchecked(check.code, Arrays())
    blank = in_memory(lambda image, mask: finish(image, Image.new("L", mask.size)))
    assert why_unchecked(check.code, blank)


@needs_real_data
def test_real_masks_are_found_misaligned_only_when_they_are():
    masks = sorted((REAL_DATA / "coco" / "masks").iterdir())[:16]
    pairs = [(REAL_DATA / "coco" / "images" / f"{mask.stem}.jpg", mask) for mask in masks]
    assert finding("misaligned-mask", from_files(pairs[:3], twice(T.RandomCrop(96))))
    small = [[Image.open(path).resize((96, 96), 0) for path in pair] for pair in pairs]
    flipped = HandWritten(lambda index: alone(flip_at_random)(*small[index]))
    assert "left to right" in finding("misaligned-mask", flipped)
    assert_passes("misaligned-mask", HandWritten(lambda index: alone(COLOURS)(*small[index])))
