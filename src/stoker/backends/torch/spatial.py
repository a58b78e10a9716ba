"""Affine maps, blurs and erasing of [N, C, H, W] batches, with parameters for each image."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from stoker.backends.torch.transfer import round_like, upload, working_dtype


def affine(
    images: Tensor,
    parameters: NDArray[np.float64],
    mode: str,
    fill: Any,
    centre: Sequence[float] | None,
    v2: bool,
) -> Tensor:
    """`parameters` has rows for degrees, shift in x and y, scale, and shear in x and y.

    The grid is made in torchvision's steps and dtype, because its last bit decides which
    neighbour is the nearest.
    """
    count, channels, height, width = images.shape
    device, dtype = images.device, images.dtype if images.is_floating_point() else torch.float32
    halves = np.array([width, height]) / 2
    matrices = _inverse(parameters, *(halves * 0 if centre is None else centre - halves))
    theta = upload(matrices, device, dtype) / upload(halves, device, dtype)
    points = torch.ones(height, width, 3, dtype=dtype, device=device)
    points[..., 0] = torch.arange(width, device=device) - (width - 1) / 2
    points[..., 1] = torch.arange(height, device=device)[:, None] - (height - 1) / 2
    grid = points.view(1, -1, 3).expand(count, -1, -1).bmm(theta).view(count, height, width, 2)
    values = images.to(dtype)
    if fill is not None:
        values = torch.cat([values, values.new_ones(count, 1, height, width)], dim=1)
    values = functional.grid_sample(values, grid, mode, align_corners=False)
    if fill is not None:
        values, coverage = values[:, :channels], values[:, channels:]
        background = upload(np.array(fill, float), device, dtype).view(-1, 1, 1)
        if mode == "nearest":
            values = torch.where(coverage < 0.5, background, values)
        elif v2:
            values = (values - background) * coverage + background
        else:
            values = values * coverage + (1 - coverage) * background
    return round_like(values, images)


def _inverse(parameters: NDArray[np.float64], x: float, y: float) -> NDArray[np.float64]:
    """[N, 3, 2] matrices that take a result's point (x, y, 1) to the place that it shows."""
    _, shift_x, shift_y, scale, _, _ = parameters
    turn, shear_x, shear_y = np.radians(parameters[[0, 4, 5]])
    first = np.array([np.cos(turn - shear_y), np.sin(turn - shear_y)]) / np.cos(shear_y)
    second = np.array([-np.sin(turn), np.cos(turn)]) - first * np.tan(shear_x)
    # Turning and shearing keep areas, so the determinant is 1.
    along_x = np.array([second[1], -first[1]]) / scale
    along_y = np.array([-second[0], first[0]]) / scale
    offset = np.array([[x], [y]]) - along_x * (x + shift_x) - along_y * (y + shift_y)
    return np.array([along_x, along_y, offset]).transpose(2, 0, 1)


def blur(images: Tensor, kernel: Sequence[int], sigmas: NDArray[np.float64]) -> Tensor:
    """`kernel` is a width and a height. It sums shifted views, as a convolution may use TF32."""
    across, down = (side // 2 for side in kernel)
    values = images.to(working_dtype(images))
    values = functional.pad(values, (across, across, down, down), mode="reflect")
    for dimension, radius in ((3, across), (2, down)):
        bell = np.exp(-0.5 * (np.arange(-radius, radius + 1)[:, None] / sigmas) ** 2)
        weights = upload(bell / bell.sum(axis=0), values.device, values.dtype)
        side = images.shape[dimension]
        total = torch.zeros_like(values.narrow(dimension, 0, side))
        for offset, weight in enumerate(weights):
            total.addcmul_(values.narrow(dimension, offset, side), weight.view(-1, 1, 1, 1))
        values = total
    return round_like(values, images)


def erase(images: Tensor, boxes: Tensor, values: Tensor, may_write: bool) -> Tensor:
    """A box is its top, left, height and width. `values` is broadcast over the images."""
    top, left, height, width = upload(boxes, images.device, torch.int64).T[..., None, None, None]
    ys = torch.arange(images.shape[2], device=images.device)[:, None] - top
    xs = torch.arange(images.shape[3], device=images.device) - left
    is_inside = ((ys >= 0) & (ys < height)) & ((xs >= 0) & (xs < width))
    values = upload(values, images.device, images.dtype)
    return torch.where(is_inside, values, images, out=images if may_write else None)
