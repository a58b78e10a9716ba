"""Takes a pass's batches to the device, one ahead of the loop where that is allowed."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torchvision import tv_tensors

from stoker.collate import is_plain
from stoker.order.progress import Progress
from stoker.runtime.counters import Counters
from stoker.runtime.device.deferred import Deferred, DeferredImages
from stoker.runtime.device.stream import DeviceStream
from stoker.runtime.finish import Made
from stoker.trees import mapped, moves_itself


@dataclass
class _Shipment:
    made: Made
    # The tensors that the lane made, and when they are ready.
    tensors: list[Tensor] = field(default_factory=list)
    mark: Any = None
    # Whether it has parts that are moved on the loop's own stream.
    has_more: bool = False


class DevicePrefetcher:
    def __init__(
        self,
        batches: Iterator[Made],
        lane: DeviceStream,
        tally: Counters,
        progress: Progress,
        runs_ahead: bool,
        may_change: bool,
    ) -> None:
        """With `may_change`, the user's code may write to a batch's tensors again."""
        self._lane, self._progress, self._runs_ahead = lane, progress, runs_ahead
        # It must not refer to this object: see `_postponed`.
        self._ship = partial(_ship_next, batches, lane, tally, may_change)
        # Each outcome, with how many batches the pass had taken by then.
        self._waiting: deque[tuple[Iterator[Any], int]] = deque()
        self._taken = 0
        self._may_go_on = True

    def __iter__(self) -> "DevicePrefetcher":
        return self

    def __next__(self) -> Made:
        waiting = self._waiting
        # Nothing is fetched after an error, until the loop has seen it and chosen to go on.
        while not waiting or (len(waiting) <= self._runs_ahead and self._may_go_on):
            self._fetch()
        # A saved state must not count the batch that is ahead.
        outcome, self._progress.taken = waiting.popleft()
        shipment: _Shipment | None = next(outcome)
        if shipment is None:
            raise StopIteration
        self._lane.hand_over(shipment.mark, shipment.tensors)
        if shipment.has_more:
            shipment.made.batch = mapped(self._move_rest, shipment.made.batch, moves_itself)
        return shipment.made

    def _fetch(self) -> None:
        self._progress.taken, outcome = self._taken, _postponed(self._ship)
        try:
            self._may_go_on = next(outcome)
        finally:
            self._taken = self._progress.taken
        self._waiting.append((outcome, self._taken))

    def _move_rest(self, leaf: Any) -> Any:
        """These may depend on the loop's stream, or hold tensors that the lane cannot see."""
        if isinstance(leaf, torch.nn.Module):
            return leaf
        moved = self._lane.move(leaf)
        # Some move in place.
        return leaf if moved is None else moved


def _postponed(ship: Callable[[], _Shipment | None]) -> Iterator[Any]:
    """Yields whether there is a shipment. The next step gives it, or raises the error.

    An error kept in an attribute would refer to its callers' frames, and so to its keeper and to
    the loop's last batch. A forked worker might collect that cycle, which aborts under CUDA.
    A suspended generator has no caller.
    """
    try:
        shipment = ship()
    except Exception:
        yield False
        raise
    yield shipment is not None
    yield shipment


def _ship_next(
    batches: Iterator[Made], lane: DeviceStream, tally: Counters, may_change: bool
) -> _Shipment | None:
    # Outside the lane's stream: the user's code may use the device too.
    if (made := next(batches, None)) is None:
        return None
    shipment, bytes_before = _Shipment(made), lane.bytes_moved
    with lane.working():
        batch = mapped(partial(_send, shipment, lane, tally, may_change), made.batch, moves_itself)
        shipment.made, shipment.mark = Made(batch, made.seed), lane.mark()
    tally.batches_sent += 1
    tally.bytes_sent += lane.bytes_moved - bytes_before
    return shipment


def _send(
    shipment: _Shipment, lane: DeviceStream, tally: Counters, may_change: bool, leaf: Any
) -> Any:
    if isinstance(leaf, Deferred):
        sent = leaf.make(lane)
        tally.on_device += len(sent) * isinstance(leaf, DeferredImages)
    elif type(leaf) is Tensor and is_plain(leaf):
        sent = lane.upload(leaf, may_change=may_change)
    elif isinstance(leaf, tv_tensors.TVTensor) and is_plain(leaf):
        plain = _send(shipment, lane, tally, may_change, leaf.as_subclass(Tensor))
        return tv_tensors.wrap(plain, like=leaf)
    else:
        shipment.has_more = True
        return leaf
    shipment.tensors.append(sent)
    return sent
