"""The rows of recorded calls, and what the profile learns about caching them."""

import pytest
import torch
from PIL import Image, ImageDraw
from torch.utils import data
from torchvision import datasets, transforms
from torchvision.io import decode_image
from torchvision.transforms import v2

import stoker
from stoker import _core
from stoker.tools.profile.costs import Phase
from tests.internals import measurements_of, recorded_files_of
from tests.support import assert_obeys_rule, noise
from tests.tools.profile.helpers import (
    RECORDED,
    SMALL,
    Mapped,
    assert_napped,
    breakdown_of,
    jpegs,
    nap,
    rows_of,
    small,
)


@pytest.mark.needs("fork")
@pytest.mark.parametrize("kind", ["map", "worker", "iterable", "stream", "known"])
def test_the_core_has_its_own_row_and_each_recorded_step_keeps_one(photo_root, kind, monkeypatch):
    steps = [lambda image: image.convert("RGB"), *SMALL.transforms, transforms.Normalize(0.5, 0.5)]
    transform = transforms.Compose(steps)
    dataset = jpegs(photo_root, lambda path: transform(Image.open(path)))

    class Iterable(data.IterableDataset):
        def __iter__(self):
            return map(dataset.load, dataset.paths)

    given, options = {
        "map": (dataset, {}),
        "worker": (dataset, {"num_workers": 1}),
        "iterable": (Iterable(), {}),
        "stream": (stoker.Stream(dataset.paths, transform=dataset.load), {}),
        "known": (datasets.ImageFolder(photo_root, transform), {"threads": 1}),
    }[kind]
    loader = stoker.DataLoader(given, 2, **options)
    loader.explain()
    render = _core.render
    monkeypatch.setattr(_core, "render", lambda *arguments: nap(render(*arguments)))
    rows = rows_of(loader)
    assert_napped(rows[RECORDED])
    assert rows["Resize(16x16)"].is_recorded
    assert {"<lambda>", "ToTensor + Normalize"} <= rows.keys()
    assert not {"decode", "ToTensor"} & rows.keys()


@pytest.mark.parametrize(("name", "mode"), [("a.webp", "RGB"), ("a.jpg", "CMYK")])
def test_what_pillow_decodes_itself_has_a_row_and_is_not_cached(tmp_path, name, mode):
    Image.fromarray(noise(70, 70, 3)).convert(mode).save(tmp_path / name)
    steps = breakdown_of(stoker.DataLoader(Mapped([tmp_path / name] * 4, small), 2))
    assert "decode" in [cost.name for cost in steps.costs]
    assert steps.caching is None


@pytest.mark.parametrize("name", ["a.png", "a.jpg"])
def test_a_v2_pipeline_on_a_decoded_tensor_has_rows_for_its_steps_and_a_cache(tmp_path, name):
    Image.fromarray(noise(70, 70, 3)).save(tmp_path / name)
    both = v2.Compose([v2.RandomResizedCrop(16), v2.ToDtype(torch.float32, scale=True)])
    dataset = Mapped([tmp_path / name] * 4, lambda path: both(decode_image(str(path))))
    steps = breakdown_of(stoker.DataLoader(dataset, 2))
    names = {cost.name for cost in steps.costs}
    assert {"RandomResizedCrop(16x16)", "ToDtype", RECORDED} <= names
    assert steps.caching is not None


@pytest.mark.parametrize("is_large", [pytest.param(True, marks=pytest.mark.needs("fork")), False])
def test_a_call_that_needs_real_pixels_has_a_row_and_is_named_with_its_line(photo_root, is_large):
    def load(path):
        image = Image.open(path)
        image = image.convert("RGB") if is_large else image.resize((16, 16))
        ImageDraw.Draw(image).point((0, 0))
        return SMALL(image)

    profile = stoker.DataLoader(jpegs(photo_root, load), 2, num_workers=is_large).profile()
    steps, name = measurements_of(profile).steps, "real pixels for ImageDraw.Draw"
    place = f"{__file__}:{load.__code__.co_firstlineno + 3}"
    assert [cost.name for cost in steps.costs if cost.phase is Phase.FORCED] == [name]
    assert steps.forcing_calls == {name: (f"ImageDraw.Draw at {place}", is_large)}
    assert place in repr(profile)


@pytest.mark.parametrize("on_disk", [False, True])
def test_no_dry_run_adds_to_the_cache_of_recorded_calls(photo_root, tmp_path, on_disk):
    options = {"cache_dir": tmp_path / "cache", "num_workers": 1} if on_disk else {}
    loader = stoker.DataLoader(jpegs(photo_root, small), 4, **options)
    loader.explain()
    before = [file.header() for file in recorded_files_of(loader).files]
    measured = measurements_of(loader.profile())
    loader.peek(), loader.show(tmp_path / "batch.png")
    assert [file.header() for file in recorded_files_of(loader).files] == before
    assert (measured.steps.hit_share, measured.is_cache_filling) == (0, True)
    assert 1 < measured.steps.recorded_size / (20 * 3 * 16 * 16) < 2
    assert assert_obeys_rule(loader).cache_hits == 0
    measured = measurements_of(loader.profile())
    assert (measured.steps.hit_share, measured.is_cache_filling) == (1, False)


def test_the_scratch_cache_keeps_no_random_step(photo_root, train_transform):
    dataset = jpegs(photo_root, lambda path: train_transform(Image.open(path).resize((99, 99))))
    steps = breakdown_of(stoker.DataLoader(dataset, 4, cache=False))
    assert 1 < steps.recorded_size / (20 * 3 * 99 * 99) < 1.1
