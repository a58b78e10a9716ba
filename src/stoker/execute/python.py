"""The Python stage: the user's own code, run under the right seeds, with errors that say where."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from PIL import Image

from stoker.collate import Allocate, collate, collate_into
from stoker.errors import MixedSizesError, add_context, printable
from stoker.execute.tally import Tally
from stoker.lower.nesting import locate
from stoker.lower.sources import path_in
from stoker.lower.stock import has_own_batch_fetch
from stoker.order.chunks import Chunk
from stoker.plan import Plan, Route
from stoker.rng.generators import Snapshot, reseed, skip_words


class AbandonedError(Exception):
    """Nobody is waiting for this batch any more."""


@dataclass(frozen=True)
class PythonStage:
    """Its methods reseed the global generators; all but `batch` leave restoring to the caller."""

    plan: Plan
    allocate: Allocate
    tally: Tally
    is_abandoned: Callable[[], bool] = bool

    def batch(self, chunk: Chunk) -> Any:
        dataset = self.plan.program.dataset
        with Snapshot():
            if self.plan.options.batched and has_own_batch_fetch(dataset):
                return self.collate(chunk, self._fetch_at_once(chunk))
            return self.collate(chunk, [self.sample(index, seed) for index, seed in chunk.draws()])

    def sample(self, index: Any, seed: int) -> Any:
        self._begin(seed)
        self.tally.python += 1
        try:
            return self.plan.program.dataset[index]
        except Exception as error:
            self._blame(error, index)
            raise

    def finish(
        self, route: Route, draw: tuple[Any, int], words_used: int, image: Any, target: Any
    ) -> tuple[Any, Any]:
        """Runs the steps after the native ones, with the generators where those left them."""
        self._begin(draw[1])
        skip_words(words_used)
        relabel = route.branch.target_transform
        try:
            for step in route.tail:
                image = step.transform(image)
            return image, target if relabel is None else relabel(target)
        except Exception as error:
            self._blame(error, draw[0])
            raise

    def collate(self, chunk: Chunk, samples: Sequence[Any]) -> Any:
        collate_fn = self.plan.options.collate_fn
        reseed(chunk.batch_seed())
        try:
            if not self.plan.options.batched:
                return collate_fn(samples[0])
            if collate_fn is collate:
                return collate_into(samples, self.allocate)
            return collate_fn(samples)
        except Exception as error:
            indices = chunk.index_list()
            if isinstance(error, MixedSizesError) and len(samples) == len(indices):
                error.blame(*(self.name(indices[position]) for position in error.positions))
            else:
                add_context(error, f"cannot collate {_listed(indices)}")
            _refuse_stop(error)
            raise

    def name(self, index: Any) -> str:
        program = self.plan.program
        for branch, _, indices in locate(program.root, [index]):
            if (path := path_in(program.branches[branch], int(indices[0]))) is not None:
                return f"{printable(path)} (sample {index})"
        return f"sample {printable(index)[:200]}"

    def _begin(self, seed: int) -> None:
        if self.is_abandoned():
            raise AbandonedError
        reseed(seed)

    def _fetch_at_once(self, chunk: Chunk) -> Any:
        self._begin(chunk.batch_seed())
        self.tally.python += len(chunk)
        try:
            return self.plan.program.dataset.__getitems__(chunk.index_list())
        except Exception as error:
            add_context(error, f"cannot load {_listed(chunk.index_list())}")
            _refuse_stop(error)
            raise

    def _blame(self, error: Exception, index: Any) -> None:
        way_out = ""
        if isinstance(error, Image.DecompressionBombError):
            way_out = "If the file is trusted, raise PIL.Image.MAX_IMAGE_PIXELS."
        elif isinstance(error, OSError) and not self.name(index).startswith("sample "):
            way_out = "Replace the file, or leave it out of the dataset."
        add_context(error, f"cannot load {self.name(index)}", way_out)
        _refuse_stop(error)


def _refuse_stop(error: Exception) -> None:
    if isinstance(error, StopIteration):
        raise RuntimeError(f"StopIteration would have ended the epoch early: {error}") from error


def _listed(indices: list[Any]) -> str:
    shown = ", ".join(printable(index)[:40] for index in indices[:8])
    return f"samples {shown}" + (f" and {len(indices) - 8} more" if len(indices) > 8 else "")
