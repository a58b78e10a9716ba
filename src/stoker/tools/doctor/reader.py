"""Reading a loader's data sample by sample, without its iterator, so that no epoch moves."""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

from torch.utils import data

from stoker.collate import is_default
from stoker.frontend.walk import attributes_of
from stoker.loader import DataLoader
from stoker.order.stream.source import is_stream
from stoker.rng.generators import reseed
from stoker.tools.doctor.draw_order import batches_of, population_of, spread
from stoker.tools.doctor.hooks import Hooks, ReadTrace
from stoker.tools.inspect.batch import BatchContents, contents_of, contents_of_sample
from stoker.tools.inspect.dataset import datasets_in, plain_key
from stoker.trees import map_leaves

_LONGEST_ERROR = 300
# Errors with these words may be the doctor's fault: its processes have no connections and no GPU.
_SIGNS_OF_ISOLATION = ("fork", "connection", "socket", "cuda error", "same device")


class SampleRead(NamedTuple):
    # Such as "train_loader.dataset[17]".
    location: str
    sample: Any
    trace: ReadTrace


@dataclass(frozen=True)
class ReadFailure:
    """A sample that could not be read."""

    location: str
    reason: str
    file: str | None = None
    # Whether the doctor's isolation may have caused the failure.
    is_doubtful: bool = False

    def __str__(self) -> str:
        return f"{self.location}{f' ({self.file})' if self.file else ''} {self.reason}"


class ReadError(Exception):
    def __init__(self, failure: ReadFailure) -> None:
        super().__init__(str(failure))
        self.failure = failure


def describe_error(error: BaseException) -> str:
    text = str(error)
    if "Original Traceback" in text:
        # torch raises a worker's error again with the whole traceback as its message.
        text = text.rpartition(f"\n{type(error).__name__}:")[2]
    text = " ".join(text.split())
    cut = text if len(text) <= _LONGEST_ERROR else text[:_LONGEST_ERROR] + "..."
    return f"{type(error).__name__}: {cut}" if cut else type(error).__name__


class LoaderReader:
    """A loader's settings, and reads of its samples with hooks installed.

    Checks may look at the settings. `population` and the methods run the user's code, so only
    probes may use them.
    """

    def __init__(self, name: str, given: Any) -> None:
        self.name = name
        self.given = given
        self.loader = _unwrap(name, given)
        self.dataset: Any = self.loader.dataset
        # Only stoker's loader has these options. Another's attributes may merely share their names.
        self._options = self.loader._option_values if isinstance(self.loader, DataLoader) else {}
        self.batch_transform = self._options.get("batch_transform")
        self.hooks = Hooks()
        # The runner sets these three. `announce` gets each read's location, and None at its end.
        # `skipped` has the reads that crashed or hung an earlier attempt.
        self.announce: Callable[[str | None], None] = lambda location: None
        self.skipped: dict[str, ReadFailure] = {}
        self.is_forked = True

    @property
    def is_training(self) -> bool:
        return self.name == "train_loader"

    @property
    def is_stream(self) -> bool:
        return isinstance(self.dataset, data.IterableDataset)

    @property
    def may_repeat_items(self) -> bool:
        """Whether the dataset is an iterable that several workers each iterate over."""
        return self.is_stream and not is_stream(self.dataset) and self.loader.num_workers > 1

    @property
    def takes_lists(self) -> bool:
        """Whether the dataset is indexed by whole batches."""
        return self.loader.batch_sampler is None and batches_of(self.loader) is not None

    @property
    def has_batch_code(self) -> bool:
        """Whether anything but stacking happens between the dataset and the training loop."""
        collate_fn = self.loader.collate_fn
        is_plain = is_default(collate_fn) or collate_fn is data.default_convert
        return self.batch_transform is not None or not is_plain

    @cached_property
    def population(self) -> Sequence[Any]:
        """The keys that the loader can draw."""
        reseed(0)
        return population_of(self.loader)

    @property
    def size(self) -> int | None:
        """The population's size, or None if nothing has computed the population yet."""
        return len(self.population) if "population" in vars(self) else None

    def within(self, path: str, dataset: Any) -> "LoaderReader":
        """A reader for a dataset that this one wraps, with the same hooks and supervision."""
        inner = LoaderReader(f"DataLoader({path})", data.DataLoader(dataset))
        inner.hooks, inner.announce, inner.skipped = self.hooks, self.announce, self.skipped
        return inner

    def keys(self, count: int) -> list[Any]:
        """Keys from all over the population. They are the same each time."""
        places = spread(len(self.population), count)
        return [plain_key(self.population[place]) for place in places]

    def locate(self, key: Any) -> str:
        """How a report names this sample."""
        if self.is_stream:
            return f"item {key} of {self.name}.dataset"
        return f"{self.name}.dataset[{key!r}]"

    def fetch(self, keys: list[Any]) -> Any:
        """What torch would give `collate_fn`."""
        if self.loader.batch_sampler is None:
            return self.dataset[keys if self.takes_lists else keys[0]]
        if getattr(self.dataset, "__getitems__", None):
            return self.dataset.__getitems__(keys)
        return [self.dataset[key] for key in keys]

    def _fetch_one(self, key: Any) -> Any:
        fetched = self.fetch([key])
        is_listed = self.loader.batch_sampler is not None and isinstance(fetched, list)
        return fetched[0] if is_listed and len(fetched) == 1 else fetched

    def read(self, key: Any, seed: int, trace: ReadTrace | None = None) -> SampleRead:
        reseed(seed)
        with self._watch_read(self.locate(key), trace or ReadTrace()) as trace:
            return SampleRead(self.locate(key), self._fetch_one(key), trace)

    def read_many(self, count: int, seed: int = 0) -> Iterator[SampleRead | ReadFailure]:
        """Reads a stream's first items, or else `keys(count)`, which no seed changes."""
        if self.is_stream:
            return self._read_stream(count, seed)
        return self.read_keys(self.keys(count), seed)

    def read_keys(self, keys: Iterable[Any], seed: int = 0) -> Iterator[SampleRead | ReadFailure]:
        for number, key in enumerate(keys):
            try:
                yield self.read(key, (seed << 16) + number)
            except ReadError as error:
                yield error.failure

    def read_good(self, count: int, seed: int = 0) -> Iterator[SampleRead]:
        """Like `read_many`, without the reads that fail."""
        return (read for read in self.read_many(count, seed) if isinstance(read, SampleRead))

    def make_batch(self, samples: list[Any], seed: int) -> Any:
        """What the training loop would get for copies of these samples."""
        copies = [copy.deepcopy(sample) for sample in samples]
        reseed(seed)
        return self.finish(copies[0] if self.loader.batch_sampler is None else copies)

    def deliver(self, sample: Any, seed: int = 0) -> BatchContents:
        """What the training loop would get of one sample."""
        if not self.has_batch_code:
            return contents_of_sample(sample)
        # Two of one sample: MixUp leaves those as they are, and some collate_fns need a pair.
        size = 1 if self.loader.batch_size == 1 else 2
        return contents_of(self.make_batch([sample] * size, seed), size)

    def read_delivered(self, key: Any, seed: int, trace: ReadTrace) -> BatchContents:
        """Reads a sample and delivers it, all under one trace. A stream's keys are positions.

        The caller seeds the read. `seed` is for `collate_fn` and `batch_transform`.
        """
        with self._watch_read(self.locate(key), trace):
            if not self.is_stream:
                return self.deliver(self._fetch_one(key), seed)
            items = iter(self.dataset)
            for _ in islice(items, key):
                trace.files.clear()
            return self.deliver(next(items, None), seed)

    def finish(self, fetched: Any) -> Any:
        """Applies `collate_fn` and `batch_transform`."""
        batch = self.loader.collate_fn(fetched)
        if self.batch_transform is None:
            return batch
        device = self._options.get("device")
        if device is not None and not self.is_forked:
            batch = map_leaves(lambda tensor: tensor.to(device), batch)
        return self.batch_transform(batch)

    def set_epoch(self, epoch: int) -> None:
        """Tells the dataset the epoch, as a training loop would."""
        if self._epoch_setter is not None:
            self._epoch_setter(epoch)

    @cached_property
    def _epoch_setter(self) -> Callable[[int], None] | None:
        holders = (holder for _, holder in datasets_in(self.dataset))
        return next((h.set_epoch for h in holders if hasattr(type(h), "set_epoch")), None)

    def _read_stream(self, count: int, seed: int) -> Iterator[SampleRead | ReadFailure]:
        reseed(seed)
        items, end = None, object()
        for number in range(count):
            try:
                with self._watch_read(self.locate(number), ReadTrace()) as trace:
                    items = iter(self.dataset) if items is None else items
                    item = next(items, end)
            except ReadError as error:
                yield error.failure
                return
            if item is end:
                return
            yield SampleRead(self.locate(number), item, trace)

    @contextmanager
    def _watch_read(self, location: str, trace: ReadTrace) -> Iterator[ReadTrace]:
        """Traces and announces a read, and turns its exception into a `ReadError`."""
        if location in self.skipped:
            raise ReadError(self.skipped[location])
        self.announce(location)
        try:
            with self.hooks.tracing(trace):
                yield trace
        except (Exception, SystemExit) as error:
            file = trace.files[-1] if trace.files else None
            text = describe_error(error)
            is_doubtful = any(
                word in text.replace(file or "\0", "").lower() for word in _SIGNS_OF_ISOLATION
            )
            is_doubtful |= file is None and isinstance(error, EOFError | ConnectionError)
            raise ReadError(ReadFailure(location, f"raises {text}", file, is_doubtful)) from error
        finally:
            self.announce(None)


def _unwrap(name: str, given: Any) -> Any:
    """Lightning, Accelerate, Ray and timm all keep the real loader in an attribute."""
    if issubclass(type(given), data.DataLoader) and "dataset" in attributes_of(given):
        return given
    inner = {id(x): x for x in attributes_of(given).values() if isinstance(x, data.DataLoader)}
    if len(inner) == 1:
        return _unwrap(name, *inner.values())
    is_dataset = isinstance(given, data.Dataset)
    way_out = "Wrap it: DataLoader(dataset, batch_size=...)." if is_dataset else "Pass one loader."
    raise TypeError(f"{name} must be a DataLoader, but got a {type(given).__name__}. {way_out}")
