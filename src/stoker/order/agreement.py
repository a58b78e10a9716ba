"""Seeds for a sampler or an iterable, which agree across ranks just where torch's would.

Such code often shuffles and then takes its rank's share, which needs one order on all ranks. Other
such code draws a sample of its own on each rank. Under torch's loader, the way in which the script
has seeded each global generator decides which of the two happens, and so it does here.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import torch

from stoker.order import peers
from stoker.order.ranks import process_rank
from stoker.order.state import State
from stoker.rng.generators import Library, Snapshot, digest_of, reseed_library
from stoker.rng.seeds import apart

# How long to wait for the lower ranks, for a pass and for a mere look at one.
_PATIENCE_SECONDS, _PATIENCE_FOR_A_LOOK = 60.0, 10.0


class Key(NamedTuple):
    """Stands for the pass's seed and the rank where a seed is derived from those."""

    seed: int
    rank: int


@dataclass(frozen=True)
class GlobalKeys:
    # By library.
    keys: tuple[Key, ...]
    # The generators whose states the keys are made of. If one is drawn from, it must move on.
    advances: tuple[Library, ...] = ()

    @classmethod
    def of_lone_process(cls, pass_seed: int) -> "GlobalKeys":
        return cls((Key(pass_seed, 0),) * len(Library))

    def reseed(self, derive: Callable[[int, int], int]) -> None:
        for library, key in zip(Library, self.keys, strict=True):
            reseed_library(library, derive(*key))


@dataclass(frozen=True)
class Drawing:
    """The code that is going to draw."""

    # The same on every rank.
    name: str
    has_seed: bool
    # The loader's, and whether that is another than torch's global one.
    generator: torch.Generator
    has_own_generator: bool
    # Workers are seeded from the loader's generator, so the other global ones do not matter.
    is_in_workers: bool


@dataclass
class RankAgreement:
    """One loader's. It remembers what the other ranks said last."""

    is_a_look: bool = False
    _occasion: str = ""
    _lowest: list[int] = field(default_factory=list)
    _was_ever_answered: bool = False

    def keys(self, drawing: Drawing, state: State, is_new: bool) -> GlobalKeys:
        """For one of several ranks."""
        assert state.pass_seed is not None
        if is_new and not drawing.has_seed:
            keys = _from_own_generators(drawing, state)
            return GlobalKeys(keys.keys) if self.is_a_look else keys
        if drawing.has_seed or not state.global_seeds:
            ranks = self._lowest_alike(drawing, f"{state.pass_seed}" if drawing.has_seed else "")
            return GlobalKeys(tuple(Key(state.pass_seed, rank) for rank in ranks))
        # Frameworks give rank 0's state to all, also to the ranks that drew apart from it.
        ranks = self._lowest_alike(drawing, f"epoch {state.epoch}")
        is_own = state.rank == process_rank()[0]
        pairs = zip(state.global_seeds, ranks, strict=True)
        return GlobalKeys(tuple(Key(apart(seed, 0 if is_own else n), 0) for seed, n in pairs))

    def _lowest_alike(self, drawing: Drawing, occasion: str) -> list[int]:
        """By library, the lowest rank whose generator is in the same state as this one's."""
        rank, ranks = process_rank()
        if ranks == 1:
            return [0] * len(Library)
        occasion = f"{drawing.name}/{occasion}"
        if occasion != self._occasion:
            patience = _PATIENCE_FOR_A_LOOK if self.is_a_look else _PATIENCE_SECONDS
            # Ranks that have never answered do not run this loader.
            patience *= self._was_ever_answered or not self._lowest
            self._lowest, was_answered = peers.lowest_alike(
                f"{'look' if self.is_a_look else 'pass'}/{occasion}",
                _digests(drawing),
                patience,
                self._lowest or [rank] * len(Library),
            )
            self._occasion = occasion
            self._was_ever_answered |= was_answered
        return self._lowest


def _from_own_generators(drawing: Drawing, state: State) -> GlobalKeys:
    """Without `seed=` the keys can be made of the generators' states, and no rank need ask."""
    assert state.pass_seed is not None
    if drawing.is_in_workers:
        return GlobalKeys.of_lone_process(state.pass_seed)
    seeds = [apart(digest, state.salt) for digest in _digests(drawing)]
    advances = list(Library)
    if not drawing.has_own_generator:
        seeds[Library.TORCH] = state.pass_seed
        advances.remove(Library.TORCH)
    return GlobalKeys(tuple(Key(seed, 0) for seed in seeds), tuple(advances))


def _digests(drawing: Drawing) -> list[int]:
    if drawing.is_in_workers:
        return [digest_of(drawing.generator.get_state().numpy().tobytes())] * len(Library)
    return list(map(Snapshot().digest, Library))
