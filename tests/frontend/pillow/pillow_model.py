"""Pillow's blend, warp, resizing and blur in NumPy, with a choice of which multiply-adds fuse.

Put in the place of the real functions, it stands for a Pillow from another compiler.
"""

import functools
import math
from dataclasses import dataclass
from types import FunctionType

import numpy as np
from PIL import Image, ImageFilter

from tests.support import as_shipped

BLENDS = ("interpolating", "extrapolating")
PLACES = ("column", "row")
BILINEAR = ("across", "down")
BICUBIC = tuple(f"{axis} {power}" for axis in BILINEAR for power in (1, 2, 3))
WEIGHTS = ("near 1", "near 2", "far 1", "far 2")
EVERYWHERE = frozenset((*BLENDS, *PLACES, *BILINEAR, *BICUBIC, *WEIGHTS, "hamming", "radius"))

_transform, _resize = Image.Image.transform, Image.Image.resize


def fma(a, b, c):
    """a * b + c rounded once, by Boldo and Melquiond's method. It must not underflow."""
    (a1, a2), (b1, b2), product = _halves(a), _halves(b), a * b
    error = a1 * b1 - product + a1 * b2 + a2 * b1 + a2 * b2
    total, rest = _sum_and_error(c, product)
    rest, lost = _sum_and_error(rest, error)
    # An inexact rest is rounded to its odd neighbour, which cannot pass for a tie.
    is_even = np.asarray(rest).view(f"i{rest.itemsize}") % 2 == 0
    return total + np.where(
        is_even & (lost != 0), np.nextafter(rest, np.copysign(np.inf, lost)), rest
    )


def _halves(value):
    scaled = value * (2 ** (np.finfo(value.dtype).nmant // 2 + 1) + 1)
    high = scaled - (scaled - value)
    return high, value - high


def _sum_and_error(a, b):
    total = a + b
    share = total - a
    return total, a - (total - share) + (b - share)


def _levels(values, like):
    image = Image.fromarray(values.clip(0, 255).astype(np.uint8))
    image.info = like.info.copy()
    return image


# A function that is to be recorded needs Pillow's signature, and can have no closure.
def blend(im1, im2, alpha):
    return MODEL.blend(im1, im2, alpha)


def transform(self, size, method, data=None, resample=0, fill=1, fillcolor=None):
    return MODEL.transform(self, size, method, data, resample, fill, fillcolor)


def resize(self, size, resample=None, box=None, reducing_gap=None):
    return MODEL.resize(self, size, resample, box, reducing_gap)


def filter(self, image):
    return MODEL.blur(image, self.radius)


MODEL = None


@functools.cache
def _functions_of(fused):
    """Each model has its own copies, since the check of recorded calls goes by the function."""
    places = (
        (Image, blend),
        (Image.Image, transform),
        (Image.Image, resize),
        (ImageFilter.GaussianBlur, filter),
    )
    names = {"MODEL": Model(fused)}
    return [
        (owner, as_shipped(FunctionType(own.__code__, names, None, own.__defaults__), Image))
        for owner, own in places
    ]


@dataclass(frozen=True)
class Model:
    fused: frozenset

    def install(self, monkeypatch):
        for owner, function in _functions_of(self.fused):
            monkeypatch.setattr(owner, function.__name__, function)

    def multiply_add(self, site, a, b, c, dtype=np.float64):
        a, b, c = (np.asarray(value, dtype) for value in (a, b, c))
        return fma(a, b, c) if site in self.fused else a * b + c

    def blend(self, first, second, factor):
        base, image = np.asarray(first, int), np.asarray(second, int)
        site = BLENDS[factor > 1]
        return _levels(self.multiply_add(site, factor, image - base, base, np.float32), first)

    def transform(self, image, size, method, data, resample=0, fill=1, fillcolor=None):
        if resample == Image.Resampling.NEAREST:
            return _transform(image, size, method, data, resample, fill, fillcolor)
        y, x = np.mgrid[: size[1], : size[0]] + 0.5
        columns = self.multiply_add("column", data[0], x, data[1] * y) + data[2]
        rows = self.multiply_add("row", data[3], x, data[4] * y) + data[5]
        inside = (columns >= 0) & (columns < image.width) & (rows >= 0) & (rows < image.height)
        columns, rows = columns[inside] - 0.5, rows[inside] - 0.5
        left, top = np.floor(columns).astype(int), np.floor(rows).astype(int)
        is_cubic = resample == Image.Resampling.BICUBIC
        mix, steps = (self._cubic, range(-1, 3)) if is_cubic else (self._linear, range(2))
        pixels = np.pad(np.atleast_3d(image), ((2, 2), (2, 2), (0, 0)), "edge").astype(float)
        lines = [
            mix("across", columns - left, *(pixels[top + 2 + r, left + 2 + c].T for c in steps))
            for r in steps
        ]
        result = np.array(Image.new(image.mode, size, fillcolor or 0), float)
        np.atleast_3d(result)[inside] = mix("down", rows - top, *lines).T
        return _levels(result, image)

    def _linear(self, axis, t, first, second):
        return self.multiply_add(axis, second - first, t, first)

    def _cubic(self, axis, t, v1, v2, v3, v4):
        total = self.multiply_add(f"{axis} 3", t, -v1 + v2 - v3 + v4, 2 * (v1 - v2) + v3 - v4)
        total = self.multiply_add(f"{axis} 2", t, total, -v1 + v3)
        return self.multiply_add(f"{axis} 1", t, total, v2)

    def resize(self, image, size, resample, box, gap):
        """Only the bicubic stretching of grey rows is modelled."""
        is_stretch = size[0] > image.width and size[1] == image.height and box is None
        if resample != Image.Resampling.BICUBIC or image.mode != "L" or not is_stretch:
            return _resize(image, size, resample, box, gap)
        return _levels(self.stretch(np.asarray(image), size[0], "bicubic", range(size[0])), image)

    def blur(self, pixels, deviations):
        """Three passes of a box along each axis. It takes and gives Pillow's C images."""
        across, down = map(self._box_radius, np.broadcast_to(np.float32(deviations), 2))
        return pixels.box_blur((across, down), 3)

    def _box_radius(self, deviation):
        variance = deviation * deviation / np.float32(3)
        length = np.float32(math.sqrt(12.0 * float(variance) + 1))
        whole = np.float32(math.floor((float(length) - 1) / 2))
        excess = self.multiply_add("radius", -3, variance, whole * (whole + 1), np.float32)
        return float(whole + (2 * whole + 1) * excess / (6 * (variance - (whole + 1) ** 2)))

    def stretch(self, rows, width, name, outputs):
        inputs, weights = _weights(self.fused, rows.shape[1], width, name, outputs)
        return ((rows[:, inputs] * weights).sum(axis=2) + 2**21) >> 22

    def bicubic(self, d):
        weights, is_near, is_far = np.zeros_like(d), d < 1, (d >= 1) & (d < 2)
        near, far, add = d[is_near], d[is_far], self.multiply_add
        weights[is_near] = add("near 2", add("near 1", 1.5, near, -2.5) * near, near, 1)
        weights[is_far] = add("far 2", add("far 1", far - 5, far, 8), far, -4) * -0.5
        return weights

    def hamming(self, d):
        x = d * math.pi
        sin, cos = np.vectorize(math.sin)(x), np.vectorize(math.cos)(x)
        window = self.multiply_add("hamming", np.float32(0.46), cos, np.float32(0.54))
        return np.where(d < 1, sin / x * window, 0)


@functools.cache
def _weights(fused, extent, width, name, outputs):
    assert width >= extent
    centres = (np.array(outputs)[:, None] + 0.5) * (extent / width)
    inputs = np.floor(centres - 1.5).astype(int) + np.arange(4)
    weights = getattr(Model(fused), name)(abs(inputs - centres + 0.5))
    weights *= (inputs >= 0) & (inputs < extent)
    weights /= weights.cumsum(axis=1)[:, -1:]
    return inputs.clip(0, extent - 1), (weights * 2**22 + np.copysign(0.5, weights)).astype(int)
