"""What the self-check does with each recorded call on tensors."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from PIL import Image
from torchvision import tv_tensors
from torchvision.transforms import InterpolationMode, v2
from torchvision.transforms.v2 import functional

from stoker.frontend.recording.calls import CALLS
from stoker.frontend.tensors import (  # noqa: F401
    albumentations,
    colour,
    compose,
    geometry,
    parameters,
    processors,
    values,
)
from stoker.rng.draws import torch_fuses
from stoker.runtime.selfcheck.trial import add_trials, is_torch_plain

_MOMENTS = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
_FILTERS = InterpolationMode.NEAREST, InterpolationMode.BILINEAR, InterpolationMode.BICUBIC
_BOXES = [[3.5, 4.0, 40.0, 50.5], [30.0, 20.0, 70.0, 44.0]]


def _levels(image: Image.Image) -> torch.Tensor:
    return torch.from_numpy(np.array(image)).view(image.height, image.width, -1).permute(2, 0, 1)


def _kernel(name: str, *cases: tuple[Any, ...]) -> Callable[[Image.Image], Iterator[Any]]:
    """Tries the function with each case's arguments, in alternating layouts."""

    def run(image: Image.Image) -> Iterator[Any]:
        layouts = _levels(image), _levels(image).contiguous()
        for number, arguments in enumerate(cases or [()]):
            yield getattr(functional, name)(layouts[number % 2], *arguments)

    return run


def _boxes(image: Image.Image) -> Any:
    return tv_tensors.BoundingBoxes(_BOXES, format="XYXY", canvas_size=image.size[::-1])


def _leaves(steps: list[Any], image: Image.Image) -> Iterator[Any]:
    target = {
        "boxes": _boxes(image),
        "labels": torch.arange(2),
        "mask": tv_tensors.Mask(_levels(image)[:2].contiguous()),
    }
    picture, target = v2.Compose([v2.ToImage(), *steps])(image, target)
    yield from (picture, *target.values())


def _compose(image: Image.Image) -> Iterator[Any]:
    types = {tv_tensors.Image: torch.float32, tv_tensors.Mask: torch.int64, "others": None}
    steps = [v2.RandomHorizontalFlip(1), v2.RandomChoice([v2.Resize((50, 81))])]
    steps += [v2.SanitizeBoundingBoxes(), v2.ToDtype(types, scale=True), v2.Normalize(*_MOMENTS)]
    return _leaves(steps, image)


def _parameters(make_step: Callable[[], Any], image: Image.Image) -> Iterator[Any]:
    step, boxes = make_step(), _boxes(image)
    for _ in range(2):
        for name, value in step.make_params([image, boxes]).items():
            yield from (name, value)


def _processor() -> Any:
    from transformers.image_processing_backends import TorchvisionBackend

    return TorchvisionBackend.__new__(TorchvisionBackend)


def _rescale_and_normalize(image: Image.Image) -> Iterator[Any]:
    levels, moments = _levels(image).contiguous()[None], map(tuple, _MOMENTS)
    yield _processor().rescale_and_normalize(levels, True, 1 / 255, True, *moments)


def _preprocess(image: Image.Image) -> Iterator[Any]:
    sizes = {"size": {"shortest_edge": 41}, "crop_size": {"height": 30, "width": 34}}
    steps = dict.fromkeys(("do_resize", "do_center_crop", "do_rescale", "do_normalize"), True)
    mean, std = _MOMENTS
    processor = type(_processor())(**sizes, **steps, resample=3, image_mean=mean, image_std=std)
    yield from processor([image], return_tensors="pt").values()


def _on_arrays(name: str, dtype: type, *arguments: Any) -> Callable[[Any], Iterator[Any]]:
    def run(image: Image.Image) -> Iterator[Any]:
        from transformers import image_transforms

        array: Any = np.array(image).astype(dtype)
        array.reshape(-1)[:256] = np.arange(256)
        for own, place in ((array, "channels_last"), (array.transpose(2, 0, 1), "channels_first")):
            yield getattr(image_transforms, name)(own, *arguments, input_data_format=place)

    return run


def _normalize_array(_: Image.Image) -> Iterator[Any]:
    every_level = np.arange(3 * 256).astype(np.uint8).reshape(8, 32, 3)
    means, deviations = 255 * np.array(_MOMENTS, np.float32)
    yield CALLS["albumentations.Normalize"].find()(every_level[:, ::-1], means, 1 / deviations)


_KERNELS: dict[str, tuple[tuple[Any, ...], ...]] = {
    "horizontal_flip": (),
    "vertical_flip": (),
    "resize": tuple((size, mode) for size in ([31, 77], [83, 50]) for mode in _FILTERS),
    # Where torch has no vector code, the core takes only the bicubic one.
    "resized_crop": tuple((2, 3, 40, 50, [21, 60], mode) for mode in _FILTERS[1:]),
    # torch would start its threads for the other modes, just before workers are forked.
    "pad": (
        ([1, 2, 3, 0], [9, 8, 7]),
        (2, 0, "symmetric"),
    ),
    "equalize": (),
    "solarize": ((99.5,),),
    "permute_channels": (([1, 2, 0],),),
    "to_dtype": ((torch.float32, True), (torch.float32, False)),
}
# The core has these only as a torch computes them that fuses multiply-adds. Not every build does.
_FUSED_KERNELS: dict[str, tuple[tuple[Any, ...], ...]] = {
    "adjust_brightness": ((0.3,), (1.7,)),
    "adjust_contrast": ((0.3,), (1.7,)),
    "adjust_saturation": ((0.3,), (1.7,)),
    "adjust_sharpness": ((0.3,), (1.7,)),
    "adjust_hue": ((-0.31,), (0.07,)),
    "autocontrast": (),
    "rgb_to_grayscale": ((1,), (3,)),
}
_add = partial(add_trials, can_try=is_torch_plain, modes=("RGB",))
_add({f"v2.{name}": _kernel(name, *cases) for name, cases in _KERNELS.items()})
_add(
    {f"v2.{name}": _kernel(name, *cases) for name, cases in _FUSED_KERNELS.items()},
    can_try=lambda: is_torch_plain() and torch_fuses(),
)
_add({"v2.grayscale_to_rgb": _kernel("grayscale_to_rgb")}, modes=("L",))
_add({"v2.permute_pillow": lambda image: [functional.permute_channels(image, [1, 2, 0])]})
_add(
    {"v2.Compose": _compose},
    helpers=("v2.horizontal_flip", "v2.resize", "v2.to_dtype", "v2.normalize"),
    draws=True,
)
_add(
    {
        "v2.crop": partial(_leaves, [v2.RandomCrop((31, 40))]),
        "v2.center_crop": partial(_leaves, [v2.CenterCrop((31, 37))]),
    },
    helpers=("v2.Compose",),
    draws=True,
)
_add(
    {
        "v2.ColorJitter": partial(_parameters, lambda: v2.ColorJitter(0.4, 0, 0.4, 0.1)),
        "v2.RandomPhotometricDistort": partial(_parameters, v2.RandomPhotometricDistort),
        "v2.RandomIoUCrop": partial(_parameters, lambda: v2.RandomIoUCrop(trials=4)),
    },
    draws=True,
)
_add(
    {
        "transformers.process_image": lambda image: [_processor().process_image(image, True)],
        "transformers.preprocess": _preprocess,
        "transformers.rescale_and_normalize": _rescale_and_normalize,
        "transformers.rescale": _on_arrays("rescale", np.uint8, 1 / 255),
        "transformers.normalize": _on_arrays("normalize", np.float32, *_MOMENTS),
    }
)
add_trials({"albumentations.Normalize": _normalize_array}, modes=("RGB",))
