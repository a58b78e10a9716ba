"""What each primitive does to a sample's size, strides and metadata. No other module works it out.

Strides and metadata change no pixel, but later Python code can see them: `randn_like` and `mean`
depend on a tensor's strides, and `exif_transpose` on an image's `info`. So stoker hands such code
the very strides and metadata that the real steps would have left.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from stoker._core import Adjustment, Border
from stoker.ir.columns import Column, Rows, any_of, expand, item, minimum, negate, put, take, where
from stoker.ir.primitives import (
    AddBorder,
    Adjust,
    Affine,
    Blur,
    Cast,
    Copy,
    Crop,
    Fill,
    Flip,
    Grey,
    Instruction,
    Layout,
    Moments,
    Permute,
    Primitive,
    RepeatChannel,
    Resample,
    Rotate,
    Size,
    Transpose,
    Warp,
)
from stoker.ir.semantics import Semantics

Strides = tuple[int, int, int]

# NumPy takes ten times as long over an enum as over an int.
_PLANAR, _INTERLEAVED, _REPEATED = map(int, Layout)
_BRIGHTNESS, _CONTRAST, _HUE = map(
    int, (Adjustment.BRIGHTNESS, Adjustment.CONTRAST, Adjustment.HUE)
)
_BYTES_IN_MOMENTS = 3 * np.dtype(np.uint64).itemsize
_GIVE_THEIR_SIZE = Crop, Resample, Warp


def infer_size(primitive: Primitive, size: Size) -> Size:
    """The size after the primitive. It is the very object `size` if the primitive keeps that."""
    if isinstance(primitive, _GIVE_THEIR_SIZE):
        return Size(primitive.height, primitive.width)
    if isinstance(primitive, AddBorder):
        height = size.height + primitive.top + primitive.bottom
        return Size(height, size.width + primitive.left + primitive.right)
    if isinstance(primitive, Transpose):
        return Size(size.width, size.height)
    return Size(1, _BYTES_IN_MOMENTS) if isinstance(primitive, Moments) else size


def find_last_reset(instructions: Sequence[Instruction]) -> int:
    """The number of the last instruction that makes the memory of those before it irrelevant."""
    for number in range(len(instructions) - 1, 0, -1):
        primitive, rows, _, _ = instructions[number]
        if rows is None and isinstance(primitive, Copy) and primitive.layout is not None:
            return number
    return 0


def put_size(size: Size, rows: Rows, new: Size, count: int) -> Size:
    """`columns.put` for both sides."""
    if rows is None:
        return new
    return Size(put(size.height, rows, new.height, count), put(size.width, rows, new.width, count))


class MemoryState:
    """How each sample would lie in memory after the real steps, and whether it has its metadata.

    A back end calls `advance` for each instruction, and only if anything will look.
    """

    def __init__(self, count: int, size: Size, layout: Column = _INTERLEAVED) -> None:
        self._count = count
        self.layout = layout
        # A crop is a view, so its strides are those of the last image that had memory of its own.
        self._allocated = size
        self.has_metadata: Column = True
        # The samples whose strides cannot be foreseen. Only the real steps can make those.
        self.is_unknown: Column = False

    def strides(self, row: int, channels: int) -> Strides:
        height, width = self._allocated
        return Layout(item(self.layout, row)).strides(channels, item(height, row), item(width, row))

    def strides_at(self, rows: Rows, channels: int) -> NDArray[np.int64]:
        """The strides of these samples, with a row for each."""
        layout, height, width = (take(column, rows) for column in (self.layout, *self._allocated))
        strides = np.empty((self._count if rows is None else len(rows), 3), np.int64)
        strides[:, 2] = between_pixels = where(layout == _INTERLEAVED, channels, 1)
        strides[:, 1] = width * between_pixels
        strides[:, 0] = where(layout == _PLANAR, height * width, layout == _INTERLEAVED)
        return strides

    def advance(self, instruction: Instruction) -> None:
        primitive, rows, before, after = instruction
        match primitive:
            case Crop():
                pass
            case Copy():
                layout = primitive.layout
                self._allocate(rows, after, None if layout is None else int(layout))
                self._keep_metadata(rows, False)
            case Adjust():
                self._adjust(rows, after, primitive.kind, primitive.semantics)
            case Flip() | Transpose() | Cast():
                self._allocate(rows, after)
            case Resample():
                layout = self._layout_after_resize(rows, before, primitive.resampling.semantics)
                self._allocate(rows, after, layout)
            case AddBorder(padding=padding):
                self._pad(rows, before, after, padding.on_tensor, padding.border)
            case Grey(channels, semantics):
                expands = channels == 3 and (semantics.channels == 3 or not semantics.v2)
                self._allocate(rows, after, _REPEATED if expands else _PLANAR)
                self._keep_metadata(rows, channels == 1)
            case RepeatChannel() | Affine() | Rotate():
                self._allocate(rows, after, _PLANAR)
            case Blur() | Permute():
                self._allocate(rows, after, _PLANAR)
                self._keep_metadata(rows, False)
            case Fill():
                self._keep_metadata(rows, False)

    def observe(self, rows: Rows, size: Size, channels: int, strides: NDArray[np.int64]) -> None:
        """Takes the strides of real tensors, one row each, in place of what was inferred."""
        between_planes, between_lines, between_pixels = strides.T
        is_interleaved = (between_planes == 1) & (between_pixels == channels)
        is_planar = ~is_interleaved & (between_planes != 0)
        height = np.where(is_planar, between_planes // np.maximum(between_lines, 1), size.height)
        width = between_lines // np.where(is_interleaved, channels, 1)
        layout = np.where(is_interleaved, _INTERLEAVED, np.where(is_planar, _PLANAR, _REPEATED))
        self._allocate(rows, Size(height, width), layout)
        described = self.strides_at(rows, channels)
        # No layout describes a transposed tensor, or one whose lines overlap.
        overlaps = (height < size.height) | (width < size.width)
        self._mark_unknown(rows, overlaps | (described != strides).any(axis=1))

    def mark_thin(self, rows: Rows, size: Size) -> None:
        """A single line of pixels fits several layouts, and torch may pick any of them."""
        self._mark_unknown(rows, minimum(*size) == 1)

    def unknown(self) -> NDArray[np.bool_]:
        return expand(self.is_unknown, self._count)

    def _allocate(self, rows: Rows, size: Size, layout: Column = None) -> None:
        """The real step returns new memory. Without `layout`, it is laid out as its input."""
        if layout is None:
            layout = where(take(self.layout, rows) == _INTERLEAVED, _INTERLEAVED, _PLANAR)
        self.layout = put(self.layout, rows, layout, self._count)
        self._allocated = put_size(self._allocated, rows, size, self._count)

    def _keep_metadata(self, rows: Rows, is_kept: Column) -> None:
        kept = take(self.has_metadata, rows) & is_kept
        self.has_metadata = put(self.has_metadata, rows, kept, self._count)

    def _mark_unknown(self, rows: Rows, mask: Column) -> None:
        if any_of(mask):
            unknown = take(self.is_unknown, rows) | mask
            self.is_unknown = put(self.is_unknown, rows, unknown, self._count)

    def _layout_after_resize(self, rows: Rows, before: Size, semantics: Semantics) -> Column:
        """v2 keeps a tensor's channels interleaved if no gaps lie between its lines."""
        if not (semantics.on_tensor and semantics.v2):
            return _PLANAR
        height, width = (take(side, rows) for side in self._allocated)
        # A single pixel fits any layout.
        self._mark_unknown(rows, height * width == 1)
        is_dense = (width == before.width) | (before.height == 1)
        return where((take(self.layout, rows) == _INTERLEAVED) & is_dense, _INTERLEAVED, _PLANAR)

    def _pad(self, rows: Rows, before: Size, after: Size, on_tensor: bool, border: Border) -> None:
        layout: Column = _PLANAR
        if on_tensor:
            self._mark_unknown(rows, before.height * before.width == 1)
        if on_tensor and border == Border.CONSTANT:
            # torch pads by nothing with a plain copy.
            is_same = (after.height == before.height) & (after.width == before.width)
            is_interleaved = take(self.layout, rows) == _INTERLEAVED
            layout = where(is_same & is_interleaved, _INTERLEAVED, _PLANAR)
        self._allocate(rows, after, layout)
        self._keep_metadata(rows, False)

    def _adjust(self, rows: Rows, size: Size, kind: Column, semantics: Semantics) -> None:
        if not semantics.on_tensor:
            # Pillow's blend takes the metadata of its base image, which these make afresh.
            is_fresh = (kind == _BRIGHTNESS) | (kind == _CONTRAST)
            is_fresh |= (kind == _HUE) & (semantics.channels == 3)
            self._keep_metadata(rows, negate(is_fresh))
        elif kind == Adjustment.HUE:
            self._allocate(rows, size, _PLANAR if semantics.v2 else _INTERLEAVED)
        else:
            self._allocate(rows, size, _PLANAR if kind == Adjustment.EQUALIZE else None)
