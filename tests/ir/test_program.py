"""Programs as values: what they say, and that one sample gets the program that a batch gives it."""

import random

import numpy as np
import pytest
import torch
from hypothesis import given
from torchvision import transforms as v1
from torchvision.transforms import v2

import stoker
from stoker.backends.interface import Output, TensorSource
from stoker.backends.render import render
from stoker.frontend.torchvision.steps import lower_sequence
from stoker.frontend.torchvision.transforms import lower_transform
from stoker.ir.columns import item
from stoker.ir.primitives import Crop, Flip, Size
from stoker.ir.program import ProgramBuilder
from stoker.ir.spec import ImageSpec, ImageType
from stoker.ops.base import build_program
from stoker.rng.draws import BatchDraws, GlobalDraws
from stoker.rng.streams import RngStreams
from tests import support
from tests.ops_table import ROWS
from tests.pipelines import recipes

PICTURE = ImageSpec(ImageType.PIL, 3)
SEEDS = np.arange(12, dtype=np.uint32)
SIZES = Size(*np.random.default_rng(0).integers(1, 90, (2, len(SEEDS))))


def primitives_of(program, row):
    return [
        instruction.primitive.item(int(place))
        for instruction in program.instructions
        for place in np.flatnonzero(program.rows_of(instruction) == row)
    ]


def assert_alone_as_in_a_batch(transform):
    ops, _ = lower_sequence([transform], PICTURE)
    streams = RngStreams(SEEDS)
    batch = build_program(ops, len(SEEDS), SIZES, BatchDraws.of(streams))
    for row, seed in enumerate(SEEDS.tolist()):
        with stoker.seeded(seed):
            alone = build_program(ops, 1, Size(*(item(s, row) for s in SIZES)), GlobalDraws())
            following = torch.rand(2), random.random()
        assert alone.refused()[0] == batch.refused()[row]
        assert primitives_of(alone, 0) == primitives_of(batch, row)
        assert torch.equal(following[0], torch.rand(2, generator=streams.torch_generator(row)))
        assert following[1] == streams.python(row).random()


@pytest.mark.filterwarnings("ignore:The transform `ToTensor")
@pytest.mark.parametrize("row", [row for row in ROWS if row[2]], ids=lambda row: row[0])
def test_each_op_plans_one_sample_as_it_plans_a_batch(row):
    name, variants, *_ = row
    for t in (v1, v2):
        is_for_tensors = t is v1 and name in ("RandomErasing", "ToPILImage", "ConvertImageDtype")
        for variant in variants if hasattr(t, name) and not is_for_tensors else ():
            arguments = variant(t) if callable(variant) else variant
            assert_alone_as_in_a_batch(getattr(t, name)(**arguments))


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


@given(recipe=recipes())
def test_any_recipe_plans_one_sample_as_it_plans_a_batch(recipe):
    steps = lower_transform(recipe, PICTURE)
    assert_alone_as_in_a_batch(v1.Compose([step.transform for step in steps if step.lowered]))
