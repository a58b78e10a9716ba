"""Every transform that stoker knows obeys PerSample's rule, on every back end."""

import random
import warnings

import pytest
import torch
from torchvision import transforms as v1
from torchvision.transforms import InterpolationMode as Mode
from torchvision.transforms import v2

import stoker
from stoker.per_sample.segments import Backend
from tests.ops_table import ROWS
from tests.per_sample import oracle

# Arguments that matter only where torch does the work.
MORE = {
    "Resize": [
        {"size": (13, 50), "antialias": False},
        {"size": (47, 17), "interpolation": Mode.BICUBIC, "antialias": False},
        {"size": 13, "interpolation": Mode.NEAREST},
        {"size": (44, 19), "interpolation": Mode.NEAREST_EXACT},
    ],
    "Pad": [{"padding": 2, "fill": 0.7}, {"padding": (7, 0), "padding_mode": "edge"}],
    "RandomCrop": [{"size": (35, 20), "pad_if_needed": True, "fill": 1}],
    "RandomErasing": [{"value": "random", "p": 0.8}, {"value": (0.1, 1, 0.3)}],
    "Normalize": [{"mean": (0.1, 0.2, 0.3), "std": (0.3, 0.2, 0.7), "inplace": True}],
    "ToDtype": [{"dtype": torch.float64, "scale": True}],
}
GIVE_MANY_SIZES = "RandomResize", "RandomShortestSize", "ScaleJitter", "RandomZoomOut"
REFUSED_BY_V1 = "ToTensor", "PILToTensor"
NEED_BYTES_IN_V1 = "Posterize", "Equalize", "Augment"


def cases():
    for name, variants, *_ in ROWS:
        for t, version in ((v1, "v1"), (v2, "v2")):
            for dtype in (torch.uint8, torch.float32)[name == "Normalize" :]:
                needs_bytes = dtype.is_floating_point and any(n in name for n in NEED_BYTES_IN_V1)
                is_refused = t is v1 and (needs_bytes or name in REFUSED_BY_V1)
                if hasattr(t, name) and name != "ToPILImage" and not is_refused:
                    every = [*variants, *MORE.get(name, ())]
                    made = [transform_of(t, name, arguments) for arguments in every]
                    count = 32 if "Augment" in name else 6
                    yield pytest.param(made, dtype, count, id=f"{name}-{version}-{dtype}")


def transform_of(t, name, arguments):
    if callable(arguments) or name in GIVE_MANY_SIZES:
        step = getattr(t, name)(**arguments(t) if callable(arguments) else arguments)
        return t.Compose([step, t.CenterCrop(28)])
    with warnings.catch_warnings(action="ignore"):  # v2.ToTensor is deprecated.
        return getattr(t, name)(**arguments)


def what_later_code_sees(image):
    """The strides, and how far the generators have got."""
    noise = torch.randn_like(image, dtype=torch.float32)
    return torch.cat([image.double(), noise + random.random()])


CASES = list(cases())
every_transform = pytest.mark.parametrize(("transforms", "dtype", "count"), CASES)


@every_transform
def test_the_cpu_gives_exactly_the_rules_result(transforms, dtype, count):
    images = oracle.batch(dtype, count=count)
    for transform in transforms:
        ours, run = oracle.run(transform, images)
        oracle.assert_equal(ours, oracle.by_the_rule(transform, images))
        assert not run.obstacles
        # One that was turned by a right angle, say, is left to the real steps.
        assert run.counts[None] <= count // 16 + isinstance(transform, v2.ColorJitter)
    assert torch.equal(images, oracle.batch(dtype, count=count))


@every_transform
def test_unknown_code_finds_the_strides_and_generators_as_the_real_step_leaves_them(
    transforms, dtype, count
):
    images = oracle.batch(dtype, count=count // 2).contiguous(memory_format=torch.channels_last)
    for transform in transforms:
        whole = v1.Compose([transform, what_later_code_sees])
        ours, run = oracle.run(whole, images)
        oracle.assert_equal(ours, oracle.by_the_rule(whole, images))
        assert list(run.obstacles) == ["what_later_code_sees"]


@every_transform
def test_the_device_back_end_is_within_the_allowance(transforms, dtype, count):
    images = oracle.batch(dtype, count=count)
    for transform in transforms:
        ours, run = oracle.run(transform, images, as_on_device=True)
        oracle.assert_within_allowance(ours, torch.stack(oracle.as_on_a_device(transform, images)))
        assert set(run.counts) == {Backend.DEVICE}
    assert torch.equal(images, oracle.batch(dtype, count=count))


@every_transform
def test_nothing_is_read_back_from_a_device(transforms, dtype, count):
    # The meta device is slow, and a policy's operations all have rows of their own.
    images = oracle.batch(dtype, count=4)
    for transform in transforms:
        ours = oracle.call(stoker.PerSample(transform), images.to("meta"))
        (expected,) = oracle.by_the_rule(transform, images[:1])
        assert (ours.is_meta, ours.dtype, ours.shape[1:]) == (True, expected.dtype, expected.shape)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
def test_cuda_is_within_the_allowance_and_never_waited_for():
    for transforms, dtype, count in (case.values for case in CASES):
        images = oracle.batch(dtype, count=count).cuda()
        for transform in transforms:
            torch.cuda.set_sync_debug_mode("error")
            try:
                ours = oracle.call(stoker.PerSample(transform), images)
            finally:
                torch.cuda.set_sync_debug_mode("default")
            expected = torch.stack(oracle.by_the_rule(transform, images))
            oracle.assert_within_allowance(ours.as_subclass(torch.Tensor), expected)
