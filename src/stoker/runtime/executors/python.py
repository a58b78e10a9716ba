"""The Python executor: runs the user's code under the right seeds, with errors that say where."""

from collections.abc import Iterator, Sequence, Sized
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from PIL import Image

from stoker.collate import Allocate, collate, collate_into, is_default
from stoker.errors import MixedSizesError, add_context, list_some, printable
from stoker.frontend.nesting import locate
from stoker.frontend.owned_generators import OwnedGenerators
from stoker.frontend.sources import path_in
from stoker.frontend.unpatched import has_own_batch_fetch
from stoker.io.paired import run_steps
from stoker.io.sources.targets import BatchTargets
from stoker.ir.fields import FieldTree
from stoker.order.chunks import Chunk, Order, single_batches
from stoker.plan import LeafPlan, Plan
from stoker.rng.generators import (
    START,
    DrawPosition,
    RngSnapshot,
    seed_batch,
    seed_owned,
    seed_sample,
)
from stoker.rng.sample_seeder import FEWEST_SEEDS, SampleSeeder
from stoker.runtime.batch import Skipped
from stoker.runtime.executors.base import Executor, Resources, Task
from stoker.runtime.finish import allocate_channels_last

# In a list of samples, this takes the place of one that on_error="skip" leaves out.
SKIPPED = object()


class PassAbandonedError(Exception):
    """Nobody is waiting for this batch any more."""


class PythonExecutor(Executor[Order]):
    """Makes each sample by `dataset[index]`, or by a Stream's transform."""

    def __init__(self, plan: Plan, resources: Resources) -> None:
        super().__init__(resources, plan.options.destination)
        self._python = SampleLoader(plan, resources, self._skipped)

    def tasks(self, order: Order, run_ahead: bool) -> Iterator[Task]:
        return (partial(self._python.batch, chunk) for chunk in single_batches(order))


class SampleLoader:
    """Calls the user's dataset, transforms and `collate_fn`, for the native executor too.

    Its methods reseed the global generators. All but `batch` leave restoring them to the caller.
    """

    def __init__(self, plan: Plan, resources: Resources, skipped: list[Skipped]) -> None:
        """Samples that `on_error="skip"` leaves out are added to `skipped`."""
        self.plan = plan
        self.counters = resources.counters
        self._pipeline = plan.sample_pipeline
        self._allocate = resources.allocate_batch
        self._least_allocated = 0 if plan.options.channels_last else resources.least_allocated
        self._is_abandoned = resources.is_abandoned or bool
        self._may_be_abandoned = resources.is_abandoned is not None
        # Samples are made planar, so they could never lie in a channels-last stack.
        recording = None if plan.options.channels_last else resources.recording
        self._memory = None if recording is None else recording.batch_memory
        self._skipped = skipped
        self._samples_begun = 0
        self._seeder = SampleSeeder()

    @cached_property
    def _generators(self) -> OwnedGenerators:
        return OwnedGenerators(self._pipeline, self.plan.options.collate_fn).search()

    def batch(self, chunk: Chunk) -> Any:
        dataset = self._pipeline.dataset
        with RngSnapshot():
            if self.plan.options.batched and has_own_batch_fetch(dataset):
                return self.collate(chunk, self.fetch_at_once(chunk))
            return self.collate(chunk, self._samples(chunk))

    def _samples(self, chunk: Chunk) -> list[Any]:
        """Does what `sample` does for each index, in a loop that makes few calls between them."""
        if len(chunk) < FEWEST_SEEDS:
            return [self.sample(index, seed) for index, seed in chunk.draws()]
        indices, seeds, samples = chunk.index_list(), chunk.seeds.tolist(), []
        # The search for owned generators is only complete once the second sample has begun.
        while self._samples_begun < 2:
            samples.append(self.sample(indices[0], seeds[0]))
            indices, seeds = indices[1:], seeds[1:]
        seeded = self._seeder.each(indices, seeds)
        if self._generators.has_any_for_samples:
            seeded = self._seed_owned(seeded, seeds)
        if self._may_be_abandoned:
            seeded = self._stop_if_abandoned(seeded)
        dataset, count = self._pipeline.dataset, len(samples)
        try:
            for index in seeded:
                try:
                    samples.append(dataset[index])
                except Exception as error:
                    samples.append(SKIPPED)
                    if not self._try_to_skip(error, index):
                        raise
        finally:
            self.counters.python += len(samples) - count
        return samples

    def _stop_if_abandoned(self, indices: Iterator[Any]) -> Iterator[Any]:
        for index in indices:
            if self._is_abandoned():
                raise PassAbandonedError
            yield index

    def _seed_owned(self, indices: Iterator[Any], seeds: list[int]) -> Iterator[Any]:
        for index, seed in zip(indices, seeds, strict=True):
            seed_owned(seed, self._generators.of_sample(index))
            yield index

    def sample(self, index: Any, seed: int) -> Any:
        self._begin(seed, index)
        self.counters.python += 1
        try:
            return self._pipeline.dataset[index]
        except Exception as error:
            if self._try_to_skip(error, index):
                return SKIPPED
            raise

    def finish(
        self,
        leaf: LeafPlan,
        draw: tuple[Any, int],
        at: DrawPosition,
        images: list[Any],
        targets: list[Any],
    ) -> Any:
        """Runs the steps after the native ones, with the generators where those left them."""
        self._begin(draw[1], draw[0], at)
        try:
            steps = (step.transform for step in leaf.python_steps)
            return leaf.tree.sample(run_steps(steps, images), targets)
        except Exception as error:
            if self._try_to_skip(error, draw[0]):
                return SKIPPED
            raise

    def collate_fields(
        self,
        tree: FieldTree,
        images: list[Any],
        columns: list[BatchTargets | None],
        chunk: Chunk,
        rows: range,
    ) -> Any:
        """Makes the batch of the chunk's `rows` from its finished images and the targets."""
        values, batches = [], iter(images)
        for column in columns:
            if column is None:
                values.append(next(batches))
            elif isinstance(own := column[rows.start : rows.stop], list):
                with RngSnapshot():
                    values.append(self.collate(chunk.part(rows.start, rows.stop), tuple(own)))
            else:
                values.append(torch.from_numpy(np.asarray(own).copy()))
        return tree.batch(values)

    def collate(self, chunk: Chunk, samples: Sequence[Any]) -> Any:
        collate_fn, indices = self.plan.options.collate_fn, chunk.indices
        if (
            self.plan.options.skips_errors
            and isinstance(samples, list)
            and any(s is SKIPPED for s in samples)
        ):
            kept = [
                pair
                for pair in zip(chunk.index_list(), samples, strict=True)
                if pair[1] is not SKIPPED
            ]
            indices, samples = map(list, zip(*(kept or [self._substitute(chunk)]), strict=True))
        if not is_default(collate_fn):
            seed_batch(chunk.batch_seed(), self._generators.of_collate)
        try:
            if not self.plan.options.batched:
                return collate_fn(samples[0])
            if collate_fn is collate:
                find = None if self._memory is None else self._memory.find_stacked
                return collate_into(samples, self._allocate_stacks, self._least_allocated, find)
            if self._memory is None:
                return collate_fn(samples)
            return self._memory.collate(collate_fn, samples)
        except Exception as error:
            if isinstance(error, MixedSizesError) and len(samples) == len(indices):
                error.blame(*(self._name(indices[position]) for position in error.positions))
            else:
                add_context(error, f"cannot collate {_name_samples(list(indices))}")
            _refuse_stop_iteration(error)
            raise

    @property
    def _allocate_stacks(self) -> Allocate:
        if self.plan.options.channels_last:
            return partial(allocate_channels_last, self._allocate)
        return self._allocate

    def _path(self, index: Any) -> str | None:
        pipeline = self._pipeline
        for leaf, _, indices in locate(pipeline.root, [index]):
            if (path := path_in(pipeline.leaves[leaf], int(indices[0]))) is not None:
                return str(path)
        return None

    def _name(self, index: Any) -> str:
        path, sample = self._path(index), f"sample {printable(index)[:200]}"
        return sample if path is None else f"{printable(path)} ({sample})"

    def _begin(self, seed: int, index: Any = None, at: DrawPosition = START) -> None:
        """Seeds the generators for a sample or, without an index, for a whole batch."""
        if self._is_abandoned():
            raise PassAbandonedError
        self._samples_begun += 1
        if self._samples_begun == 2:
            self._generators.search_again()
        if index is None:
            seed_batch(seed, self._generators.of_sample(index))
        else:
            seed_sample(seed, self._generators.of_sample(index), at)

    def _fetch(self, indices: list[Any], seed: int) -> Any:
        """Calls the dataset's own `__getitems__`."""
        self._begin(seed)
        return self._pipeline.dataset.__getitems__(indices)

    def fetch_at_once(self, chunk: Chunk) -> Any:
        self.counters.python += len(chunk)
        try:
            return self._fetch(chunk.index_list(), chunk.batch_seed())
        except Exception as error:
            if not self._may_skip(error):
                add_context(error, f"cannot load {_name_samples(chunk.index_list())}")
                _refuse_stop_iteration(error)
                raise
        good = [draw[0] for draw in chunk.draws() if self._fetch_one(*draw) is not SKIPPED]
        return self._fetch(good, chunk.batch_seed()) if good else [SKIPPED] * len(chunk)

    def _fetch_one(self, index: Any, seed: int) -> Any:
        try:
            return self._fetch([index], seed)[0]
        except Exception as error:
            if self._try_to_skip(error, index):
                return SKIPPED
            raise

    def _substitute(self, chunk: Chunk) -> tuple[Any, Any]:
        """Returns an index and its sample, for a batch that has lost all its own."""
        dataset = self._pipeline.dataset
        load = self._fetch_one if has_own_batch_fetch(dataset) else self.sample
        for index, seed in chunk.substitutes(len(dataset) if isinstance(dataset, Sized) else 0):
            if (sample := load(index, seed)) is not SKIPPED:
                return index, sample
        raise RuntimeError(
            f"{_name_samples(chunk.index_list())} cannot be loaded, and neither can any sample "
            f"that was tried instead. The last failure was {self._skipped[-1].reason}\nCheck that "
            'the storage is still there, or use on_error="raise" to see the first error.'
        )

    def _may_skip(self, error: Exception) -> bool:
        return self.plan.options.skips_errors and not isinstance(
            error, MemoryError | PassAbandonedError
        )

    def _try_to_skip(self, error: Exception, index: Any) -> bool:
        """Records the sample as skipped if allowed. Otherwise it names the sample in the error."""
        path, way_out = self._path(index), ""
        if self._may_skip(error):
            self._skipped.append(
                Skipped(index, path, printable(f"{type(error).__name__}: {error}"))
            )
            return True
        if isinstance(error, Image.DecompressionBombError):
            way_out = "If the file is trusted, raise PIL.Image.MAX_IMAGE_PIXELS."
        elif isinstance(error, OSError) and not isinstance(error, ConnectionError) and path:
            way_out = 'Replace the file, or give stoker.DataLoader on_error="skip" to leave it out.'
        add_context(error, f"cannot load {self._name(index)}", way_out)
        _refuse_stop_iteration(error)
        return False


def _refuse_stop_iteration(error: Exception) -> None:
    if isinstance(error, StopIteration):
        raise RuntimeError(f"StopIteration would have ended the epoch early: {error}") from error


def _name_samples(indices: list[Any]) -> str:
    return f"samples {list_some((printable(index)[:40] for index in indices), 8)}"
