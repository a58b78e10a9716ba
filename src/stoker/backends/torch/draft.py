"""A draft that carries out the ops' instructions at once, with torch."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torchvision.transforms.v2 import functional as v2_functions

from stoker._core import Adjustment, Border, Opcode
from stoker.backends.torch import spatial, strides
from stoker.backends.torch.calls import ADJUSTMENTS, Calls
from stoker.backends.torch.canvas import Canvas, grown
from stoker.ops.draft import Draft
from stoker.rng.draws import Ints, Mask

_FUNCTIONS = {kind: getattr(v2_functions, name) for name, kind in ADJUSTMENTS.items()}


@dataclass(frozen=True)
class TorchDraft(Draft):
    """For ops that were lowered on `Planes`. A refused sample is left as it is from then on."""

    canvas: Canvas = field(kw_only=True)
    # Whether torchvision's own function runs wherever the batched one could round otherwise.
    is_exact: bool = field(kw_only=True)

    def only(self, chosen: Mask) -> "TorchDraft":
        return replace(self, rows=self.rows[chosen])

    def emit(self, opcode: Opcode, *arguments: ArrayLike) -> None:
        live, canvas = ~self.facts.refused[self.rows], self.canvas
        if not live.any():
            return
        rows = self.rows[live]
        table = np.empty((len(self), len(arguments)))
        for column, argument in zip(table.T, arguments, strict=True):
            column[:] = argument
        table = table[live]
        boxes = table[:, :4].astype(np.int64)
        if opcode is Opcode.WINDOW:
            border = Border(int(table[0, 4])) if len(arguments) > 4 else Border.CONSTANT
            canvas.window(rows, boxes[:, :2], np.maximum(boxes[:, 2:], 1), border, table[:, 5:])
        elif opcode is Opcode.FLIP:
            canvas.flip(rows, axis=int(table[0, 0]))
        elif opcode is Opcode.GREY:
            canvas.put(rows, canvas.take(rows).expand(-1, int(table[0, 0]), -1, -1))
        elif opcode is Opcode.FILL:
            values = torch.from_numpy(table[:, 4:, None, None])
            canvas.put(rows, spatial.erase(canvas.take(rows), boxes, values))
        elif opcode is Opcode.ADJUST:
            self._adjust(rows, Adjustment(int(table[0, 0])), table[:, 1])
        else:
            raise AssertionError(f"ops on Planes do not emit {opcode}")

    def call(
        self,
        channels: int,
        function: Callable[..., torch.Tensor],
        arguments: Iterable[tuple[Any, ...]],
        layout: ArrayLike | None,
        size: tuple[Ints, Ints] | None = None,
    ) -> None:
        seen = self._run(Calls(function, self.rows, list(islice(arguments, len(self)))))
        if size is not None:
            self.set_size(*size)
        self.copied(layout)
        if seen is not None and self.is_observed:
            strides.note_strides(self.facts, *seen)

    def apply(
        self, function: Callable[..., torch.Tensor], arguments: Iterable[tuple[Any, ...]]
    ) -> None:
        self._run(Calls(function, self.rows, list(islice(arguments, len(self)))))

    def _adjust(self, rows: Ints, kind: Adjustment, amounts: NDArray[np.float64]) -> None:
        arguments: list[tuple[Any, ...]] = [()] * len(rows)
        if kind in (Adjustment.POSTERIZE, Adjustment.SOLARIZE):
            arguments = list(
                zip(amounts.astype(int if kind is Adjustment.POSTERIZE else float).tolist())
            )
        self._run(Calls(_FUNCTIONS[kind], rows, arguments))

    def _run(self, calls: Calls) -> tuple[Ints, int, Ints] | None:
        """If torchvision made the results: their rows, their channels and their strides."""
        one_by_one = self.is_exact and not calls.is_exact_in_batches(self.canvas.dtype)
        if one_by_one and self.is_observed:
            strides.refuse_thin(self.facts, calls.rows)
        if (refused := self.facts.refused[calls.rows]).any():
            calls = calls.only(np.flatnonzero(~refused))
        if not len(calls.rows):
            return None
        if not one_by_one:
            calls.run_in_batches(self.canvas)
            return None
        results = self._by_torchvision(calls)
        sizes = np.array([result.shape[1:] for result in results])
        largest = sizes.max(axis=0).tolist()
        images = torch.stack([grown(result, *largest) for result in results])
        if self.canvas.tracks_gradient:
            # Some of torchvision's functions work in place in ways that autograd rejects.
            calls.run_in_batches(self.canvas)
            alike = self.canvas.take(calls.rows)
            images = images + (alike - alike.detach())
        self.canvas.put(calls.rows, images, sizes)
        return calls.rows, images.shape[1], np.array([result.stride() for result in results])

    def _by_torchvision(self, calls: Calls) -> list[torch.Tensor]:
        pixels, corners = self.canvas.boxes(calls.rows)
        boxes = np.hstack([corners, corners + self.canvas.sizes[calls.rows]]).tolist()
        wanted = strides.strides_of(self.facts, calls.rows, pixels.shape[1]).tolist()
        results = []
        for whole, box, steps, arguments in zip(
            pixels.detach(), boxes, wanted, calls.arguments, strict=True
        ):
            image = whole[:, box[0] : box[2], box[1] : box[3]]
            if self.is_observed and list(image.stride()) != steps:
                image = strides.copy_with(image, steps)
            results.append(calls.function(image, *arguments))
        return results
