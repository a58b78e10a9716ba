"""Loading chosen batches of a coming pass, and leaving everything as it was."""

import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from typing import Any

from stoker.frontend.walk import find
from stoker.order.chunks import Chunk
from stoker.rng.generators import Snapshot
from stoker.rng.owned import GENERATORS, set_state, state_of
from stoker.runtime.engine import Engine, Request
from stoker.runtime.starting import start_request

# Gives the coming epochs in turn, each time on fresh copies of the sampler and the generator.
Coming = Callable[[], Iterator[Request]]

NO_BATCH = (
    "the dataset or sampler is empty, or has fewer samples than one batch while drop_last=True"
)


@dataclass(frozen=True)
class ListedOrder:
    listed: Sequence[Chunk]

    is_known = True

    def chunks(self, samples: int, most: int = 0) -> Iterator[Chunk]:
        return iter(self.listed)


@contextmanager
def rehearsing(engine: Engine, request: Request) -> Iterator[Iterator[Any]]:
    with closing(start_request(engine, request, rehearsal=True)) as running:
        yield running.batches


@contextmanager
def generators_restored(*holders: Any) -> Iterator[None]:
    """The global ones, and those that a dataset or a transform has of its own."""
    owned = find([("", holder) for holder in holders], lambda x: issubclass(type(x), GENERATORS))
    with Snapshot(), states_restored(generator for _, generator in owned):
        yield


@contextmanager
def states_restored(generators: Iterable[Any]) -> Iterator[None]:
    with ExitStack() as stack:
        for generator in generators:
            if not isinstance(generator, random.SystemRandom):
                stack.callback(set_state, generator, state_of(generator))
        yield
