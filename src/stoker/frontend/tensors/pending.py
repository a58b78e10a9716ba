"""A tensor whose pixels have yet to be made. Only rules ever see one."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from torchvision import tv_tensors

from stoker import _core
from stoker.frontend.recording.nodes import Node
from stoker.frontend.recording.recorder import FEWEST_PIXELS, LONGEST_SIDE, MOST_PIXELS, Recorder
from stoker.ir.primitives import Copy, Crop, Instruction, Layout, Primitive, Size
from stoker.ir.semantics import Conversion
from stoker.ir.shapes import MemoryState

# Thinner images fit several layouts, and some of torchvision's functions return them as they are.
SHORTEST_SIDE = 3
# The types that hold a level as it is.
INTEGER_TYPES = torch.uint8, torch.int16, torch.int32, torch.int64
TENSOR_CLASSES = torch.Tensor, tv_tensors.Image, tv_tensors.Mask
_MODES = {1: "L", 3: "RGB"}
_NEW_MEMORY = Copy()


class View(NamedTuple):
    """Cropping shares memory, and so does a grey plane that is shown three times."""

    base: "PendingTensor | torch.Tensor"
    top: int = 0
    left: int = 0


# How the first tensor lay in memory, and each step since.
History: TypeAlias = tuple[Size, tuple[Instruction, ...]]


class PendingTensor(NamedTuple):
    # Their planes, one after another, are the tensor's.
    nodes: tuple[Node, ...]
    # Its shape apart from height and width.
    leading: tuple[int, ...]
    kind: type[torch.Tensor]
    conversion: Conversion = Conversion()
    # None once its channels lie apart, since no step of v2 interleaves them again.
    history: History | None = None
    view: View | None = None

    @classmethod
    def of_pillow(cls, node: Node, kind: type[torch.Tensor]) -> "PendingTensor":
        channels, height, width = node.shape
        return cls((node,), (channels,), kind, history=(Size(height, width), ()))

    @classmethod
    def adopt(cls, recorder: Recorder, tensor: Any) -> "PendingTensor | None":
        """Borrows a real tensor's pixels, if its values are levels and it is worth the trouble."""
        kind = type(tensor)
        if kind not in TENSOR_CLASSES:
            return None
        plain = tensor if kind is torch.Tensor else tensor.as_subclass(torch.Tensor)
        if not _is_worth_adopting(plain) or (planes := _levels_of(plain)) is None:
            return None
        *leading, height, width = plain.shape
        channels = leading[-1] if leading else 1
        strides, history = plain.stride(), None
        # The core writes wider integers one plane at a time.
        is_colour = channels == 3 and plain.dtype is torch.uint8
        if len(leading) == 1 and strides[0] == 1 and strides[2] == channels:
            if strides[1] % channels or strides[1] < channels * width:
                return None
            if channels > 1 and not is_colour:
                return None
            history = Size(height, strides[1] // channels), ()
        elif _is_planar(plain):
            is_colour &= kind is not tv_tensors.Mask
        else:
            return None
        nodes = []
        for own in planes.reshape(-1, 3 if is_colour else 1, height, width):
            nodes.append(node := recorder.root(_MODES[len(own)], (width, height)))
            node.pixels = _core.Planes.borrow(own)
        return cls(
            tuple(nodes), tuple(leading), kind, Conversion(plain.dtype), history, View(plain)
        )

    @property
    def size(self) -> Size:
        width, height = self.nodes[0].size
        return Size(height, width)

    @property
    def shape(self) -> tuple[int, ...]:
        return *self.leading, *self.size

    def apply(
        self,
        recorder: Recorder,
        primitive: Primitive,
        size: Size | None = None,
        channels: int = 0,
    ) -> "PendingTensor":
        """The result of a step that changes pixels."""
        mode, extent = _MODES.get(channels, ""), size and (size.width, size.height)
        nodes = tuple([recorder.apply(node, primitive, extent, mode) for node in self.nodes])
        leading = (*self.leading[:-1], channels) if channels else self.leading
        history, view = self._history_after(primitive, size), None
        if type(primitive) is Crop:
            base, top, left = self.view or View(self)
            view = View(base, top + primitive.top, left + primitive.left)
        return PendingTensor(nodes, leading, self.kind, self.conversion, history, view)

    def convert(self, conversion: Conversion) -> "PendingTensor":
        """The result of a step that only maps levels to other values, in new memory."""
        history = self._history_after(_NEW_MEMORY, None)
        return PendingTensor(self.nodes, self.leading, self.kind, conversion, history)

    def as_planar(self) -> "PendingTensor":
        return PendingTensor(self.nodes, self.leading, self.kind, self.conversion)

    def render(self, recorder: Recorder) -> torch.Tensor:
        """The tensor that the real steps would have given."""
        tensor = self._render_plain(recorder)
        return tensor if self.kind is torch.Tensor else tensor.as_subclass(self.kind)

    def _render_plain(self, recorder: Recorder) -> torch.Tensor:
        shape = self.shape
        if self.view is None:
            return recorder.renderer.tensor(self.nodes, shape, self._layout(), self.conversion)
        base, top, left = self.view
        whole = base._render_plain(recorder) if isinstance(base, PendingTensor) else base
        return whole[..., top : top + shape[-2], left : left + shape[-1]].expand(shape)

    def _history_after(self, primitive: Primitive, size: Size | None) -> History | None:
        if self.history is None:
            return None
        (start, steps), before = self.history, self.size
        return start, (*steps, Instruction(primitive, None, before, size or before))

    def _layout(self) -> Layout:
        if self.history is None:
            return Layout.PLANAR
        memory = MemoryState(1, self.history[0])
        for instruction in self.history[1]:
            memory.advance(instruction)
        return Layout(memory.layout)


def is_ordinary(size: Size) -> bool:
    height, width = size
    is_in_range = SHORTEST_SIDE <= height < LONGEST_SIDE and SHORTEST_SIDE <= width < LONGEST_SIDE
    return bool(is_in_range and height * width <= MOST_PIXELS)


def _is_worth_adopting(tensor: torch.Tensor) -> bool:
    if tensor.dtype not in INTEGER_TYPES and tensor.dtype is not torch.bool:
        return False
    if not tensor.is_cpu or tensor.layout is not torch.strided or tensor.is_nested:
        return False
    if not 2 <= tensor.ndim <= 4 or not tensor.numel():
        return False
    height, width = tensor.shape[-2:]
    return height * width >= FEWEST_PIXELS and is_ordinary(Size(height, width))


def _is_planar(tensor: torch.Tensor) -> bool:
    """Whether it lies as a contiguous tensor does, or as a crop of one."""
    least = 1
    for length, stride in zip(tensor.shape[::-1], tensor.stride()[::-1], strict=True):
        if stride < least:
            return False
        least = length * stride
    # Where no gaps lie between the values, torch keeps even a stride that addresses nothing.
    return tensor.stride(-1) == 1 and (least == tensor.numel() or not tensor.is_contiguous())


def _levels_of(tensor: torch.Tensor) -> NDArray[np.uint8] | None:
    # `numpy()` is much quicker, but no tensor can be resized after it.
    values = np.from_dlpack(tensor) if tensor.untyped_storage().resizable() else tensor.numpy()
    if values.itemsize == 1:
        return values.view(np.uint8)
    return values.astype(np.uint8) if 0 <= np.bitwise_or.reduce(values, None) <= 255 else None
