"""The public loader."""

import operator
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from functools import partial
from typing import Any, Literal, TypeVar

import torch
from torch.utils import data

from stoker import system
from stoker.cache.settings import CacheSettings
from stoker.cache.stores import Stores
from stoker.collate import collate
from stoker.frontend.datasets import lower
from stoker.frontend.generators import OwnedGenerators
from stoker.frontend.torchvision.transforms import name_of
from stoker.order import peers
from stoker.order.choice import Ordering, Pass
from stoker.order.dataset_state import load_own_states
from stoker.order.epochs import Epochs
from stoker.order.pending import PendingPass
from stoker.order.rehearsal import rehearse, rehearse_in_turn
from stoker.order.samplers import generator_origins
from stoker.plan import Destination, Plan, PlanOptions
from stoker.plan.worker_init import only_seeds
from stoker.runtime.checkpoints import Checkpoints
from stoker.runtime.dry_run import DryRun
from stoker.runtime.engine import Engine, Request, Running
from stoker.runtime.executors.iterable import Batching, most_batches, warn_beyond
from stoker.runtime.iterator import PassIterator, ScheduledBatch, follow, schedule_of
from stoker.runtime.skips import Skipped
from stoker.runtime.starting import start_request
from stoker.runtime.waits import WaitLog, Waits
from stoker.runtime.workers.pool import WorkerSettings
from stoker.tools.explain import Explanation
from stoker.tools.profile.measure import measure
from stoker.tools.profile.report import Profile
from stoker.tools.show.display import display, png_file
from stoker.tools.show.sheet import loader_sheet

T_co = TypeVar("T_co", covariant=True)


class DataLoader(data.DataLoader[T_co]):
    """torch's DataLoader, running the datasets and transforms that it knows on native threads.

    Every sample is exactly what `dataset[index]` returns under `stoker.seeded(seed)`, for the
    pairs that `schedule()` lists. Beyond torch's arguments it takes:

    Args:
        seed: Makes every epoch's order and augmentation depend on this number and the epoch
            alone. Without it, each pass takes one draw from `generator` or torch's global one.
        threads: Native threads. The default is this process's share of the usable CPUs.
        cache: Room for the pixels that the steps before the first random one give. "auto" keeps
            them if they all fit in a quarter of the available memory, and a size such as "8GB"
            keeps what fits in it. False keeps none. The batches are the same either way.
        cache_dir: A folder to keep them in instead, for later runs and the machine's other ranks.
            "auto" then means half the free space.
        device: Batches arrive there, ready to use. They cross as 8-bit images where they can,
            and the last transforms run on the device, which also holds a small dataset itself.
        memory_format: With `torch.channels_last`, a batch's four-dimensional tensors have that.
        batch_transform: Is given each finished batch, under a seed of that batch's own, and
            returns what the loop gets. `v2.MixUp` and `v2.CutMix` are such transforms.
        on_error: With "skip", a sample that cannot be loaded is left out of its batch and listed
            in `skipped`. The number of batches stays the same.
        shard: True splits each epoch over the torch.distributed ranks, so that each sample comes
            once and all ranks get the same number of batches. `(rank, world_size)` names them.
            Without `seed`, True follows rank 0's `torch.manual_seed`, and a pair uses 0.
    """

    # Plain attributes named as the arguments are: Lightning rebuilds loaders from those.
    seed: int | None
    threads: int | None
    cache: str | float | Literal[False]
    cache_dir: str | os.PathLike[str] | None
    device: torch.device | str | int | None
    memory_format: torch.memory_format
    batch_transform: Callable[[Any], Any] | None
    on_error: Literal["raise", "skip"]
    shard: bool | tuple[int, int]
    # True where an iterable dataset is shuffled through a buffer. torch has no such attribute.
    shuffle: bool | None

    # The values that count. A subclass may use some of those names for attributes of its own.
    _option_values: Mapping[str, Any] = {}
    _subclass_names: frozenset[str] = frozenset()

    def __init__(
        self,
        dataset: data.Dataset[T_co],
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Any] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        generator: torch.Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
        seed: int | None = None,
        threads: int | None = None,
        cache: str | float | Literal[False] = "auto",
        cache_dir: str | os.PathLike[str] | None = None,
        device: torch.device | str | int | None = None,
        memory_format: torch.memory_format = torch.contiguous_format,
        batch_transform: Callable[[Any], Any] | None = None,
        on_error: Literal["raise", "skip"] = "raise",
        shard: bool | tuple[int, int] = False,
    ) -> None:
        if collate_fn is None and (batch_size is not None or batch_sampler is not None):
            collate_fn = collate
        options: dict[str, Any] = {
            "seed": _optional_integer("seed", seed),
            "threads": _optional_integer("threads", threads, lowest=1),
            "cache": cache,
            "cache_dir": cache_dir,
            "device": device,
            "memory_format": memory_format,
            "batch_transform": batch_transform,
            "on_error": on_error,
            "shard": shard,
        }
        if shuffle and _needs_a_buffer(dataset):
            options["shuffle"], shuffle = True, None
        super().__init__(
            dataset,
            batch_size,
            shuffle,
            sampler,
            batch_sampler,
            num_workers,
            collate_fn,
            pin_memory,
            drop_last,
            timeout,
            worker_init_fn,
            multiprocessing_context,
            generator,
            prefetch_factor=prefetch_factor,
            persistent_workers=persistent_workers,
            pin_memory_device=pin_memory_device,
            in_order=in_order,
        )
        defined = (name for name in options if name in vars(self) or hasattr(type(self), name))
        self._subclass_names |= set(defined) - self._option_values.keys()
        self._set_options(options)
        folder = self._cache_settings().folder
        if folder is not None and os.path.isfile(folder):
            raise ValueError(f"cache_dir={str(folder)!r} is a file. Name a folder.")
        self._destination()
        self._own_sampler = self.sampler if sampler is None and batch_sampler is None else None
        ordering = self._ordering()
        self._epoch_counter = Epochs(generator_origins(ordering.sampler))
        if self._own_sampler is not None:
            # Lightning tells the epoch to samplers alone.
            vars(self._own_sampler)["set_epoch"] = self._epoch_counter.advance_to
        if ordering.follows_first_rank:
            peers.offer_seed(ordering.generator.initial_seed())
        self._engine = Engine()
        self._checkpoints = Checkpoints()
        self._waits = WaitLog()

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name in self._option_values and name not in self._subclass_names:
            if _is_called_by_method_of(self):
                self._subclass_names |= {name}
            else:
                self._set_options({name: value})
        elif name == "_iterator" and value is None and "_engine" in vars(self):
            # That is how torch's persistent workers are ended, as Lightning does after a fit.
            self._engine.release_workers()

    def __iter__(self) -> PassIterator:
        return self._get_iterator()

    def _get_iterator(self) -> PassIterator:
        # torch reports these two on iteration as well, and with this type.
        if self.timeout and not self.num_workers:
            raise AssertionError(f"timeout={self.timeout} needs num_workers of 1 or more.")
        if self.num_workers and self.prefetch_factor == 0:
            raise AssertionError("prefetch_factor must be 1 or more, but is 0.")
        ordering = self._ordering()
        self._epoch_counter.take_shared_seed(ordering)
        pending = PendingPass(
            self._epoch_counter, self._epoch_counter.draw(ordering), self._start_pass
        )
        if self.num_workers and ordering.can_start_again:
            pending.start_early(ordering)
        return PassIterator(self, pending, self._waits.begin_pass())

    def __len__(self) -> int:
        """The batches that this rank gets in a whole epoch."""
        count = self._ordering().batch_count()
        return super().__len__() if count is None else count

    @property
    def skipped(self) -> list[Skipped]:
        """The samples left out so far, each once, with their `index`, `path` and `reason`."""
        skipped: list[Skipped] = vars(self).get("skipped", list(self._engine.skipped.values()))
        return skipped

    @skipped.setter
    def skipped(self, value: Any) -> None:
        """For a subclass with an attribute of this name."""
        vars(self)["skipped"] = value

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass epoch number `epoch`, and tell a sampler that has `set_epoch`."""
        self._epoch_counter.set(_integer("epoch", epoch, lowest=0), self._ordering().sampler)

    def state_dict(self) -> dict[str, Any]:
        """The place after the last delivered batch, in plain values. Any rank's serves for all."""
        return self._checkpoints.save(self._epoch_counter, self._ordering()).as_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass go on from `state`, unless another epoch is set before it starts."""
        if not isinstance(state, Mapping):
            raise TypeError(f"the state must be a dict, but got a {type(state).__name__}.")
        if not state:
            return
        ordering = self._ordering()
        saved = self._checkpoints.read(state, ordering, self._engine.warn_once)
        if ordering.adopts_seed_of(saved):
            self._set_options({"seed": saved.seed})
        self._epoch_counter.load(saved, self._ordering())
        load_own_states(self.dataset, saved.dataset_states)
        if saved.dataset_states or saved.reports:
            self._engine.release_workers()

    def schedule(self, epoch: int | None = None) -> Iterator[ScheduledBatch]:
        """For each batch of the next pass, or of all of `epoch`, its `(index, seed)` pairs.

        Each list has a `seed` too, under which `collate_fn`, `__getitems__` and `batch_transform`
        run. It is lazy, loads nothing and advances nothing.
        """
        if isinstance(self.dataset, data.IterableDataset):
            raise TypeError(
                f"{type(self.dataset).__name__} is an iterable dataset, so it has no indices to "
                "schedule. Use peek() to see its first batch."
            )
        # So that `stoker.seeded` knows the generators, even if no pass has run yet.
        code = self.collate_fn, self._option_values["batch_transform"]
        OwnedGenerators(lower(self.dataset), *code).search()
        return schedule_of(self._rehearse(_optional_integer("epoch", epoch, lowest=0)))

    def peek(self) -> Any:
        """The first batch of the next pass. It moves no epoch and no generator."""
        pending = PendingPass(Epochs(), None, lambda _: self._start_rehearsal())
        with closing(PassIterator(self, pending, Waits())) as batches:
            for batch in batches:
                return batch
        raise ValueError(
            "there is no batch to peek at: the dataset or sampler is empty, or has fewer samples "
            "than one batch while drop_last=True."
        )

    def explain(self) -> Explanation:
        """What runs where and why, and what is cached. Print it, or read its `native`."""
        plan = self._plan()
        self._stores(plan)
        engine = self._engine
        outlook = engine.device.outlook(plan, engine.caching, self.batch_size, engine.warn_once)
        return Explanation(plan, engine.tally, engine.caching, outlook)

    def show(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        index: Any = None,
        epochs: int | None = None,
    ) -> None:
        """Draw the next batch as the model gets it, un-normalised and with class names.

        It moves no epoch and no generator.

        Args:
            path: The PNG to write. Without it a notebook displays the picture, and a terminal
                gets a preview and the name of a temporary file.
            index: Draw this sample in each of the coming epochs instead.
            epochs: How many of those, 8 by default. Without `index`, the next sample is drawn.
        """
        file, epochs = png_file(path), _optional_integer("epochs", epochs, lowest=1)
        display(loader_sheet(self, self._dry_run(), index, epochs), file)

    def profile(self) -> Profile:
        """Where the time goes, how much the loop waits, and the one change that would help most.

        Print it. It takes a few seconds, and moves no epoch and no generator.
        """
        return Profile(measure(self._dry_run(), self._waits.telling()))

    def _set_options(self, options: Mapping[str, Any]) -> None:
        self._option_values = {**self._option_values, **options}
        vars(self).update((n, v) for n, v in options.items() if n not in self._subclass_names)

    def _cache_settings(self) -> CacheSettings:
        return CacheSettings.of(self._option_values["cache"], self._option_values["cache_dir"])

    def _skips_errors(self) -> bool:
        on_error: str = self._option_values["on_error"]
        if on_error not in ("raise", "skip"):
            raise ValueError(f'on_error must be "raise" or "skip", but got {on_error!r}.')
        if on_error == "skip" and isinstance(self.dataset, data.IterableDataset):
            raise ValueError(
                'on_error="skip" needs a dataset with indices: an iterable cannot go on after an '
                "error. Catch the error inside its __iter__."
            )
        return on_error == "skip"

    def _plan(self) -> Plan:
        threads = _optional_integer("threads", self._option_values["threads"], lowest=1)
        options = PlanOptions(
            self.collate_fn,
            self._auto_collation,
            threads or system.cpu_share(),
            self.num_workers,
            self._skips_errors(),
            self._destination(),
            None if only_seeds(self.worker_init_fn) else name_of(self.worker_init_fn),
        )
        return self._engine.plan(self.dataset, options)

    def _destination(self) -> Destination | None:
        device, memory_format, transform = map(
            self._option_values.get, ("device", "memory_format", "batch_transform")
        )
        return Destination.of(device, memory_format, transform, self._cache_settings().budget != 0)

    def _stores(self, plan: Plan) -> Stores:
        return self._engine.stores(plan, self._cache_settings(), self.timeout)

    def _start_pass(self, draw: int | None) -> Running:
        plan, ordering = self._plan(), self._epoch_counter.seeded(self._ordering())
        start = partial(self._start, plan, self._stores(plan))
        passes = self._epoch_counter.passes(ordering, draw, self._engine.warn_once)
        running = follow(self._epoch_counter, passes, start)
        if (length := self._IterableDataset_len_called) is None:
            return running
        most = most_batches(length, self.batch_size, self.num_workers)
        return running._replace(batches=warn_beyond(running.batches, most, self._engine.warn_once))

    def _start_rehearsal(self) -> Running:
        """The next pass, run on copies and without the cache."""
        start = partial(self._start, self._plan(), Stores(), rehearsal=True)
        return follow(Epochs(), self._rehearse(None), start)

    def _start(self, plan: Plan, stores: Stores, begun: Pass, rehearsal: bool = False) -> Running:
        return start_request(self._engine, self._request(plan, stores, begun), rehearsal)

    def _request(self, plan: Plan, stores: Stores, begun: Pass) -> Request:
        order = begun.order or Batching(
            self.batch_size, self.drop_last, self.collate_fn, self._buffered or None
        )
        settings = self._crew_settings()
        return Request(plan, begun.seed, order, settings, stores, begun.progress, begun.keys)

    def _dry_run(self) -> DryRun:
        return DryRun(self._engine, self._coming, self._cache_settings())

    def _coming(self) -> Iterator[Request]:
        """Each coming epoch in turn, on copies and without the cache."""
        passes = rehearse_in_turn(self._epoch_counter, self._ordering())
        return map(partial(self._request, self._plan(), Stores()), passes)

    def _rehearse(self, epoch: int | None) -> Iterator[Pass]:
        return rehearse(self._epoch_counter, self._ordering(), epoch)

    def _ordering(self) -> Ordering:
        seed, shard = (
            _optional_integer("seed", self._option_values["seed"]),
            self._option_values["shard"],
        )
        skips = self._skips_errors()
        return Ordering.of(self, self._own_sampler, seed, shard, self._buffered, skips)

    @property
    def _buffered(self) -> bool:
        return bool(self._option_values.get("shuffle")) and _needs_a_buffer(self.dataset)

    def _crew_settings(self) -> WorkerSettings:
        return WorkerSettings(
            self.num_workers,
            (self.prefetch_factor or 2) if self.num_workers else None,
            self.persistent_workers,
            self.pin_memory and self._can_pin(),
            self.timeout,
            self.multiprocessing_context,
            self.worker_init_fn,
        )

    def _can_pin(self) -> bool:
        accelerator = torch.accelerator.is_available() and torch.accelerator.current_accelerator()
        if accelerator and accelerator.type != "mps":
            return True
        self._engine.warn_once(
            "pin_memory=True has no effect, because no accelerator uses pinned memory here."
        )
        return False


def _is_called_by_method_of(loader: object) -> bool:
    """For its caller's caller, whom Lightning and a subclass's `__setattr__` may each wrap."""
    frame = sys._getframe(1).f_back
    for _ in range(3):
        if frame is None:
            break
        if frame.f_code.co_varnames[:1] == ("self",) and frame.f_locals.get("self") is loader:
            return True
        frame = frame.f_back
    return False


def _needs_a_buffer(dataset: object) -> bool:
    """torch itself shuffles a DataPipe."""
    return isinstance(dataset, data.IterableDataset) and not isinstance(dataset, data.IterDataPipe)


def _integer(name: str, value: Any, lowest: int | None = None) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, but got {value!r}.")
    if lowest is not None and value < lowest:
        raise ValueError(f"{name} must be {lowest} or more, but got {value}.")
    return operator.index(value)


def _optional_integer(name: str, value: Any, lowest: int | None = None) -> int | None:
    return None if value is None else _integer(name, value, lowest)
