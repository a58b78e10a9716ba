"""The loader on `Images(masks=)`: the core makes both fields, exactly as the real steps do."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch.utils.data import ConcatDataset
from torchvision import tv_tensors
from torchvision.transforms import InterpolationMode, v2
from torchvision.transforms.v2.functional import _geometry

import stoker
from stoker import _core
from stoker.runtime.counters import Counters
from tests import pipelines, support
from tests.internals import counters_of, pixel_files_of
from tests.messages import cache_notes, places_of
from tests.support import assert_obeys_rule, assert_same, noise, picture

COUNT = 8
SIZES = [(40 + 5 * number, 90 - 7 * number) for number in range(COUNT)]
FILLS = {tv_tensors.Mask: 255, "others": 9}
NEAREST, EXACT = InterpolationMode.NEAREST, InterpolationMode.NEAREST_EXACT


def to_dtypes(mask=torch.int64):
    return v2.ToDtype({tv_tensors.Mask: mask, "others": torch.float32}, scale=True)


def training(*last):
    steps = [v2.ToImage(), v2.RandomResizedCrop(32, (0.3, 1)), v2.RandomHorizontalFlip()]
    return v2.Compose([*steps, to_dtypes(), v2.Normalize(*support.MEAN_AND_STD), *last])


def ids_of(number):
    return noise(*SIZES[number], seed=number)


def deep_ids_of(number):
    return ids_of(number).astype(np.uint16) * 251


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    """Makes a dataset of the same photos with one of several kinds of masks."""
    root, numbers = tmp_path_factory.mktemp("pairs"), range(COUNT)
    files = {
        "grey.png": lambda n: Image.fromarray(ids_of(n)),
        "palette.png": lambda n: picture(*SIZES[n], seed=n).quantize(13),
        "deep.png": lambda n: Image.fromarray(deep_ids_of(n)),
        "bits.png": lambda n: Image.fromarray(ids_of(n) > 99),
        "deep.tif": lambda n: Image.fromarray(deep_ids_of(n)),
        "mixed.png": lambda n: Image.fromarray(deep_ids_of(n) if n else ids_of(n)),
        "floats.tif": lambda n: Image.fromarray(ids_of(n) / np.float32(3)),
        "photo.jpg": lambda n: picture(*SIZES[n], seed=n),
    }
    kinds = {name: [root / f"{n}-{name}" for n in numbers] for name in files}
    for name, paths in kinds.items():
        for number, path in enumerate(paths):
            files[name](number).save(path)
    kinds["arrays"] = [ids_of(n) for n in numbers]
    kinds["wide arrays"] = [deep_ids_of(n)[None].astype(np.int64) for n in numbers]
    kinds["negative ids"] = [ids_of(n).astype(np.int32) - 1 for n in numbers]
    kinds["instances"] = [np.stack([ids_of(n)] * 2) for n in numbers]
    support.settle()

    def make(transform, kind="grey.png", **more):
        return stoker.Images(kinds["photo.jpg"], masks=kinds[kind], transform=transform, **more)

    return make


def assert_native(loader, kind="grey.png"):
    in_core = kind in ("grey.png", "palette.png", "deep.png") and _core.png_library()
    support.assert_native(loader, 0 if in_core or "arrays" in kind else len(loader.dataset))


NATIVE = "grey.png", "palette.png", "deep.png", "bits.png", "deep.tif", "arrays", "wide arrays"


@pytest.mark.parametrize("kind", NATIVE)
def test_every_kind_of_mask_is_native(pairs, kind):
    dataset = pairs(training(), kind, targets=range(COUNT))
    assert_native(stoker.DataLoader(dataset, 3, shuffle=True, seed=0, num_workers=2), kind)


@pytest.mark.parametrize("kind", ["floats.tif", "negative ids", "instances"])
def test_masks_that_the_core_cannot_hold_go_to_workers(pairs, kind):
    loader = stoker.DataLoader(pairs(training(), kind), 4, seed=0)
    assert places_of(loader) == {"Images": "python"}
    assert assert_obeys_rule(loader) == Counters(python=COUNT)


def test_a_mask_of_another_depth_is_left_to_the_dataset(pairs):
    loader = stoker.DataLoader(pairs(v2.ToImage(), "mixed.png"), COUNT, collate_fn=list)
    assert assert_obeys_rule(loader).python == 1


@st.composite
def paired_steps(draw):
    fills = st.sampled_from([0, 7, FILLS, {tv_tensors.Mask: 3}]).map(
        lambda fill: dict(fill) if isinstance(fill, dict) else fill
    )
    modes = st.sampled_from([NEAREST, InterpolationMode.BILINEAR, InterpolationMode.BICUBIC])
    sides, chances = st.integers(8, 70), pipelines.probabilities
    one = st.one_of(
        st.builds(v2.CenterCrop, sides),
        st.builds(v2.Pad, pipelines.paddings(), fills, pipelines.borders),
        st.builds(v2.RandomCrop, sides, st.none() | pipelines.paddings(), st.booleans(), fills),
        st.builds(v2.RandomHorizontalFlip, chances),
        st.builds(v2.Resize, sides | st.tuples(sides, sides), modes),
        pipelines.colours(v2),
        st.builds(v2.RandomResizedCrop, sides, interpolation=modes | st.just(EXACT)),
        st.builds(v2.RandomShortestSize, st.lists(sides, min_size=1), st.none() | sides, modes),
        st.builds(v2.ScaleJitter, st.tuples(sides, sides), pipelines.intervals(0.3, 2), modes),
        st.builds(v2.RandomResize, sides, st.integers(71, 99), modes),
        st.builds(v2.RandomZoomOut, fills, pipelines.intervals(1, 2), chances),
        st.builds(v2.RandomPhotometricDistort, p=chances),
        st.builds(v2.RandomRotation, pipelines.intervals(-200, 200), fill=fills),
        st.builds(v2.RandomAffine, st.just(30), st.just((0.2, 0.1)), fill=fills),
    )
    containers = st.sampled_from([v2.RandomApply, v2.RandomChoice, v2.RandomOrder])
    step = one | st.builds(
        lambda kind, own: kind(own), containers, st.lists(one, min_size=1, max_size=2)
    )
    steps = [*draw(st.lists(step, max_size=2)), v2.ToImage(), *draw(st.lists(step, max_size=2))]
    steps += [to_dtypes(draw(st.sampled_from([None, torch.int32, torch.int64])))]
    endings = v2.Normalize([0.4], [0.3]), v2.RandomVerticalFlip(), v2.CenterCrop(9)
    return [*steps, draw(st.sampled_from(endings)), *[v2.ToPureTensor()] * draw(st.booleans())]


def with_next_draw(target):
    return torch.rand(1)


@given(paired_steps(), st.sampled_from(NATIVE), st.integers(0, 99))
def test_random_pipelines_equal_torchvision(pairs, steps, kind, seed):
    dataset = pairs(v2.Compose(steps), kind, targets=range(COUNT), target_transform=with_next_draw)
    loader = stoker.DataLoader(
        dataset, 4, seed=seed, collate_fn=list, cache=[False, "auto"][seed % 2]
    )
    assert loader.explain().native, loader.explain()
    for _ in range(1 + seed % 2):
        schedule, batches = list(loader.schedule()), iter(loader)
        if not all(support.assert_next_behaves(loader, batches, draws) for draws in schedule):
            return
    assert counters_of(loader).core + counters_of(loader).pillow > 0


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int16, torch.int64, torch.float32])
def test_ids_are_picked_as_torch_picks_them_in_each_dtype(kernels, dtype):
    sizes = np.random.default_rng(0).integers(1, 300, (40, 2)).tolist()
    masks = noise(40, 131, 77)
    steps = [v2.ToImage(), v2.ToDtype({tv_tensors.Mask: dtype, "others": None})]
    resize = v2.RandomChoice([v2.Resize(size) for size in sizes])
    dataset = stoker.Images(masks, masks=masks, transform=v2.Compose([*steps, resize]))
    support.assert_native(stoker.DataLoader(dataset, 40, seed=0, collate_fn=list))


@pytest.mark.parametrize("kind", ["grey.png", "arrays"])
@pytest.mark.parametrize("last", [[], [v2.ToPureTensor()]])
def test_batches_have_the_types_and_strides_of_torchs(pairs, kind, last):
    steps = v2.Compose([v2.Resize((20, 30)), v2.ToImage(), to_dtypes(), *last])
    dataset = pairs(steps, kind, targets=range(COUNT))
    for options in ({"batch_size": 3}, {"batch_size": None}):
        loader = stoker.DataLoader(dataset, **options)
        expected = list(torch.utils.data.DataLoader(dataset, **options))
        assert_same(list(loader), expected, same_strides=True)
        assert counters_of(loader).python == 0


def drop_channel(image, mask):
    return image + torch.randn_like(image), mask[0]


@pytest.mark.parametrize("workers", [0, 2])
def test_an_unknown_step_gets_both_after_the_native_ones(pairs, workers):
    loader = stoker.DataLoader(pairs(training(drop_channel)), 3, seed=0, num_workers=workers)
    assert list(places_of(loader).values()) == ["native"] * 6 + ["python"]
    assert assert_obeys_rule(loader).python == 0


def test_workers_send_stacked_masks_beside_mapped_targets(pairs):
    dataset = pairs(training(), targets=range(COUNT), target_transform=with_next_draw)
    assert_native(stoker.DataLoader(dataset, 3, seed=0, num_workers=2))


@pytest.mark.parametrize(
    "steps",
    [
        [v2.Resize(20, EXACT)],
        [v2.Pad(-2)],
        [v2.RandomRotation(30, expand=True)],
        [v2.RandomPerspective()],
        [v2.ToImage(), to_dtypes(), v2.Pad(3, {tv_tensors.Mask: -100, "others": 0})],
        [v2.ToImage(), to_dtypes(torch.float64)],
        [v2.ToImage(), v2.ToPureTensor(), v2.RandomHorizontalFlip()],
    ],
    ids=lambda steps: type(steps[-1]).__name__,
)
def test_a_step_that_the_core_cannot_do_to_a_mask_runs_in_python(pairs, steps):
    loader = stoker.DataLoader(pairs(v2.Compose(steps)), 4, seed=0, collate_fn=list)
    assert not loader.explain().native
    assert_obeys_rule(loader, same_strides=True)


@pytest.mark.parametrize(
    "step", [v2.RandAugment(), v2.Pad(1, (1, 2, 3)), v2.ToDtype({tv_tensors.Image: torch.uint8})]
)
def test_a_step_that_refuses_masks_raises_its_own_error(pairs, step):
    loader = stoker.DataLoader(pairs(v2.Compose([v2.ToImage(), step])), 1, seed=0)
    assert not support.assert_next_behaves(loader, iter(loader), next(loader.schedule()))


@pytest.mark.parametrize("kind", ["bits.png", "deep.tif"])
def test_the_cache_keeps_masks_too(pairs, kind, tmp_path):
    fixed = [v2.Resize((30, 30)), v2.Grayscale(3), v2.RandomCrop(24), v2.ToImage()]
    dataset = pairs(v2.Compose(fixed), kind)
    assert_native(stoker.DataLoader(dataset, 4, seed=0, cache_dir=tmp_path), kind)
    loader = stoker.DataLoader(dataset, 4, seed=1, cache_dir=tmp_path)
    counters = assert_obeys_rule(loader)
    assert (counters.core, counters.cache_hits) == (COUNT, COUNT)
    assert [file.records for file in pixel_files_of(loader)] == [COUNT, COUNT]
    assert "masks after Resize" in cache_notes(loader)


def test_a_mask_that_is_replaced_is_read_again(tmp_path):
    picture(20, 30).save(photo := tmp_path / "photo.jpg")
    Image.fromarray(noise(20, 30)).save(mask := tmp_path / "mask.png")
    support.settle()
    loader = stoker.DataLoader(stoker.Images([photo], masks=[mask]), 1)
    assert [support.hits(loader), support.hits(loader)] == [0, 1]
    Image.fromarray(noise(20, 30, seed=1)).save(mask)
    assert_obeys_rule(loader)
    Image.fromarray(noise(30, 20)).save(mask)
    with pytest.raises(ValueError, match="30x20"):
        list(loader)


def test_datasets_with_and_without_masks_can_be_joined(pairs):
    alone = stoker.Images(noise(3, 40, 40, 3), [1, 2, 3], transform=training())
    parts = [pairs(training()), alone, pairs(training(), "arrays")]
    loader = stoker.DataLoader(ConcatDataset(parts), 5, shuffle=True, seed=0, collate_fn=list)
    assert assert_obeys_rule(loader).python == 0


def test_peek_and_resuming_give_the_same_batches(pairs):
    first, second = (stoker.DataLoader(pairs(training()), 2, shuffle=True, seed=0) for _ in "ab")
    peeked, batches = first.peek(), iter(first)
    assert_same(next(batches), peeked)
    second.load_state_dict(first.state_dict())
    assert_same(list(second), list(batches))
    assert counters_of(second).python == 0


def test_a_replaced_function_for_masks_runs(pairs, monkeypatch):
    real = _geometry.resize_mask
    monkeypatch.setattr(_geometry, "resize_mask", lambda *own, **more: real(*own, **more) // 2)
    with pytest.warns(stoker.StokerWarning, match="resize_mask"):
        assert_obeys_rule(stoker.DataLoader(pairs(training()), 4, seed=0))


def test_the_self_check_compares_masks(pairs, monkeypatch):
    def resize_mask(mask, size):
        return v2.functional.resize(mask, size)

    monkeypatch.setattr(_geometry, "resize_mask", support.as_shipped(resize_mask, _geometry))
    with pytest.warns(stoker.StokerWarning, match="RandomResizedCrop.*does not give"):
        assert_obeys_rule(stoker.DataLoader(pairs(training()), 4, seed=0))
