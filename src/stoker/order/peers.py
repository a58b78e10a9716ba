"""What ranks tell each other about their seeds.

They use the process group's store instead of a collective, so a rank that runs a loader alone,
as rank 0 does for validation, hangs nobody.
"""

import os
import time
import weakref
from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch
from torch.distributed import distributed_c10d

from stoker.order.ranks import has_process_group, process_rank

_POLL_SECONDS = 0.002, 0.05
# For rank 0 to start its own pass. After that, the seed that it had when it made a loader serves.
_PATIENCE_FOR_SEED = 5.0
_PATIENCE_FOR_ANY_SEED = 600.0

# For each process group, how often this rank has asked each question.
_asked: "weakref.WeakKeyDictionary[Any, Counter[str]]" = weakref.WeakKeyDictionary()


def offer_seed(seed: int) -> None:
    """Rank 0's, for a rank that needs it before rank 0 does."""
    if has_process_group() and process_rank()[0] == 0:
        _store().set(_key("offered seed"), str(seed))


def first_ranks_seed(loader_name: str, own: int) -> int:
    """Whichever rank asks first settles the answer, so all get the same."""
    store, key, offered = _store(), _numbered_key(f"seed/{loader_name}"), _key("offered seed")
    offer_seed(own)
    if process_rank()[0] and not _wait_for([key], _PATIENCE_FOR_SEED):
        if not _wait_for([offered], _PATIENCE_FOR_ANY_SEED):
            raise RuntimeError(
                "shard=True takes its seed from rank 0, which has made no such loader. Pass seed=, "
                "or make the loader on every rank."
            )
        own = int(store.get(offered))
    return int(store.compare_set(key, "", str(own)))


def lowest_alike(
    occasion: str, digests: Sequence[int], patience: float, guesses: Sequence[int]
) -> tuple[list[int], bool]:
    """For each digest the lowest rank that has it too, and whether all lower ranks have answered.

    If they have not, `guesses` are taken. A rank that comes late then follows those, so ranks with
    equal digests always get the same answer.
    """
    store, key, rank = _store(), _numbered_key(occasion), process_rank()[0]
    store.set(f"{key}/{rank}", " ".join(map(str, digests)))
    lower = [f"{key}/{other}" for other in range(rank)]
    if has_answers := _wait_for(lower, patience):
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
    """torchrun keeps its store when it restarts the ranks."""
    return f"stoker/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}/{name}"


def _numbered_key(name: str) -> str:
    counts = _asked.setdefault(torch.distributed.group.WORLD, Counter())
    counts[name] += 1
    return _key(f"{name}/{counts[name]}")


def _wait_for(keys: list[str], patience: float) -> bool:
    """It polls, because the store's own `wait` logs an error when it gives up."""
    deadline, (pause, longest) = time.monotonic() + patience, _POLL_SECONDS
    while keys and not _store().check(keys):
        if time.monotonic() >= deadline:
            return False
        time.sleep(pause)
        pause = min(2 * pause, longest)
    return True
