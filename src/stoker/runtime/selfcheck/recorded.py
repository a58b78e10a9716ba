"""Tries each recorded call beside the installed library's, so that one that differs is left off."""

import io
from collections.abc import Callable, Hashable, Iterator
from contextlib import nullcontext
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import PIL
import torch
import torchvision
from PIL import Image, ImageEnhance, ImageFilter
from PIL.JpegImagePlugin import JpegImageFile
from torchvision import transforms
from torchvision.transforms import _functional_pil, _functional_tensor, functional, v2
from torchvision.transforms.v2.functional import _misc

from stoker import _core
from stoker.backends.native.tensors import TensorRenderer
from stoker.cache.recorded import RecordedCache
from stoker.cache.stores import RecordedFiles
from stoker.errors import list_some
from stoker.frontend.pillow import colour, draws, geometry, lifetime, tail  # noqa: F401
from stoker.frontend.pillow.calls import CALLS, BoundCall, Call
from stoker.frontend.pillow.hooks import plain_pillow
from stoker.frontend.pillow.nodes import CHANNELS
from stoker.frontend.pillow.observers import are_draws_usual, is_observed
from stoker.frontend.pillow.recorder import Recorder, make_real
from stoker.frontend.pipeline import PatchedError
from stoker.rng.private import RedirectTorchDraws
from stoker.runtime.selfcheck.compare import make_images

_SIZE = 72, 60
_LARGEST_CROP = 95 * 61
# Without these two, no image can be deferred.
_BASICS = "im", "load"
_MEANS, _DEVIATIONS = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_PADDINGS = "constant", "edge", "reflect", "symmetric"
_SMOOTH_FILTERS = Image.Resampling.BILINEAR, Image.Resampling.BICUBIC


class CheckedCalls(NamedTuple):
    calls: list[BoundCall]
    # By call, whether Pillow fuses multiply-adds in it.
    fused: dict[str, bool]
    # What the user should be told about the calls that are off.
    complaints: list[str]


# The calls that have passed, as they were bound then. One that failed is tried again.
_passed: dict[Hashable, bool] = {}


def check_calls() -> CheckedCalls:
    """The first check in a process takes some tens of milliseconds, and later ones next to none."""
    calls: dict[str, BoundCall] = {}
    fused: dict[str, bool] = {}
    causes: dict[str, list[str]] = {}
    with plain_pillow():
        # A call comes after those that its trial uses.
        for name in dict.fromkeys((*_BASICS, *_HELPERS["blend"], "blend", *CALLS)):
            if name == "open" and _core.jpeg_library() is None:
                continue
            # Only a deferred canvas is pasted onto, and the warning about `new` says enough.
            if name == "paste" and "new" not in calls:
                continue
            helpers = [calls[own] for own in (*_BASICS, *_HELPERS.get(name, ())) if own in calls]
            try:
                bound = CALLS[name].bind()
                if (flag := _check(bound, helpers, fused)) is not None:
                    calls[name], fused[name] = bound, flag
            except PatchedError as cause:
                if name in _BASICS:
                    return CheckedCalls([], {}, [_complain(str(cause), "any call")])
                causes.setdefault(str(cause), []).append(name)
    complaints = [_complain(cause, list_some(names, 6)) for cause, names in causes.items()]
    return CheckedCalls(list(calls.values()), fused, complaints)


def _complain(cause: str, names: str) -> str:
    return f"{cause}, so stoker does not record {names}. Batches stay exact but come more slowly."


def _check(bound: BoundCall, helpers: list[BoundCall], flags: dict[str, bool]) -> bool | None:
    """Returns whether Pillow fuses in this call, or None if it cannot be tried now.

    It raises if the rule gives something else than the call does.
    """
    key = bound.hook, *bound.skipped, *(helper.hook for helper in helpers)
    if key not in _passed:
        if not _can_try(bound.call):
            return None
        try:
            flags = flags | {bound.call.name: bound.call.is_fused()}
            agrees = _agrees(bound, helpers, flags)
        except PatchedError:
            raise
        except Exception:
            agrees = False
        if not agrees:
            raise PatchedError(
                f"a native call does not give what torchvision {torchvision.__version__} and "
                f"Pillow {PIL.__version__} give"
            )
        _passed[key] = flags[bound.call.name]
    return _passed[key]


def _can_try(call: Call) -> bool:
    """Under some settings a rule stands aside, so that its trial would prove nothing."""
    if call.name == "crop":
        return Image.MAX_IMAGE_PIXELS is None or Image.MAX_IMAGE_PIXELS >= _LARGEST_CROP
    uses_torch = call.name != "np.array" and call.rule.__module__ in (draws.__name__, tail.__name__)
    return not uses_torch or (are_draws_usual() and not is_observed())


def _agrees(bound: BoundCall, helpers: list[BoundCall], flags: dict[str, bool]) -> bool:
    name, trial = bound.call.name, _TRIALS[bound.call.name]
    renderer = TensorRenderer(RecordedCache(RecordedFiles()), _core.Recycler())
    recorder = Recorder([*helpers, bound], flags, renderer)
    for mode in CHANNELS:
        expected = _run(trial, _make_image(mode))
        image = _make_image(mode)
        recorder.begin()
        try:
            node = recorder.adopt(image)
            assert node is not None
            if _run(trial, recorder.defer("", image, node)) != expected:
                return False
        finally:
            recorder.end()
    # A trial that never reached its rule has compared the library with itself. The basic rules
    # count nothing, but their trials have only a deferred image to work on.
    return name in recorder.recorded or name in _BASICS


def _run(trial: Callable[[Any], Any], image: Image.Image) -> list[Any]:
    # The global generator is avoided, because other threads may be drawing from it.
    generator = torch.Generator().manual_seed(0)
    # The rules for tensors step aside under a mode such as this, so only draws get it.
    with RedirectTorchDraws(generator) if trial in _DRAWING.values() else nullcontext():
        results = list(map(_describe, [*trial(image)]))
    return [*results, generator.get_state().numpy().tobytes()]


@cache
def _noise(mode: str) -> bytes:
    noise = make_images(1, (CHANNELS[mode], *_SIZE[::-1]))[0]
    if mode == "L":
        # One image has every level, and the other a narrower range in each channel.
        noise.reshape(-1)[:256] = np.arange(256)
    return bytes(noise.transpose(1, 2, 0).tobytes())


def _make_image(mode: str) -> Image.Image:
    image = Image.Image()._new(make_real(mode, _SIZE, _noise(mode)))
    image.info["comment"] = b"kept by most calls"
    return image


def _describe(value: Any) -> Any:
    if isinstance(value, Image.Image):
        # Reading `im` makes the pixels real, and so keeps the other rules out of this.
        return type(value), value.im.mode, value.im.size, value.size, value.info, value.tobytes()
    if isinstance(value, torch.Tensor):
        return value.dtype, value.shape, value.stride(), value.numpy().tobytes()
    return value


def _open(image: Image.Image) -> Iterator[Any]:
    for subsampling, progressive in ((0, False), (2, False), (2, True)):
        image.save(file := io.BytesIO(), "JPEG", subsampling=subsampling, progressive=progressive)
        file.seek(0)
        opened = JpegImageFile(file)
        access: Any = opened.load()
        yield from (opened.tile, opened.fp, opened.readonly, file.closed, sorted(vars(opened)))
        yield from (opened, access[3, 4])


def _resize(image: Image.Image) -> Iterator[Any]:
    for resample in Image.Resampling:
        yield image.resize((31, 77), resample)
        yield image.resize((40, 9), resample, (3.3, 2.5, 70.1, 51))
    yield image.resize((70, 20))


def _transform(image: Image.Image) -> Iterator[Any]:
    for resample in (Image.Resampling.NEAREST, *_SMOOTH_FILTERS):
        yield image.rotate(17, resample, fillcolor="teal")
        yield image.transform((50, 40), Image.Transform.AFFINE, (1.2, 0, -3, 0, 0.7, 9), resample)


def _paste(image: Image.Image) -> Iterator[Any]:
    canvas = Image.new(image.mode, (80, 70), "teal")
    yield from (canvas.paste(image, (-4, 7)), canvas)  # type: ignore[func-returns-value]


def _blend(image: Image.Image) -> Iterator[Any]:
    bases = [Image.new(image.mode, image.size, "teal"), image.filter(ImageFilter.SMOOTH)]
    bases.append(ImageEnhance.Color(image).degenerate)
    bases.append(Image.Image()._new(make_real(image.mode, _SIZE, _noise(image.mode)[::-1])))
    yield from [Image.blend(base, image, factor) for base in bases for factor in (0.3, 1.6)]


def _filter(image: Image.Image) -> Iterator[Any]:
    blurs = (
        ImageFilter.GaussianBlur(0.7),
        ImageFilter.GaussianBlur((3, 0)),
        ImageFilter.BoxBlur(1.5),
    )
    yield from map(image.filter, blurs)
    yield image.filter(ImageFilter.SMOOTH)


def _array(image: Image.Image) -> Any:
    return np.frombuffer(_noise(image.mode), np.uint8).reshape(*_SIZE[::-1], -1).squeeze().copy()


def _levels(image: Image.Image) -> list[torch.Tensor]:
    """The image's levels in both layouts."""
    interleaved = torch.from_numpy(_array(image)).view(*_SIZE[::-1], -1).permute(2, 0, 1)
    return [interleaved, interleaved.contiguous()]


def _normalize(owner: Any, name: str, image: Image.Image) -> Iterator[Any]:
    for levels in _levels(image):
        for inplace in (False, True):
            floats, count = levels.to(torch.float32).mul_(1 / 255), len(levels)
            yield getattr(owner, name)(floats, _MEANS[:count], _DEVIATIONS[:count], inplace)
            yield floats


def _contrast(image: Image.Image) -> Iterator[Any]:
    enhancer = ImageEnhance.Contrast(image)
    yield from [
        sorted(vars(enhancer)),
        enhancer.enhance(0.3),
        enhancer.enhance(1.6),
        enhancer.degenerate,
    ]


def _finish(image: Image.Image) -> Iterator[Any]:
    count = CHANNELS[image.mode]
    normalize = transforms.Normalize(_MEANS[:count], _DEVIATIONS[:count])
    yield transforms.Compose([transforms.ToTensor(), normalize])(image)


def _repeat(make: Callable[[], Any], method: str, image: Image.Image) -> list[Any]:
    """A small image keeps the pixels' share of these trials short."""
    small, step = Image.Image()._new(make_real(image.mode, (9, 6), _noise(image.mode))), make()
    return [getattr(step, method)([small] if method == "make_params" else small) for _ in range(4)]


def _draw_resized_crops(image: Image.Image) -> list[Any]:
    # With the second scale no try fits.
    scales = (0.08, 1.0), (0.08, 1.0), (2, 3)
    return [transforms.RandomResizedCrop.get_params(image, scale, (0.75, 1.1)) for scale in scales]


_DRAWING: dict[str, Callable[[Any], Any]] = {
    "RandomResizedCrop": _draw_resized_crops,
    "v2.RandomResizedCrop": partial(_repeat, lambda: v2.RandomResizedCrop(4), "make_params"),
    "RandomCrop": lambda image: [transforms.RandomCrop.get_params(image, (60, 9))],
    "RandomHorizontalFlip": partial(_repeat, transforms.RandomHorizontalFlip, "forward"),
    "RandomApply": partial(_repeat, lambda: transforms.RandomApply([lambda _: None]), "forward"),
    "RandomGrayscale": partial(_repeat, lambda: transforms.RandomGrayscale(0.5), "forward"),
    "ColorJitter": partial(_repeat, lambda: transforms.ColorJitter(0.4, 0, 0.4, 0.1), "forward"),
}
# By call, the others that defer its trial's canvas or base.
_HELPERS = {"paste": ("new",), "contrast": ("blend",), "blend": ("new", "convert", "filter")}
# By call, what makes a list of results from an image.
_TRIALS: dict[str, Callable[[Any], Any]] = {
    "im": lambda image: [image],
    "load": lambda image: [image.load()[3, 4]],
    "open": _open,
    "fromarray": lambda image: [Image.fromarray(_array(image)[::-1])],
    "frombytes": lambda image: [Image.frombytes(image.mode, _SIZE, _noise(image.mode))],
    "new": lambda image: [Image.new(image.mode, _SIZE, "teal")],
    "getpalette": lambda image: [image.getpalette()],
    "copy": lambda image: [image.copy()],
    "crop": lambda image: [image.crop((2, 3.5, 40.5, 50)), image.crop((-5, 9, 90, 70))],
    "paste": _paste,
    "pad": lambda image: [_functional_pil.pad(image, [1, 2, 3, 0], 9, way) for way in _PADDINGS],
    "transpose": lambda image: [image.transpose(method) for method in Image.Transpose],
    "resize": _resize,
    "transform": _transform,
    "convert": lambda image: [image.convert(mode) for mode in CHANNELS],
    "point": lambda image: [image.point(lambda level: 1.3 * level - 20.5)],
    "histogram": lambda image: [image.histogram()],
    "contrast": _contrast,
    "blend": _blend,
    "filter": _filter,
    "hue": lambda image: [_functional_pil.adjust_hue(image, turn) for turn in (-0.31, 0.07)],
    "grey": lambda image: [_functional_pil.to_grayscale(image, 3)],
    "np.array": lambda image: [image.tobytes()],
    "to_tensor": lambda image: map(functional.to_tensor, (image, _array(image))),
    "pil_to_tensor": lambda image: [functional.pil_to_tensor(image)],
    "convert_image_dtype": lambda image: [
        _functional_tensor.convert_image_dtype(levels, torch.float32) for levels in _levels(image)
    ],
    "to_dtype": lambda image: [
        _misc.to_dtype_image(levels, torch.float32, scale)
        for levels in _levels(image)
        for scale in (False, True)
    ],
    "normalize": partial(_normalize, _functional_tensor, "normalize"),
    "v2.normalize": partial(_normalize, _misc, "normalize_image"),
    "ToTensor+Normalize": _finish,
    **_DRAWING,
}
