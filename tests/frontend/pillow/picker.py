"""Random arguments for Pillow's and torchvision's functions."""

import math
import random

import numpy as np
import torch
from PIL import Image, ImageFilter

from tests.support import noise

FILTERS = list(Image.Resampling)
WARP_FILTERS = Image.Resampling.NEAREST, Image.Resampling.BILINEAR, Image.Resampling.BICUBIC


class Picker(random.Random):
    """Mostly good arguments, with some odd and some bad ones.

    Its choices do not depend on what is recorded.
    """

    def __init__(self, seed):
        super().__init__(seed)
        self.images, self.accesses, self.pens, self.enhancers = [], [], [], []

    def one(self, *values):
        return self.choice(values)

    def rarely(self, usual, *others):
        return self.choice(others) if self.random() < 0.12 else usual

    def integer(self, low, high):
        value = self.randint(low, max(low, high))
        if self.random() > 0.04:
            return value
        kinds = np.int64, np.int32, torch.tensor, float, np.float32, bool, str, _narrow
        return self.choice(kinds)(value)

    def real(self, low, high, bad=(math.nan, math.inf, None, "1")):
        value = self.uniform(low, high)
        if self.random() > 0.1:
            return self.rarely(value, 0, 1, 0.0, 1.0, 0.5, round(value), round(value, 1), 1e-30)
        kind = self.one(np.float64, np.float32, np.float16, torch.tensor)
        return self.one(kind(value), kind(value), -value, self.choice(bad))

    def sequence(self, *values):
        if self.random() > 0.15:
            return values
        are_plain = all(type(value) in (int, float) for value in values)
        array = np.array(values) if are_plain else values
        return self.one(list(values), list(values), array, values[1:], (*values, 1))

    def side(self):
        return self.rarely(self.one(self.integer(2, 40), self.integer(64, 110)), 1, 1, 2, 0, -1)

    def size(self, image=None):
        width, height = self.side(), self.side()
        if image is not None:
            width, height = self.rarely(width, image.width), self.rarely(height, image.height)
        return self.sequence(width, height)

    def box(self, image):
        (width, height), kind = image.size, self.random()
        if kind < 0.05:
            return self.one(None, (0, 0, width, height))
        reach = self.one(0, 0, 0, 30, 150)
        left, right = sorted(self.uniform(-reach, width + reach) for _ in range(2))
        top, bottom = sorted(self.uniform(-reach, height + reach) for _ in range(2))
        box = [left, top, right, bottom]
        if kind < 0.6:
            box = [self.integer(int(side), 0 if side >= 0 else int(side)) for side in box]
        elif kind < 0.7:
            box = [round(2 * side) / 2 for side in box]
        return self.sequence(*box)

    def colour(self, image=None):
        levels = tuple(self.randrange(256) for _ in range(3))
        usual = levels if image is None or image.mode == "RGB" else levels[0]
        odd = levels[:1], levels[:2], (*levels, 9), [*levels], 0x123456, -1, 300, 1.5, (300, -4, 9)
        return self.one(usual, usual, usual, levels[1], "teal", None, self.one(*odd, "no colour"))

    def fill(self, image):
        levels = [self.randrange(256) for _ in image.getbands()]
        return self.one(0, levels[0], levels, tuple(levels), None, self.one(7.5, 300, -1, [3], "x"))

    def resample(self, filters=FILTERS):
        return self.rarely(member := self.choice(filters), int(member), np.int64(member), 99, 2.0)

    def matrix(self):
        a, e = self.real(0.3, 2, [None]), self.real(0.3, 2, [None])
        b, d = self.one((0, 0), (self.uniform(-1, 1), 0), [self.uniform(-1, 1) for _ in range(2)])
        if self.random() < 0.3:
            a, e = self.one(1, 1, -1), 1
        shifts = [self.one(0, self.randint(-9, 9), self.uniform(-30, 30)) for _ in range(2)]
        return self.sequence(a, b, self.rarely(shifts[0], 4e4, 90), d, e, shifts[1])

    def table(self, image):
        levels = list(self.randbytes(256 * len(image.getbands())))
        odd = [1.3 * level - 9.5 for level in levels], levels[:255], bytes(levels), np.array(levels)
        tensors = [torch.tensor(1), *levels[1:]]
        return self.one(levels, levels, lambda level: 1.5 * level, self.one(*odd, tensors))

    def filter(self):
        # Older versions of Pillow crash on a radius that is not finite.
        radius = self.rarely(self.real(0, 3, [None]), (2, 0), [0.4, 1.7], (0, 0), 39, 200)
        blurs = ImageFilter.GaussianBlur, ImageFilter.GaussianBlur, ImageFilter.BoxBlur
        if self.random() < 0.6:
            return self.choice(blurs)(radius)
        if self.random() < 0.5:
            return self.one(ImageFilter.SMOOTH, ImageFilter.SMOOTH(), *blurs[1:], None)
        built_in = [kind for name, kind in sorted(vars(ImageFilter).items()) if name.isupper()]
        return self.one(
            self.choice([kind for kind in built_in if isinstance(kind, type)]),
            ImageFilter.UnsharpMask(),
            self.one(ImageFilter.MinFilter, ImageFilter.MaxFilter, ImageFilter.MedianFilter)(3),
            ImageFilter.ModeFilter(),
            ImageFilter.Kernel((3, 3), range(9)),
            ImageFilter.Color3DLUT.generate(2, lambda r, g, b: (b, r, g)),
        )

    def other(self):
        return self.choice(self.images)

    def like(self, image):
        """Often another image of this size and mode."""
        alike = [own for own in self.images if (own.mode, own.size) == (image.mode, image.size)]
        made = (
            lambda: self.choice(alike),
            lambda: image.transpose(Image.Transpose.FLIP_LEFT_RIGHT),
            lambda: Image.new(image.mode, image.size, "teal"),
            lambda: self.other().convert(image.mode).resize(image.size),
        )
        return self.rarely(self.choice(made), self.other)()

    def mask(self, image):
        return self.like(image).convert("L") if self.random() < 0.2 else None

    def place(self, image):
        return self.randint(-1, image.width), self.randint(-1, image.height)

    def array(self):
        sides = [self.one(1, 2, 9, 32, 70, 70) for _ in range(2)]
        array = noise(*sides, self.rarely(3, 1, 2, 4), seed=self.randrange(9))
        views = array[::-1], array[..., ::-1], np.asfortranarray(array), array[:, ::2], array > 9
        frozen = np.broadcast_to(array[:1], array.shape)
        greys = array[..., 0], array[..., 0].copy(), array[..., 0].copy().T
        return self.one(array, array, array, self.one(*views, frozen), self.choice(greys))

    def moments(self, channels):
        values = [self.rarely(self.uniform(0.1, 1), 1, 0, -0.5, 1e-40) for _ in range(channels)]
        arrays = np.array(values), np.array(values)[::-1], np.float32(values), torch.tensor(values)
        others = values[0], values[:1], values * 2, torch.tensor(values)[:, None, None], math.nan
        return self.one(values, values, tuple(values), self.choice(arrays), self.choice(others))


def _narrow(value):
    return np.uint8(value % 256)
