"""Charging Python's time to rows with the interpreter's profile hook, so no object is wrapped.

`Tracer` keeps a stack of rows, and charges each interval between two calls to the innermost.
"""

import functools
import statistics
import sys
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from types import FrameType
from typing import Any, TypeVar

from stoker.tools.profile import timing
from stoker.tools.profile.classifier import FUSED_TAIL, IGNORED, CallClassifier, RowKey
from stoker.tools.profile.costs import Cost, Phase, Resource

T = TypeVar("T")

_CALIBRATION_CALLS, _CALIBRATION_ROUNDS = 500, 5
_HOOKED_FIRST, _ENOUGH_UNHOOKED = 4, 8
# For one event. A larger difference between turns comes from the samples, not from the hook.
_MOST_OVERHEAD = 5e-6


@dataclass(slots=True)
class _RowTotal:
    seconds: float = 0
    waiting: float = 0
    events: int = 0


class Tracer:
    """A row's time leaves out that of the rows inside it, so the rows add up.

    The hook can double the time of code that makes many short calls. Every third turn therefore
    runs without it, which shows how much to take off. A turn is the making of one or a few samples.
    """

    def __init__(self, classifier: CallClassifier) -> None:
        self._classifier = classifier
        self._stopwatch = timing.Stopwatch()
        self._stack = [IGNORED]
        self._totals: dict[RowKey, _RowTotal] = defaultdict(_RowTotal)
        self._hooked_images = 0
        # The seconds per image, for each turn with the hook and each without it.
        self._hooked: list[float] = []
        self._unhooked: list[float] = []
        self._this_turn = 0.0

    @property
    def is_hooked(self) -> bool:
        return len(self._hooked) < _HOOKED_FIRST + 2 * len(self._unhooked)

    def run(self, function: Callable[[], T], row: RowKey = IGNORED) -> T:
        previous: Any = sys.getprofile()
        hook = self._on_event if self.is_hooked else None
        self._stack, before = [row], self._seconds()
        self._stopwatch.lap()
        sys.setprofile(hook)
        try:
            return function()
        finally:
            # What cProfile installs is no function, and only its `enable` can put it back.
            sys.setprofile(previous if callable(previous) else None)
            self._this_turn += self._stopwatch.lap()[0] + self._seconds() - before
            if hasattr(previous, "enable"):
                previous.enable()

    def charged(self, function: Callable[[], T], row: RowKey) -> Callable[[], T]:
        """Wraps a function that a run will call, so that its time goes to `row`."""

        def call() -> T:
            self._stack[-1] = row
            return function()

        return call

    def end_turn(self, images: int) -> None:
        """`images` were made by the runs since the last turn."""
        self._hooked_images += images * self.is_hooked
        (self._hooked if self.is_hooked else self._unhooked).append(self._this_turn / images)
        self._this_turn = 0

    def take_costs(self) -> list[Cost]:
        """The costs of the turns so far, less the hook's own. The tracer then starts afresh."""
        overhead, costs = self._overhead(), []
        for row, spent in self._totals.items():
            phase, name, position = row
            if phase is not None and self._hooked_images:
                resource = Resource.LOOP if phase is Phase.SOURCE else Resource.PYTHON
                seconds = max(spent.seconds - spent.events * overhead, spent.waiting)
                is_recorded = row in self._classifier.recorded or row == FUSED_TAIL
                cost = Cost(phase, name, resource, seconds, spent.waiting, position, is_recorded)
                costs.append(cost.scaled(1 / self._hooked_images))
        self._totals.clear()
        self._hooked_images, self._hooked, self._unhooked = 0, [], []
        return costs

    def _seconds(self) -> float:
        return sum(spent.seconds for spent in self._totals.values())

    def _overhead(self) -> float:
        """The hook's cost per event, or its lower bound if the samples vary too much to tell."""
        least = _least_overhead(timing.CLOCK)
        events = sum(spent.events for spent in self._totals.values())
        if len(self._unhooked) < _ENOUGH_UNHOOKED or not events:
            return least
        extra = statistics.median(self._hooked) - statistics.median(self._unhooked)
        lower, _, upper = statistics.quantiles(self._unhooked)
        noise = 3 * (upper - lower) / len(self._unhooked) ** 0.5
        measured = extra * self._hooked_images / events
        return least if extra < noise or measured > _MOST_OVERHEAD else max(measured, least)

    def _on_event(self, frame: FrameType, event: str, argument: Any) -> None:
        seconds, waiting = self._stopwatch.lap()
        stack = self._stack
        current = stack[-1]
        spent = self._totals[current]
        spent.seconds += seconds
        spent.waiting += waiting
        spent.events += 1
        if event == "call":
            stack.append(self._classifier.classify_frame(frame, current))
        elif event == "c_call":
            stack.append(self._classifier.classify_builtin(argument, current))
        elif len(stack) > 1:
            stack.pop()
        # The hook's own time is charged to no row.
        self._stopwatch.lap()


@functools.lru_cache(1)
def _least_overhead(clock: timing.Clock) -> float:
    """What the interpreter spends around the hook, which the hook cannot leave out by itself.

    It is measured once for each clock.
    """

    def make_calls() -> None:
        for _ in range(_CALIBRATION_CALLS):
            _call_a_builtin()

    def measure() -> float:
        tracer, stopwatch = Tracer(CallClassifier()), timing.Stopwatch()
        make_calls()
        unhooked, _ = stopwatch.lap()
        tracer.run(make_calls)
        spent = tracer._totals[IGNORED]
        return max(spent.seconds - unhooked, 0) / spent.events

    return min(measure() for _ in range(_CALIBRATION_ROUNDS))


def _call_a_builtin() -> int:
    return abs(0)
