"""Random v2 pipelines on random samples give what torchvision gives, whatever runs natively."""

import io
import random
from collections import Counter

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import tv_tensors
from torchvision.transforms import InterpolationMode, v2

from stoker.frontend.tensors.kernels import KERNELS
from tests.frontend.pillow.recording import recording
from tests.frontend.tensors.outcomes import outcome_of
from tests.support import count_examples

EXAMPLES = count_examples(400)


def random_picture(rng, height, width):
    noise = np.random.default_rng(rng.getrandbits(32))
    pixels = noise.integers(rng.choice([0, 60]), 256, (height, width, 3), np.uint8)
    image = Image.fromarray(pixels).convert(rng.choice(["RGB"] * 4 + ["L"]))
    image.save(file := io.BytesIO(), rng.choice(["JPEG", "PNG"]))
    planar = v2.functional.pil_to_tensor(image).contiguous()
    return rng.choice(
        [lambda: Image.open(io.BytesIO(file.getvalue()))] * 4
        + [
            image.copy,
            lambda: np.array(image),
            lambda: np.array(image)[:, ::-1],
            lambda: planar.clone(),
            lambda: planar.clone()[None],
            lambda: v2.functional.pil_to_tensor(image)[None],
            lambda: torch.cat([planar, planar], 1)[:, :height],
            lambda: torch.stack([planar, 255 - planar]),
            lambda: planar.transpose(1, 2).contiguous().transpose(1, 2),
            lambda: tv_tensors.Image(image),
            lambda: tv_tensors.Image(v2.functional.pad(tv_tensors.Image(image), 2)[:, 2:-2, 2:-2]),
            lambda: tv_tensors.Video(planar[None].clone()),
        ]
    )


def random_target(rng, height, width):
    count = rng.choice([1, 2, 3, 5])
    corners = [sorted(rng.uniform(0, side) for _ in "ab") for side in (width, height) * count]
    boxes = torch.tensor(corners).view(count, 2, 2).transpose(1, 2).reshape(count, 4)
    boxes = boxes.to(rng.choice([torch.float32, torch.float32, torch.float64, torch.int64]))
    form = rng.choice(["XYXY", "XYXY", "XYWH", "CXCYWH"])
    boxes = v2.functional.convert_bounding_box_format(boxes, "XYXY", form)
    shape = rng.choice([(), (1,), (count,)])
    generator = torch.Generator().manual_seed(rng.getrandbits(32))
    dtype, top = rng.choice(
        [(torch.uint8, 256)] * 3
        + [(torch.bool, 2), (torch.int64, 256), (torch.int32, 21), (torch.int64, 999)]
    )
    mask = torch.randint(top, (*shape, height, width), generator=generator).to(dtype)
    size = height, width
    makers = {
        "boxes": lambda: tv_tensors.BoundingBoxes(boxes.clone(), format=form, canvas_size=size),
        "labels": lambda: torch.arange(count),
        "mask": lambda: tv_tensors.Mask(mask.clone()),
        "points": lambda: [tv_tensors.KeyPoints(boxes.view(-1, 2).float(), canvas_size=size)],
        "name": lambda: "a",
    }
    names = [name for name in makers if rng.random() < 0.93]
    return lambda: {name: makers[name]() for name in names}


def random_step(rng, depth=0):
    def side():
        return rng.choice([1, 2, 17, *[rng.randint(50, 110)] * 12])

    def inner():
        return [random_step(rng, depth + 1) for _ in range(rng.randint(1, 3))]

    modes = ["bilinear"] * 4 + ["nearest", "bicubic", "nearest-exact"]
    how = {
        "interpolation": InterpolationMode(rng.choice(modes)),
        "antialias": rng.choice([True] * 6 + [False]),
    }
    by_type = {tv_tensors.Image: (123, 117, 104), tv_tensors.Mask: 255, "others": 0}
    fill = rng.choice([0, 1, 7, by_type] * 4 + [2.5, [9], (1, 2, 3), {tv_tensors.Mask: -1}])
    border = rng.choice(["constant"] * 4 + ["edge", "reflect", "symmetric"])
    types = {tv_tensors.Image: torch.float32, tv_tensors.Mask: torch.int64, "others": None}
    p = rng.choice([0.5, 1.0, 1.0])
    makers = [
        lambda: v2.RandomHorizontalFlip(p),
        lambda: v2.RandomVerticalFlip(p),
        lambda: v2.Resize(rng.choice([side(), (side(), side())]), **how),
        lambda: v2.RandomResizedCrop(side(), **how),
        lambda: v2.CenterCrop((side() - 9 or 1, 55)),
        lambda: v2.RandomCrop(side(), rng.choice([None, 4]), True, fill, border),
        lambda: v2.Compose([v2.Resize((90, 70)), v2.RandomCrop((rng.choice([66, 90]), 70))]),
        lambda: v2.RandomCrop((40, 45), pad_if_needed=True),
        lambda: v2.Pad(rng.choice([0, 3, [1, 2], [0, 5, 2, 1], -2]), fill, border),
        lambda: v2.RandomZoomOut(fill, (1.0, 1.5), p),
        lambda: v2.RandomIoUCrop(trials=5),
        lambda: v2.ScaleJitter((90, 90), (0.7, 1.4), **how),
        lambda: v2.RandomShortestSize([64, 80], 100, **how),
        lambda: v2.RandomResize(60, 90, **how),
        lambda: v2.RandomPhotometricDistort(p=p),
        lambda: v2.ColorJitter(0.4, 0.4, 0.4, 0.1),
        lambda: v2.RandomChannelPermutation(),
        lambda: rng.choice([v2.RandomGrayscale(p), v2.Grayscale(rng.choice([1, 3])), v2.RGB()]),
        lambda: rng.choice([v2.RandomEqualize(p), v2.RandomAutocontrast(p), v2.RandomInvert(p)]),
        lambda: rng.choice([v2.RandomSolarize(99.5, p), v2.RandomAdjustSharpness(1.7, p)]),
        lambda: rng.choice([v2.RandomRotation(20), v2.GaussianBlur(3), v2.RandomErasing(p)]),
        lambda: v2.SanitizeBoundingBoxes(
            labels_getter=rng.choice(["default", None, lambda _: None])
        ),
        lambda: rng.choice([v2.ClampBoundingBoxes(), v2.Identity(), v2.ToPureTensor()]),
        lambda: v2.Lambda(lambda x: x.add_(1), tv_tensors.Image),
        lambda: v2.ToDtype(rng.choice([types, torch.float32, torch.uint8, torch.int64]), p == 1),
        lambda: v2.Compose([v2.ToDtype(types, True), v2.Normalize([0.4], [0.3], p == 1)]),
    ]
    if depth < 2:
        makers += [
            lambda: rng.choice([v2.Compose, v2.RandomApply])(inner()),
            lambda: rng.choice([v2.RandomChoice, v2.RandomOrder])(inner()),
        ]
    return rng.choice(makers)()


def random_call(seed):
    rng = random.Random(seed)
    size = rng.randint(62, 100), rng.randint(62, 100)
    picture, target = random_picture(rng, *size), random_target(rng, *size)
    steps = [random_step(rng) for _ in range(rng.randint(1, 5))]
    conversion = rng.choice([v2.ToImage, v2.ToImage, v2.ToImage, v2.PILToTensor])()
    steps.insert(rng.choice([0, 0, 0, len(steps)]), conversion)
    compose = v2.Compose(steps)
    return compose, rng.choice(
        [
            lambda: compose(picture(), target()),
            lambda: compose(picture(), target()),
            lambda: compose([picture(), target()]),
            lambda: compose({"image": picture(), **target()}),
            lambda: compose(picture()),
            lambda: torch.nn.Sequential(*steps)((picture(), target())),
        ]
    )


# On several threads, the text of an error depends on which one fails first.
@pytest.mark.usefixtures("one_thread")
def test_random_pipelines_give_torchvisions_results_errors_and_draws():
    recorded, failures = Counter(), 0
    for seed in range(EXAMPLES):
        steps, call = random_call(seed)
        expected = outcome_of(call, seed)
        with recording() as counters:
            actual = outcome_of(call, seed)
        assert actual == expected, f"seed {seed}: {steps}"
        recorded.update(counters.recorded)
        failures += expected.error is not None
    assert failures < 0.4 * EXAMPLES
    assert all(recorded[name] for name in KERNELS.values()), recorded
