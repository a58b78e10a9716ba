"""The real loader's speed, with its threads and workers, when nothing else holds it back."""

import time
import warnings
from dataclasses import dataclass, replace

from stoker.errors import StokerWarning
from stoker.order.stream.order import StreamOrder
from stoker.runtime.counters import Counters
from stoker.runtime.engine import Engine, Request
from stoker.runtime.executors.iterable import Batching
from stoker.runtime.starting import start_request
from stoker.tools.profile.timing import wait_for

_SECONDS = 1.0


@dataclass(frozen=True)
class Pace:
    first_batch: float
    # For each later batch: the time, and the processor time of the calling thread.
    seconds: float
    own_seconds: float


def pace_of(engine: Engine, request: Request) -> Pace | None:
    """None if the pass is too short to tell."""
    settings = replace(request.settings, persistent_workers=False)
    twin = replace(engine, tally=Counters(), skipped={})
    order, destination = request.order, request.plan.options.destination
    # A shuffle buffer takes long to fill and changes no speed, and other ranks are not profiling.
    if isinstance(order, StreamOrder):
        order = replace(order, buffer=0, can_talk=False, rank=(0, 1), start=[])
    elif isinstance(order, Batching):
        order = Batching(order.batch_size, order.drop_last, order.collate_fn)
    # Workers deliver in rounds, so only whole rounds are counted.
    each_round = max(1, request.plan.workers)
    marks: list[tuple[float, float]] = []
    with warnings.catch_warnings():
        # A skipped sample is for the real pass to list, and to warn of.
        warnings.simplefilter("ignore", StokerWarning)
        started, first = time.perf_counter(), 0.0
        batches, close, *_ = start_request(
            twin, replace(request, order=order, settings=settings), False
        )
        try:
            # No batch is kept, so its memory is used again.
            for count, _ in enumerate(map(id, batches), 1):
                first = first or time.perf_counter() - started
                if count % each_round == 0:
                    wait_for(destination.device if destination else None)
                    marks.append((time.perf_counter(), time.thread_time()))
                    if marks[-1][0] - marks[0][0] > _SECONDS:
                        break
        finally:
            close()
    if len(marks) < 3 and (len(marks) < 2 or marks[-1][0] - marks[0][0] < _SECONDS):
        return None
    count = (len(marks) - 1) * each_round
    return Pace(
        first, *((end - begin) / count for begin, end in zip(marks[0], marks[-1], strict=True))
    )
