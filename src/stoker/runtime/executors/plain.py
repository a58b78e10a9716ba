"""The Python executor of a switched loader, which skips seeding for text, audio and tables.

Seeding costs as much as a cheap sample. An unedited program has not asked for seeds, so it should
not pay for them where its code neither draws nor has a call to record.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from stoker.collate import is_default
from stoker.frontend.unpatched import has_own_batch_fetch
from stoker.order.chunks import Chunk, Order, single_batches
from stoker.plan import Plan
from stoker.rng.generators import RngSnapshot, has_drawn
from stoker.runtime.executors.base import Executor, Resources, Task
from stoker.runtime.executors.python import SampleLoader
from stoker.runtime.recording import Recording

# The first samples are watched, and then one batch each time that so many more have been made.
_FIRST_SAMPLES = 64
_SAMPLES_BETWEEN_LOOKS = 1 << 14


@dataclass
class Plainness:
    """What a loader's code has been seen to do, over all its passes."""

    samples: int = 0
    # This turns False for good once the code draws, or makes a call that is recorded.
    is_plain: bool = True

    @property
    def is_settled(self) -> bool:
        return self.is_plain and self.samples >= _FIRST_SAMPLES

    def is_look_due(self, count: int) -> bool:
        before, self.samples = self.samples, self.samples + count
        return before < _FIRST_SAMPLES or self.samples % _SAMPLES_BETWEEN_LOOKS < count


class PlainExecutor(Executor[Order]):
    def __init__(
        self, plan: Plan, resources: Resources, record: Callable[[], Recording], seen: Plainness
    ) -> None:
        """`record` takes as long as a short pass, so it is called only when it is needed."""
        super().__init__(resources)
        self._python = SampleLoader(plan, resources, self._skipped)
        self._dataset, self._options = plan.pipeline.dataset, plan.options
        self._fetches_batches = plan.options.batched and has_own_batch_fetch(self._dataset)
        self._counters, self._seen = resources.counters, seen
        self._record = cache(record)

    def tasks(self, order: Order, run_ahead: bool) -> Iterator[Task]:
        seen, counters = self._seen, self._counters
        for chunk in single_batches(order):
            seen.is_plain &= not (counters.recorded or counters.forced)
            if seen.is_plain and not seen.is_look_due(len(chunk)):
                yield partial(self._plain_batch, chunk.index_list())
                continue
            if not self._find_warnings:
                self._find_warnings.append(self._record().troubles)
            make = self._watched_batch if seen.is_plain else self._python.batch
            yield partial(self._record().run, partial(make, chunk))

    def _watched_batch(self, chunk: Chunk) -> Any:
        """Makes the batch as the Python executor does, and notes whether anything draws."""
        with RngSnapshot():
            if self._fetches_batches:
                samples = self._watch(self._python.fetch_at_once(chunk))
            else:
                samples = [self._watch(self._python.sample(*draw)) for draw in chunk.draws()]
            batch = self._python.collate(chunk, samples)
            return batch if is_default(self._options.collate_fn) else self._watch(batch)

    def _watch(self, result: Any) -> Any:
        self._seen.is_plain = self._seen.is_plain and not has_drawn()
        return result

    def _plain_batch(self, indices: list[Any]) -> Any:
        dataset, options = self._dataset, self._options
        self._counters.python += len(indices)
        if self._fetches_batches:
            return options.collate_fn(dataset.__getitems__(indices))
        samples = [dataset[index] for index in indices]
        return options.collate_fn(samples if options.batched else samples[0])
