"""The stage that sends a pass's batches to the device, one ahead of the loop where it may."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torchvision import tv_tensors

from stoker.collate import is_plain
from stoker.runtime.batch import Batch, BatchSource
from stoker.runtime.counters import Counters
from stoker.runtime.device.deferred import Deferred, DeferredImages
from stoker.runtime.device.stream import DeviceStream
from stoker.trees import map_leaves, moves_itself


@dataclass
class DeviceTransfer:
    """One batch's way to the device."""

    stream: DeviceStream
    counters: Counters
    # Whether the user's code may write to the batch's tensors again.
    may_change: bool
    # The tensors that were made on the stream, and the event after which they are ready.
    _tensors: list[Tensor] = field(default_factory=list)
    _event: Any = None
    # Whether the batch has parts that must be moved on the loop's own stream.
    _has_rest: bool = False

    def start(self, value: Any) -> Any:
        """Queues the copies and the device's work. Only `finish` makes the result usable."""
        stream, bytes_before = self.stream, self.stream.bytes_moved
        with stream.working():
            value = map_leaves(self._send, value, moves_itself)
            self._event = stream.mark()
        self.counters.batches_sent += 1
        self.counters.bytes_sent += stream.bytes_moved - bytes_before
        return value

    def finish(self, value: Any) -> Any:
        self.stream.hand_over(self._event, self._tensors)
        return map_leaves(self._move_rest, value, moves_itself) if self._has_rest else value

    def _send(self, leaf: Any) -> Any:
        if isinstance(leaf, Deferred):
            sent = leaf.make(self.stream)
            self.counters.on_device += len(sent) * isinstance(leaf, DeferredImages)
        elif type(leaf) is Tensor and is_plain(leaf):
            sent = self.stream.upload(leaf, may_change=self.may_change)
        elif isinstance(leaf, tv_tensors.TVTensor) and is_plain(leaf):
            return tv_tensors.wrap(self._send(leaf.as_subclass(Tensor)), like=leaf)
        else:
            self._has_rest = True
            return leaf
        self._tensors.append(sent)
        return sent

    def _move_rest(self, leaf: Any) -> Any:
        """Moves a leaf on the loop's own stream. It may depend on that, or hide its tensors."""
        if isinstance(leaf, torch.nn.Module):
            return leaf
        moved = self.stream.move(leaf)
        # Some objects move in place.
        return leaf if moved is None else moved


# A batch, and its transfer unless it is an error or the end.
_Sent = tuple[Batch, DeviceTransfer | None]


class DevicePrefetcher(BatchSource):
    """With `run_ahead`, the next batch is on its way before this one is handed on."""

    def __init__(
        self,
        source: BatchSource,
        stream: DeviceStream,
        counters: Counters,
        run_ahead: bool,
        may_change: bool,
    ) -> None:
        self._source = source
        self._create_transfer = partial(DeviceTransfer, stream, counters, may_change)
        self._run_ahead = run_ahead
        # Each entry also holds the generator from `_call_detached`, so that it stays suspended.
        self._waiting: deque[tuple[Batch, DeviceTransfer | None, Iterator[_Sent]]] = deque()

    def take(self) -> Batch:
        waiting = self._waiting
        # Nothing is fetched after an error, until the loop has seen it and chosen to go on.
        while not waiting or (len(waiting) <= self._run_ahead and waiting[-1][1] is not None):
            call = _call_detached(self._send_next)
            waiting.append((*next(call), call))
        batch, transfer, _ = waiting.popleft()
        if transfer is not None:
            batch.value = transfer.finish(batch.value)
        return batch

    def prefetch(self) -> None:
        self._source.prefetch()

    def pause(self) -> None:
        self._source.pause()

    def close(self) -> None:
        for batch, _, _ in self._waiting:
            batch.error = None
        self._waiting.clear()
        self._source.close()

    def _send_next(self) -> _Sent:
        batch = None
        try:
            # This is outside the copy stream, because the user's code may use the device too.
            batch = self._source.take()
            if batch.error is not None or batch.is_end:
                return batch, None
            transfer = self._create_transfer()
            batch.value = transfer.start(batch.value)
            return batch, transfer
        except Exception as error:
            # The error must wait until the loop has had the batch before it.
            batch = batch or Batch()
            batch.value, batch.error = None, error
            return batch, None


def _call_detached(function: Callable[[], _Sent]) -> Iterator[_Sent]:
    """Calls `function` from a frame that has no caller while it is suspended.

    A waiting error refers to its callers' frames, and through those to the pass's iterator and the
    loop's last batch. Only the garbage collector could free that cycle, and if it did so in a
    forked worker, CUDA would abort.
    """
    yield function()
