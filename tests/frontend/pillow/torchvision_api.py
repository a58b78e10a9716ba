"""torchvision's functions and transforms on PIL images, each called with random arguments."""

import numpy as np
import torch
from torchvision import transforms as T
from torchvision.transforms import functional as F
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as F2

from tests.frontend.pillow.picker import WARP_FILTERS

INTERPOLATIONS = [T.InterpolationMode[member.name] for member in WARP_FILTERS]


def _padding(pick):
    sides = [pick.rarely(pick.integer(0, 9), -2, 90) for _ in range(pick.one(1, 2, 4, 4, 3))]
    return pick.one(sides[0], sides, tuple(sides))


def _window(pick):
    return pick.integer(-5, 30), pick.integer(-5, 30), pick.side(), pick.side()


_BORDERS = "constant", "constant", "edge", "reflect", "symmetric"
# The arguments that follow the image. Both versions of torchvision have these functions.
FUNCTIONAL = {
    "adjust_brightness": lambda image, pick: (pick.real(0, 2, [None]),),
    "adjust_contrast": lambda image, pick: (pick.real(0, 2, [None]),),
    "adjust_gamma": lambda image, pick: (pick.uniform(0.5, 2),),
    "adjust_hue": lambda image, pick: (pick.real(-0.5, 0.5),),
    "adjust_saturation": lambda image, pick: (pick.real(0, 2, [None]),),
    "adjust_sharpness": lambda image, pick: (pick.real(0, 2, [None]),),
    "affine": lambda image, pick: (
        *(pick.uniform(-40, 40), [pick.randint(-9, 9), 2], pick.uniform(0.5, 2), [9.0, 0.0]),
        *(pick.choice(INTERPOLATIONS), pick.fill(image)),
    ),
    "autocontrast": lambda image, pick: (),
    "center_crop": lambda image, pick: (pick.size(),),
    "crop": lambda image, pick: _window(pick),
    "equalize": lambda image, pick: (),
    "five_crop": lambda image, pick: ([9, 20],),
    "gaussian_blur": lambda image, pick: ([3, 3],),
    "hflip": lambda image, pick: (),
    "invert": lambda image, pick: (),
    "pad": lambda image, pick: (
        _padding(pick),
        pick.fill(image),
        pick.rarely(pick.choice(_BORDERS), "wrap", []),
    ),
    "perspective": lambda image, pick: (
        [[0, 0], [9, 0], [9, 9], [0, 9]],
        [[1, 0], [9, 1], [8, 9], [0, 9]],
    ),
    "pil_to_tensor": lambda image, pick: (),
    "posterize": lambda image, pick: (pick.randint(1, 8),),
    "resize": lambda image, pick: ([pick.side(), pick.side()], pick.choice(INTERPOLATIONS)),
    "resized_crop": lambda image, pick: (*_window(pick), [33, 70]),
    "rgb_to_grayscale": lambda image, pick: (pick.one(1, 3, 3, 3, 2),),
    "rotate": lambda image, pick: (
        *(pick.uniform(-90, 90), pick.choice(INTERPOLATIONS), pick.one(False, True)),
        *(None, pick.fill(image)),
    ),
    "solarize": lambda image, pick: (pick.randrange(256),),
    "to_tensor": lambda image, pick: (),
    "vflip": lambda image, pick: (),
}


def _tensor(image, pick):
    levels = pick.one(F.pil_to_tensor, F2.to_image)(image)
    return pick.one(levels, levels.contiguous(), pick.one(levels[:, 1:], levels[None], levels.mT))


def _to_float(image, pick):
    levels, dtype = _tensor(image, pick), pick.rarely(torch.float32, torch.float64, torch.uint8)
    if pick.random() < 0.3:
        return F.convert_image_dtype(levels, dtype)
    return F2.to_dtype(levels, dtype, pick.random() < 0.7)


def _normalize(image, pick):
    floats = F.to_tensor(image) if pick.random() < 0.4 else _to_float(image, pick)
    moments = [pick.moments(floats.shape[-3]) for _ in range(2)]
    before = floats._version
    result = pick.one(F, F2).normalize(floats, *moments, pick.random() < 0.3)
    return result, floats, result is floats, floats._version > before


def _finish(image, pick):
    given = pick.one(image, image, pick.array())
    channels = len(image.getbands()) if given is image else 3 if given.ndim == 3 else 1
    normalize = T.Normalize(pick.moments(channels), pick.moments(channels), pick.random() < 0.3)
    return T.Compose([T.ToTensor(), *pick.rarely([normalize], [])])(given)


def _random_step(image, pick):
    t, share = pick.one(T, T, v2), pick.rarely(0.5, 0, 1, np.float32(0.5))
    scale = pick.rarely((0.08, 1.0), (2, 3), [0.5, 0.5], (0, 0), (1, 0.5))
    ratio = pick.rarely((0.75, 4 / 3), (1, 1), (9, 20), (0.01, 0.02))
    steps = (
        lambda: t.RandomResizedCrop(pick.randint(1, 70), scale, ratio),
        lambda: t.RandomResizedCrop(pick.randint(1, 70), scale, ratio),
        lambda: t.RandomCrop(pick.one(8, 32, image.size[::-1]), pick.one(None, 4)),
        lambda: t.RandomHorizontalFlip(share),
        lambda: t.RandomApply([t.RandomVerticalFlip()], share),
        lambda: t.RandomGrayscale(share),
        lambda: t.ColorJitter(*(pick.one(0, 0.4, (0.5, 0.5)) for _ in range(4))),
        lambda: pick.one(t.RandAugment, t.TrivialAugmentWide, t.AutoAugment)(),
    )
    return pick.choice(steps)()(image)


OTHER_USES = {
    "to_pil_image": lambda image, pick: F.to_pil_image(_tensor(image, pick)),
    "to float": _to_float,
    "normalize": _normalize,
    "ToTensor, Normalize": _finish,
    "random step": _random_step,
}
