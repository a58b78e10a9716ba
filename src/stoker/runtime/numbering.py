"""The stage that gives an iterable dataset's batches their positions and seeds."""

from stoker.order.ranks import process_rank
from stoker.order.state import State
from stoker.rng.seeds import stream_seed
from stoker.runtime.batch import Batch, BatchSource

# In the derivation of a seed, this takes the place of a worker's number for the loop's process.
_NO_WORKER = -1


class NumberedSource(BatchSource):
    """An iterable has no order to take these from, so they are counted as its batches arrive.

    It has no indices to skip either. Unless its readers have reported their places, a resumed pass
    therefore makes the delivered batches again, and this stage drops them.
    """

    def __init__(self, source: BatchSource, start: State, pass_seed: int, needs_seed: bool) -> None:
        self._source = source
        self._seed_key = (pass_seed, process_rank()[0], _NO_WORKER) if needs_seed else None
        self._delivered_before = start.batches
        has_places = any(report and "items" in report for report in start.reports)
        self._to_drop = 0 if has_places else start.batches
        self._dropped: Batch | None = None
        self._position = 0

    def take(self) -> Batch:
        while True:
            batch, self._dropped = self._source.take().inherit(self._dropped), None
            is_made = batch.error is None and not batch.is_end
            if not (is_made and self._to_drop):
                break
            self._to_drop -= 1
            batch.value, self._dropped = None, batch
        self._position += is_made
        batch.position = self._position
        if self._seed_key is not None:
            batch.seed = stream_seed(*self._seed_key, self._delivered_before + self._position)
        return batch

    def prefetch(self) -> None:
        self._source.prefetch()

    def pause(self) -> None:
        self._source.pause()

    def close(self) -> None:
        self._source.close()
