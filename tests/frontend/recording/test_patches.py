"""Recording stands aside for patches and subclasses, and for torch's modes and compilers."""

from contextlib import contextmanager
from unittest import mock

import pytest
import torch
from PIL import Image, ImageEnhance, ImageFilter
from torch.utils._python_dispatch import TorchDispatchMode
from torchvision import transforms as T
from torchvision.transforms import functional as F
from torchvision.transforms import v2

from tests.frontend.pillow.outcomes import assert_invisible
from tests.frontend.pillow.recording import make_recorder, recording
from tests.frontend.recording.helpers import TAIL, is_deferred, make_image, on_a_thread
from tests.support import MEAN_AND_STD, assert_same, default_dtype, picture


def pipeline():
    image = F.pad(F.pad(make_image().convert("RGB").rotate(9), 2), 1, 0, "edge")
    image = ImageEnhance.Contrast(F.adjust_hue(image, 0.1)).enhance(1.2)
    image = T.RandomHorizontalFlip(1)(image).filter(ImageFilter.GaussianBlur(1))
    return TAIL(F.rgb_to_grayscale(image, 3))


PATCHES = [
    (Image.Image, "resize"),
    (Image.Image, "copy"),
    (Image.Image, "convert"),
    (Image.Image, "tobytes"),
    (Image.Image, "paste"),
    (Image.Image, "split"),
    (Image.Image, "histogram"),
    (Image, "new"),
    (Image, "fromarray"),
    (Image, "_getdecoder"),
    (ImageFilter.GaussianBlur, "filter"),
    (F, "to_tensor"),
    (F, "normalize"),
    (F, "hflip"),
    (T.Normalize, "forward"),
    (torch, "rand"),
]


@pytest.mark.parametrize("when", ["before", "between", "during"])
@pytest.mark.parametrize(("owner", "name"), PATCHES, ids=[name for _, name in PATCHES])
def test_a_patch_is_called_whenever_it_was_made(owner, name, when):
    @contextmanager
    def patch():
        with mock.patch.object(owner, name, autospec=name != "rand", side_effect=original) as own:
            own.__module__ = __name__  # torchvision logs it.
            yield own

    def run(recorder):
        recorder.begin()
        try:
            if when != "during":
                return pipeline(), None
            with patch() as own:
                return pipeline(), own
        finally:
            recorder.end()

    original, expected, recorder = getattr(owner, name), pipeline(), make_recorder()
    if when == "during":
        result, patched = run(recorder)
    else:
        with patch() as patched:
            recorder = make_recorder() if when == "before" else recorder
            patched.reset_mock()
            result, _ = run(recorder)
    assert patched.called
    assert torch.equal(result, expected)
    assert recorder.recorded


def test_a_rule_does_not_run_a_patch_on_its_own_behalf():
    new, point = Image.new, Image.Image.point
    large = [picture(140, 140), picture(140, 140).convert("L")]

    def run():
        with (
            mock.patch.object(Image, "new", lambda mode, size, c: new(mode, size, (c[0] // 2,))),
            mock.patch.object(Image.Image, "point", lambda im, f: point(im, lambda v: f(v) // 2)),
        ):
            results = [Image.new("RGB", (70, 70), (200,)), make_image().point(lambda level: level)]
        with mock.patch.object(Image.Image, "tobytes", side_effect=AssertionError):
            return results, make_image().point(abs), [image.resize((70, 70)) for image in large]

    assert assert_invisible(run).recorded["resize"] == 4


def test_a_replaced_load_is_called_for_deferred_images():
    with recording():
        image = make_image()
        with mock.patch.object(Image.Image, "load", side_effect=OSError), pytest.raises(OSError):  # noqa: PT011
            image.crop((0, 0, 9, 9))


class Brighter(T.ToTensor):
    def __call__(self, image):
        return super().__call__(image) + 1


class Unblurred(ImageFilter.GaussianBlur):
    def filter(self, image):
        return image.copy()


class Fixed(T.ColorJitter):
    @staticmethod
    def get_params(*ranges):
        return [0], 0.5, None, None, None


def test_a_class_that_takes_the_name_of_a_known_one_is_run(monkeypatch):
    monkeypatch.setattr(T, "ToTensor", Brighter)
    monkeypatch.setattr(ImageFilter, "GaussianBlur", Unblurred)
    for module in (T, T.transforms):
        monkeypatch.setattr(module, "ColorJitter", Fixed)
    steps = T.Compose([Fixed(0.4), Brighter(), T.Normalize(*MEAN_AND_STD)])
    assert assert_invisible(lambda: steps(make_image().filter(Unblurred(2)))).recorded["to_tensor"]


class Inverting(Image.Image):
    def convert(self, mode):
        return super().convert(mode).point(lambda level: 255 - level)

    def tobytes(self):
        return super().tobytes()[::-1]


def test_a_subclass_of_image_has_its_own_methods_called():
    def run():
        image = make_image()
        image.__class__ = Inverting
        results = [TAIL(image), F.adjust_contrast(image, 0.5), F.rgb_to_grayscale(image, 3)]
        return [*results, F.adjust_hue(image, 0.1), F.pad(image, 2, 0, "edge")]

    assert assert_invisible(run).recorded["resize"]


def test_a_hook_on_normalize_sees_the_floats():
    steps = T.Compose([T.ToTensor(), T.Normalize(*MEAN_AND_STD)])
    steps.transforms[1].register_forward_pre_hook(lambda step, given: given[0] * 2)
    assert assert_invisible(lambda: steps(make_image())).recorded["normalize"]


class Doubling(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        result = function(*arguments, **keywords or {})
        return (
            result * 2
            if function in (torch.ops.aten.div.Tensor, torch.ops.aten.rand.default)
            else result
        )


@pytest.mark.parametrize(
    "setting",
    [
        torch.inference_mode,
        torch.no_grad,
        lambda: default_dtype(torch.float64),
        lambda: torch.device("meta"),
        lambda: torch.autocast("cpu"),
        Doubling,
    ],
    ids=["inference", "no_grad", "float64", "meta", "autocast", "dispatch"],
)
@pytest.mark.parametrize(
    "step",
    [
        TAIL,
        T.PILToTensor(),
        T.Compose([T.PILToTensor(), T.ConvertImageDtype(torch.float32), T.Normalize(0.5, 2, True)]),
        v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32, True), v2.Normalize(*MEAN_AND_STD)]),
        T.Compose([T.RandomResizedCrop(40), T.RandomHorizontalFlip(), T.ColorJitter(0.4)]),
    ],
    ids=["tail", "levels", "convert", "v2", "draws"],
)
def test_torchs_settings_have_their_usual_effect(setting, step):
    def run():
        with setting():
            return step(make_image())

    assert assert_invisible(run).recorded["resize"]


def normalize(image: torch.Tensor) -> torch.Tensor:
    return v2.functional.normalize(F.convert_image_dtype(image), [0.5, 0.4, 0.3], [0.2, 0.3, 0.4])


def _rotated(image):
    return F.to_tensor(image.rotate(9))


def _with_tangent(image):
    with torch.autograd.forward_ad.dual_level():
        dual = torch.autograd.forward_ad.make_dual(image / 255, image / 9)
        return torch.autograd.forward_ad.unpack_dual(F.normalize(dual, [0.5], [0.2])).tangent


LEVELS = F.pil_to_tensor(picture(9, 12)).contiguous()
STEPS = T.Compose([T.ConvertImageDtype(torch.float32), T.RandomHorizontalFlip(1)])
COMPILERS = {
    "script": lambda image: torch.jit.script(torch.nn.Sequential(*STEPS.transforms))(LEVELS),
    "trace": lambda image: torch.jit.trace(normalize, LEVELS // 2, check_trace=False)(LEVELS),
    "compile": lambda image: torch.compile(normalize, backend="eager", fullgraph=True)(LEVELS),
    "compile with breaks": lambda image: torch.compile(STEPS, backend="eager")(LEVELS),
    "compile Pillow": lambda image: torch.compile(_rotated, backend="eager")(image),
    "vmap": lambda image: torch.vmap(normalize)(LEVELS[None]),
    "tangent": lambda image: _with_tangent(LEVELS),
}


@pytest.mark.filterwarnings("ignore::Warning:torch", "ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("name", COMPILERS)
def test_torchs_compilers_work_on_hooked_functions(name):
    def run(image):
        torch.compiler.reset()
        return COMPILERS[name](image)

    # TorchScript keeps what it has compiled, so the hooks must come first.
    with recording():
        image = make_image()
        assert is_deferred(image)
        results = [run(make_image()), on_a_thread(lambda: run(image))]
    assert_same(results, [run(make_image())] * 2)
