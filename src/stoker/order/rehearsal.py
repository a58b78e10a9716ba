"""Looking at a coming pass without moving an epoch, a generator or the sampler."""

import copy
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from stoker.order.choice import Ordering, Pass
from stoker.order.epochs import Epochs
from stoker.order.samplers import understudy


def rehearse(epochs: Epochs, ordering: Ordering, epoch: int | None) -> Iterator[Pass]:
    """`Epochs.passes` on copies: for the next pass, or for the whole of `epoch`."""
    epochs, ordering, draw = _copies(epochs, ordering)
    if epoch is not None:
        epochs.rewind()
        epochs.set(epoch, ordering.sampler)
    return epochs.passes(ordering, draw, lambda _: None)


def rehearse_in_turn(epochs: Epochs, ordering: Ordering) -> Iterator[Pass]:
    """The whole of each coming epoch. A sampler goes on from where its last order was left."""
    epochs, ordering, draw = _copies(epochs, ordering)
    epochs.rewind()
    while True:
        begun, draw = next(epochs.passes(ordering, draw, lambda _: None)), None
        yield begun
        epochs.set(begun.progress.start.epoch + 1, ordering.sampler)


def _copies(epochs: Epochs, ordering: Ordering) -> tuple[Epochs, Ordering, int | None]:
    """Also the draw of a pass that `iter()` has asked for, which is then the next one."""
    draw = epochs.settle()
    epochs.take_shared_seed(ordering)
    ordering = epochs.seeded(ordering)
    # One memo, so that a sampler that shares the loader's generator shares its copy.
    memo: dict[int, Any] = {}
    generator = copy.deepcopy(ordering.generator, memo)
    sampler = understudy(ordering.sampler, ordering.dataset, memo)
    epochs = replace(epochs.copy(), agreement=replace(epochs.agreement, is_a_look=True))
    return epochs, replace(ordering, generator=generator, sampler=sampler), draw
