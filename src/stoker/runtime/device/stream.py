"""The way to a device. Nothing else here knows of streams, events or pinned memory."""

import importlib.util
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.overrides import TorchFunctionMode

from stoker.backends.buffers import pinned_copy

# Triton compiles a kernel afresh for a pointer that is not aligned to this.
_ALIGNMENT = 16
# A dropped batch's memory is not free until the device has finished with it, so a loop that never
# waits for the device would pile batches up there.
_MOST_UNFINISHED = 8
_DTYPES = {
    np.dtype(name): getattr(torch, name) for name in ("uint8", "int64", "float32", "float64")
}
# MPS lacks these types, so narrower ones take their place.
_ON_MPS = {torch.float64: torch.float32, torch.complex128: torch.complex64}


class _Narrowing(TorchFunctionMode):
    """Converts each tensor whose `to` is called, however deep in an object that is."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is Tensor.to and args[0].dtype in _ON_MPS:
            args = args[0].to(_ON_MPS[args[0].dtype]), *args[1:]
        return func(*args, **(kwargs or {}))


class DeviceStream:
    """Work is done in the order that it is asked for, and a copy returns when it is done."""

    # Whether work overlaps the loop's own, from pinned memory.
    overlaps = False

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.uses_kernel = False
        self.bytes_moved = 0

    def free_bytes(self) -> int:
        """Returns zero where that is not known."""
        if self.device.type == "mps":
            return torch.mps.recommended_max_memory() - torch.mps.driver_allocated_memory()
        measure = getattr(getattr(torch, self.device.type, None), "mem_get_info", None)
        return int(measure(self.device)[0]) if measure else 0

    def working(self) -> AbstractContextManager[None]:
        """Uploads, and all work on them until they are handed over, must happen inside this."""
        return nullcontext()

    def upload(self, tensor: Tensor, *, may_change: bool = False) -> Tensor:
        """With `may_change`, whoever made the tensor might write to it again."""
        moved: Tensor = self.move(tensor)
        self.bytes_moved += moved.nbytes
        return moved

    def move(self, item: Any, **options: Any) -> Any:
        """Does `item.to(device)`, but in types that the device has."""
        if self.device.type != "mps":
            return item.to(self.device, **options)
        with _Narrowing():
            return item.to(self.device, **options)

    def upload_together(self, arrays: Sequence[NDArray[Any]]) -> list[Tensor]:
        """Uploads many small arrays in one copy."""
        if self.device.type == "mps":
            arrays = [a.astype(np.float32) if a.dtype == np.float64 else a for a in arrays]
        spans, size = [], 0
        for array in arrays:
            spans.append(slice(size, size + array.nbytes))
            size += -(-array.nbytes // _ALIGNMENT) * _ALIGNMENT
        packed = torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=self.overlaps)
        memory = packed.numpy()
        for array, span in zip(arrays, spans, strict=True):
            np.ndarray(array.shape, array.dtype, memory, span.start)[...] = array
        moved = self.upload(packed)
        return [
            moved[span].view(_DTYPES[array.dtype]).view(array.shape)
            for array, span in zip(arrays, spans, strict=True)
        ]

    def mark(self) -> Any:
        """Returns an event for the moment when everything asked for so far is done."""

    def hand_over(self, mark: Any, tensors: Sequence[Tensor]) -> None:
        """Lets the caller use, and drop, tensors that were made before `mark`."""


class CopyStream(DeviceStream):
    """Works on a CUDA stream of its own, beside the loop's."""

    overlaps = True

    def __init__(self, device: torch.device, runtime: Any) -> None:
        """`runtime` is `torch.cuda`."""
        super().__init__(device)
        self._runtime = runtime
        self._stream = runtime.Stream(device)
        self._handed_over: deque[Any] = deque()

    def free_bytes(self) -> int:
        return int(self._runtime.mem_get_info(self.device)[0])

    @contextmanager
    def working(self) -> Iterator[None]:
        # The stream's context alone would open the default device too, on its way out.
        with self._runtime.device(self.device), self._runtime.stream(self._stream):
            yield

    def upload(self, tensor: Tensor, *, may_change: bool = False) -> Tensor:
        self.bytes_moved += tensor.nbytes
        if may_change or not tensor.is_pinned():
            tensor = pinned_copy(tensor)
        # torch's pinned allocator notes this copy, and lends the block again only once it is done.
        return tensor.to(self.device, non_blocking=True, copy=True)

    def mark(self) -> Any:
        return self._stream.record_event()

    def hand_over(self, mark: Any, tensors: Sequence[Tensor]) -> None:
        consumer = self._runtime.current_stream(self.device)
        # Not wait_stream, which would also wait for the next batch.
        consumer.wait_event(mark)
        for tensor in tensors:
            # Otherwise this stream could use the memory again as soon as the loop drops the tensor.
            tensor.record_stream(consumer)
        # Waiting for a blocking event sleeps, which leaves the core to the decoders.
        self._handed_over.append(consumer.record_event(self._runtime.Event(blocking=True)))
        if len(self._handed_over) > _MOST_UNFINISHED:
            self._handed_over.popleft().synchronize()


def resolve_device(device: torch.device) -> torch.device:
    """A plain "cuda" is the current device, which a trainer may set after making the loader."""
    if device.type == "cuda" and device.index is None:
        return torch.device("cuda", torch.cuda.current_device())
    return device


def open_stream(device: torch.device) -> DeviceStream:
    if device.type != "cuda":
        return DeviceStream(device)
    stream = CopyStream(device, torch.cuda)
    stream.uses_kernel = importlib.util.find_spec("triton") is not None
    return stream
