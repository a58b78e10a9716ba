"""A batch whose images may differ in size for a while, and whose moves wait for one gather."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from stoker._core import Border
from stoker.backends.torch.transfer import upload
from stoker.backends.torch.windows import fold_into
from stoker.rng.draws import Ints, Mask

# In a map, the line that is not in the image and shows the fill.
_OUTSIDE = -1


class Canvas:
    """Pads, crops and flips only edit each image's maps of rows and columns, on the host.

    `rows` always ascend. In a tensor that goes in or out, an image that is smaller than the
    others lies in the top left corner. The tensor that it was made from is never written to.
    """

    def __init__(self, images: Tensor) -> None:
        count = len(images)
        self._pixels = images
        self._may_overwrite = False
        self.sizes: Ints = np.tile(images.shape[2:], (count, 1))
        self._maps = [np.tile(np.arange(side), (count, 1)) for side in images.shape[2:]]
        # Whether the maps describe a plain crop, and whether they may show the fill.
        self._is_box: Mask = np.ones(count, bool)
        self._has_fill: Mask = np.zeros(count, bool)
        self._fills = np.zeros(images.shape[:2])

    @property
    def tracks_gradient(self) -> bool:
        return self._pixels.requires_grad and torch.is_grad_enabled()

    @property
    def channels(self) -> int:
        return self._pixels.shape[1]

    def window(
        self, rows: Ints, corners: Ints, sizes: Ints, border: Border, fill: tuple[float, ...]
    ) -> None:
        """Crops, and may reach over the edges. `fill` has a value for each channel, or none."""
        reaches_out = ((corners < 0) | (corners + sizes > self.sizes[rows])).any(axis=1)
        if border == Border.CONSTANT and reaches_out.any():
            padded, fills = rows[reaches_out], np.array(fill or [0], float)
            self._settle(
                padded[self._has_fill[padded] & (self._fills[padded] != fills).any(axis=1)]
            )
            self._has_fill[padded], self._fills[padded] = True, fills
        # Padding is the same for all images, so one row of lines often serves them all.
        figures = np.stack([corners, self.sizes[rows]])
        starts, sides = figures[:, :1] if (figures == figures[:, :1]).all() else figures
        # The lines are as many as the largest window has, so a smaller one's may leave its image.
        may_leave = reaches_out.any() or (sizes != sizes[0]).any()
        for axis in range(2):
            lines = starts[:, axis, None] + np.arange(sizes[:, axis].max())
            if may_leave:
                inside = fold_into(lines, sides[:, axis, None], border)
                lines = np.where((inside != lines) & (border == Border.CONSTANT), _OUTSIDE, inside)
            self._remap(rows, axis, lines)
        self._is_box[rows[reaches_out]] = False
        self.sizes[rows] = sizes

    def flip(self, rows: Ints, axis: int) -> None:
        sides = self.sizes[rows, axis, None]
        self._remap(rows, axis, np.maximum(sides - 1 - np.arange(sides.max()), 0))
        self._is_box[rows] = False

    def take(self, rows: Ints) -> Tensor:
        height, width = self.sizes[rows].max(axis=0).tolist()
        pixels, corners = self._chosen(rows), self._corners(rows)
        if self._is_box[rows].all() and (corners == corners[0]).all():
            top, left = corners[0].tolist()
            return pixels[:, :, top : top + height, left : left + width]
        ys, xs = self._maps[0][rows, :height], self._maps[1][rows, :width]
        return _gather(pixels, ys, xs, self._fills[rows] if self._has_fill[rows].any() else None)

    def is_copy(self, taken: Tensor) -> bool:
        """Whether `take` had to make this tensor, which is then the caller's to overwrite."""
        return taken.untyped_storage() is not self._pixels.untyped_storage()

    def boxes(self, rows: Ints) -> tuple[Tensor, Ints]:
        """A tensor in which each image lies upright and whole, and where its corner is."""
        self._settle(rows[~self._is_box[rows]])
        return self._chosen(rows), self._corners(rows)

    def put(self, rows: Ints, images: Tensor, sizes: Ints | None = None) -> None:
        """Another dtype or number of channels wipes out the images at all other rows."""
        count = len(self.sizes)
        if images.shape[1] != self._pixels.shape[1]:
            self._fills = np.zeros((count, images.shape[1]))
        if len(rows) == count:
            self._pixels, self._may_overwrite = images, False
        else:
            self._put_among_others(rows, images)
        if sizes is not None:
            self.sizes[rows] = sizes
        for axis, side in enumerate(images.shape[2:]):
            self._set_map(rows, axis, np.arange(side))
        self._is_box[rows], self._has_fill[rows] = True, False

    def _put_among_others(self, rows: Ints, images: Tensor) -> None:
        pixels = self._pixels
        if (images.dtype, images.shape[1]) != (pixels.dtype, pixels.shape[1]):
            pixels = images.new_zeros((len(pixels), images.shape[1], *pixels.shape[2:]))
        size = tuple(map(max, pixels.shape[2:], images.shape[2:]))
        pixels, index = grow(pixels, *size), upload(rows, pixels.device, torch.int64)
        if not self._may_overwrite or self.tracks_gradient:
            pixels = pixels.clone()
        self._pixels, self._may_overwrite = pixels.index_copy_(0, index, grow(images, *size)), True

    def _settle(self, rows: Ints) -> None:
        if len(rows):
            self.put(rows, self.take(rows))

    def _chosen(self, rows: Ints) -> Tensor:
        if len(rows) == len(self.sizes):
            return self._pixels
        return self._pixels.index_select(0, upload(rows, self._pixels.device, torch.int64))

    def _corners(self, rows: Ints) -> Ints:
        return np.stack([lines[rows, 0] for lines in self._maps], axis=1)

    def _remap(self, rows: Ints, axis: int, lines: Ints) -> None:
        old = self._maps[axis]
        new = old.take(rows[:, None] * old.shape[1] + lines)
        np.copyto(new, _OUTSIDE, where=lines == _OUTSIDE)
        self._set_map(rows, axis, new)

    def _set_map(self, rows: Ints, axis: int, lines: Ints) -> None:
        length, old = lines.shape[-1], self._maps[axis]
        if length > old.shape[1]:
            self._maps[axis] = np.zeros((len(old), length), np.int64)
            self._maps[axis][:, : old.shape[1]] = old
        chosen = slice(None) if len(rows) == len(old) else rows
        # What lies beyond an image's size must still point into the tensor.
        self._maps[axis][chosen, length:] = 0
        self._maps[axis][chosen, :length] = lines


def grow(images: Tensor, height: int, width: int) -> Tensor:
    """Pads with zeros below and to the right."""
    margins = 0, width - images.shape[-1], 0, height - images.shape[-2]
    return torch.nn.functional.pad(images, margins) if any(margins) else images


def _gather(pixels: Tensor, ys: Ints, xs: Ints, fills: NDArray[np.float64] | None) -> Tensor:
    """Gathers columns and then rows, which needs no index as large as the images."""
    (count, channels, height, _), device = pixels.shape, pixels.device
    across = upload(np.maximum(xs, 0)[:, None, None], device, torch.int64)
    images = pixels.gather(3, across.expand(-1, channels, height, -1))
    if ys.shape[1] != height or (ys != np.arange(height)).any():
        planes = np.arange(count * channels).reshape(count, channels, 1)
        lines = upload((planes * height + np.maximum(ys, 0)[:, None]).ravel(), device, torch.int64)
        images = images.flatten(0, 2).index_select(0, lines).view(count, channels, -1, xs.shape[1])
    if fills is not None:
        values = upload(fills[..., None], device, pixels.dtype)
        for dimension, outside in ((2, ys == _OUTSIDE), (3, xs == _OUTSIDE)):
            owners, lines = upload(np.nonzero(outside), device, torch.int64)
            images.movedim(dimension, 1)[owners, lines] = values[owners]
    return images
