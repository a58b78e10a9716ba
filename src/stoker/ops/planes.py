"""What the ops need to work on a batch that torch holds, in place of the core's 8-bit levels."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import repeat
from typing import Any, Protocol, cast

import torch
from torchvision.transforms import functional as v1_functions
from torchvision.transforms.v2 import functional as v2_functions

from stoker.ops.dialect import Dialect
from stoker.ops.draft import Draft, Layout, Op
from stoker.ops.form import ImageSpec, ImageType
from stoker.ops.resize import Boxes
from stoker.rng.streams import Streams


@dataclass(frozen=True)
class Planes(ImageSpec):
    """Any dtype and number of channels. Conversions happen at once, so there is never a table."""

    held: torch.dtype = torch.uint8

    @classmethod
    def of(cls, kind: ImageType, images: torch.Tensor) -> "Planes":
        return cls(kind, images.shape[-3], images.is_floating_point(), held=images.dtype)

    @property
    def dtype(self) -> torch.dtype:
        return self.held


@dataclass(frozen=True)
class PlanesDialect(Dialect):
    """Whatever has arithmetic of its own is asked for by naming torchvision's function."""

    is_float: bool

    @property
    def on_floats(self) -> bool:
        return self.is_float

    @property
    def core_blends(self) -> bool:
        return False


class PlanesDraft(Protocol):
    """What a draft of `Planes` offers besides."""

    words: Streams

    def apply(
        self, function: Callable[..., torch.Tensor], arguments: Iterable[tuple[Any, ...]]
    ) -> None:
        """As `call`, but the op itself says whether the real step returns new memory."""


@dataclass(frozen=True)
class Cast(Op):
    dtype: torch.dtype
    scale: bool
    v2: bool

    def write(self, draft: Draft) -> None:
        function = v2_functions.to_dtype if self.v2 else v1_functions.convert_image_dtype
        arguments = (self.dtype, self.scale) if self.v2 else (self.dtype,)
        cast(PlanesDraft, draft).apply(function, repeat(arguments))
        draft.copied()


@dataclass(frozen=True)
class Normalize(Op):
    mean: tuple[float, ...]
    std: tuple[float, ...]
    inplace: bool
    # One channel is broadcast over several means.
    widens: bool

    def write(self, draft: Draft) -> None:
        cast(PlanesDraft, draft).apply(v2_functions.normalize, repeat((self.mean, self.std)))
        if not self.inplace:
            draft.copied(Layout.PLANAR if self.widens else None)


@dataclass(frozen=True)
class NoiseErase(Op):
    """RandomErasing(value="random"), which draws its noise between a box's size and its place."""

    boxes: Boxes
    channels: int
    inplace: bool
    v1: bool

    random = True

    def write(self, draft: Draft) -> None:
        heights, widths = self.boxes.candidates(draft)
        found, chosen = self.boxes.first_fit(
            draft, (heights < draft.heights[:, None]) & (widths < draft.widths[:, None])
        )
        erased, sizes = draft.only(found), (heights[chosen].tolist(), widths[chosen].tolist())
        planes, noises = cast(PlanesDraft, erased), []
        for row, *size in zip(erased.rows.tolist(), *sizes, strict=True):
            generator = planes.words.torch_generator(row)
            noises.append(torch.empty(self.channels, *size).normal_(generator=generator))
            planes.words.adopt(row, generator)
        tops = erased.draws.below(erased.heights - heights[chosen] + 1).tolist()
        lefts = erased.draws.below(erased.widths - widths[chosen] + 1).tolist()
        planes.apply(v2_functions.erase, zip(tops, lefts, *sizes, noises, strict=True))
        if not self.inplace:
            (draft if self.v1 else erased).copied()
