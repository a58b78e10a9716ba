"""Finding out how the installed Pillow rounds a * b + c: twice, or once ("fused").

That is up to its compiler. The x86-64 wheels round twice, and the arm64 wheels once. Each function
gives Pillow and the core a few inputs on which such expressions decide some pixels, and raises if
the core cannot follow. That takes milliseconds, and an answer is kept.
"""

import functools
import hashlib
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import PIL
from PIL import Image, ImageFilter

from stoker import _core
from stoker._core import Adjustment, Filter, Opcode
from stoker.frontend.pipeline import PatchedError
from stoker.ir.semantics import WARP_ORDERS, PassOrder

# Tenths and thirds give results that are whole levels, but for rounding. Pillow has one loop for
# factors up to 1 and another for the rest.
_FACTORS = 0.3, 0.6, 1.1, 1.6
# The input's height and width, Pillow's six coefficients, and the result's height and width.
# The first two test the interpolation along each axis, and the others each coordinate.
_WARPS = (
    ((2048, 4), (1, 0, 1 + 2 / 3, 0, 1, 0), (2048, 1)),
    ((4, 2048), (1, 0, 0, 0, 1, 1 + 2 / 3), (1, 2048)),
    ((12, 12), (0.1, 0.2, 0.35, 0, 0, 0.5), (24, 24)),
    ((12, 12), (0, 0, 0.5, 0.1, 0.2, 0.35), (24, 24)),
)
# Weights are rounded to 22 bits, so fusing changes about one in a billion. These rows, stretched to
# these widths, were found by search: each has a pixel that such a weight decides.
_BICUBIC_ROWS = (
    ((0, 88, 6, 217, 14), 36427),
    ((0, 0, 0, 221, 20, 213, 224), 36710),
    ((0, 55, 255, 17, 233, 0, 0), 43298),
)
# Likewise for blurring these rows with these deviations.
_BLURRED_ROWS = ((235, 182, 212, 88, 34), 1.7917), ((34, 148, 253, 216, 60), 1.7375)


class _Trial(NamedTuple):
    given: Image.Image
    expected: Image.Image
    opcode: Opcode
    # Those before `fused`.
    arguments: tuple[float, ...]


@functools.cache
def fuses_blends() -> bool:
    image = _noise("RGB", 13, 37)
    grey, kind = image.convert("L").convert("RGB"), Adjustment.SATURATION
    trials = [
        _Trial(image, Image.blend(grey, image, factor), Opcode.ADJUST, (kind, factor, False))
        for factor in _FACTORS
    ]
    return _is_fused("blends", trials)


@functools.cache
def fuses_warps(interpolation: str) -> bool:
    if not (order := WARP_ORDERS[interpolation]):
        return False  # It multiplies only by powers of two, which is exact.
    resample, trials = Image.Resampling[interpolation.upper()], []
    # Pillow has a function for each mode.
    for mode in ("L", "RGB"):
        for given_size, matrix, size in _WARPS:
            image = _noise(mode, *given_size)
            warped = image.transform(size[::-1], Image.Transform.AFFINE, matrix, resample)
            trials.append(_Trial(image, warped, Opcode.WARP, (*size, *matrix, order)))
    return _is_fused(f"{interpolation} warps", trials)


def fuses_resizing(interpolation: str) -> bool:
    """No other filter adds to a product. Hamming's is compiled with the bicubic one, and no small
    input tells its two forms apart."""
    return interpolation in ("bicubic", "hamming") and _fuses_weights()


@functools.cache
def _fuses_weights() -> bool:
    trials = []
    for levels, width in _BICUBIC_ROWS:
        row = Image.frombytes("L", (len(levels), 1), bytes(levels))
        stretched = row.resize((width, 1), Image.Resampling.BICUBIC)
        trials.append(_Trial(row, stretched, Opcode.RESAMPLE, (1, width, Filter.BICUBIC, 0, 0)))
    return _is_fused("resizing weights", trials)


@functools.cache
def fuses_blurs() -> bool:
    """It shows in the last bit of the radius of a Gaussian blur's boxes."""
    trials = []
    for levels, deviation in _BLURRED_ROWS:
        row = Image.frombytes("L", (len(levels), 1), bytes(levels))
        blurred = row.filter(ImageFilter.GaussianBlur((deviation, 0)))
        trials.append(_Trial(row, blurred, Opcode.BLUR, (deviation, 0, True)))
    return _is_fused("blurs", trials)


def pass_order() -> PassOrder:
    version = tuple(int(part) for part in PIL.__version__.split(".")[:2])
    if version >= (13, 0):
        return PassOrder.WHEN_CHEAPER
    return PassOrder.WHEN_VERY_TALL if version >= (12, 2) else PassOrder.NEVER


def _is_fused(what: str, trials: Sequence[_Trial]) -> bool:
    for fused in (False, True):
        if all(_run_in_core(trial, fused) == trial.expected.tobytes() for trial in trials):
            return fused
    raise PatchedError(
        f"this build of Pillow {PIL.__version__} rounds {what} in a way that stoker does not know"
    )


def _run_in_core(trial: _Trial, fused: bool) -> bytes:
    channels, job, row = len(trial.given.mode), _core.Job(1), np.zeros(1, np.int64)
    planes = np.atleast_3d(np.asarray(trial.given)).transpose(2, 0, 1)
    job.set_array(row, planes[None], row)
    job.add(trial.opcode, row, np.array([[*trial.arguments, fused]], np.float64))
    written = np.zeros(channels * math.prod(trial.expected.size), np.uint8)
    interleaved = _core.Output.of_bytes(channels, True, np.empty(0, np.uint8))
    job.place(row, interleaved, row, np.array([len(written)]))
    job.render_here(0, None, written, 0, most_kept=0)
    return written.tobytes()


def _noise(mode: str, height: int, width: int) -> Image.Image:
    """Unlike a generator's draws, a hash is the same in every version."""
    levels = hashlib.shake_128(mode.encode()).digest(len(mode) * height * width)
    return Image.frombytes(mode, (width, height), levels)
