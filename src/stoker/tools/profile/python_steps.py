"""The time of Python steps and of `collate_fn`, taken where they run: here, or in a worker."""

import copy
import inspect
import math
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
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
from stoker.cache.format import empty_size
from stoker.cache.stores import RecordedFiles, Stores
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
from stoker.runtime.counters import Counters
from stoker.runtime.dry_run import DryRun, make_batches, plan_variant
from stoker.runtime.executors.python import SampleLoader
from stoker.runtime.recording import Recording
from stoker.tools.inspect.batch import contents_of_sample
from stoker.tools.inspect.dataset import layers_of
from stoker.tools.inspect.fields import fields_of
from stoker.tools.inspect.sample import have_equal_tensors, images_in
from stoker.tools.profile import timing
from stoker.tools.profile.classifier import CallClassifier, RowKey
from stoker.tools.profile.costs import OWN_COLLATE, Cost, Phase, Resource
from stoker.tools.profile.native_runs import create_scratch_cache, read_only
from stoker.tools.profile.samples import TimingSamples, rebatch
from stoker.tools.profile.tracer import Tracer

# The samples that each turn has made, and their number.
Turns = Generator[tuple[Any, int], None, None]

# A cache with room for every sample is called full from this share of hits on.
FULL_CACHE = 0.9
# The first samples pay for imports, for fresh memory and for filling a stream's buffer.
_WARM_UP_SAMPLES = 2
# This many samples are looked into, to tell whether `Images` could make them.
_INSPECTED_SAMPLES = 4
_NATIVE_AT_ONCE = 4
# This many samples are put into a scratch cache. Each may store several files and views.
_CACHED_SAMPLES, _RECORDS_A_SAMPLE = 48, 16
# An iterable's turns grow towards a whole batch until one takes this long.
_TURN_SECONDS = 0.015
# An image is large if it has this many times the pixels of the sample that is made of it.
_LARGE = 2
_CORES_WORK = Phase.FORCED, Phase.RECORDED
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


class ForcingCall(NamedTuple):
    """The call that most often needed real pixels in a step, with its line."""

    text: str
    # Whether later steps make its images much smaller.
    gets_large_images: bool


class RecordedCaching(NamedTuple):
    """What the cache does for the files that the dataset opens itself."""

    hit_share: float
    # The core's rows if every sample were cached, and the bytes which that would take.
    rows: list[Cost]
    size: int


@dataclass
class PythonCosts:
    costs: list[Cost] = field(default_factory=list)
    count: int = 0
    # A whole batch, made of the samples that were timed.
    batch: Any = None
    # Whether the dataset is a hand-written one of the kind that `Images` can replace.
    suits_images: bool = False
    default_collate: DefaultCollate | None = None
    # By the name of each row of `Phase.FORCED`.
    forcing_calls: dict[str, ForcingCall] = field(default_factory=dict)
    # None if no file was deferred.
    caching: RecordedCaching | None = None

    @property
    def cached(self) -> list[Cost]:
        """Only the core's rows change. The dataset's own caches may have sped up the others."""
        if self.caching is None:
            return self.costs
        return [cost for cost in self.costs if cost.phase not in _CORES_WORK] + self.caching.rows


@dataclass(frozen=True)
class PythonJob:
    options: PlanOptions
    # None for an iterable.
    chosen: TimingSamples | None
    batch_size: int
    seed: int
    # The cache files of recorded calls, which must be read-only.
    files: RecordedFiles


def measure_python(dry_run: DryRun, job: PythonJob) -> PythonCosts:
    """With workers, the dataset may rely on `worker_init_fn`, or on never being read here."""
    if dry_run.plan.workers:
        return PythonCosts(*dry_run.call_in_worker(partial(_measure_in_worker, job), job.seed))
    return _PythonTimer(dry_run.plan.pipeline.dataset, job).measure()


def _measure_in_worker(job: PythonJob, dataset: Any) -> tuple[Any, ...]:
    """Returns a tuple, which travels from a worker as any batch does."""
    return tuple(vars(_PythonTimer(dataset, job).measure()).values())


def _leave_uncollated(samples: Any) -> Any:
    return samples


class _PythonTimer:
    def __init__(self, dataset: Any, job: PythonJob) -> None:
        self._dataset = dataset
        self._job = job
        self._buffers, self._counters = BufferPool(), Counters()
        self._recording = Recording(self._counters, job.files, self._buffers)
        # Samples are wanted one by one, so that collating them can be timed apart.
        options = replace(job.options, collate_fn=_leave_uncollated, destination=None)
        # The number of threads has a say in what is recorded, so it changes only after planning.
        self._plan = replace(plan_variant(dataset, options), options=replace(options, threads=1))
        self._fetches_batches = job.options.batched and has_own_batch_fetch(dataset)
        # A function is recognised by its code, which recording may swap.
        self._classifier: CallClassifier = self._recording.run(lambda: _make_classifier(self._plan))
        self._tracer = Tracer(self._classifier)
        # For each inspected sample, whether `Images` could make it.
        self._suit_images: list[bool] = []

    def measure(self) -> PythonCosts:
        job, limits = self._job, timing.LIMITS
        most = limits.python_samples if job.chosen else limits.iterable_items
        with seeded(job.seed), timing.one_torch_thread():
            loaded, costs, count = self._trace(self._load_turns(), most)
            if not count:
                return PythonCosts()
            suits_images = set(self._suit_images) == {True}
            is_one = self._fetches_batches or not job.options.batched
            samples = loaded[0] if is_one else list(islice(cycle(loaded), job.batch_size))
            forcing, caching = self._find_forcing_calls(loaded), self._try_cache(costs, count)
            collating, batch, default = self._recording.run(
                partial(_time_collate, job.options, samples, job.batch_size)
            )
        costs.append(collating)
        return PythonCosts(costs, count, batch, suits_images, default, forcing, caching)

    def _find_forcing_calls(self, loaded: list[Any]) -> dict[str, ForcingCall]:
        if not self._classifier.forced:
            return {}
        made = max((math.prod(image.shape[-2:]) for image in images_in(loaded[0])), default=0)
        return {
            name: ForcingCall(
                own.causes.most_common(1)[0][0], 0 < _LARGE * made < own.pixels / own.causes.total()
            )
            for name, own in self._classifier.forced.items()
        }

    def _try_cache(self, costs: list[Cost], count: int) -> RecordedCaching | None:
        """Makes some of the samples twice more: to fill a scratch cache, and then from it."""
        counters, chosen, files = self._counters, self._job.chosen, self._job.files
        if not (counters.recorded.get("open") or self._classifier.has_served_decoder):
            return None
        hit_share = counters.cache_hits / max(counters.cache_hits + counters.cache_misses, 1)
        if chosen is None or hit_share >= FULL_CACHE:
            return RecordedCaching(hit_share, [c for c in costs if c.phase in _CORES_WORK], 0)
        some = chosen.spread.part(0, min(count, _CACHED_SAMPLES, len(chosen.spread)))
        chunks = list(rebatch(some, 1).batches())
        scratch = create_scratch_cache(_RECORDS_A_SAMPLE * len(some))
        stores = Stores(recorded=RecordedFiles(scratch, count=len(some)))
        with make_batches(self._plan, chunks, stores, buffers=self._buffers) as batches:
            deque(batches, maxlen=0)
        # The seeds repeat, so a writable cache would now store the random steps too.
        _, cached, _ = self._trace(self._load_samples(chunks, read_only(stores)), len(some))
        size = (scratch.size - empty_size(scratch.slots)) * files.count // len(some)
        return RecordedCaching(hit_share, [c for c in cached if c.phase in _CORES_WORK], size)

    def _trace(self, turns: Turns, most: int) -> tuple[list[Any], list[Cost], int]:
        """Up to a batch of samples, the costs, and the number of samples that those are from."""
        loaded: list[Any] = []
        warm_up_costs: list[Cost] = []
        seconds = timing.LIMITS.python_seconds
        warm_up_count, count, deadline = 0, 0, time.perf_counter() + seconds
        with closing(turns):
            for samples, size in turns:
                if len(loaded) < self._job.batch_size:
                    # With copies kept, the samples' memory is used again, as in a real pass.
                    loaded += map(_try_to_copy, [samples] if self._fetches_batches else samples)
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

    def _load_turns(self) -> Turns:
        """Loads under the tracer, and under recording wherever a real pass would."""
        chosen, dataset = self._job.chosen, self._dataset
        if chosen is None:
            return self._load_stream() if isinstance(dataset, StreamSource) else self._load_items()
        size = _NATIVE_AT_ONCE if self._plan.uses_core and self._job.options.batched else 1
        chunks = chosen.batches if self._fetches_batches else rebatch(chosen.spread, size).batches()
        return self._load_samples(chunks, Stores(recorded=self._job.files))

    def _load_samples(self, chunks: Iterable[Chunk], stores: Stores) -> Turns:
        is_batched, (chunks, to_make) = self._job.options.batched, tee(chunks)
        with make_batches(
            self._plan, to_make, stores, buffers=self._buffers, counters=self._counters
        ) as batches:
            for chunk in chunks:
                self._classifier.opened.clear()
                samples = self._tracer.run(batches.__next__)
                samples = samples if is_batched else [samples]
                is_single = len(chunk) == 1 and not self._fetches_batches
                if is_single and len(self._suit_images) < _INSPECTED_SAMPLES:
                    pipeline, files = self._plan.pipeline, len(self._classifier.opened)
                    self._suit_images.append(_suits_images(pipeline, chunk, samples[0], files))
                yield samples, len(chunk)

    def _load_items(self) -> Turns:
        """Turns grow, because an image that the iterator holds on to is forced after each."""
        items, size = iter(self._dataset), 1
        while True:
            started = time.perf_counter()
            if not (samples := self._run_recorded(partial(list, islice(items, size)), _ITER)):
                return
            if time.perf_counter() - started < _TURN_SECONDS:
                size = min(2 * size, self._job.batch_size)
            self._classifier.opened.clear()
            yield samples, len(samples)

    def _load_stream(self) -> Turns:
        """A Stream's source and transform are timed apart, since different processes run them."""
        stream = self._dataset
        items = _read_stream(stream, self._job.seed)
        row = _STREAM_READ if stream.read else _STREAM_SOURCE
        while samples := self._tracer.run(lambda: list(islice(items, 1)), row):
            if stream.transform is not None:
                transform = partial(stream.transform, samples[0])
                samples = [self._run_recorded(transform, _STREAM_TRANSFORM)]
            self._classifier.opened.clear()
            yield samples, 1

    def _run_recorded(self, function: Callable[[], Any], row: RowKey) -> Any:
        """Starting and ending a recording is paid once a batch, so the row leaves that out."""
        return self._tracer.run(partial(self._recording.run, self._tracer.charged(function, row)))


def _read_stream(stream: StreamSource, seed: int) -> Iterator[Any]:
    """Yields raw items singly and unshuffled, so that none is read before it is timed."""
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
    """Whether hand-written code made one image and at most one mask, from files or an array."""
    located = locate(pipeline.root, chunk.indices)
    if not located:
        return False
    leaf = pipeline.leaves[located[0][0]]
    dataset = leaf.dataset
    if leaf.source is not None or type(dataset).__getitem__ is BaseImages.__getitem__:
        return False
    contents = contents_of_sample(sample)
    if files_opened != 1 + len(contents.masks) and (
        files_opened or not _holds_image_array(dataset)
    ):
        return False
    # A name or an index beside the target is easily done without. A caption's tokens are not.
    arrays = sum(getattr(each.values[0], "ndim", 0) > 0 for each in fields_of([sample], 1))
    return len(contents.views) == 1 and len(contents.masks) <= 1 and arrays <= 2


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
    """Collates a batch of the real size, since the time for each image can grow with it."""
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
