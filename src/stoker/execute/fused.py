"""Consecutive known steps, run by the core on one image, here and now."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torchvision import tv_tensors

from stoker import _core
from stoker.execute.buffers import BufferPool
from stoker.execute.handoff import is_written_interleaved, sample_of
from stoker.lower.transforms import lower_parts
from stoker.ops.draft import Draft, Facts, Layout, Op
from stoker.ops.form import Form, Kind
from stoker.ops.resize import Resizing
from stoker.rng.draws import LiveWords

_ROW = np.zeros(1, np.int64)
# On less, entering the core costs more than it saves.
_FEWEST_PIXELS = 96 * 96
_BLOCK_BYTES = 8 << 20
_KINDS = {torch.Tensor: Kind.TENSOR, tv_tensors.Image: Kind.TV_IMAGE}


def form_of(image: Any) -> Form | None:
    """None for whatever the core does not take."""
    if isinstance(image, Image.Image):
        is_plain = type(image).__module__.startswith("PIL.") and "transparency" not in image.info
        is_usable = is_plain and image.mode in ("L", "RGB") and min(image.size) > 0
        return Form(Kind.PIL, len(image.mode)) if is_usable else None
    if type(image) in _KINDS and image.dtype == torch.uint8 and image.is_cpu and image.ndim == 3:
        is_dense = image.stride() in (layout.strides(*image.shape) for layout in list(Layout)[:2])
        if is_dense and len(image) in (1, 3) and image.numel():
            return Form(_KINDS[type(image)], len(image))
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
    form: Form
    # How often it has been compared with the real steps, or None once it has differed.
    checks: int | None = 0

    @classmethod
    def of(cls, parts: list[Any], form: Form) -> "FusedRun | None":
        """For as many of the leading parts as the core does alone, if that is worth it."""
        count, ops, on_tensor = 0, tuple[Op, ...](), form.kind is not Kind.PIL
        for step in lower_parts(parts, form):
            if step.lowered is None or any(op.calls_torchvision for op in step.lowered[0]):
                break
            if on_tensor and getattr(step.transform, "inplace", False) and not form.is_float:
                break  # It would write into the caller's tensor.
            count, ops, form = count + 1, ops + step.lowered[0], step.lowered[1]
        return cls(count, ops, form) if any(op.costly for op in ops) else None

    @cached_property
    def _outputs(self) -> tuple[_core.Output, _core.Output]:
        return self.form.output(False), self.form.output(True)

    def pays_for(self, height: int, width: int) -> bool:
        return height * width >= _FEWEST_PIXELS or any(isinstance(op, Resizing) for op in self.ops)

    def apply(self, image: Any, planes: NDArray[np.uint8], memory: Memory) -> Any:
        """Moves the global generators as the real steps would. If it declines: None, and not."""
        job, words, form = _core.Job(1), LiveWords(), self.form
        job.set_array(_ROW, planes[None], _ROW)
        facts = Facts(job)
        if isinstance(image, torch.Tensor) and image.is_contiguous():
            facts.layouts[0] = Layout.PLANAR
        Draft(job, facts, words, _ROW).write(self.ops)
        if facts.refused[0] or facts.calls:
            return None
        size = facts.heights * facts.widths * (form.channels * form.dtype.itemsize)
        job.place(_ROW, self._outputs[int(is_written_interleaved(facts, 0, form))], _ROW, size)
        written = memory.take(int(size[0]))
        if job.render_here(0, None, written, 0) != _core.Status.DONE:
            return None
        words.hand_over(0)
        result = sample_of(written, facts, 0, form)
        if form.kind is Kind.PIL and isinstance(image, Image.Image) and facts.has_metadata[0]:
            result.info = dict(image.info)
        return result
