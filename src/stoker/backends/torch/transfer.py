"""Getting parameters to the images' device and dtype, and results back to that dtype."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor


def upload(values: Tensor | ArrayLike, device: torch.device, dtype: torch.dtype) -> Tensor:
    """Never waits for the device. It converts first, because MPS has no float64."""
    if not isinstance(values, Tensor):
        values = torch.from_numpy(np.array(values))
    values = values.to(dtype)
    if not values.is_cpu:
        return values.to(device)
    if device.type == "cuda":
        # A copy from pageable memory may wait for the stream's earlier work.
        values = values.pin_memory()
    return values.to(device, non_blocking=device.type == "cuda")


def working_dtype(images: Tensor) -> torch.dtype:
    return torch.float64 if images.dtype == torch.float64 else torch.float32


def each_image(amounts: Tensor, images: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """One amount an image, ready to be broadcast over `images`."""
    return upload(amounts, images.device, dtype or working_dtype(images)).view(-1, 1, 1, 1)


def round_like(values: Tensor, images: Tensor) -> Tensor:
    """Converts from the working dtype back to that of `images`."""
    if values.is_floating_point() and not images.is_floating_point():
        values = values.round().clamp_(0, 255)
    return values.to(images.dtype)
