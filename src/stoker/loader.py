"""The public loader."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from importlib import import_module
from typing import TYPE_CHECKING, Any, Literal, TypeVar

import torch
from torch.utils import data

from stoker.cache.stores import Stores
from stoker.collate import collate
from stoker.errors import check_integer, check_optional_integer
from stoker.order.agreement import offer_seed
from stoker.order.epochs import Epochs
from stoker.order.ordering import Ordering
from stoker.order.samplers import generator_origins
from stoker.order.user_state import load_own_states
from stoker.plan import Plan
from stoker.runtime import settings, summary
from stoker.runtime.batch import Skipped
from stoker.runtime.checkpoints import Checkpoints
from stoker.runtime.dry_run import DryRun, ScheduledBatch
from stoker.runtime.engine import Engine
from stoker.runtime.iterator import PassIterator, request_pass
from stoker.runtime.settings import LoaderSettings
from stoker.runtime.waits import WaitLog
from stoker.system.run_settings import RunSettings

if TYPE_CHECKING:
    from stoker.tools.explain import Explanation
    from stoker.tools.profile.report import Profile

T_co = TypeVar("T_co", covariant=True)


class DataLoader(data.DataLoader[T_co]):
    """A subclass of torch's DataLoader that makes the same samples faster.

    A sample's error is raised at its own batch, and a further `next` goes on with the following
    one. It takes all of torch's arguments, and these:

    Args:
        seed: Makes order and augmentation depend on this number and the epoch alone. Without it,
            each pass takes one draw from `generator` or torch's global generator.
        threads: How many native threads. The default is this rank's share of the usable CPUs.
        cache: Room for decoded images: `"auto"`, `False`, a number of bytes, or a size such as
            `"8GB"`.
        cache_dir: A folder to keep them in, instead of memory.
        device: Where every tensor of a batch arrives. On CUDA it is ready for the current stream
            only. On MPS, 64-bit floats arrive as 32-bit.
        memory_format: `torch.channels_last` for a batch's images, or `torch.channels_last_3d`.
        batch_transform: Gets each finished batch, on the device, and returns what the loop gets.
        on_error: `"skip"` leaves out samples that raise, until over 100 and over 1% have failed. A
            batch that loses all its samples gets one substitute, so ranks stay in step.
        shard: `True` splits each epoch over the ranks, and `(rank, world_size)` names them. Without
            `seed`, `True` follows rank 0's `torch.manual_seed`, and a pair uses 0.
    """

    # Lightning rebuilds a loader from plain attributes that are named as its arguments are.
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

    # The options in force. A subclass may use some of their names for attributes of its own.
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
            "seed": check_optional_integer("seed", seed),
            "threads": check_optional_integer("threads", threads, lowest=1),
            "cache": cache,
            "cache_dir": cache_dir,
            "device": device,
            "memory_format": memory_format,
            "batch_transform": batch_transform,
            "on_error": on_error,
            "shard": shard,
        }
        if shuffle and settings.shuffles_through_buffer(dataset):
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
        self._set_options(RunSettings.read().fill(options))
        settings.check_cache_and_device(options)
        self._own_sampler = self.sampler if sampler is None and batch_sampler is None else None
        ordering = self._ordering()
        self._epoch_counter = Epochs(generator_origins(ordering.sampler))
        if self._own_sampler is not None:
            # Lightning tells the epoch to samplers alone.
            vars(self._own_sampler)["set_epoch"] = self._epoch_counter.advance_to
        if ordering.follows_first_rank:
            offer_seed(ordering.generator.initial_seed())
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
        settings.check_worker_arguments(self)
        waits = self._waits.begin_pass(summary.name_of(self))
        pending = request_pass(
            self._engine, self._epoch_counter, self._ordering(), self._read_loader_settings, waits
        )
        waits.record_start()
        return PassIterator(self, pending, waits)

    def __len__(self) -> int:
        """The batches that this rank gets in a whole epoch."""
        count = self._ordering().batch_count()
        return super().__len__() if count is None else count

    @property
    def skipped(self) -> list[Skipped]:
        """The `index`, `path` (or None) and `reason` of each sample that this loader left out."""
        skipped: list[Skipped] = vars(self).get("skipped", list(self._engine.skipped.values()))
        return skipped

    @skipped.setter
    def skipped(self, value: Any) -> None:
        """A subclass may have an attribute of this name."""
        vars(self)["skipped"] = value

    @property
    def in_order(self) -> Any:
        """Accelerate has no hook for other loaders, but reads this just before it rebuilds one."""
        reader = sys._getframe(1)
        if reader.f_globals.get("__name__") != "accelerate.data_loader":
            return vars(self).get("in_order", True)
        rebuilt = import_module("stoker.accelerate.rebuilt")
        return rebuilt.InOrder.of(self, reader.f_code.co_qualname)

    @in_order.setter
    def in_order(self, value: bool) -> None:
        vars(self)["in_order"] = value

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass epoch number `epoch`, and tell the sampler.

        Otherwise passes count from 0, or follow the sampler's `epoch`.
        """
        self._epoch_counter.set(check_integer("epoch", epoch, lowest=0), self._ordering().sampler)

    def state_dict(self) -> dict[str, Any]:
        """The position after the last delivered batch, as a dict of plain values.

        It includes a dataset's or sampler's own `state_dict`. An iterable that has none is read
        again up to that position. A sampler that depends on the training, such as on the loss,
        needs one, and `num_workers=0`.
        """
        return self._checkpoints.save(self._epoch_counter, self._ordering()).as_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass go on from `state`, with the saved seed.

        Files may have moved and transforms changed, but another dataset or split is a `ValueError`.
        A sampler needs the same batch size and ranks, and an iterable other than `Stream` the same
        workers too. Otherwise the pass goes on inexactly, with a warning.
        """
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
        """For each batch of the next pass, or of `epoch`, a list of `(index, seed)` pairs.

        Each list also has the batch's `seed`. Like `peek`, `explain`, `show` and `profile`, it
        moves no epoch and no generator.
        """
        return self._dry_run().schedule(check_optional_integer("epoch", epoch, lowest=0))

    def peek(self) -> Any:
        """The first batch of the next pass. It starts a new iteration of an iterable dataset."""
        return self._dry_run().peek()

    def explain(self) -> "Explanation":
        """A table of what runs where and why. Its `native` is True if Python does no pixel step."""
        from stoker.tools.explain import Explanation

        engine, plan = self._engine, self._plan()
        self._stores(plan)
        on_device = engine.plan_device(plan, self.batch_size)
        return Explanation(plan, engine.counters, engine.cache, on_device)

    def show(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        index: Any = None,
        epochs: int | None = None,
    ) -> None:
        """Draw up to 64 images of the next batch, with their labels, masks and boxes.

        Normalisation is undone, and NaN is magenta.

        Args:
            path: The PNG to write. Without it, the picture appears in the notebook or terminal.
            index: Draw this sample in each of the coming epochs instead.
            epochs: How many of those, 8 by default.
        """
        from stoker.tools.show.display import display, png_file
        from stoker.tools.show.sheet import loader_sheet

        file, epochs = png_file(path), check_optional_integer("epochs", epochs, lowest=1)
        display(loader_sheet(self, self._dry_run(), index, epochs), file)

    def profile(self) -> "Profile":
        """A table of where the time goes, with the one change that would help most.

        Its figure for the loop's wait is an upper bound if the loop never waits for its GPU.
        """
        from stoker.tools.profile.measure import measure
        from stoker.tools.profile.report import Profile

        return Profile(measure(self._dry_run(), self._waits.latest_loop()))

    def _set_options(self, options: Mapping[str, Any]) -> None:
        self._option_values = {**self._option_values, **options}
        vars(self).update((n, v) for n, v in options.items() if n not in self._subclass_names)

    def _ordering(self) -> Ordering:
        return settings.read_ordering(self, self._option_values, self._own_sampler)

    def _read_loader_settings(self) -> LoaderSettings:
        return LoaderSettings.read(self, self._option_values, self._ordering())

    def _dry_run(self) -> DryRun:
        return DryRun(self._engine, self._epoch_counter, self._read_loader_settings())

    def _plan(self) -> Plan:
        options = settings.read_plan_options(self, self._option_values)
        return self._engine.plan(self.dataset, options)

    def _stores(self, plan: Plan) -> Stores:
        cache = settings.read_cache_settings(self._option_values)
        return self._engine.prepare_stores(plan, cache, self.timeout)


def _is_called_by_method_of(loader: object) -> bool:
    """Whether the loader's own code made the assignment.

    Lightning and a subclass may each wrap `__setattr__`, so three frames are searched.
    """
    frame = sys._getframe(1).f_back
    for _ in range(3):
        if frame is None:
            break
        if frame.f_code.co_varnames[:1] == ("self",) and frame.f_locals.get("self") is loader:
            return True
        frame = frame.f_back
    return False
