"""What an image is between two steps.

The core works on 8-bit levels throughout. Steps that map each level to a value, such as ToTensor
and Normalize, only update a table, which is applied once when the sample is written out.
"""

import enum
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray


class ImageType(enum.Enum):
    PIL = enum.auto()
    TENSOR = enum.auto()
    TV_IMAGE = enum.auto()
    MASK = enum.auto()


class Scaling(enum.IntEnum):
    """How levels become floats. The last two differ in the last bit."""

    NONE = enum.auto()
    # By 255, as in torchvision's v1.
    DIVIDED = enum.auto()
    # By its rounded inverse, as in v2.
    MULTIPLIED = enum.auto()


# A guess at the arithmetic behind a channel's table: (level * scale - shift) / divisor. The core
# computes that instead of looking values up, if it gives the table's very values.
Formula = tuple[float, float, float]
IDENTITY: Formula = (1.0, 0.0, 1.0)
LEVELS = np.arange(256, dtype=np.uint8)
_FLOAT = np.dtype(np.float32)


@dataclass(frozen=True)
class ImageSpec:
    kind: ImageType
    channels: int
    dtype: torch.dtype = torch.uint8
    # Each channel's 256 values; empty while each level stands for itself.
    table: bytes = b""
    formulas: tuple[Formula, ...] = ()
    # Floats have been painted over the output, so no native step can follow.
    is_final: bool = False
    # True for a batch that torch holds, as PerSample's. It has the values themselves, in any dtype
    # and number of channels, and never a table.
    holds_values: bool = field(default=False, kw_only=True)

    @classmethod
    def of_batch(cls, kind: ImageType, images: torch.Tensor) -> "ImageSpec":
        return cls(kind, images.shape[-3], images.dtype, holds_values=True)

    @property
    def planes(self) -> int:
        """How many planes of bytes the core holds it in."""
        return self.channels

    @property
    def is_float(self) -> bool:
        return self.dtype.is_floating_point

    @property
    def numpy_dtype(self) -> np.dtype[Any]:
        return _FLOAT if self.is_float else LEVELS.dtype

    def values(self) -> NDArray[Any]:
        """The table, one row a channel."""
        if not self.table:
            return np.tile(LEVELS, (self.channels, 1))
        return np.frombuffer(self.table, self.numpy_dtype).reshape(self.channels, len(LEVELS))


@dataclass(frozen=True, kw_only=True)
class MaskSpec(ImageSpec):
    """One channel of ids. It never has a table, since a conversion only changes its dtype."""

    # The core keeps the low and the high bytes of 16-bit ids in planes of their own.
    id_bytes: int
    # Whether it lacks the channel's axis.
    is_flat: bool
    # What its image is at the same step, on which the draws can depend.
    image: ImageSpec

    @property
    def planes(self) -> int:
        return self.id_bytes

    @property
    def numpy_dtype(self) -> np.dtype[Any]:
        return np.dtype(str(self.dtype).removeprefix("torch."))
