"""A batch, or the error that took its place, on the way from a worker to the loader.

The worker pickles it itself. Left to the queue's thread, a failure to pickle would only be printed,
and the loader would wait for ever.
"""

import dataclasses
import pickle
import traceback
import weakref
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.errors import add_context
from stoker.runtime.batch import Batch
from stoker.runtime.counters import Counters
from stoker.runtime.workers.packing import Stored, pack, pickle_without_tensors, unpack
from stoker.runtime.workers.shared_memory import SegmentPool, SegmentReceiver, Shipment

# A block keeps its whole segment and a file descriptor. A user who keeps more batches than this
# gets copies.
_MOST_BATCHES_HELD = 32

# The receiver of each running pool, by the pool's number.
RECEIVERS: "weakref.WeakValueDictionary[int, SegmentReceiver]" = weakref.WeakValueDictionary()
# The blocks of each batch that this process may still hold.
_held: list[list["weakref.ref[NDArray[np.uint8]]"]] = []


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
        payload: Stored = b""
        trace = None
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
        self._contents = batch, counters, payload, trace, pool_id, segments.send(), pin

    def __reduce__(self) -> tuple[Any, ...]:
        return WorkerResult, self._contents


class WorkerResult:
    """The loader's end. One that is dropped unopened gives its segments back all the same."""

    def __init__(
        self,
        batch: Batch,
        counters: Counters,
        payload: Stored,
        trace: str | None,
        pool_id: int,
        shipment: Shipment,
        pin: Callable[[Any], Any],
    ) -> None:
        self.counters = counters
        self._batch = batch
        self._payload = payload
        self._trace = trace
        self._blocks = RECEIVERS[pool_id].receive(shipment)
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
                assert isinstance(self._payload, bytes)
                batch.error = _unpack_error(self._payload, self._trace)
            elif not (self.is_empty or self._is_unpacked):
                batch.value = self._unpack(will_pin=False)
        except Exception as error:
            batch.error = error
        return batch

    def pin_memory(self) -> "WorkerResult":
        """torch's pinning thread calls this."""
        if not (self.has_failed or self.is_empty):
            self._batch.value = self._pin(self._unpack(will_pin=True))
        return self

    def _unpack(self, will_pin: bool) -> Any:
        blocks, self._blocks, self._is_unpacked = self._blocks, [], True
        _held[:] = [held for held in _held if any(block() is not None for block in held)]
        if len(_held) >= _MOST_BATCHES_HELD:
            blocks = [block.copy() for block in blocks]
        else:
            _held.append([weakref.ref(block) for block in blocks])
        return unpack(self._payload, blocks, will_pin)


def _pack(batch: Any, segments: SegmentPool) -> Stored:
    try:
        return pack(batch, segments)
    except Exception as error:
        add_context(
            error,
            f"cannot send {_find_unpicklable(batch, 'batch')} from a worker",
            "Return plain data in that field, or use num_workers=0.",
        )
        raise


def _find_unpicklable(item: Any, path: str, depth: int = 8) -> str:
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
            pickle_without_tensors(value)
        except Exception:
            return _find_unpicklable(value, path + suffix, depth - 1)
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
