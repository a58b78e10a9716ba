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
from stoker.frontend.pillow.calls import CALLS, BoundCall
from stoker.frontend.pillow.hooks import plain_pillow
from stoker.frontend.pillow.nodes import CHANNELS
from stoker.frontend.pillow.recorder import Recorder, make_real
from stoker.frontend.pipeline import PatchedError
from stoker.rng.private import RedirectTorchDraws
from stoker.runtime.selfcheck.compare import make_images

_SIZE = 72, 60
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
        for name in dict.fromkeys((*_BASICS, *CALLS)):
            if name == "open" and _core.jpeg_library() is None:
                continue
            try:
                bound = CALLS[name].bind()
                fused[name] = _check(bound, [calls[basic] for basic in _BASICS if basic in calls])
                calls[name] = bound
            except PatchedError as cause:
                if name in _BASICS:
                    return CheckedCalls([], {}, [_complain(str(cause), "any call")])
                causes.setdefault(str(cause), []).append(name)
    complaints = [_complain(cause, list_some(names, 6)) for cause, names in causes.items()]
    return CheckedCalls(list(calls.values()), fused, complaints)


def _complain(cause: str, names: str) -> str:
    return f"{cause}, so stoker does not record {names}. Batches stay exact but come more slowly."


def _check(bound: BoundCall, basics: list[BoundCall]) -> bool:
    """Returns whether Pillow fuses in this call, and raises if the rule gives something else."""
    key = bound.hook, *bound.skipped
    if key not in _passed:
        try:
            fused = bound.call.is_fused()
            agrees = all(_agrees(bound, basics, fused, mode) for mode in CHANNELS)
        except PatchedError:
            raise
        except Exception:
            agrees = False
        if not agrees:
            raise PatchedError(
                f"a native call does not give what torchvision {torchvision.__version__} and "
                f"Pillow {PIL.__version__} give"
            )
        _passed[key] = fused
    return _passed[key]


def _agrees(bound: BoundCall, basics: list[BoundCall], fused: bool, mode: str) -> bool:
    name, trial = bound.call.name, _TRIALS[bound.call.name]
    # The trials of paste and blend need a deferred canvas or base.
    helpers = [CALLS[helper].bind() for helper in _HELPERS.get(name, ())]
    renderer = TensorRenderer(RecordedCache(RecordedFiles()), _core.Recycler())
    flags = {helper.call.name: helper.call.is_fused() for helper in helpers} | {name: fused}
    recorder = Recorder([*basics, *helpers, bound], flags, renderer)
    expected = _run(trial, _make_image(mode))
    image = _make_image(mode)
    recorder.begin()
    try:
        node = recorder.adopt(image)
        assert node is not None
        return _run(trial, recorder.defer("", image, node)) == expected
    finally:
        recorder.end()


def _run(trial: Callable[[Any], Any], image: Image.Image) -> list[Any]:
    # The global generator is avoided, because other threads may be drawing from it.
    generator = torch.Generator().manual_seed(0)
    # The rules for tensors step aside under a mode such as this, so only draws get it.
    with RedirectTorchDraws(generator) if trial in _DRAWING.values() else nullcontext():
        return list(map(_describe, (*trial(image), generator.get_state())))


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
        opened.load()
        yield from (opened.tile, opened.fp, opened.readonly, file.closed, sorted(vars(opened)))
        yield opened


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
    canvas.paste(image, (-4, 7))
    yield canvas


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
    return map(image.filter, (*blurs, ImageFilter.SMOOTH()))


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
_HELPERS = {"paste": ("new",), "contrast": ("blend",), "blend": ("new", "convert", "filter")}
# By call, what makes a list of results from an image.
_TRIALS: dict[str, Callable[[Any], Any]] = {
    "im": lambda image: [image],
    "load": lambda image: [image.load()[3, 4]],
    "open": _open,
    "fromarray": lambda image: [Image.fromarray(_array(image)[::-1])],
    "frombytes": lambda image: [Image.frombytes(image.mode, _SIZE, _noise(image.mode))],
    "new": lambda image: [Image.new(image.mode, _SIZE, "teal")],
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
