"""Made-up pipelines on made-up batches obey PerSample's rule, or fail as their transform does."""

import numpy as np
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import v2

from tests import pipelines
from tests.per_sample import oracle

DTYPES = st.sampled_from([torch.uint8, torch.float32] * 3 + [torch.float64, torch.bfloat16])
LAYOUTS = st.sampled_from(
    [
        lambda images: images,
        lambda images: images.contiguous(memory_format=torch.channels_last),
        lambda images: images.as_subclass(tv_tensors.Image),
        lambda images: images.mT.contiguous().mT,
    ]
)


def shuffle_pixels(image):
    """Unknown code whose result depends on the strides that it is given."""
    return torch.where(torch.randn_like(image, dtype=torch.float32) > 1, image.flip(-1), image)


def nested(t, steps):
    lists = st.lists(steps, min_size=1, max_size=3)
    containers = (st.builds(kind, lists) for kind in (t.RandomApply, t.RandomChoice, t.RandomOrder))
    return st.lists(st.one_of(steps, st.one_of(*containers)), min_size=1, max_size=4)


def any_steps(t):
    simple = st.one_of(
        st.builds(t.GaussianBlur, st.just(3)),
        st.builds(t.RandomErasing, value=st.sampled_from([0, 0.3, "random"])),
        st.builds(t.ConvertImageDtype, st.just(torch.float32)),
        st.builds(t.Grayscale, st.sampled_from([1, 3])),
        st.just(shuffle_pixels),
    )
    moves, resizes = (
        pipelines.moves(t, st.sampled_from([0, 1])),
        pipelines.resizes(t, pipelines.common_interpolations),
    )
    return nested(t, pipelines.colours(t) | moves | resizes | pipelines.warps(t) | simple)


def moves(t):
    return nested(t, pipelines.moves(t, st.integers(0, 3)) | st.builds(t.RandomErasing))


@st.composite
def batches(draw, dtypes=DTYPES):
    size = draw(st.sampled_from([(13, 17), (24, 16), (15, 15), (1, 9)]))
    images = oracle.batch(draw(dtypes), draw(st.sampled_from([3, 3, 1, 4])), 4, size)
    return draw(LAYOUTS)(images)


def expected_or_same_failure(transform, images, as_on_device):
    try:
        return oracle.by_the_rule(transform, images)
    except (TypeError, ValueError, RuntimeError, IndexError) as error:
        # torch trips over some results of one pixel, which the core makes without trouble.
        assume("INTERNAL ASSERT" not in str(error))
        with pytest.raises((TypeError, ValueError, RuntimeError, IndexError)):
            oracle.run(transform, images, as_on_device)
        return None


def assert_exact(steps, images, as_on_device):
    transform, before = v1.Compose([*steps, v2.CenterCrop(20)]), images.clone()
    expected = expected_or_same_failure(transform, images, as_on_device)
    if expected and len({(image.dtype, image.shape) for image in expected}) == 1:
        ours, run = oracle.run(transform, images, as_on_device)
        oracle.assert_equal(ours, expected)
        assert not any("differs" in reason for reason in run.obstacles.values())
    assert torch.equal(images, before)


@given(any_steps(v1) | any_steps(v2), batches())
def test_any_pipeline_is_exact_on_the_cpu(steps, images):
    assert_exact(steps, images, as_on_device=False)


@given(moves(v1) | moves(v2), batches())
def test_pads_crops_flips_and_erasing_are_exact_on_a_device(steps, images):
    assert_exact(steps, images, as_on_device=True)


@given(
    st.lists(pipelines.moves(v2, st.just(1)).map(lambda step: v2.RandomApply([step])), max_size=2),
    # Not nearest-exact, where torch's own kernels break ties in different ways.
    pipelines.resizes(v2, pipelines.common_interpolations),
    st.booleans(),
    batches(st.just(torch.float32)),
)
def test_the_device_back_end_resizes_images_of_mixed_sizes(before, resize, antialias, images):
    resize.antialias = antialias
    # torch's antialiased resize to a width of one pixel contradicts its own transposed result.
    assume(min(np.atleast_1d(resize.size)) > 1 and getattr(resize, "max_size", None) is None)
    transform = v2.Compose([*before, resize, v2.CenterCrop(20)])
    if expected := expected_or_same_failure(transform, images, as_on_device=True):
        ours, _ = oracle.run(transform, images, as_on_device=True)
        oracle.assert_within_allowance(ours.as_subclass(torch.Tensor), torch.stack(expected))
