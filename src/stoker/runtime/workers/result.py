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

from stoker.backends.buffers import SMALL_BYTES
from stoker.errors import add_context
from stoker.runtime.batch import Batch
from stoker.runtime.counters import Counters
from stoker.runtime.workers.shared_memory import SegmentPool, SegmentReceiver

# Each segment holds a file descriptor. A user who keeps more batches than this gets copies.
_MOST_SEGMENTS_HELD = 32

# The receiver of each running pool, by the pool's number.
RECEIVERS: "weakref.WeakValueDictionary[int, SegmentReceiver]" = weakref.WeakValueDictionary()
_held: "weakref.WeakValueDictionary[int, NDArray[np.uint8]]" = weakref.WeakValueDictionary()


class WorkerTraceback(Exception):
    """The cause of an exception from a worker: the text of its traceback there."""


class PackedResult:
    """The worker's end. It becomes a `WorkerResult` when the loader's process unpickles it."""

    def __init__(
        self,
        batch: Batch,
        counters: Counters,
        segments: SegmentPool,
        pool_id: int,
        pin: Callable[[Any], Any],
    ) -> None:
        """The batch's value or error is moved into a payload, and the rest travels beside that."""
        payload, trace = b"", None
        if batch.error is None and not batch.is_end:
            try:
                payload = _pack(batch.value, segments)
            except Exception as error:
                batch.error, batch.reports = error, ()
        batch.value = None
        if batch.error is not None:
            segments.discard()
            trace = "".join(traceback.format_exception(batch.error))
            payload, batch.error = _pack_error(batch.error), None
        lent = os.getpid(), *segments.send()
        self._contents = batch, counters, payload, trace, pool_id, lent, pin

    def __reduce__(self) -> tuple[Any, ...]:
        return WorkerResult, self._contents


class WorkerResult:
    """The loader's end. One that is dropped unopened gives its segments back all the same."""

    def __init__(
        self,
        batch: Batch,
        counters: Counters,
        payload: bytes,
        trace: str | None,
        pool_id: int,
        lent: tuple[Any, ...],
        pin: Callable[[Any], Any],
    ) -> None:
        self.counters = counters
        self._batch = batch
        self._payload = payload
        self._trace = trace
        self._segments = RECEIVERS[pool_id].receive(*lent)
        self._pin = pin
        self._is_unpacked = False

    @property
    def is_empty(self) -> bool:
        """An empty result only uses up its worker's turn, or brings its last report."""
        return self._batch.is_end

    @property
    def has_failed(self) -> bool:
        return self._trace is not None

    def open(self) -> Batch:
        """Call it once. The result lets go of the batch, so that the loop alone holds it."""
        batch, self._batch = self._batch, Batch(is_end=self.is_empty)
        try:
            if self._trace is not None:
                batch.error = _unpack_error(self._payload, self._trace)
            elif not (self.is_empty or self._is_unpacked):
                batch.value = self._unpack()
        except Exception as error:
            batch.error = error
        return batch

    def pin_memory(self) -> "WorkerResult":
        """torch's pinning thread calls this."""
        if not (self.has_failed or self.is_empty):
            self._batch.value = self._pin(self._unpack())
        return self

    def _unpack(self) -> Any:
        segments, self._segments, self._is_unpacked = self._segments, [], True
        if len(_held) + len(segments) > _MOST_SEGMENTS_HELD:
            segments = [segment.copy() for segment in segments]
        else:
            _held.update({id(segment): segment for segment in segments})
        return _Unpacker(self._payload, segments).load()


@dataclasses.dataclass(frozen=True)
class _Stored:
    """Where a tensor's bytes are: a segment's position and an offset into it, or right here."""

    place: tuple[int, int] | bytes
    size: int


class _Packer(ForkingPickler):
    def __init__(self, file: io.BytesIO, segments: SegmentPool) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._segments = segments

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
        place: tuple[int, int] | bytes | None = self._segments.find(tensor.data_ptr())
        if place is None:
            values = tensor.as_strided((tensor.numel(),), (1,)).view(torch.uint8).numpy()
            if len(values) < SMALL_BYTES:
                return _Stored(values.tobytes(), len(values))
            room = self._segments.reserve(len(values))
            room[:] = values
            place = self._segments.find(room.ctypes.data)
            assert place is not None
        return _Stored(place, tensor.nbytes)


class _Unpacker(pickle.Unpickler):
    def __init__(self, payload: bytes, segments: list[NDArray[np.uint8]]) -> None:
        super().__init__(io.BytesIO(payload))
        self._segments = segments

    def persistent_load(self, stored: Any) -> Any:
        place, size = stored
        if isinstance(place, bytes):
            memory = torch.empty(size, dtype=torch.uint8, device="cpu")
            memory.numpy()[:] = np.frombuffer(place, np.uint8)
            return memory
        return torch.from_numpy(self._segments[place[0]][place[1] : place[1] + size])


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


def _pack(batch: Any, segments: SegmentPool) -> bytes:
    try:
        return _dumps(batch, segments)
    except Exception as error:
        add_context(
            error,
            f"cannot send {_find_unpicklable(batch, 'batch', segments)} from a worker",
            "Return plain data in that field, or use num_workers=0.",
        )
        raise


def _dumps(item: Any, segments: SegmentPool) -> bytes:
    file = io.BytesIO()
    _Packer(file, segments).dump(item)
    return file.getvalue()


def _find_unpicklable(item: Any, path: str, segments: SegmentPool, depth: int = 8) -> str:
    """Returns the path to the innermost part of `item` that cannot be pickled."""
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
            _dumps(value, segments)
        except Exception:
            return _find_unpicklable(value, path + suffix, segments, depth - 1)
    return f"{path}, a {type(item).__name__},"


def _pack_error(error: Exception) -> bytes:
    """Pickles the error itself if it survives that, or else the closest thing that does."""
    makers: list[Callable[[], bytes]] = [lambda: pickle.dumps(error)]
    for kind in type(error).__mro__:
        makers.append(lambda kind=kind: pickle.dumps(_ErrorParts(kind, error)))  # type: ignore[misc]
    for make in makers:
        try:
            payload = make()
            if str(pickle.loads(payload)) == str(error):
                return payload
        except Exception:
            continue
    return pickle.dumps(RuntimeError(f"{type(error).__name__}: {error}"))


def _unpack_error(payload: bytes, trace: str) -> Exception:
    error: Exception = pickle.loads(payload)
    error.__cause__ = WorkerTraceback(f"\n\n{trace}")
    return error


@dataclasses.dataclass
class _ErrorParts:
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
