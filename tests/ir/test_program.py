"""Programs as values: what they say, and that one sample gets the program that a batch gives it."""

import numpy as np
import torch
from torchvision.transforms import v2

import stoker
from stoker.backends.interface import Output, TensorSource
from stoker.backends.render import render
from stoker.frontend.torchvision.steps import lower_sequence
from stoker.ir.primitives import Crop, Flip, Size
from stoker.ir.program import ProgramBuilder
from stoker.ir.spec import ImageSpec, ImageType
from stoker.ops.base import build_program
from stoker.rng.draws import BatchDraws
from stoker.rng.streams import RngStreams
from tests import support

SEEDS = np.arange(12, dtype=np.uint32)


def test_a_program_prints_its_primitives_with_named_arguments():
    program = ProgramBuilder.start(3, Size(np.array([10, 20, 30]), 40))
    program.add(Crop(0, np.array([1, 2, 3]), program.size.height - 10, 8))
    program.add(Flip(left_right=True), where=np.array([False, True, True]))
    assert str(program.build()).splitlines() == [
        "source   height=[10 20 30], width=40",
        "all      Crop(top=0, left=[1 2 3], height=[0 10 20], width=8)",
        "[1 2]    Flip(left_right=True)",
        "result   height=[1 10 20], width=8",
        "refused  [0]",
    ]


def test_both_back_ends_give_one_program_the_pixels_that_torchvision_gives():
    steps = [v2.RandomCrop(20, 5, padding_mode="reflect"), v2.RandomHorizontalFlip()]
    transform = v2.Compose([*steps, v2.RandomSolarize(99), v2.RandomErasing(0.7, value=3)])
    images = torch.from_numpy(support.noise(len(SEEDS), 3, 24, 31))
    ops, levels = lower_sequence([transform], ImageSpec(ImageType.TENSOR, 3))
    program = build_program(ops, len(SEEDS), Size(24, 31), BatchDraws.of(RngStreams(SEEDS)))
    expected = []
    for image, seed in zip(images, SEEDS.tolist(), strict=True):
        with stoker.seeded(seed):
            expected.append(transform(image))
    for spec in (levels, ImageSpec.of_batch(ImageType.TENSOR, images)):
        rendered = render(TensorSource(images), program, Output(spec))
        assert not rendered.refused.any()
        assert torch.equal(rendered.images, torch.stack(expected))
