"""Seeds for a sampler or an iterable, which agree across ranks just where torch's would.

Such code often shuffles and then takes its rank's share, which needs one order on all ranks. Other
such code draws a sample of its own on each rank. Under torch's loader, the way in which the script
has seeded each global generator decides which of the two happens, and so it does here.

Ranks talk through the process group's store instead of a collective. So a rank that runs a loader
alone, as rank 0 does for validation, hangs nobody.
"""

import os
import time
import weakref
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch.distributed import distributed_c10d

from stoker.order.ranks import has_process_group, process_rank
from stoker.order.state import State
from stoker.rng.generators import Library, RngSnapshot, digest_of, reseed_library
from stoker.rng.seeds import distinct_seed

# How long to wait for the lower ranks, in a real pass and in a dry run.
_WAIT_SECONDS, _WAIT_SECONDS_IN_A_DRY_RUN = 60.0, 10.0
# How long to wait for rank 0 to start its own pass. After that, the seed that it offered serves.
_WAIT_SECONDS_FOR_SEED = 5.0
_WAIT_SECONDS_FOR_OFFERED_SEED = 600.0
# The first pause between two looks at the store, and the longest.
_POLL_SECONDS = 0.002, 0.05

# For each process group, how often this rank has asked each question.
_asked: "weakref.WeakKeyDictionary[Any, Counter[str]]" = weakref.WeakKeyDictionary()


class SeedKey(NamedTuple):
    """The pass seed and the rank from which a seed is derived. Agreeing ranks share one."""

    seed: int
    rank: int


@dataclass(frozen=True)
class GlobalKeys:
    """How a pass seeds the global generators for a sampler or an iterable."""

    # There is one for each library.
    keys: tuple[SeedKey, ...]
    # The generators whose states the keys are made of. If one is drawn from, it must move on.
    advances: tuple[Library, ...] = ()
    # If False, code in the loop's process draws from the generators as they are, as under torch.
    seeds_this_process: bool = True
    # A dry run of such code starts from these states instead.
    copied: RngSnapshot | None = None

    @classmethod
    def of_lone_process(cls, pass_seed: int) -> "GlobalKeys":
        return cls((SeedKey(pass_seed, 0),) * len(Library))

    def for_dry_run(self, torchs_copy: torch.Generator | None) -> "GlobalKeys":
        """Copies the generators. `torchs_copy` stands in for torch's, and has given the draw."""
        with RngSnapshot():
            if torchs_copy is not None:
                torch.default_generator.set_state(torchs_copy.get_state())
            return GlobalKeys(self.keys, copied=RngSnapshot())

    def reseed(self, derive: Callable[[int, int], int]) -> None:
        if self.copied is not None:
            self.copied.restore()
            return
        for library, key in zip(Library, self.keys, strict=True):
            reseed_library(library, derive(*key))


@dataclass(frozen=True)
class RandomCode:
    """A sampler or an iterable dataset that may draw from the global generators."""

    # The name is the same on every rank.
    name: str
    has_seed: bool
    # The loader's generator, and whether that differs from torch's global one.
    generator: torch.Generator
    has_own_generator: bool
    # Workers are seeded from the loader's generator, so the other global ones do not matter.
    is_in_workers: bool


@dataclass
class RankAgreement:
    """Finds a loader's keys for each pass, and remembers what the other ranks said last."""

    is_dry_run: bool = False
    _question: str = ""
    _lowest: list[int] = field(default_factory=list)
    _was_ever_answered: bool = False

    def keys(self, code: RandomCode, state: State, is_new: bool) -> GlobalKeys:
        """Returns the keys for one of several ranks. `is_new` is False for a resumed pass."""
        assert state.pass_seed is not None
        if is_new and not code.has_seed:
            keys = _keys_from_generators(code, state)
            return GlobalKeys(keys.keys) if self.is_dry_run else keys
        if code.has_seed or not state.global_seeds:
            ranks = self._find_lowest_ranks(code, f"{state.pass_seed}" if code.has_seed else "")
            return GlobalKeys(tuple(SeedKey(state.pass_seed, rank) for rank in ranks))
        # Frameworks give rank 0's state to all, also to the ranks that drew apart from it.
        ranks = self._find_lowest_ranks(code, f"epoch {state.epoch}")
        is_own = state.rank == process_rank()[0]
        pairs = zip(state.global_seeds, ranks, strict=True)
        return GlobalKeys(
            tuple(SeedKey(distinct_seed(seed, 0 if is_own else n), 0) for seed, n in pairs)
        )

    def _find_lowest_ranks(self, code: RandomCode, question: str) -> list[int]:
        """Returns, by library, the lowest rank whose generator is in the same state as ours."""
        rank, ranks = process_rank()
        if ranks == 1:
            return [0] * len(Library)
        question = f"{code.name}/{question}"
        if question != self._question:
            seconds = _WAIT_SECONDS_IN_A_DRY_RUN if self.is_dry_run else _WAIT_SECONDS
            # Ranks that have never answered do not run this loader.
            seconds *= self._was_ever_answered or not self._lowest
            self._lowest, was_answered = find_lowest_equal_ranks(
                f"{'look' if self.is_dry_run else 'pass'}/{question}",
                _digests(code),
                seconds,
                self._lowest or [rank] * len(Library),
            )
            self._question = question
            self._was_ever_answered |= was_answered
        return self._lowest


def _keys_from_generators(code: RandomCode, state: State) -> GlobalKeys:
    """Without `seed=` the keys can be made of the generators' states, and no rank need ask."""
    assert state.pass_seed is not None
    if code.is_in_workers:
        return GlobalKeys.of_lone_process(state.pass_seed)
    seeds = [distinct_seed(digest, state.salt) for digest in _digests(code)]
    advances = list(Library)
    if not code.has_own_generator:
        seeds[Library.TORCH] = state.pass_seed
        advances.remove(Library.TORCH)
    return GlobalKeys(tuple(SeedKey(seed, 0) for seed in seeds), tuple(advances))


def _digests(code: RandomCode) -> list[int]:
    if code.is_in_workers:
        return [digest_of(code.generator.get_state().numpy().tobytes())] * len(Library)
    return list(map(RngSnapshot().digest, Library))


def offer_seed(seed: int) -> None:
    """Publishes rank 0's seed, for a rank that needs it before rank 0 starts a pass."""
    if has_process_group() and process_rank()[0] == 0:
        _store().set(_key("offered seed"), str(seed))


def fetch_first_ranks_seed(loader_name: str, own: int) -> int:
    """Returns rank 0's seed. Whichever rank asks first settles it, so all get the same."""
    store, key, offered = _store(), _numbered_key(f"seed/{loader_name}"), _key("offered seed")
    offer_seed(own)
    if process_rank()[0] and not _wait_for([key], _WAIT_SECONDS_FOR_SEED):
        if not _wait_for([offered], _WAIT_SECONDS_FOR_OFFERED_SEED):
            raise RuntimeError(
                "shard=True takes its seed from rank 0, which has made no such loader. Pass seed=, "
                "or make the loader on every rank."
            )
        own = int(store.get(offered))
    return int(store.compare_set(key, "", str(own)))


def find_lowest_equal_ranks(
    question: str, digests: Sequence[int], seconds: float, guesses: Sequence[int]
) -> tuple[list[int], bool]:
    """Returns the lowest rank that has each digest, and whether all lower ranks have answered.

    If they have not, `guesses` are taken. A rank that comes late then follows those, so ranks with
    equal digests always get the same answer.
    """
    store, key, rank = _store(), _numbered_key(question), process_rank()[0]
    store.set(f"{key}/{rank}", " ".join(map(str, digests)))
    lower = [f"{key}/{other}" for other in range(rank)]
    if has_answers := _wait_for(lower, seconds):
        answers = [list(map(int, store.get(other).split())) for other in lower] + [list(digests)]
        columns = zip(*answers, strict=True)
        guesses = [column.index(own) for column, own in zip(columns, digests, strict=True)]
    return [
        int(store.compare_set(f"{key}/{place}/{digest}", "", str(guess)))
        for place, (digest, guess) in enumerate(zip(digests, guesses, strict=True))
    ], has_answers


def _store() -> Any:
    return distributed_c10d._get_default_store()


def _key(name: str) -> str:
    """Keys differ between restarts, because torchrun keeps its store across them."""
    return f"stoker/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}/{name}"


def _numbered_key(name: str) -> str:
    counts = _asked.setdefault(torch.distributed.group.WORLD, Counter())
    counts[name] += 1
    return _key(f"{name}/{counts[name]}")


def _wait_for(keys: list[str], seconds: float) -> bool:
    """It polls, because the store's own `wait` logs an error when it gives up."""
    deadline, (pause, longest) = time.monotonic() + seconds, _POLL_SECONDS
    while keys and not _store().check(keys):
        if time.monotonic() >= deadline:
            return False
        time.sleep(pause)
        pause = min(2 * pause, longest)
    return True
