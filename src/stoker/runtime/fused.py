"""Consecutive known steps, which the core runs on one image on the calling thread."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from stoker.backends.buffers import ALIGNMENT, BufferPool
from stoker.backends.native.arrays import render_sample
from stoker.errors import warn
from stoker.frontend.patches import PatchSearch
from stoker.frontend.pipeline import PatchedError
from stoker.frontend.torchvision.conversion import KINDS
from stoker.frontend.torchvision.steps import kinds_in, search_of
from stoker.frontend.torchvision.transforms import lower_parts
from stoker.ir.columns import any_of
from stoker.ir.primitives import Layout, Size
from stoker.ir.shapes import MemoryState
from stoker.ir.spec import ImageSpec, ImageType
from stoker.ops.base import Convert, Op, build_program
from stoker.ops.resize import Resizing
from stoker.rng.draws import GlobalDraws

# For a smaller image, entering the core costs more than it saves.
_FEWEST_PIXELS = 96 * 96
_BLOCK_BYTES = 8 << 20


def spec_of(image: Any) -> ImageSpec | None:
    """Returns None for an image that the core does not take."""
    if isinstance(image, Image.Image):
        is_plain = type(image).__module__.startswith("PIL.") and "transparency" not in image.info
        is_usable = is_plain and image.mode in ("L", "RGB") and min(image.size) > 0
        return ImageSpec(ImageType.PIL, len(image.mode)) if is_usable else None
    if type(image) in KINDS and image.dtype == torch.uint8 and image.is_cpu and image.ndim == 3:
        is_dense = image.stride() in (layout.strides(*image.shape) for layout in list(Layout)[:2])
        if is_dense and len(image) in (1, 3) and image.numel():
            return ImageSpec(KINDS[type(image)], len(image))
    return None


class BlockAllocator:
    """Samples are cut from large recycled blocks: malloc would fault in fresh pages for each."""

    def __init__(self) -> None:
        self._pool = BufferPool()
        self._rest = np.empty(0, np.uint8)

    def take(self, size: int) -> NDArray[np.uint8]:
        if size > len(self._rest):
            self._rest = self._pool.allocate((max(size, _BLOCK_BYTES),), torch.uint8).numpy()
        taken, self._rest = self._rest[:size], self._rest[-(-size // ALIGNMENT) * ALIGNMENT :]
        return taken


@dataclass(eq=False)
class FusedSteps:
    # How many of a transform's parts it stands for.
    count: int
    ops: tuple[Op, ...]
    spec: ImageSpec
    # The classes of the transforms that it stands for.
    kinds: tuple[type, ...]
    # How often it has been compared with the real steps, or None once it has differed.
    checks: int | None = 0
    _draws: GlobalDraws = field(default_factory=GlobalDraws)
    _search: PatchSearch | None = None

    @classmethod
    def of(cls, parts: list[Any], spec: ImageSpec) -> "FusedSteps | None":
        """Fuses as many of the leading parts as the core does alone, if that is worth it."""
        count, ops, on_tensor = 0, tuple[Op, ...](), spec.kind is not ImageType.PIL
        for step in lower_parts(parts, spec):
            if isinstance(step.obstacle, PatchedError):
                warn(f"{step.obstacle}, so it runs in Python.")
            if step.lowered is None or any(op.calls_torchvision for op in step.lowered[0]):
                break
            if on_tensor and getattr(step.transform, "inplace", False) and not spec.is_float:
                break  # It would write into the caller's tensor.
            count, ops, spec = count + 1, ops + step.lowered[0], step.lowered[1]
        if not any(op.costly for op in ops):
            return None
        return cls(
            count, _drop_idle_copies(ops), spec, tuple(dict.fromkeys(kinds_in(parts[:count])))
        )

    def is_patched(self) -> bool:
        """A dataset can replace a part of Pillow or torchvision between any two calls."""
        if self._search is None or not self._search.is_current():
            self._search = search_of(self.kinds)
        return self._search.replaced is not None

    def pays_for(self, height: int, width: int) -> bool:
        return height * width >= _FEWEST_PIXELS or any(isinstance(op, Resizing) for op in self.ops)

    def apply(self, image: Any, planes: NDArray[np.uint8], memory: BlockAllocator) -> Any:
        """Moves the global generators as the real steps would, unless it returns None."""
        size = Size(*planes.shape[1:])
        is_planar = isinstance(image, torch.Tensor) and image.is_contiguous()
        state = MemoryState(1, size, int(Layout.PLANAR if is_planar else Layout.INTERLEAVED))
        self._draws.mark()
        program = build_program(self.ops, 1, size, self._draws)
        result = render_sample(planes, program, self.spec, state, memory.take)
        if result is None:
            self._draws.rewind()
        elif isinstance(result, Image.Image) and any_of(state.has_metadata):
            result.info = dict(getattr(image, "info", ()))
        return result


def _drop_idle_copies(ops: tuple[Op, ...]) -> tuple[Op, ...]:
    """Normalize after ToTensor copies a copy, which changes nothing that later code could see."""
    return tuple(
        op
        for before, op in zip((None, *ops), ops, strict=False)
        if not (isinstance(before, Convert) and op == Convert())
    )
