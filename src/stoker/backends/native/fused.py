"""Consecutive known steps, run by the core on one image, here and now."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torchvision import tv_tensors

from stoker import _core
from stoker.backends.buffers import BufferPool
from stoker.backends.native.handoff import sample_from
from stoker.errors import warn
from stoker.frontend.patches import Search
from stoker.frontend.pipeline import PatchedError
from stoker.frontend.torchvision.steps import kinds_in, search_of
from stoker.frontend.torchvision.transforms import lower_parts
from stoker.ops.draft import Layout, Op, Shape
from stoker.ops.form import ImageSpec, ImageType
from stoker.ops.resize import Resizing
from stoker.ops.sketch import ONLY_ROW, Sketch
from stoker.rng.live import LiveDraws

# On less, entering the core costs more than it saves.
_FEWEST_PIXELS = 96 * 96
_BLOCK_BYTES = 8 << 20
_KINDS = {torch.Tensor: ImageType.TENSOR, tv_tensors.Image: ImageType.TV_IMAGE}


def form_of(image: Any) -> ImageSpec | None:
    """None for whatever the core does not take."""
    if isinstance(image, Image.Image):
        is_plain = type(image).__module__.startswith("PIL.") and "transparency" not in image.info
        is_usable = is_plain and image.mode in ("L", "RGB") and min(image.size) > 0
        return ImageSpec(ImageType.PIL, len(image.mode)) if is_usable else None
    if type(image) in _KINDS and image.dtype == torch.uint8 and image.is_cpu and image.ndim == 3:
        is_dense = image.stride() in (layout.strides(*image.shape) for layout in list(Layout)[:2])
        if is_dense and len(image) in (1, 3) and image.numel():
            return ImageSpec(_KINDS[type(image)], len(image))
    return None


class Memory:
    """Samples are cut from large recycled blocks: malloc would fault in fresh pages for each."""

    def __init__(self) -> None:
        self._pool = BufferPool()
        self._rest = np.empty(0, np.uint8)

    def take(self, size: int) -> NDArray[np.uint8]:
        if size > len(self._rest):
            self._rest = self._pool.allocate((max(size, _BLOCK_BYTES),), torch.uint8).numpy()
        taken, self._rest = self._rest[:size], self._rest[-(-size // 64) * 64 :]
        return taken


@dataclass(eq=False)
class FusedRun:
    count: int
    ops: tuple[Op, ...]
    form: ImageSpec
    # The classes of the transforms that it stands for.
    kinds: tuple[type, ...]
    # How often it has been compared with the real steps, or None once it has differed.
    checks: int | None = 0
    _draws: LiveDraws = field(default_factory=LiveDraws)
    _search: Search | None = None

    @classmethod
    def of(cls, parts: list[Any], form: ImageSpec) -> "FusedRun | None":
        """For as many of the leading parts as the core does alone, if that is worth it."""
        count, ops, on_tensor = 0, tuple[Op, ...](), form.kind is not ImageType.PIL
        for step in lower_parts(parts, form):
            if isinstance(step.obstacle, PatchedError):
                warn(f"{step.obstacle}, so it runs in Python.")
            if step.lowered is None or any(op.calls_torchvision for op in step.lowered[0]):
                break
            if on_tensor and getattr(step.transform, "inplace", False) and not form.is_float:
                break  # It would write into the caller's tensor.
            count, ops, form = count + 1, ops + step.lowered[0], step.lowered[1]
        if not any(op.costly for op in ops):
            return None
        return cls(count, ops, form, tuple(dict.fromkeys(kinds_in(parts[:count]))))

    def is_patched(self) -> bool:
        """A dataset can replace a part of Pillow or torchvision between any two calls."""
        if self._search is None or not self._search.holds():
            self._search = search_of(self.kinds)
        return self._search.replaced is not None

    @cached_property
    def _outputs(self) -> tuple[_core.Output, _core.Output]:
        return self.form.output(False), self.form.output(True)

    def pays_for(self, height: int, width: int) -> bool:
        return height * width >= _FEWEST_PIXELS or any(isinstance(op, Resizing) for op in self.ops)

    def apply(self, image: Any, planes: NDArray[np.uint8], memory: Memory) -> Any:
        """Moves the global generators as the real steps would. If it declines: None, and not."""
        job, form = _core.Job(1), self.form
        job.set_array(ONLY_ROW, planes[None], ONLY_ROW)
        is_planar = isinstance(image, torch.Tensor) and image.is_contiguous()
        layout = Layout.PLANAR if is_planar else Layout.INTERLEAVED
        sketch = Sketch(job, self._draws, planes.shape[1], planes.shape[2], layout)
        sketch.write(self.ops)
        interleaved = sketch.layout is Layout.INTERLEAVED or form.kind is ImageType.PIL
        shape = form.channels, sketch.height, sketch.width
        written = None if sketch.is_refused else self._render(job, shape, interleaved, memory)
        if written is None:
            sketch.take_back_draws()
            return None
        result = sample_from(written, shape, sketch.strides(form.channels), interleaved, form)
        if form.kind is ImageType.PIL and isinstance(image, Image.Image) and sketch.has_metadata:
            result.info = dict(image.info)
        return result

    def _render(
        self, job: _core.Job, shape: Shape, interleaved: bool, memory: Memory
    ) -> NDArray[np.uint8] | None:
        size = math.prod(shape) * self.form.dtype.itemsize
        job.place(ONLY_ROW, self._outputs[interleaved], ONLY_ROW, np.array([size]))
        written = memory.take(size)
        return written if job.render_here(0, None, written, 0) == _core.Status.DONE else None
