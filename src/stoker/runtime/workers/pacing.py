"""Says when a worker may wait for the loop to drop a batch, rather than fill fresh memory.

A worker gets its next task as the loop receives its oldest batch, and the loop drops that batch one
delivery later. So a short wait spares each worker the memory of a whole batch. It costs one batch
of all those that are made ahead.
"""

import time
from typing import Any

# The places of the shared values.
_PASS, _ASKED, _UNEVEN_PASS = range(3)
# A loop may pause for long, and torch gives a worker only five seconds to exit.
_LONGEST_WAIT = 2.0
# Samples that took this long for each byte are stacked in a small part of their time.
_SLOW_SECONDS_A_BYTE = 0.75e-9


class Pacing:
    """The loader's process and each worker have a copy. The workers deliver in turns."""

    def __init__(self, context: Any, workers: int, prefetch_factor: int) -> None:
        self._shared = context.RawArray("Q", 3)
        self._workers, self._prefetch_factor = workers, prefetch_factor
        self.begin_turns(0, 0)

    def announce(self, pass_id: int) -> None:
        """A waiting worker goes on once its pass is no longer the announced one."""
        self._shared[_PASS], self._shared[_ASKED] = pass_id, 0

    @property
    def announced_pass(self) -> int:
        return int(self._shared[_PASS])

    def note_asked(self) -> None:
        self._shared[_ASKED] += 1

    def begin_turns(self, pass_id: int, worker: int) -> None:
        self._pass_id = pass_id
        self._begin_turn(worker)

    def end_turn(self) -> None:
        self._begin_turn(self._position + self._workers)

    def leave_turns(self) -> None:
        """When an iterable ends in one worker, the others no longer know their positions."""
        self._shared[_UNEVEN_PASS] = self._pass_id

    def _begin_turn(self, position: int) -> None:
        """`position` is that of the worker's next result among all of the pass."""
        self._position, self._began, self._deadline = position, time.process_time(), 0.0

    def may_wait(self, batches_out: int, stack_bytes: int) -> bool:
        """So many of the worker's batches have been sent and not dropped.

        `stack_bytes` is 0 unless the memory is for stacking finished samples.
        """
        if min(self._workers, self._prefetch_factor) < 2:
            return False
        # Such samples are as good as a batch that is ready, and take as much memory.
        is_ready = 0 < stack_bytes * _SLOW_SECONDS_A_BYTE < time.process_time() - self._began
        ahead = self._prefetch_factor - is_ready
        # The oldest may also be the last of the pass before.
        oldest = max(self._position - self._workers * ahead, -1)
        pass_id, asked, uneven_pass = self._shared
        if batches_out < ahead or self._pass_id != pass_id or pass_id == uneven_pass:
            return False
        # Until its first request, the loader may itself be waiting for this worker to start
        # the pass. A loop that asks for the second batch after the oldest means to keep that.
        if not 0 < asked <= min(oldest + 2, self._position):
            return False
        self._deadline = self._deadline or time.monotonic() + _LONGEST_WAIT
        return time.monotonic() < self._deadline
