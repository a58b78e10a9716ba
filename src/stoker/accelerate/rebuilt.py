"""Keeps a stoker loader's speed and options when `accelerator.prepare` rebuilds it.

Accelerate's loaders are wrappers. Each builds a loader of torch's from the given one's attributes,
and iterates that. Here the inner loader is exchanged for a `RebuiltLoader`, so Accelerate still
shards, skips and gathers in its own way.
"""

import functools
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NoReturn, Self

from accelerate import data_loader
from accelerate.utils import synchronize_rng_states

from stoker.loader import DataLoader
from stoker.order.ordering import Ordering
from stoker.rng.seeds import pass_seed


class InOrder(int):
    """The value of `in_order`, which takes the loader along to the wrapper that it is copied to."""

    loader: DataLoader[Any]

    @classmethod
    def of(cls, loader: DataLoader[Any], reader: str) -> Self:
        """`reader` names the function of Accelerate's that is about to rebuild the loader."""
        if reader.startswith("skip_first_batches"):
            loader._engine.warn_once(
                "skip_first_batches swaps a loader that has not been prepared for torch's, which "
                "is slower and has another order. Pass it to accelerator.prepare() first, or "
                "resume with loader.load_state_dict()."
            )
        value = cls(vars(loader)["in_order"])
        value.loader = loader
        return value


class RebuiltLoader(DataLoader[Any]):
    """A loader with the dataset and samplers that Accelerate chose, and `source`'s options."""

    def __init__(self, source: DataLoader[Any], dataset: Any, **arguments: Any) -> None:
        options = dict(source._option_values)
        if not isinstance(source, RebuiltLoader) and not isinstance(options["shard"], bool):
            source._engine.warn_once(
                f"accelerator.prepare() shares the batches out itself, so shard={options['shard']} "
                "has no effect. To keep it, use stoker.accelerate.prepare(accelerator, loader)."
            )
        options["shard"] = False
        super().__init__(dataset, **arguments, **options)
        # Sharing these keeps the cache, the skipped samples and the epoch when it is rebuilt again.
        self._engine, self._epoch_counter = source._engine, source._epoch_counter

    @property
    def state_dict(self) -> NoReturn:
        """Hidden from the wrapper, which would otherwise save a state for every batch."""
        raise AttributeError("state_dict")

    def follow_wrapper(self, wrapper: Any) -> None:
        """Starts a pass of the wrapper, whose count leaves out epochs that end in a `break`."""
        epochs, ordering = self._epoch_counter, self._ordering()
        epochs.advance_to(wrapper.iteration)
        # On several processes, Accelerate gives a sampler a generator if it has none.
        generator = getattr(wrapper, "synchronized_generator", None)
        is_accelerates = not epochs.origins and not ordering.is_iterable
        if generator is not None and is_accelerates and ordering.seed is not None:
            generator.manual_seed(pass_seed(ordering.seed, epochs.next_epoch))
            # The shares would overlap if the processes had different seeds.
            synchronize_rng_states(wrapper.rng_types or [], generator)

    def _ordering(self) -> Ordering:
        ordering = super()._ordering()
        # Accelerate shares a Stream out, so it draws no warning that this rank loads all of it.
        shard = (0, 1) if ordering.is_own else None
        return replace(ordering, shard=shard, leaves_order_alone=ordering.seed is None)


def _exchange_inner_loader(init: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(init)
    def __init__(wrapper: Any, dataset: Any, *args: Any, **arguments: Any) -> None:
        in_order = arguments.get("in_order")
        if not isinstance(in_order, InOrder):
            init(wrapper, dataset, *args, **arguments)
            return
        arguments["in_order"] = bool(in_order)
        init(wrapper, dataset, *args, **arguments)
        if arguments.pop("use_stateful_dataloader", False):
            in_order.loader._engine.warn_once(
                "with use_stateful_dataloader=True, accelerator.prepare() swaps the loader for "
                "torchdata's, which is slower and has none of stoker's options. Use "
                "stoker.accelerate.prepare(accelerator, loader), whose state is saved too."
            )
        else:
            wrapper.base_dataloader = RebuiltLoader(in_order.loader, dataset, **arguments)

    return __init__


def _pass_epoch_on(tell: Callable[[Any, int], None]) -> Callable[[Any, int], None]:
    @functools.wraps(tell)
    def set_epoch(wrapper: Any, epoch: int) -> None:
        tell(wrapper, epoch)
        if isinstance(inner := wrapper.base_dataloader, RebuiltLoader):
            # The wrapper also calls this itself, at the start of each pass.
            if sys._getframe(1).f_globals is vars(data_loader):
                inner.follow_wrapper(wrapper)
            else:
                inner.set_epoch(epoch)

    return set_epoch


# This module is imported only when Accelerate first rebuilds a loader of stoker's.
_adapter = data_loader.DataLoaderAdapter
_adapter.__init__ = _exchange_inner_loader(_adapter.__init__)
for _wrapper in data_loader.DataLoaderShard, data_loader.DataLoaderDispatcher:
    _wrapper.set_epoch = _pass_epoch_on(_wrapper.set_epoch)
