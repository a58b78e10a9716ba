"""The two contenders of each pipeline.

stoker is imported inside functions, so that its memory does not count against torch's loader.
"""

import hashlib
import sys
from collections.abc import Iterator
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

import torch

from benchmarks.feed import Entry, Feed, images_of
from benchmarks.pipelines import PIPELINES
from benchmarks.serve import serve

STOCK, UNCACHED, DEFAULTS = "stock", "stoker, no cache", "stoker, defaults"


def build(entry: Entry) -> Feed:
    dataset, arguments = PIPELINES[entry.workload].make(entry.folder)
    arguments = arguments | {"num_workers": entry.workers, "persistent_workers": entry.workers > 0}
    if entry.name == STOCK:
        epoch = partial(images_of, torch.utils.data.DataLoader(dataset, **arguments))
        return Feed(epoch, epoch, has_float_images=False)
    return _ours(dataset, arguments | ({"cache": False} if entry.name == UNCACHED else {}))


def _ours(dataset: Any, arguments: dict[str, Any]) -> Feed:
    import stoker
    from benchmarks.ours import LEARNING_EPOCHS, cache_remark

    loader = stoker.DataLoader(dataset, **arguments)
    first_batches = FirstBatches(loader)

    def warm_up() -> Iterator[torch.Tensor]:
        # The last is like those that are timed, so its first batch and its memory stand for them.
        for _ in range(LEARNING_EPOCHS + 1):
            yield from images_of(first_batches.epoch())

    return Feed(
        partial(images_of, loader),
        warm_up,
        remark=partial(cache_remark, loader),
        check=first_batches.check,
        has_float_images=False,
    )


class FirstBatches:
    """Notes each epoch's first batch, and later compares it with what the dataset itself gives.

    Keeping the batch, or running the dataset at once, would add to the memory that is measured.
    """

    def __init__(self, loader: Any) -> None:
        self._loader = loader
        self._noted: list[tuple[Any, Any]] = []

    def epoch(self) -> Iterator[Any]:
        draws = next(self._loader.schedule())
        for number, batch in enumerate(self._loader):
            if number == 0:
                self._noted.append((draws, _digest(batch)))
            yield batch

    def check(self) -> None:
        if not self._noted:
            raise RuntimeError("the loader gave no batch to check. Try more --paths.")
        for epoch, (draws, delivered) in enumerate(self._noted):
            if delivered != _digest(self._expected(draws)):
                raise RuntimeError(f"the first batch of epoch {epoch} is not the dataset's own")

    def _expected(self, draws: Any) -> Any:
        from stoker import seeded

        dataset, samples = self._loader.dataset, []
        if hasattr(dataset, "__getitems__"):
            with seeded(draws.seed):
                samples = dataset.__getitems__([index for index, _ in draws])
        else:
            for index, seed in draws:
                with seeded(seed):
                    samples.append(dataset[index])
        return self._loader.collate_fn(samples)


def _digest(batch: Any) -> Any:
    """Two are equal if the containers, types, shapes and bytes are."""
    if isinstance(batch, torch.Tensor):
        contents = hashlib.sha256(batch.contiguous().numpy()).digest()
        return type(batch), vars(batch), batch.dtype, batch.shape, contents
    if isinstance(batch, int):
        return batch
    parts = batch.items() if isinstance(batch, dict) else enumerate(batch)
    return type(batch), [(key, _digest(part)) for key, part in parts]


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])), build)
