"""A batch, or the error that took its place, on the way from a worker to the loader.

The worker pickles it itself. Left to the queue's thread, a failure to pickle would only be printed,
and the loader would wait for ever.
"""

import dataclasses
import io
import os
import pickle
import traceback
import weakref
from collections.abc import Callable, Mapping
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data._utils.pin_memory import pin_memory

from stoker.backends.buffers import SMALL_BYTES
from stoker.errors import add_context
from stoker.runtime.counters import Counters
from stoker.runtime.workers.shared_memory import Inbox, Outbox

# Each slab holds a file descriptor. A user who keeps more batches than this gets copies.
_MOST_SLABS_HELD = 32

# A worker's number, and the pickled state of its copy of the dataset.
Report = tuple[int, bytes]

INBOXES: "weakref.WeakValueDictionary[int, Inbox]" = weakref.WeakValueDictionary()
_held: "weakref.WeakValueDictionary[int, NDArray[np.uint8]]" = weakref.WeakValueDictionary()


class WorkerTraceback(Exception):
    """The cause of an exception from a worker: the text of its traceback there."""


class PackedResult:
    """The worker's end. It becomes a `WorkerResult` when the loader's process unpickles it."""

    def __init__(
        self,
        inbox: int,
        outbox: Outbox,
        make: Callable[[], Any] | None,
        tally: Counters,
        make_report: Callable[[], Report | None],
    ) -> None:
        """Without `make` it holds no batch, and only uses up the worker's turn."""
        trace = report = None
        try:
            payload = b"" if make is None else _pack(make(), outbox)
            report = make_report()
        except StopIteration:
            raise
        except Exception as error:
            outbox.discard()
            payload, trace = _pack_error(error), traceback.format_exc()
        slabs = os.getpid(), *outbox.send()
        self._contents = inbox, slabs, payload, trace, tally.take(), report

    def __reduce__(self) -> tuple[Any, ...]:
        return WorkerResult, self._contents


class WorkerResult:
    """The loader's end. One that is dropped unopened gives its slabs back all the same."""

    def __init__(
        self,
        inbox: int,
        slabs: tuple[Any, ...],
        payload: bytes,
        trace: str | None,
        tally: Counters,
        report: Report | None,
    ) -> None:
        self._slabs = INBOXES[inbox].receive(*slabs)
        self._payload = payload
        self._trace = trace
        self._pinned: list[Any] = []
        self.tally = tally
        self.report = report

    @property
    def is_empty(self) -> bool:
        return not self._payload

    @property
    def failed(self) -> bool:
        return self._trace is not None

    def open(self) -> Any:
        if self._trace is not None:
            raise pickle.loads(self._payload) from WorkerTraceback(f"\n\n{self._trace}")
        if self._pinned:
            return self._pinned.pop()
        slabs, self._slabs = self._slabs, []
        if len(_held) + len(slabs) > _MOST_SLABS_HELD:
            slabs = [slab.copy() for slab in slabs]
        else:
            _held.update({id(slab): slab for slab in slabs})
        return _Unpacker(self._payload, slabs).load()

    def pin_memory(self) -> "WorkerResult":
        """torch's pinning thread calls this."""
        if not (self.failed or self.is_empty):
            self._pinned = [pin_memory(self.open())]
        return self


@dataclasses.dataclass(frozen=True)
class _Stored:
    """Where a tensor's bytes are: a slab's position and an offset into it, or right here."""

    place: tuple[int, int] | bytes
    size: int


class _Packer(ForkingPickler):
    def __init__(self, file: io.BytesIO, outbox: Outbox) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._outbox = outbox

    def persistent_id(self, item: object) -> Any:
        return (item.place, item.size) if type(item) is _Stored else None

    def reducer_override(self, item: object) -> Any:
        if not isinstance(item, torch.Tensor) or not _is_just_bytes(item):
            return NotImplemented
        tensor = item.detach().as_subclass(torch.Tensor).resolve_conj().resolve_neg()
        if not (tensor.is_contiguous() or tensor.is_contiguous(memory_format=torch.channels_last)):
            tensor = tensor.clone()  # Dense, with the axes in the same order in memory.
        layout = tensor.dtype, tuple(tensor.shape), tensor.stride()
        return _rebuild, (self._store(tensor), *layout, type(item), item.requires_grad, vars(item))

    def _store(self, tensor: torch.Tensor) -> _Stored:
        place: tuple[int, int] | bytes | None = self._outbox.find(tensor.data_ptr())
        if place is None:
            values = tensor.as_strided((tensor.numel(),), (1,)).view(torch.uint8).numpy()
            if len(values) < SMALL_BYTES:
                return _Stored(values.tobytes(), len(values))
            room = self._outbox.reserve(len(values))
            room[:] = values
            place = self._outbox.find(room.ctypes.data)
            assert place is not None
        return _Stored(place, tensor.nbytes)


class _Unpacker(pickle.Unpickler):
    def __init__(self, payload: bytes, slabs: list[NDArray[np.uint8]]) -> None:
        super().__init__(io.BytesIO(payload))
        self._slabs = slabs

    def persistent_load(self, stored: Any) -> Any:
        place, size = stored
        if isinstance(place, bytes):
            memory = torch.empty(size, dtype=torch.uint8, device="cpu")
            memory.numpy()[:] = np.frombuffer(place, np.uint8)
            return memory
        return torch.from_numpy(self._slabs[place[0]][place[1] : place[1] + size])


def _is_just_bytes(tensor: torch.Tensor) -> bool:
    kind = type(tensor)
    return (
        tensor.is_cpu
        and tensor.layout == torch.strided
        and tensor.numel() > 0
        and not (tensor.is_quantized or tensor.is_nested)
        and kind.__reduce_ex__ is torch.Tensor.__reduce_ex__
        and kind.__torch_dispatch__ is torch.Tensor.__torch_dispatch__
    )


def _rebuild(
    memory: torch.Tensor,
    dtype: torch.dtype,
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    kind: type[torch.Tensor],
    requires_grad: bool,
    attributes: dict[str, Any],
) -> torch.Tensor:
    tensor = memory.view(dtype).as_strided(shape, strides)
    if kind is not torch.Tensor:
        tensor = tensor.as_subclass(kind)
    vars(tensor).update(attributes)
    if requires_grad:
        tensor.requires_grad = True
    return tensor


def _pack(batch: Any, outbox: Outbox) -> bytes:
    try:
        return _dumps(batch, outbox)
    except Exception as error:
        add_context(
            error,
            f"cannot send {_unpicklable(batch, 'batch', outbox)} from a worker",
            "Return plain data in that field, or use num_workers=0.",
        )
        raise


def _dumps(item: Any, outbox: Outbox) -> bytes:
    file = io.BytesIO()
    _Packer(file, outbox).dump(item)
    return file.getvalue()


def _unpicklable(item: Any, path: str, outbox: Outbox, depth: int = 8) -> str:
    """The path to the innermost part of `item` that cannot be pickled."""
    if isinstance(item, Mapping):
        parts = [(f"[{key!r}]", value) for key, value in item.items()]
    elif isinstance(item, list | tuple):
        fields = getattr(item, "_fields", None)
        parts = [(f".{fields[i]}" if fields else f"[{i}]", value) for i, value in enumerate(item)]
    elif dataclasses.is_dataclass(item):
        parts = [(f".{f.name}", getattr(item, f.name, None)) for f in dataclasses.fields(item)]
    else:
        parts = [(f".{name}", value) for name, value in getattr(item, "__dict__", {}).items()]
    for suffix, value in parts if depth else ():
        try:
            _dumps(value, outbox)
        except Exception:
            return _unpicklable(value, path + suffix, outbox, depth - 1)
    return f"{path}, a {type(item).__name__},"


def _pack_error(error: Exception) -> bytes:
    """The error itself if it survives the trip, or else the closest thing that does."""
    makers: list[Callable[[], bytes]] = [lambda: pickle.dumps(error)]
    for kind in type(error).__mro__:
        makers.append(lambda kind=kind: pickle.dumps(_Unbuilt(kind, error)))  # type: ignore[misc]
    for make in makers:
        try:
            payload = make()
            if str(pickle.loads(payload)) == str(error):
                return payload
        except Exception:
            continue
    return pickle.dumps(RuntimeError(f"{type(error).__name__}: {error}"))


@dataclasses.dataclass
class _Unbuilt:
    """Pickles an error without calling a constructor that takes other arguments than its `args`."""

    kind: type
    error: Exception

    def __reduce__(self) -> tuple[Any, ...]:
        own = vars(self.error) if self.kind is type(self.error) else {}
        return _build_error, (self.kind, self.error.args, own)


def _build_error(kind: Any, args: tuple[Any, ...], attributes: dict[str, Any]) -> Any:
    error = kind.__new__(kind)
    error.args = args
    vars(error).update(attributes)
    return error
