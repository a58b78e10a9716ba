"""Timing short runs. Noise only ever adds time, so the least of a few is taken."""

import time
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import torch

_REPEATS = 4
_ENOUGH_SECONDS = 0.3


def processor_times(runs: Sequence[Callable[[], object]]) -> list[float]:
    """The runs take turns, so that a slow spell meets them all."""
    rounds: list[list[float]] = []
    for _ in _rounds(least=2):
        marks = [time.process_time()]
        for run in runs:
            run()
            marks.append(time.process_time())
        rounds.append([end - begin for begin, end in pairwise(marks)])
    return [min(times) for times in zip(*rounds, strict=True)]


def timed(
    step: Callable[[Any], Any],
    fresh_input: Callable[[], Any],
    device: torch.device | None = None,
) -> tuple[float, Any]:
    """The time until the device has finished, and the result. The step may change its input."""
    times = []
    # A device compiles its kernels in the first run.
    for _ in _rounds(least=1 if device is None else 2):
        given, result = fresh_input(), None
        wait_for(device)
        started = time.perf_counter()
        result = step(given)
        wait_for(device)
        times.append(time.perf_counter() - started)
    return min(times), result


def wait_for(device: torch.device | None) -> None:
    if device is not None and device.type not in ("cpu", "meta"):
        torch.accelerator.synchronize(device)


def _rounds(least: int) -> Iterator[None]:
    deadline = time.perf_counter() + _ENOUGH_SECONDS
    for number in range(_REPEATS):
        if number >= least and time.perf_counter() > deadline:
            return
        yield
