"""The hidden stoker loader that runs a torch loader's passes."""

import contextlib
import re
from dataclasses import replace
from typing import Any

from torch.utils import data

from stoker.collate import collate
from stoker.errors import StokerWarning
from stoker.loader import DataLoader
from stoker.order.ordering import Ordering
from stoker.order.samplers import split_skipping
from stoker.plan import Plan, PlanOptions
from stoker.runtime.engine import Engine
from stoker.runtime.executors.plain import Plainness
from stoker.runtime.planner import plan_dataset
from stoker.switch.obstacles import is_called_from

FOLLOWED_ATTRIBUTES = (
    "dataset",
    "batch_size",
    "drop_last",
    "sampler",
    "batch_sampler",
    "num_workers",
    "collate_fn",
    "pin_memory",
    "timeout",
    "worker_init_fn",
    "generator",
    "prefetch_factor",
    "persistent_workers",
    "_dataset_kind",
    "_IterableDataset_len_called",
    "_DataLoader__multiprocessing_context",
)
# Advice that an unedited program cannot follow.
_NEEDS_AN_EDIT = re.compile(r"\b(shard|seed|on_error)=|loader\.set_epoch|stoker\.Stream")
_ACCELERATE = "accelerate.data_loader"


class HiddenLoader(DataLoader[Any]):
    # The `id` of the iterator that the persistent workers belong to.
    workers_owner = 0
    _skipped_batches = 0

    def __init__(self) -> None:
        super().__init__(data.Dataset(), batch_size=None)
        self._engine = _SwitchedEngine(plainness=Plainness())

    def follow(self, loader: data.DataLoader[Any]) -> None:
        """Takes over the loader's attributes as they are now, and changes none of their values."""
        vars(self).update((name, getattr(loader, name)) for name in FOLLOWED_ATTRIBUTES)
        if self.collate_fn is data.default_collate and self._auto_collation:
            self.collate_fn = collate
        self._own_sampler = self.sampler if _has_own_sampler(loader) else None
        # Accelerate's `skip_first_batches` must go on in the order of the loader that it was given.
        # For a plain one that is stoker's. One that Accelerate has prepared follows its sampler.
        whole, skipped = split_skipping(self.batch_sampler)
        is_plain = type(whole) is data.BatchSampler and _is_plain(whole.sampler, loader)
        self._skipped_batches = 0
        if is_plain and whole is not self.batch_sampler and not is_called_from(_ACCELERATE):
            vars(self)["batch_sampler"] = whole
            self._own_sampler, self._skipped_batches = whole.sampler, skipped

    def _ordering(self) -> Ordering:
        ordering = super()._ordering()
        return replace(
            ordering, leaves_order_alone=not ordering.is_own, skipped_batches=self._skipped_batches
        )


class _SwitchedEngine(Engine):
    def plan(self, dataset: Any, options: PlanOptions) -> Plan:
        if self.plainness and self.plainness.is_settled and not options.num_workers:
            # This leaves out the check of the recorded calls, of which the loader makes none.
            return plan_dataset(dataset, options, self.verdicts)
        return super().plan(dataset, options)

    def warn_once(self, message: str) -> None:
        if not _NEEDS_AN_EDIT.search(message):
            # A program that turns warnings into errors ran without this one.
            with contextlib.suppress(StokerWarning):
                super().warn_once(message)


class _Attributes(dict[str, Any]):
    """A torch loader's `__dict__`, which holds the hidden loader without listing it.

    A table of weak keys would keep for ever a loader whose dataset or `collate_fn` refers to it.
    """

    hidden: HiddenLoader

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (), None, None, iter(self.items())


def hidden_loader_of(loader: data.DataLoader[Any]) -> HiddenLoader:
    if not isinstance(attributes := vars(loader), _Attributes):
        attributes = _Attributes(attributes)
        attributes.hidden = HiddenLoader()
        object.__setattr__(loader, "__dict__", attributes)
    attributes.hidden.follow(loader)
    return attributes.hidden


def needs_workers(loader: data.DataLoader[Any]) -> bool:
    return hidden_loader_of(loader)._plan().workers > 0


def _has_own_sampler(loader: data.DataLoader[Any]) -> bool:
    """Whether the samplers are just what torch makes of `batch_size` and `shuffle`."""
    batches = loader.batch_sampler
    if batches is not None and (type(batches) is not data.BatchSampler or not loader.batch_size):
        return False
    return isinstance(loader.dataset, data.IterableDataset) or _is_plain(loader.sampler, loader)


def _is_plain(sampler: Any, loader: data.DataLoader[Any]) -> bool:
    if type(sampler) is data.RandomSampler:
        is_plain = not sampler.replacement and sampler._num_samples is None
        is_plain &= sampler.generator is loader.generator
    else:
        is_plain = type(sampler) is data.SequentialSampler
    return is_plain and sampler.data_source is loader.dataset
