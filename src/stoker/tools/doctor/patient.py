"""A loader under examination, read sample by sample and never through its own iterator."""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from torch.utils import data

from stoker.collate import is_default
from stoker.frontend.walk import attributes_of
from stoker.loader import DataLoader
from stoker.order.stream.source import is_stream
from stoker.rng.generators import reseed
from stoker.tools.doctor import order
from stoker.tools.doctor.probing.taps import Taps, Trace
from stoker.tools.inspect.batch import BatchContents, contents_of, contents_of_sample
from stoker.tools.inspect.meaning import datasets_in, plain_key
from stoker.trees import mapped

_LONGEST_ERROR = 300
# A probe has no share in the caller's connections, and a forked process has no GPU.
_BLAMES_THE_PROBE = ("fork", "connection", "socket", "cuda error", "same device")


class Read(NamedTuple):
    # Such as "train_loader.dataset[17]".
    spot: str
    sample: Any
    trace: Trace


@dataclass(frozen=True)
class Failure:
    """A sample that could not be read."""

    spot: str
    reason: str
    file: str | None = None
    # Whether the examination may be what made it fail.
    is_doubtful: bool = False

    def __str__(self) -> str:
        return f"{self.spot}{f' ({self.file})' if self.file else ''} {self.reason}"


class ReadError(Exception):
    def __init__(self, failure: Failure) -> None:
        super().__init__(str(failure))
        self.failure = failure


def describe(error: BaseException) -> str:
    text = str(error)
    if "Original Traceback" in text:
        # torch raises a worker's error again with the whole traceback as its message.
        text = text.rpartition(f"\n{type(error).__name__}:")[2]
    text = " ".join(text.split())
    cut = text if len(text) <= _LONGEST_ERROR else text[:_LONGEST_ERROR] + "..."
    return f"{type(error).__name__}: {cut}" if cut else type(error).__name__


class LoaderProbe:
    """`population` and the methods run the user's code, so only probes may use them."""

    def __init__(self, name: str, given: Any) -> None:
        self.name = name
        self.given = given
        self.loader = _unwrapped(name, given)
        self.dataset: Any = self.loader.dataset
        # A subclass of any loader may have attributes of its own with these names.
        self._options = self.loader._option_values if isinstance(self.loader, DataLoader) else {}
        self.batch_transform = self._options.get("batch_transform")
        self.taps = Taps()
        # Set for a probe: who hears of each read, and the reads that ended an earlier attempt.
        self.announce: Callable[[str | None], None] = lambda spot: None
        self.avoided: dict[str, Failure] = {}
        self.is_forked = True

    @property
    def is_stream(self) -> bool:
        return isinstance(self.dataset, data.IterableDataset)

    @property
    def may_repeat_items(self) -> bool:
        """Whether it is a stream that several workers each iterate over by themselves."""
        return self.is_stream and not is_stream(self.dataset) and self.loader.num_workers > 1

    @property
    def takes_lists(self) -> bool:
        """Whether the dataset is indexed by whole batches."""
        return self.loader.batch_sampler is None and order.batches_of(self.loader) is not None

    @property
    def has_batch_code(self) -> bool:
        """Whether anything but stacking happens between the dataset and the training loop."""
        collate_fn = self.loader.collate_fn
        is_plain = is_default(collate_fn) or collate_fn is data.default_convert
        return self.batch_transform is not None or not is_plain

    @cached_property
    def population(self) -> Sequence[Any]:
        reseed(0)
        return order.population(self.loader)

    @property
    def size(self) -> int | None:
        """That of the population, once something has needed it."""
        return len(self.population) if "population" in vars(self) else None

    def within(self, path: str, dataset: Any) -> "LoaderProbe":
        """For reading a dataset that this one wraps, under the same watch."""
        inner = LoaderProbe(f"DataLoader({path})", data.DataLoader(dataset))
        inner.taps, inner.announce, inner.avoided = self.taps, self.announce, self.avoided
        return inner

    def keys(self, count: int) -> list[Any]:
        """The same ones each time, from all over the part of the dataset that is used."""
        places = order.spread(len(self.population), count)
        return [plain_key(self.population[place]) for place in places]

    def spot(self, key: Any) -> str:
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

    def sample(self, key: Any) -> Any:
        fetched = self.fetch([key])
        is_listed = self.loader.batch_sampler is not None and isinstance(fetched, list)
        return fetched[0] if is_listed and len(fetched) == 1 else fetched

    def read(self, key: Any, seed: int, trace: Trace | None = None) -> Read:
        reseed(seed)
        with self._reading(self.spot(key), trace or Trace()) as trace:
            return Read(self.spot(key), self.sample(key), trace)

    def reads(self, count: int, seed: int = 0) -> Iterator[Read | Failure]:
        """Of the same keys for every seed, or of a stream's first items."""
        if self.is_stream:
            return self._streamed(count, seed)
        return self.reads_of(self.keys(count), seed)

    def reads_of(self, keys: Iterable[Any], seed: int = 0) -> Iterator[Read | Failure]:
        for number, key in enumerate(keys):
            try:
                yield self.read(key, (seed << 16) + number)
            except ReadError as error:
                yield error.failure

    def good_reads(self, count: int, seed: int = 0) -> Iterator[Read]:
        return (read for read in self.reads(count, seed) if isinstance(read, Read))

    def batch(self, samples: list[Any], seed: int) -> Any:
        """What the training loop would get for copies of these."""
        copies = [copy.deepcopy(sample) for sample in samples]
        reseed(seed)
        return self.finish(copies[0] if self.loader.batch_sampler is None else copies)

    def delivered(self, sample: Any) -> BatchContents:
        """What the training loop would get of it."""
        if not self.has_batch_code:
            return contents_of_sample(sample)
        # Two of one sample: MixUp leaves those as they are, and some collate_fns need a pair.
        size = 1 if self.loader.batch_size == 1 else 2
        return contents_of(self.batch([sample] * size, 0), size)

    def finish(self, fetched: Any) -> Any:
        batch = self.loader.collate_fn(fetched)
        if self.batch_transform is None:
            return batch
        device = self._options.get("device")
        if device is not None and not self.is_forked:
            batch = mapped(lambda tensor: tensor.to(device), batch)
        return self.batch_transform(batch)

    def set_epoch(self, epoch: int) -> None:
        """Tell the dataset, as a training loop would."""
        if self._epoch_setter is not None:
            self._epoch_setter(epoch)

    @cached_property
    def _epoch_setter(self) -> Callable[[int], None] | None:
        holders = (holder for _, holder in datasets_in(self.dataset))
        return next((h.set_epoch for h in holders if hasattr(type(h), "set_epoch")), None)

    def _streamed(self, count: int, seed: int) -> Iterator[Read | Failure]:
        reseed(seed)
        items, end = None, object()
        for number in range(count):
            try:
                with self._reading(self.spot(number), Trace()) as trace:
                    items = iter(self.dataset) if items is None else items
                    item = next(items, end)
            except ReadError as error:
                yield error.failure
                return
            if item is end:
                return
            yield Read(self.spot(number), item, trace)

    @contextmanager
    def _reading(self, spot: str, trace: Trace) -> Iterator[Trace]:
        if spot in self.avoided:
            raise ReadError(self.avoided[spot])
        self.announce(spot)
        try:
            with self.taps.tracing(trace):
                yield trace
        except (Exception, SystemExit) as error:
            file = trace.files[-1] if trace.files else None
            text = describe(error)
            is_doubtful = any(
                word in text.replace(file or "\0", "").lower() for word in _BLAMES_THE_PROBE
            )
            is_doubtful |= file is None and isinstance(error, EOFError | ConnectionError)
            raise ReadError(Failure(spot, f"raises {text}", file, is_doubtful)) from error
        finally:
            self.announce(None)


def _unwrapped(name: str, given: Any) -> Any:
    """Lightning, Accelerate, Ray and timm all keep the real loader in an attribute."""
    if issubclass(type(given), data.DataLoader) and "dataset" in attributes_of(given):
        return given
    inner = {id(x): x for x in attributes_of(given).values() if isinstance(x, data.DataLoader)}
    if len(inner) == 1:
        return _unwrapped(name, *inner.values())
    is_dataset = isinstance(given, data.Dataset)
    way_out = "Wrap it: DataLoader(dataset, batch_size=...)." if is_dataset else "Pass one loader."
    raise TypeError(f"{name} must be a DataLoader, but got a {type(given).__name__}. {way_out}")
