"""Charging Python's time to parts, with the interpreter's profile hook: no object is wrapped."""

import functools
import statistics
import sys
import time
from collections.abc import Callable
from types import FrameType
from typing import Any, TypeVar

from stoker.tools.profile.costs import Cost, Kind, Lane
from stoker.tools.profile.parts import IGNORED, Part, Parts

T = TypeVar("T")
Clock = Callable[[], float]

_CALIBRATION_CALLS = 500
_HOOKED_FIRST, _ENOUGH_PLAIN = 4, 8
# For one event. A larger difference comes from the samples or a busy machine.
_MOST_OVERHEAD = 5e-6


class Tracer:
    """A part's time leaves out that of the parts inside it, so the parts add up.

    The hook can double the time of code that makes many short calls. Some turns therefore run
    without it, which shows how much to take off.
    """

    def __init__(self, parts: Parts, clock: Clock = time.perf_counter) -> None:
        self._parts = parts
        self._clock = clock
        self._stack = [IGNORED]
        self._resumed = 0.0
        # Seconds and events.
        self._spent: dict[Part, list[float]] = {}
        self._images = 0
        # For each turn with the hook and without it, the seconds for one image.
        self._hooked: list[float] = []
        self._plain: list[float] = []
        self._this_turn = 0.0

    @property
    def is_hooked(self) -> bool:
        return len(self._hooked) < _HOOKED_FIRST + 2 * len(self._plain)

    def run(self, function: Callable[[], T], part: Part = IGNORED) -> T:
        previous: Any = sys.getprofile()
        hook = self._event if self.is_hooked else None
        self._stack, before = [part], self._seconds()
        self._resumed = self._clock()
        sys.setprofile(hook)
        try:
            return function()
        finally:
            # cProfile leaves itself there, and is no function.
            sys.setprofile(previous if callable(previous) else None)
            self._this_turn += self._clock() - self._resumed + self._seconds() - before
            if hasattr(previous, "enable"):
                previous.enable()

    def end_turn(self, images: int) -> None:
        """The runs since the last turn have made this many."""
        self._images += images * self.is_hooked
        (self._hooked if self.is_hooked else self._plain).append(self._this_turn / images)
        self._this_turn = 0

    def take(self) -> list[Cost]:
        """For each image so far, less the hook's own cost. It starts again from nothing."""
        overhead, costs = self._overhead(), []
        for (kind, name, position), (seconds, events) in self._spent.items():
            if kind is not None and self._images:
                lane = Lane.LOOP if kind is Kind.SOURCE else Lane.PYTHON
                own = max(seconds - events * overhead, 0) / self._images
                costs.append(Cost(kind, name, lane, own, position))
        self._spent, self._images, self._hooked, self._plain = {}, 0, [], []
        return costs

    def _seconds(self) -> float:
        return sum(seconds for seconds, _ in self._spent.values())

    def _overhead(self) -> float:
        """For each event. Where samples vary too much to tell, the least that it can be."""
        least = _event_overhead(self._clock)
        events = sum(count for _, count in self._spent.values())
        if len(self._plain) < _ENOUGH_PLAIN or not events:
            return least
        extra = statistics.median(self._hooked) - statistics.median(self._plain)
        lower, _, upper = statistics.quantiles(self._plain)
        measured = extra * self._images / events
        is_noise = (
            extra < 3 * (upper - lower) / len(self._plain) ** 0.5 or measured > _MOST_OVERHEAD
        )
        return least if is_noise else max(measured, least)

    def _event(self, frame: FrameType, event: str, argument: Any) -> None:
        elapsed, stack = self._clock() - self._resumed, self._stack
        current = stack[-1]
        if (spent := self._spent.get(current)) is None:
            spent = self._spent[current] = [0, 0]
        spent[0] += elapsed
        spent[1] += 1
        if event == "call":
            stack.append(self._parts.of_frame(frame, current))
        elif event == "c_call":
            stack.append(self._parts.of_builtin(argument, frame, current))
        elif len(stack) > 1:
            stack.pop()
        self._resumed = self._clock()


@functools.lru_cache(1)
def _event_overhead(clock: Clock) -> float:
    """What the interpreter spends around the hook, which the hook cannot leave out by itself."""

    def calls() -> None:
        for _ in range(_CALIBRATION_CALLS):
            _calls_a_builtin()

    def once() -> float:
        tracer, started = Tracer(Parts(), clock), clock()
        calls()
        untraced = clock() - started
        tracer.run(calls)
        seconds, events = tracer._spent[IGNORED]
        return max(seconds - untraced, 0) / events

    return min(once() for _ in range(5))


def _calls_a_builtin() -> int:
    return abs(0)
