"""Following a Pillow that fuses multiply-adds. `make fused` does it with a real one."""

from fractions import Fraction

import numpy as np
import pytest
import torch
from PIL import Image, ImageFilter
from torchvision import transforms as T
from torchvision.transforms import functional as F
from torchvision.transforms import v2

import stoker
from stoker import _core
from stoker._core import Adjustment, Filter, Opcode
from stoker.backends.torch import pillow
from stoker.frontend.pillow import rounding
from stoker.frontend.pipeline import PatchedError
from tests import support
from tests.frontend.pillow import pillow_model
from tests.frontend.pillow.pillow_model import EVERYWHERE, Model
from tests.frontend.pillow.recording import recording
from tests.internals import forget_rounding, plan_of
from tests.messages import naming
from tests.runtime.device import recipes
from tests.runtime.device.conftest import device_stream  # noqa: F401

NOWHERE = frozenset()
BILINEAR, BICUBIC = T.InterpolationMode.BILINEAR, T.InterpolationMode.BICUBIC
# Stretched to this width, the row has one pixel that fusing changes.
ROW, WIDTH = np.array([[0, 88, 6, 217, 14]], np.uint8), 36427


@pytest.fixture
def install(monkeypatch):
    """Puts in place a Pillow that fuses the given expressions."""

    def install(fused):
        Model(frozenset(fused)).install(monkeypatch)
        forget_rounding()

    yield install
    forget_rounding()


def answers():
    return [
        rounding.fuses_blends(),
        rounding.fuses_warps("bilinear"),
        rounding.fuses_warps("bicubic"),
        rounding.fuses_resizing("bicubic"),
        rounding.fuses_resizing("hamming"),
        rounding.fuses_blurs(),
    ]


def loader_of(step, make=support.cifar, count=24):
    dataset = make(T.Compose([step, T.PILToTensor()]), count=count, size=(21, 37))
    return stoker.DataLoader(dataset, count, seed=0)


def test_the_model_rounds_once():
    a, b, c = np.random.default_rng(0).integers(-3000, 3000, (3, 2000)) / [[3], [10], [0.3]]
    exact = [Fraction(x) * Fraction(y) + Fraction(z) for x, y, z in zip(a, b, c, strict=True)]
    assert pillow_model.fma(a, b, c).tolist() == list(map(float, exact)) != (a * b + c).tolist()


def test_the_installed_pillow_rounds_in_one_of_the_two_ways():
    *others, blurs = answers()
    # A blur's radius subtracts two products. GCC fuses the exact one, which changes nothing.
    assert set(others) == {True} or {*others, blurs} == {False}


@pytest.mark.parametrize("fused", [NOWHERE, EVERYWHERE], ids=["twice", "once"])
def test_each_way_of_rounding_is_recognised(kernels, install, fused):
    install(fused)
    assert answers() == [bool(fused)] * 6


@pytest.mark.parametrize(
    ("probe", "sites"),
    [
        (rounding.fuses_blends, pillow_model.BLENDS),
        (lambda: rounding.fuses_warps("bilinear"), pillow_model.PLACES + pillow_model.BILINEAR),
        (lambda: rounding.fuses_warps("bicubic"), pillow_model.PLACES + pillow_model.BICUBIC),
        (lambda: rounding.fuses_resizing("bicubic"), ["far 1"]),
    ],
    ids=["blend", "bilinear", "bicubic", "weights"],
)
def test_one_expression_rounded_otherwise_is_noticed(install, probe, sites):
    for site in sites:
        for fused in ({site}, EVERYWHERE - {site}):
            install(fused)
            with pytest.raises(PatchedError, match=naming("Pillow", "rounds")):
                probe()


STEPS = {
    "contrast": lambda t: t.ColorJitter(contrast=(1.6, 1.6)),
    "sharpness": lambda t: t.RandomAdjustSharpness(1.6, p=1),
    "jitter": lambda t: t.ColorJitter(0.4, (1.1, 1.1), (0.6, 0.6), 0.1),
    "policy": lambda t: t.RandAugment(4, 20),
    "bilinear": lambda t: t.RandomAffine(0, scale=(3, 3), interpolation=BILINEAR, fill=7),
    "bicubic": lambda t: t.RandomAffine(0, scale=(1.5, 1.5), interpolation=BICUBIC),
    "shears": lambda t: t.RandAugment(3, 20, interpolation=BILINEAR, fill=[9]),
}


@pytest.mark.parametrize("name", STEPS)
@pytest.mark.parametrize(("t", "make"), [(T, support.cifar), (v2, support.mnist)])
def test_native_steps_follow_a_fused_pillow(kernels, install, name, t, make):
    install(NOWHERE)
    ((unfused, _),) = loader_of(STEPS[name](t), make)
    install(EVERYWHERE)
    support.assert_native(loader_of(STEPS[name](t), make))
    ((fused, _),) = loader_of(STEPS[name](t), make)
    assert not torch.equal(fused, unfused)


RECORDED = {
    **{name: (make(T), "blend") for name, make in STEPS.items()},
    **{name: (STEPS[name](T), "adjust_contrast") for name in ("contrast", "jitter")},
    **{name: (STEPS[name](T), "transform") for name in ("bilinear", "shears")},
    "bicubic": (lambda image: image.rotate(0, Image.BICUBIC, translate=(0, 2 / 3)), "transform"),
    "resize": (T.Resize((1, WIDTH), BICUBIC), "resize"),
    "blur": (lambda image: image.filter(ImageFilter.GaussianBlur((1.7917, 0))), "filter"),
}


@pytest.mark.parametrize("name", RECORDED)
def test_recorded_calls_follow_a_fused_pillow(install, name):
    step, call = RECORDED[name]
    # These have pixels that fusing changes. Only a large image is deferred from a grey array.
    rows = {"resize": ROW, "blur": np.tile(np.uint8([235, 182, 212, 88, 34]), (900, 1))}
    pixels = rows.get(name, support.noise(85, 149, 3))

    def run():
        with stoker.seeded(0):
            return [step(Image.fromarray(pixels)).tobytes() for _ in range(6)]

    install(NOWHERE)
    unfused = run()
    install(EVERYWHERE)
    with recording() as counters:
        ours = run()
    assert ours == run() != unfused
    assert counters.recorded[call]


@pytest.mark.parametrize(
    ("site", "step"),
    [
        ("interpolating", T.ColorJitter(saturation=0.4)),
        ("extrapolating", T.RandomApply([T.AutoAugment()])),
        ("down", T.RandomRotation(20, BILINEAR)),
        ("far 1", T.Resize(9, BICUBIC)),
    ],
)
def test_an_unknown_way_of_rounding_leaves_the_step_to_pillow_with_one_warning(install, site, step):
    install({site})
    loader = loader_of(step)
    with pytest.warns(UserWarning, match=naming("Pillow", Image.__version__, "rounds")) as caught:
        _ = support.assert_obeys_rule(loader), support.assert_obeys_rule(loader)
    assert len(caught) == 1
    assert plan_of(loader).pipeline.leaves[0].steps[0].lowered is None


def test_steps_that_fuse_nothing_stay_native_whatever_the_others_do(install):
    install({"interpolating", "down", "far 1"})
    steps = [T.ColorJitter(0.4, hue=0.1), T.RandomRotation(20), T.RandomResizedCrop(16)]
    support.assert_native(loader_of(T.Compose(steps)))


@pytest.mark.parametrize(("interpolation", "shared"), [(BICUBIC, 0), (BILINEAR, 1)])
def test_cached_pixels_are_shared_only_where_fusing_changes_nothing(
    install, tmp_path, interpolation, shared
):
    Image.fromarray(ROW).save(path := tmp_path / "row.png")
    support.settle()
    # A crop this small makes the resized pixels the ones to store.
    steps = [T.Resize((1, WIDTH), interpolation), T.Pad((-23391, 0, 23392 - WIDTH, 0))]
    dataset = stoker.Images([path], mode="L", transform=T.Compose([*steps, T.PILToTensor()]))
    hits = []
    for fused in (NOWHERE, EVERYWHERE, EVERYWHERE, NOWHERE):
        install(fused)
        hits.append(support.hits(stoker.DataLoader(dataset, cache_dir=tmp_path / "cache")))
    assert hits == [0, shared, 1, 1]


def test_hamming_weights_fuse_too():
    """Found by search with glibc. Another library's cosine may round this weight otherwise."""
    row, width, column = np.array([[0, 229]], np.uint8), 1948648, 1212650
    for fused in (NOWHERE, EVERYWHERE):
        job, level = _core.Job(1), np.zeros(1, np.uint8)
        first = np.zeros(1, np.int64)
        job.set_array(first, row[None, None], first)
        resize = [1.0, width, Filter.HAMMING, 0, 0, bool(fused)]
        job.add(Opcode.RESAMPLE, first, np.array([resize]))
        job.add(Opcode.WINDOW, first, np.array([[0.0, column, 1, 1]]))
        job.place(first, _core.Output.of_bytes(1, False, level[:0]), first, first + 1)
        assert job.render_here(0, None, level, 0) == _core.Status.DONE
        assert level == Model(fused).stretch(row, width, "hamming", (column,))


@pytest.mark.parametrize(
    ("kind", "function"),
    [
        (Adjustment.CONTRAST, F.adjust_contrast),
        (Adjustment.SATURATION, F.adjust_saturation),
        (Adjustment.SHARPNESS, F.adjust_sharpness),
    ],
)
def test_batched_blends_follow_a_fused_pillow(install, kind, function):
    install(EVERYWHERE)
    factors = [0, 1e-5 / 3, 0.001, 0.01, 1 / 3, 0.6, 0.7, 1, 1.1, 1.6, 2.3, 40.1, 9999.9]
    pictures = [Image.fromarray(support.noise(20, 30, 3, seed=n)) for n in range(len(factors))]
    images = torch.stack([F.pil_to_tensor(picture) for picture in pictures])
    expected = torch.stack([F.pil_to_tensor(made) for made in map(function, pictures, factors)])
    amounts = torch.tensor(factors, dtype=torch.float64)
    assert torch.equal(pillow.adjust(images, kind, amounts, fused=True), expected)
    assert not torch.equal(pillow.adjust(images, kind, amounts), expected)


@pytest.mark.usefixtures("device_stream")
def test_a_device_follows_a_fused_pillow(install):
    install(EVERYWHERE)
    steps = [STEPS["jitter"](T), STEPS["sharpness"](T), recipes.NORMALIZE]
    recipes.assert_on_device(recipes.loader_of(support.cifar(T.Compose(steps))), held=True)
