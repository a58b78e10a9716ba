"""The time of Python steps and of `collate_fn`, taken where they run: here, or in a worker."""

import copy
import inspect
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import cycle, islice, tee
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import default_convert

from stoker.backends.buffers import BufferPool
from stoker.backends.native.pending import PendingRows
from stoker.collate import collate, collate_into, is_default
from stoker.frontend.nesting import locate
from stoker.frontend.pipeline import Pipeline
from stoker.frontend.torchvision.transforms import name_of
from stoker.frontend.unpatched import has_own_batch_fetch
from stoker.frontend.walk import attributes_of
from stoker.io.sources.dataset import BaseImages
from stoker.order.chunks import Chunk
from stoker.order.stream.lanes import Cursor, Lanes, Reading, interleave
from stoker.order.stream.source import StreamSource
from stoker.plan import Plan, PlanOptions
from stoker.rng.generators import seeded
from stoker.runtime.dry_run import DryRun, make_batches, plan_variant
from stoker.runtime.executors.python import SampleLoader
from stoker.tools.inspect.batch import contents_of_sample
from stoker.tools.inspect.dataset import layers_of
from stoker.tools.inspect.fields import fields_of
from stoker.tools.inspect.sample import have_equal_tensors
from stoker.tools.profile import timing
from stoker.tools.profile.costs import OWN_COLLATE, Cost, Phase, Resource
from stoker.tools.profile.samples import TimingSamples, rebatch
from stoker.tools.profile.tracer import CallClassifier, RowKey, Tracer

# The first samples pay for imports, for a stand-in's checks and for filling a stream's buffer.
_WARM_UP_SAMPLES = 2
# So many samples are looked into, to tell whether `Images` could make them.
_INSPECTED_SAMPLES = 4
_NATIVE_AT_ONCE = 4
_GETITEM = RowKey(Phase.REST, "rest of __getitem__")
_GETITEMS = RowKey(Phase.REST, "rest of __getitems__")
_ITER = RowKey(Phase.REST, "rest of __iter__")
_STREAM_SOURCE = RowKey(Phase.SOURCE, "the Stream's source")
_STREAM_READ = RowKey(Phase.REST, "rest of read=")
_STREAM_TRANSFORM = RowKey(Phase.REST, "rest of transform=")
_HAND_OVER = RowKey(Phase.HAND_OVER, "hand-over to Python")


class DefaultCollate(NamedTuple):
    """How the default does on the samples that the user's `collate_fn` got."""

    seconds: float
    gives_the_same: bool


@dataclass
class PythonCosts:
    costs: list[Cost] = field(default_factory=list)
    count: int = 0
    # A whole batch, made of the samples that were timed.
    batch: Any = None
    # Whether the dataset is a hand-written one of the kind that `Images` can replace.
    suits_images: bool = False
    default_collate: DefaultCollate | None = None


@dataclass(frozen=True)
class PythonJob:
    options: PlanOptions
    # None for an iterable.
    chosen: TimingSamples | None
    batch_size: int
    seed: int


def measure_python(dry_run: DryRun, job: PythonJob) -> PythonCosts:
    """With workers, the dataset may rely on `worker_init_fn`, or on never being read here."""
    if dry_run.plan.workers:
        return PythonCosts(*dry_run.call_in_worker(partial(_measure_in_worker, job), job.seed))
    return _PythonTimer(dry_run.plan.pipeline.dataset, job).measure(in_worker=False)


def _measure_in_worker(job: PythonJob, dataset: Any) -> tuple[Any, ...]:
    """Returns a tuple, which travels from a worker as any batch does."""
    return tuple(vars(_PythonTimer(dataset, job).measure(in_worker=True)).values())


def _leave_uncollated(samples: Any) -> Any:
    return samples


class _PythonTimer:
    def __init__(self, dataset: Any, job: PythonJob) -> None:
        self._dataset = dataset
        self._job = job
        self._buffers = BufferPool()
        # Samples are wanted one by one, so that collating them can be timed apart.
        options = replace(job.options, collate_fn=_leave_uncollated, threads=1, destination=None)
        self._plan = plan_variant(dataset, options)
        self._fetches_batches = job.options.batched and has_own_batch_fetch(dataset)
        self._classifier = _make_classifier(self._plan)
        self._tracer = Tracer(self._classifier)
        # For each inspected sample, whether `Images` could make it.
        self._suit_images: list[bool] = []

    def measure(self, in_worker: bool) -> PythonCosts:
        job, limits = self._job, timing.LIMITS
        most = limits.python_samples if job.chosen else limits.iterable_items
        with seeded(job.seed), timing.one_torch_thread():
            loaded, costs, count = self._trace(limits.python_seconds, most)
            if not count:
                return PythonCosts()
            suits_images = set(self._suit_images) == {True}
            is_one = self._fetches_batches or not job.options.batched
            samples = loaded[0] if is_one else list(islice(cycle(loaded), job.batch_size))
            collating, batch, default = _time_collate(job.options, samples, job.batch_size)
        return PythonCosts([*costs, collating], count, batch, suits_images, default)

    def _trace(self, seconds: float, most: int) -> tuple[list[Any], list[Cost], int]:
        """Up to a batch of samples, the costs, and the number of samples that those are from."""
        loaded: list[Any] = []
        warm_up_costs: list[Cost] = []
        warm_up_count, count, deadline = 0, 0, time.perf_counter() + seconds
        with closing(self._load_turns()) as turns:
            for samples, size in turns:
                if len(loaded) < self._job.batch_size:
                    loaded += [samples] if self._fetches_batches else samples
                self._tracer.end_turn(size)
                count, now = count + size, time.perf_counter()
                if not warm_up_count and (count >= _WARM_UP_SAMPLES or now > deadline):
                    warm_up_costs, warm_up_count = self._tracer.take_costs(), count
                    count, deadline = 0, now + seconds
                elif count >= most or now > deadline:
                    break
        costs = self._tracer.take_costs()
        # A tiny dataset has no samples left after the warm-up.
        return (loaded, costs, count) if count else (loaded, warm_up_costs, warm_up_count)

    def _load_turns(self) -> Generator[tuple[Any, int], None, None]:
        """Loads under the tracer, and yields each turn's samples with their number."""
        chosen, is_batched = self._job.chosen, self._job.options.batched
        if chosen is None:
            yield from self._load_items()
            return
        size = _NATIVE_AT_ONCE if self._plan.uses_core and is_batched else 1
        singles = rebatch(chosen.spread, size).batches()
        chunks, to_make = tee(chosen.batches if self._fetches_batches else singles)
        with make_batches(self._plan, to_make, buffers=self._buffers) as batches:
            for chunk in chunks:
                self._classifier.opened.clear()
                samples = self._tracer.run(batches.__next__)
                samples = samples if is_batched else [samples]
                is_single = len(chunk) == 1 and not self._fetches_batches
                if is_single and len(self._suit_images) < _INSPECTED_SAMPLES:
                    pipeline, files = self._plan.pipeline, len(self._classifier.opened)
                    self._suit_images.append(_suits_images(pipeline, chunk, samples[0], files))
                yield samples, len(chunk)

    def _load_items(self) -> Iterator[tuple[Any, int]]:
        """A Stream's source and transform are timed apart, since different processes run them."""
        dataset = self._dataset
        if isinstance(dataset, StreamSource):
            items, transform = _read_stream(dataset, self._job.seed), dataset.transform
            row = _STREAM_READ if dataset.read else _STREAM_SOURCE
        else:
            items, transform, row = iter(dataset), None, _ITER
        while samples := self._tracer.run(lambda: list(islice(items, 1)), row):
            if transform is not None:
                samples = [self._tracer.run(partial(transform, samples[0]), _STREAM_TRANSFORM)]
            self._classifier.opened.clear()
            yield samples, 1


def _read_stream(stream: StreamSource, seed: int) -> Iterator[Any]:
    """Its untransformed items, singly and unshuffled, so that none is read before it is counted."""
    places = Cursor([], stream._file_count, 1).places
    lanes = range(len(places))
    with closing(Lanes(Reading(stream, seed, 0, places, lanes, block=1))) as reader:
        for lane in lanes:
            yield from (entry.value for _, entry in interleave([lane], reader.fetch))


def _make_classifier(plan: Plan) -> CallClassifier:
    classifier = CallClassifier(
        {
            SampleLoader.sample.__code__: _GETITEM,
            SampleLoader._samples.__code__: _GETITEM,
            SampleLoader._fetch.__code__: _GETITEMS,
            SampleLoader.finish.__code__: _HAND_OVER,
            PendingRows.image.__code__: _HAND_OVER,
        }
    )
    for leaf, leaf_plan in zip(plan.pipeline.leaves, plan.leaves, strict=True):
        classifier.add_steps(
            step.transform for step in (leaf_plan.python_steps if leaf_plan else ())
        )
        for layer in layers_of(leaf.dataset):
            for name, value in attributes_of(layer).items():
                if name == "target_transform" and callable(value):
                    classifier.add_steps([value], "target_transform=")
                elif name.startswith(("transform", "augment")) and inspect.isroutine(value):
                    # A callable object is recognised when it is called, but a function is not.
                    classifier.add_steps([value])
    return classifier


def _suits_images(pipeline: Pipeline, chunk: Chunk, sample: Any, files_opened: int) -> bool:
    """Whether unknown code made it of one file or one row of an array, as an image and a target."""
    located = locate(pipeline.root, chunk.indices)
    if not located:
        return False
    leaf = pipeline.leaves[located[0][0]]
    dataset = leaf.dataset
    if leaf.source is not None or type(dataset).__getitem__ is BaseImages.__getitem__:
        return False
    if files_opened != 1 and (files_opened or not _holds_image_array(dataset)):
        return False
    contents = contents_of_sample(sample)
    # A name or an index beside the target is easily done without. A caption's tokens are not.
    arrays = sum(getattr(each.values[0], "ndim", 0) > 0 for each in fields_of([sample], 1))
    return len(contents.views) == 1 and not contents.masks and arrays <= 2


def _holds_image_array(dataset: Any) -> bool:
    return any(
        isinstance(value, np.ndarray | torch.Tensor)
        and str(value.dtype).endswith("uint8")
        and value.ndim in (3, 4)
        for value in attributes_of(dataset).values()
    )


def _time_collate(
    options: PlanOptions, samples: Any, size: int
) -> tuple[Cost, Any, DefaultCollate | None]:
    """The row and the batch. It has the real size, with which each image's time can grow."""
    default, function = partial(collate_into, allocate=BufferPool().allocate), options.collate_fn
    is_own = not is_default(function) and function is not default_convert
    seconds, waiting, batch = _time_on_copies(default if function is collate else function, samples)
    name = OWN_COLLATE + name_of(function) if is_own else "collate"
    cost = Cost(Phase.COLLATE, name, Resource.PYTHON, seconds, waiting).scaled(1 / size)
    if not (is_own and options.batched):
        return cost, batch, None
    try:
        seconds, _, default_batch = _time_on_copies(default, samples)
    except Exception:
        # That the default fails may be why there is a collate_fn.
        return cost, batch, None
    return cost, batch, DefaultCollate(seconds / size, have_equal_tensors(batch, default_batch))


def _time_on_copies(function: Callable[[Any], Any], samples: Any) -> tuple[float, float, Any]:
    def copy_samples() -> Any:
        return list(map(_try_to_copy, samples)) if type(samples) is list else _try_to_copy(samples)

    return timing.time_step(function, copy_samples)


def _try_to_copy(sample: Any) -> Any:
    try:
        return copy.deepcopy(sample)
    except Exception:
        return sample
