"""Recording leaves no trace: on other threads, after a batch, in kept images or under patches."""

import gc
import inspect
import io
import itertools
import os
import pickle
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from unittest import mock

import pytest
import torch
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter
from torch.utils._python_dispatch import TorchDispatchMode
from torchvision import transforms as T
from torchvision.transforms import functional as F
from torchvision.transforms import v2

import stoker
from stoker import _core
from stoker.backends.native.tensors import TensorRenderer
from stoker.cache.recorded import RecordedCache
from stoker.cache.stores import RecordedFiles
from stoker.frontend.patches import unwrap
from stoker.frontend.pillow import hooks
from stoker.frontend.pillow.recorder import Recorder
from stoker.runtime.selfcheck.recorded import check_calls
from tests.frontend.pillow.outcomes import assert_invisible, describe
from tests.frontend.pillow.recording import USUAL_CALLS, recording
from tests.internals import counters_of
from tests.support import MEAN_AND_STD, assert_same, jpeg_bytes, picture

JPEG = jpeg_bytes(picture(90, 120))
TAIL = T.Compose([T.ToTensor(), T.Normalize(*MEAN_AND_STD)])


def codes():
    return [unwrap(getattr(*call.place)).__code__ for call in USUAL_CALLS.values()]


OWN_CODES = codes()


@pytest.fixture(autouse=True)
def _leaves_no_hook():
    yield
    assert codes() == OWN_CODES
    assert hooks.thread.rules is hooks.DEFAULT_RULES


def made():
    return Image.open(io.BytesIO(JPEG)).convert("RGB").resize((80, 70))


def is_deferred(image):
    return not isinstance(vars(image)["_im"], type(Image.core.new("L", (1, 1))))


def on_a_thread(call):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(call).result()


def make_recorder():
    checked = check_calls()
    renderer = TensorRenderer(RecordedCache(RecordedFiles()), _core.Recycler())
    return Recorder(checked.calls, checked.fused, renderer)


class Keeping(torch.utils.data.Dataset):
    def __init__(self, error=None):
        self.kept, self.calls, self.error = [], [], error

    def __len__(self):
        return 4

    def __getitem__(self, index):
        self.calls.append(index)
        self.kept.append(image := made())
        if self.error:
            raise self.error
        return TAIL(image)


def test_the_loop_between_batches_sees_plain_pillow_and_real_images():
    loader = stoker.DataLoader(dataset := Keeping(), 2)
    for _ in loader:
        assert codes() == OWN_CODES
        assert not any(map(is_deferred, dataset.kept))
    assert dataset.calls == [0, 1, 2, 3]
    assert counters_of(loader).recorded["resize"] == 4
    assert_same(dataset.kept, [made()] * 4)


@pytest.mark.parametrize("error", [KeyError, KeyboardInterrupt])
def test_an_error_in_a_sample_leaves_real_images(error):
    with pytest.raises(error):
        list(stoker.DataLoader(dataset := Keeping(error), 2))
    assert not is_deferred(dataset.kept[0])
    assert_same(dataset.kept[0], made())


@contextmanager
def interrupt_at(line_count):
    """Raises KeyboardInterrupt once that many lines of hooking and forcing have run."""
    lines = itertools.count()

    def trace(frame, event, argument):
        if frame.f_code.co_name not in ("install", "remove", "force", "_end"):
            return None
        if event == "line" and not _is_at_with(frame) and next(lines) == line_count:
            raise KeyboardInterrupt
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        yield
    finally:
        sys.settrace(before)


def _is_at_with(frame):
    """A signal is not handled between a block's end and the release of its lock."""
    return "with " in inspect.getframeinfo(frame).code_context[0]


def test_an_interrupt_while_hooks_come_or_go_leaves_none():
    recorder, expected = make_recorder(), made()
    for line_count in itertools.count(0, 7):
        kept = []
        with suppress(KeyboardInterrupt), interrupt_at(line_count):
            recorder.begin()
            try:
                kept += made(), made()
            finally:
                recorder.end()
            break
        assert codes() == OWN_CODES
        assert hooks.thread.rules is hooks.DEFAULT_RULES
        assert_same(kept, [expected] * len(kept))
    assert line_count > 200


def test_drawing_on_an_image_changes_neither_its_parent_nor_its_children():
    def run():
        child = (image := (parent := made()).copy()).crop((0, 0, 40, 40))
        ImageDraw.Draw(image).line((0, 0, 50, 50), "red")
        return parent, image, child, image.crop((0, 0, 40, 40))

    assert assert_invisible(run).recorded["crop"] == 1


@pytest.mark.parametrize(
    "change",
    [
        Image.Image.close,
        lambda image: image.thumbnail((30, 30)),
        lambda image: image.paste(made(), (-3, -3)),
        lambda image: (image.putpixel((1, 1), 9), image.close()),
        lambda image: (image.putpixel((1, 1), 9), image.thumbnail((30, 30))),
    ],
)
@pytest.mark.parametrize("make", [made, lambda: Image.new("RGB", (80, 70), "teal")])
def test_what_load_returned_stays_with_the_pixels_that_it_was_made_for(make, change):
    def run():
        access = (image := make()).load()
        change(image)
        seen = access[1, 1], access[70, 60]
        access[2, 2] = 1, 2, 3
        return seen, image, access[2, 2]

    assert assert_invisible(run).recorded


def test_another_thread_records_nothing_and_can_use_a_deferred_image():
    expected = describe(made())
    with recording() as counters:
        assert not is_deferred(on_a_thread(made))
        assert counters.recorded == {}
        for use in (Image.Image.copy, lambda own: pickle.loads(pickle.dumps(own))):
            assert is_deferred(image := made())
            assert describe(on_a_thread(lambda use=use, image=image: use(image))) == expected


def test_threads_that_record_at_once_can_share_images():
    expected, barrier = TAIL(made().rotate(9)), threading.Barrier(3, timeout=60)

    def work(shared):
        barrier.wait()
        for _ in range(20):
            with recording() as counters:
                assert torch.equal(TAIL(made().rotate(9)), expected)
                assert torch.equal(TAIL(shared.rotate(9)), expected)
            assert counters.recorded["transform"] == 2

    with ThreadPoolExecutor(2) as pool:
        with recording():
            shared = made()
            tasks = [pool.submit(work, shared) for _ in range(2)]
            barrier.wait()
        assert [task.result() for task in tasks] == [None, None]


def test_a_recording_inside_another_leaves_the_outer_one_running():
    with recording() as outer:
        first = made()
        with recording() as inner:
            second = first.rotate(9)
        assert is_deferred(first)
        assert not is_deferred(second)
        third = first.rotate(9)
    assert inner.recorded == {"transform": 1}
    assert outer.recorded["transform"] == 1
    assert_same([second, third], [made().rotate(9)] * 2)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_forked_inside_a_sample_records_nothing_and_can_use_its_images():
    expected = made().tobytes()
    with recording():
        image = made()
        if not (child := os.fork()):
            status = 1
            try:
                status = is_deferred(made()) or image.tobytes() != expected
            finally:
                os._exit(status)
        assert os.waitpid(child, 0)[1] == 0
        assert is_deferred(image)


def test_a_recorder_and_its_images_are_freed_without_the_collector():
    gc.disable()
    try:
        (recorder := make_recorder()).begin()
        for _ in range(3):
            (image := made()).load()
            views = [TAIL(image.crop((0, 0, side, side))) for side in (9, 20)]
        recorder.end()
        references = [*map(weakref.ref, (recorder, recorder.renderer, image, *views))]
        del recorder, image, views
        assert [reference() for reference in references] == [None] * 5
    finally:
        gc.enable()


def test_a_hooked_function_keeps_its_signature_and_source():
    functions = [unwrap(getattr(*call.place)) for call in USUAL_CALLS.values()]

    def looks():
        return [(inspect.signature(own), inspect.getsourcelines(own)) for own in functions]

    before = looks()
    with recording():
        made()
        assert not set(codes()) & set(OWN_CODES)
        assert looks() == before


def pipeline():
    image = F.pad(F.pad(made().convert("RGB").rotate(9), 2), 1, 0, "edge")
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
            results = [Image.new("RGB", (70, 70), (200,)), made().point(lambda level: level)]
        with mock.patch.object(Image.Image, "tobytes", side_effect=AssertionError):
            return results, made().point(abs), [image.resize((70, 70)) for image in large]

    assert assert_invisible(run).recorded["resize"] == 4


def test_a_replaced_load_is_called_for_deferred_images():
    with recording():
        image = made()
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
    assert assert_invisible(lambda: steps(made().filter(Unblurred(2)))).recorded["to_tensor"]


class Inverting(Image.Image):
    def convert(self, mode):
        return super().convert(mode).point(lambda level: 255 - level)

    def tobytes(self):
        return super().tobytes()[::-1]


def test_a_subclass_of_image_has_its_own_methods_called():
    def run():
        image = made()
        image.__class__ = Inverting
        results = [TAIL(image), F.adjust_contrast(image, 0.5), F.rgb_to_grayscale(image, 3)]
        return [*results, F.adjust_hue(image, 0.1), F.pad(image, 2, 0, "edge")]

    assert assert_invisible(run).recorded["resize"]


def test_a_hook_on_normalize_sees_the_floats():
    steps = T.Compose([T.ToTensor(), T.Normalize(*MEAN_AND_STD)])
    steps.transforms[1].register_forward_pre_hook(lambda step, given: given[0] * 2)
    assert assert_invisible(lambda: steps(made())).recorded["normalize"]


@contextmanager
def default_dtype(dtype):
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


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
            return step(made())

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
        image = made()
        assert is_deferred(image)
        results = [run(made()), on_a_thread(lambda: run(image))]
    assert_same(results, [run(made())] * 2)
