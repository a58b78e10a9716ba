"""Gather, pad, crop, flip and normalise as one Triton kernel. Import it only if Triton is there."""

# Triton reads a kernel's annotations, and has its own meaning for them.
# mypy: disable-error-code="no-untyped-def, no-untyped-call, untyped-decorator"

import triton
import triton.language as tl
from torch import Tensor

from stoker._core import Border

_PIXELS_IN_A_BLOCK = 512
_CONSTANT = tl.constexpr(int(Border.CONSTANT))
_EDGE = tl.constexpr(int(Border.EDGE))
_SYMMETRIC = tl.constexpr(int(Border.SYMMETRIC))


@triton.jit
def _folded(position, extent, border: tl.constexpr):
    if border == _CONSTANT or border == _EDGE:  # noqa: SIM109
        inside = tl.minimum(tl.maximum(position, 0), extent - 1)
    else:
        repeats_edge = 1 if border == _SYMMETRIC else 0
        period = tl.maximum(2 * (extent - 1 + repeats_edge), 1)
        phase = (position % period + period) % period
        inside = tl.where(phase < extent, phase, period - phase - repeats_edge)
    return inside


# Without this, sizes that are 1 or multiples of 16 would each be compiled anew.
@triton.jit(do_not_specialize=["height", "width"])
def gather_kernel(
    pixels,
    places,
    fill,
    table,
    out,
    height,
    width,
    channels: tl.constexpr,
    border: tl.constexpr,
    interleaved: tl.constexpr,
    block: tl.constexpr,
):
    """A program makes `block` pixels of one sample. `places` has the columns of `Place`."""
    area = height * width
    blocks = (area + block - 1) // block
    sample = (tl.program_id(0) // blocks).to(tl.int64)
    pixel = tl.program_id(0) % blocks * block + tl.arange(0, block)
    is_wanted = pixel < area

    place = places + sample * 8
    plane_stride = tl.load(place + 1)
    rows, columns = tl.load(place + 4).to(tl.int32), tl.load(place + 5).to(tl.int32)
    y = tl.load(place + 6).to(tl.int32) + pixel // width
    x = tl.load(place + 7).to(tl.int32) + pixel % width
    source = pixels + tl.load(place)
    source += _folded(y, rows, border) * tl.load(place + 2)
    source += _folded(x, columns, border) * tl.load(place + 3)

    first = out + sample * area * channels
    for channel in tl.static_range(channels):
        value = tl.load(source + channel * plane_stride, mask=is_wanted, other=0)
        if border == _CONSTANT:
            is_inside = (y >= 0) & (y < rows) & (x >= 0) & (x < columns)
            value = tl.where(is_inside, value, tl.load(fill + channel))
        value = tl.load(table + channel * 256 + value.to(tl.int32))
        offset = pixel * channels + channel if interleaved else channel * area + pixel
        tl.store(first + offset, value, mask=is_wanted)


def gather(
    pixels: Tensor, border: Border, table: Tensor, places: Tensor, fill: Tensor, out: Tensor
) -> None:
    """`out` is contiguous or channels_last."""
    count, channels, height, width = out.shape
    grid = (count * -(-height * width // _PIXELS_IN_A_BLOCK),)
    constants = channels, int(border), not out.is_contiguous(), _PIXELS_IN_A_BLOCK
    gather_kernel[grid](pixels, places, fill, table, out, height, width, *constants)
