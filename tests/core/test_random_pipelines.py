"""Random pipelines on random sizes, sample by sample, against the real transforms."""

import copy
import re

import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from torchvision import transforms
from torchvision.transforms import v2

import stoker
from tests import support
from tests.internals import counters_of
from tests.pipelines import (
    interpolations,
    pipelines,
    recipes,
    sides,
    sizes,
    threaded_recipes,
)


def assert_sample_by_sample(dataset):
    """Where the real transform raises, so must the loader. Counts what the core did not make."""
    loader = stoker.DataLoader(
        dataset, batch_size=1, collate_fn=list, seed=1, threads=2, cache=False
    )
    assert loader.explain().native, loader.explain()
    schedule, batches, fallbacks = list(loader.schedule()), iter(loader), 0
    for draws in schedule:
        before = counters_of(loader).python
        if not support.assert_next_behaves(loader, batches, draws):
            continue
        fallbacks += counters_of(loader).python > before and not is_degenerate(dataset, *draws[0])
    return fallbacks


def is_degenerate(dataset, index, seed):
    """An image that shrinks to nothing, or a tensor too thin to have a layout, may fall back."""
    bare = copy.copy(dataset)
    bare.transform = lambda image: image
    image = bare[index][0]
    with stoker.seeded(seed):
        for step in getattr(dataset.transform, "transforms", ()):
            image = step(image)
            if 1 in image.shape[1:] if isinstance(image, torch.Tensor) else 0 in image.size:
                return True
    return False


@given(pipeline=pipelines(), size=sizes, source=st.sampled_from([support.cifar, support.mnist]))
def test_pipelines_on_arrays_are_exact(kernels, pipeline, size, source):
    fallbacks = assert_sample_by_sample(source(pipeline, count=4, size=size))
    assert fallbacks == 0


@support.portable_is_slow
@given(
    pipeline=pipelines(),
    shapes=st.lists(sizes, min_size=1, max_size=3),
    subsampling=st.sampled_from([0, 1, 2]),
    progressive=st.booleans(),
    mode=st.sampled_from(["RGB", "RGB", "L"]),
)
def test_pipelines_on_jpegs_are_exact(
    kernels, tmp_path, pipeline, shapes, subsampling, progressive, mode
):
    paths = [tmp_path / f"{number}.jpg" for number in range(len(shapes))]
    for path, shape in zip(paths, shapes, strict=True):
        image = support.picture(*shape).convert(mode)
        image.save(path, subsampling=subsampling, progressive=progressive, dpi=(72, 72))
    fallbacks = assert_sample_by_sample(support.files(paths, pipeline))
    assert fallbacks == 0


@settings(max_examples=settings().max_examples // 2)
@given(
    pipeline=threaded_recipes() | recipes() | pipelines(),
    size=st.tuples(st.integers(5, 40), st.integers(41, 70)).flatmap(st.permutations),
    mode=st.sampled_from(["RGB", "L"]),
)
def test_pipelines_on_jpegs_of_every_orientation_are_exact(tmp_path, pipeline, size, mode):
    # The self-check reads only upright ones, so it cannot hide a fault by moving a step to Python.
    orientations = [1, 2, 3, 1, 4, 5, 1, 6, 7, 1, 8, 6]
    paths = [tmp_path / f"{number}.jpg" for number in range(len(orientations))]
    for path, orientation in zip(paths, orientations, strict=True):
        path.write_bytes(support.turned_photo(*size, orientation))
    images = stoker.Images(paths, orientations, transform=pipeline, mode=mode)
    fallbacks = assert_sample_by_sample(images)
    assert fallbacks == 0 or re.search("ToImage.*(ColorJitter|RandAugment)", str(pipeline), re.S)


@given(
    size=sizes | st.tuples(st.integers(1, 600), st.integers(1, 600)),
    new_size=sizes,
    mode=interpolations,
)
@example(size=(5000, 3), new_size=(1, 1), mode=transforms.InterpolationMode.LANCZOS)
@example(size=(3000, 20), new_size=(2990, 9), mode=transforms.InterpolationMode.BILINEAR)
@example(size=(1, 1), new_size=(64, 97), mode=transforms.InterpolationMode.BICUBIC)
def test_resizing_by_any_factor_equals_pillows(kernels, size, new_size, mode):
    transform = transforms.Compose([transforms.Resize(new_size, mode), transforms.PILToTensor()])
    support.assert_native(stoker.DataLoader(support.cifar(transform, count=1, size=size)))


@support.portable_is_slow
@given(
    recipe=recipes(),
    size=st.tuples(sides, sides),
    source=st.sampled_from([support.cifar, support.mnist]),
)
def test_recipes_with_every_kind_of_step_are_exact(kernels, recipe, size, source):
    fallbacks = assert_sample_by_sample(source(recipe, count=6, size=size))
    # The contrast of a tiny uint8 tensor can hang on how torch rounds: it is left to torch.
    assert fallbacks == 0 or "ColorJitter" in str(recipe).partition("ToImage")[2]


@support.portable_is_slow
@given(
    size=st.tuples(st.integers(1, 400), st.integers(1, 400)),
    new_size=sizes,
    mode=st.sampled_from(["bilinear", "bicubic"]),
)
def test_resizing_uint8_tensors_by_any_factor_equals_torchs(kernels, size, new_size, mode):
    transform = v2.Compose([v2.ToImage(), v2.Resize(new_size, transforms.InterpolationMode(mode))])
    loader = stoker.DataLoader(support.cifar(transform, count=1, size=size))
    assert "threads" not in str(loader.explain())
    support.assert_native(loader)


def test_an_empty_crop_is_left_to_pillow():
    crop = transforms.RandomResizedCrop(4, scale=(1, 1), ratio=(0.5, 0.5))
    assert assert_sample_by_sample(support.cifar(crop, count=3, size=(1, 200))) == 3
