"""A loader that keeps an Accelerator informed of where its epoch ends."""

from collections.abc import Iterator, Mapping, Sized
from dataclasses import dataclass, replace
from typing import Any, NoReturn, Self, TypeVar

from accelerate import Accelerator
from accelerate.state import GradientState
from accelerate.utils import send_to_device

from stoker.accelerate.arguments import arguments_for
from stoker.accelerate.order import AcceleratedEpochs, AcceleratedOrdering
from stoker.errors import check_integer
from stoker.loader import DataLoader
from stoker.order.state import State

T = TypeVar("T")


@dataclass(eq=False)
class _EpochEnd:
    """What Accelerate asks of the loader that is being iterated. Each pass has its own."""

    end_of_dataloader: bool = False
    # How many rows of the last gathered batch are not padding. 0 means all.
    remainder: int = 0


class PreparedLoader(DataLoader[T]):
    # With these, accelerator.prepare leaves it alone, and save_state and load_state take it along.
    _is_accelerate_prepared = True
    use_stateful_dataloader = True

    _epoch_counter: AcceleratedEpochs

    def __init__(self, accelerator: Accelerator, loader: DataLoader[T]) -> None:
        loader._epoch_counter.undo_early_start()
        arguments = arguments_for(accelerator, loader)
        vars(self).update(vars(loader))
        # torch lets some attributes be assigned only until it has set this.
        del vars(self)["_DataLoader__initialized"]
        self._pads: bool = accelerator.even_batches
        self._splits: bool = accelerator.split_batches
        self._placement = accelerator.device if accelerator.device_placement else None
        self._non_blocking: bool = accelerator.non_blocking
        self._epoch_end = _EpochEnd()
        # The state after the loop's latest batch, while the pass has read one batch ahead.
        self._state_at_loop: State | None = None
        DataLoader.__init__(self, **arguments)
        self._epoch_counter = AcceleratedEpochs(
            **vars(replace(loader._epoch_counter.copy(), latest=None))
        )
        if self._own_sampler is not None:
            vars(self._own_sampler)["set_epoch"] = self._epoch_counter.advance_to

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        return self._announce_end(super().__iter__())

    @property
    def end_of_dataloader(self) -> bool:
        return self._epoch_end.end_of_dataloader

    @property
    def total_batch_size(self) -> int | None:
        """The batch size of all processes together."""
        ordering = self._ordering()
        is_whole = ordering.batch_size is None or (ordering.deals_batches and ordering.splits)
        return ordering.batch_size if is_whole else (ordering.batch_size or 0) * ordering.rank[1]

    @property
    def in_order(self) -> NoReturn:
        """stoker never reads this. Accelerate does, just before it rebuilds the loader."""
        raise TypeError(
            "accelerate.skip_first_batches, and anything else that rebuilds this loader, would "
            "give one that is not sharded and has another order. Call "
            "loader.skip_first_batches(n) instead; after accelerator.load_state() not even that "
            "is needed. In a transformers Trainer, override get_resumed_dataloader to call it."
        )

    @in_order.setter
    def in_order(self, value: bool) -> None:
        pass

    def skip_first_batches(self, count: int) -> Self:
        """Make the next pass start at batch `count`, unless a loaded state is further on."""
        self._epoch_counter.undo_early_start()
        self._epoch_counter.first_batch = check_integer("count", count, lowest=0)
        return self

    def set_epoch(self, epoch: int) -> None:
        super().set_epoch(epoch)
        self._state_at_loop = None

    def state_dict(self) -> dict[str, Any]:
        state = super().state_dict()
        if self._state_at_loop is None:
            return state
        # A subclass may have added keys of its own.
        added = {name: state[name] for name in state.keys() - vars(self._state_at_loop).keys()}
        saved = self._checkpoints.save(self._epoch_counter, self._ordering(), self._state_at_loop)
        return added | saved.as_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        if state:
            self._state_at_loop = None

    def peek(self) -> Any:
        return self._place_on_device(super().peek())

    def _ordering(self) -> AcceleratedOrdering:
        return AcceleratedOrdering(
            **vars(super()._ordering()), pads=self._pads, splits=self._splits
        )

    def _announce_end(self, batches: Iterator[Any]) -> Iterator[Any]:
        ordering, gradients = self._ordering(), GradientState()
        is_counted = ordering.is_own and not ordering.is_stream
        self._epoch_end, self._state_at_loop = (end := _EpochEnd()), None
        mark_last = self._mark_last_by_count if is_counted else self._mark_last_by_reading_ahead
        gradients._add_dataloader(end)
        try:
            for batch, is_last in mark_last(batches):
                if is_last:
                    end.end_of_dataloader, end.remainder = True, self._remainder()
                if self._engine.skipped and ordering.rank[1] > 1:
                    self._engine.warn_once(
                        "a skipped sample makes this process's batch shorter than the others', so "
                        "a gather of tensors would fail. Pass use_gather_object=True to it."
                    )
                yield self._place_on_device(batch)
        finally:
            gradients._remove_dataloader(end)
            if callable(close := getattr(batches, "close", None)):
                close()

    def _mark_last_by_count(self, batches: Iterator[Any]) -> Iterator[tuple[Any, bool]]:
        for batch in batches:
            progress = self._epoch_counter.latest
            assert progress is not None
            assert progress.steps is not None
            yield batch, progress.delivered == len(progress.steps)

    def _mark_last_by_reading_ahead(self, batches: Iterator[Any]) -> Iterator[tuple[Any, bool]]:
        """Only the next batch shows whether a sampler or an iterable has come to its end."""
        ordering, end = self._ordering(), object()
        batch = next(batches, end)
        first = self._epoch_counter.skipped_to
        while batch is not end:
            self._state_at_loop = state = self._epoch_counter.state(ordering)
            following = next(batches, end)
            # A Stream cannot start further in than a saved state, so its batches are passed over.
            if state.batches > first:
                yield batch, following is end
            batch = following
        self._state_at_loop = None

    def _remainder(self) -> int:
        ordering, progress = self._ordering(), self._epoch_counter.latest
        if ordering.drop_last:
            return 0
        if (dealt := self._epoch_counter.dealt) is not None:
            count = dealt.latest_step
        elif progress is not None and (steps := progress.steps) is not None:
            count = steps.end - steps.position(len(steps) - 1)
        else:
            count = len(self.sampler) if self.batch_size and isinstance(self.sampler, Sized) else 0
        total = self.total_batch_size
        return count % total if total else count * (ordering.rank[1] > 1)

    def _place_on_device(self, batch: Any) -> Any:
        if self._placement is None or self._placement.type == "cpu":
            return batch
        return send_to_device(batch, self._placement, non_blocking=self._non_blocking)


def prepare_loader(accelerator: Accelerator, loader: DataLoader[T]) -> PreparedLoader[T]:
    if not isinstance(accelerator, Accelerator) or not isinstance(loader, DataLoader):
        found = " and ".join(str(type(given)) for given in (accelerator, loader))
        raise TypeError(
            f"prepare() takes an Accelerator and a stoker.DataLoader, but got {found}. "
            "Pass models, optimizers and other loaders to accelerator.prepare()."
        )
    if not isinstance(loader, PreparedLoader):
        kind: Any = PreparedLoader
        if type(loader) is not DataLoader:
            kind = type(f"Prepared{type(loader).__name__}", (PreparedLoader, type(loader)), {})
        loader = kind(accelerator, loader)
    registered: PreparedLoader[T] = accelerator.prepare_data_loader(loader)
    return registered
