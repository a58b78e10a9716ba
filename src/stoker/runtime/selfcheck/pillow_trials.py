"""What the self-check does with each recorded call of Pillow, and of torchvision on its images."""

import io
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageEnhance, ImageFilter, ImageOps
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile, PngInfo
from torchvision import transforms
from torchvision.transforms import _functional_pil, _functional_tensor, functional, v2
from torchvision.transforms.v2.functional import _misc

from stoker.frontend.recording.nodes import CHANNELS, PLANES
from stoker.frontend.recording.recorder import make_real
from stoker.runtime.selfcheck.compare import make_images
from stoker.runtime.selfcheck.trial import Run, add_trials, is_torch_plain

_SIZE = 72, 60
_LARGEST_CROP = 95 * 61
_MEANS, _DEVIATIONS = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_PADDINGS = "constant", "edge", "reflect", "symmetric"
_SMOOTH_FILTERS = Image.Resampling.BILINEAR, Image.Resampling.BICUBIC


@cache
def _noise(mode: str) -> bytes:
    noise = make_images(1, (CHANNELS[mode], *_SIZE[::-1]))[0]
    if mode == "L":
        # One image has every level, and the other a narrower range in each channel.
        noise.reshape(-1)[:256] = np.arange(256)
    return bytes(noise.transpose(1, 2, 0).tobytes())


def make_image(mode: str) -> Image.Image:
    image = Image.Image()._new(make_real(mode, _SIZE, _noise(mode)))
    image.info["comment"] = b"kept by most calls"
    return image


@cache
def _png(mode: str) -> bytes:
    """It has a chunk after its pixels, and any palette is too short for the indices."""
    packed = (_noise("RGB") + _noise("L"))[: PLANES[mode] * _SIZE[0] * _SIZE[1]]
    image = Image.Image()._new(make_real(mode, _SIZE, packed))
    options: dict[str, Any] = {"compress_level": 0, "pnginfo": PngInfo()}
    options["pnginfo"].add(b"stOk", b"read by load", after_idat=True)
    if mode == "P":
        image.putpalette(packed[:600])
        options["transparency"] = 7
    image.save(file := io.BytesIO(), "PNG", **options)
    return file.getvalue()


def _open(image: Image.Image) -> Iterator[Any]:
    files: list[tuple[Any, io.BytesIO]] = []
    for subsampling, progressive in ((0, False), (2, False), (2, True)):
        image.save(file := io.BytesIO(), "JPEG", subsampling=subsampling, progressive=progressive)
        files.append((JpegImageFile, file))
    if image.mode == "L":
        files += [(PngImageFile, io.BytesIO(_png(mode))) for mode in PLANES]
    for kind, file in files:
        file.seek(0)
        opened = kind(file)
        access: Any = opened.load()
        yield from (opened.tile, opened.fp, opened.readonly, file.closed, sorted(vars(opened)))
        yield from (opened, access[3, 4], getattr(opened, "private_chunks", None))


def _with_pngs(
    trial: Callable[[Any], Any],
    png_trial: Callable[[Any], Any] | None = None,
    modes: tuple[str, ...] = ("P", "I;16"),
) -> Callable[[Any], Any]:
    """Adds a trial on PNG files, which alone bring the modes beyond L and RGB."""

    def run(image: Image.Image) -> Iterator[Any]:
        yield from trial(image)
        for mode in modes if image.mode == "L" else ():
            for result in (png_trial or trial)(PngImageFile(io.BytesIO(_png(mode)))):
                yield result
                if isinstance(result, Image.Image) and result.palette:
                    yield result.palette.tobytes(), result.getpalette()

    return run


def _resize_mask(mask: Image.Image) -> Iterator[Any]:
    # Pillow rounds these sizes in one way for 16 bits and in another for 8.
    yield mask.resize((132, 70), Image.Resampling.NEAREST)
    yield mask.resize((40, 9), Image.Resampling.NEAREST, (3.3, 2.5, 70.1, 51))
    if mask.mode == "P":
        yield mask.resize((7, 5), Image.Resampling.BICUBIC)


def _expand(mask: Image.Image) -> Iterator[Any]:
    yield ImageOps.expand(mask, (1, 2, 3, 0), 255)


def _transform_mask(mask: Image.Image) -> Iterator[Any]:
    yield mask.rotate(17, fillcolor=255)
    yield mask.transform((50, 40), Image.Transform.AFFINE, (1.2, 0, -3, 0, 0.7, 9))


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


def _enhance(name: str, image: Image.Image) -> list[Image.Image]:
    return [getattr(_functional_pil, name)(image, factor) for factor in (0.3, 1.7)]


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


def _crop(image: Image.Image) -> list[Any]:
    return [image.crop((2, 3.5, 40.5, 50)), image.crop((-5, 9, 90, 70))]


def _may_crop() -> bool:
    return Image.MAX_IMAGE_PIXELS is None or Image.MAX_IMAGE_PIXELS >= _LARGEST_CROP


_OF_DRAWS: dict[str, Run] = {
    "RandomResizedCrop": _draw_resized_crops,
    "v2.RandomResizedCrop": partial(_repeat, lambda: v2.RandomResizedCrop(4), "make_params"),
    "RandomCrop": lambda image: [transforms.RandomCrop.get_params(image, (60, 9))],
    "RandomHorizontalFlip": partial(_repeat, transforms.RandomHorizontalFlip, "forward"),
    "RandomApply": partial(_repeat, lambda: transforms.RandomApply([lambda _: None]), "forward"),
    "RandomGrayscale": partial(_repeat, lambda: transforms.RandomGrayscale(0.5), "forward"),
    "ColorJitter": partial(_repeat, lambda: transforms.ColorJitter(0.4, 0, 0.4, 0.1), "forward"),
}
_OF_IMAGES: dict[str, Run] = {
    "im": lambda image: [image],
    "load": lambda image: [image.load()[3, 4]],
    "open": _open,
    "fromarray": lambda image: [Image.fromarray(_array(image)[::-1])],
    "frombytes": lambda image: [Image.frombytes(image.mode, _SIZE, _noise(image.mode))],
    "new": lambda image: [Image.new(image.mode, _SIZE, "teal")],
    "pad": lambda image: [_functional_pil.pad(image, [1, 2, 3, 0], 9, way) for way in _PADDINGS],
    "point": lambda image: [image.point(lambda level: 1.3 * level - 20.5)],
    "histogram": lambda image: [image.histogram()],
    "filter": _filter,
    "hue": lambda image: [_functional_pil.adjust_hue(image, turn) for turn in (-0.31, 0.07)],
    "grey": lambda image: [_functional_pil.to_grayscale(image, 3)],
}
_OF_TENSORS: dict[str, Run] = {
    "to_tensor": lambda image: map(functional.to_tensor, (image, _array(image))),
    "pil_to_tensor": lambda image: [functional.pil_to_tensor(image)],
    "convert_image_dtype": lambda image: [
        _functional_tensor.convert_image_dtype(levels, torch.float32) for levels in _levels(image)
    ],
    "normalize": partial(_normalize, _functional_tensor, "normalize"),
    "v2.normalize": partial(_normalize, _misc, "normalize_image"),
    "ToTensor+Normalize": _finish,
}
_OF_PNGS_TOO = {
    "getpalette": _with_pngs(lambda image: [image.getpalette()]),
    "copy": _with_pngs(lambda image: [image.copy()]),
    "transpose": _with_pngs(lambda image: [image.transpose(method) for method in Image.Transpose]),
    "resize": _with_pngs(_resize, _resize_mask),
    "transform": _with_pngs(_transform, _transform_mask),
    "convert": _with_pngs(
        lambda image: [image.convert(mode) for mode in CHANNELS], modes=("P", "RGBA")
    ),
    "np.array": _with_pngs(lambda image: [image.tobytes()], modes=("P", "I;16", "RGBA")),
}
add_trials(_OF_IMAGES)
add_trials(_OF_PNGS_TOO, helpers=("open",))
add_trials({"crop": _with_pngs(_crop)}, helpers=("open",), can_try=_may_crop)
add_trials({"paste": _with_pngs(_paste, _expand)}, helpers=("open", "new", "getpalette"))
add_trials({"blend": _blend}, helpers=("new", "convert", "filter"))
add_trials({"contrast": _contrast}, helpers=("blend",))
add_trials(
    {
        name: partial(_enhance, name)
        for name in ("adjust_brightness", "adjust_contrast", "adjust_saturation")
    },
    modes=("RGB",),
)
add_trials(_OF_TENSORS, can_try=is_torch_plain)
add_trials(_OF_DRAWS, can_try=is_torch_plain, draws=True)
