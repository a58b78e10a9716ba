"""What `state_dict()` holds. Users store this, so version 1 must go on being read as it is."""

import copy
import typing
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, fields
from typing import Any

VERSION = 1
_SIGNED = "seed", "epoch", "next_epoch", "sampler_epoch"


@dataclass(frozen=True)
class State:
    """A place in a run."""

    # None where the dataset has no length. The fingerprint is compared unless it is None.
    dataset_length: int | None = None
    dataset_fingerprint: str | None = None
    seed: int | None = None
    # The pass under way, or else the coming one.
    epoch: int = 0
    # The epoch of the next pass that starts from its beginning.
    next_epoch: int = 0
    # None unless a pass is under way.
    pass_seed: int | None = None
    # What that pass has delivered: batches on each rank, and positions on all ranks together.
    batches: int = 0
    samples: int = 0
    # What those two numbers refer to.
    order: str = ""
    batch_size: int | None = None
    world_size: int = 1
    # A sampler of the user's, as it was when the pass began.
    sampler_epoch: int | None = None
    sampler_generators: list[str] = field(default_factory=list)
    sampler_states: list[Any] = field(default_factory=list)
    # The same `state_dict()`s after the last delivered batch; empty if the sampler was further on.
    sampler_states_now: list[Any] = field(default_factory=list)
    # Where a Stream's readers are.
    cursor: list[int] = field(default_factory=list)

    # The fields from here on are left out while they have their defaults.
    _: KW_ONLY
    # The one that saved it, unless stoker shards the order. Frameworks give rank 0's state to all.
    rank: int = 0
    # Which fold or split it is. It is compared together with the fingerprint.
    selection: str | None = None
    # Without a seed: what the passes so far have drawn, eight hexadecimal digits each, and the
    # initial seed of the generator. A resumed script would draw the same again.
    draws: str = ""
    drawn_from: int | None = None
    # Not 0 once that has happened: what then keeps the other global generators from repeating.
    salt: int = 0
    # Without a seed, on several ranks: by library, the seed of the sampler's or iterable's draws.
    global_seeds: list[int] = field(default_factory=list)
    # The dataset's own `state_dict()`, if it has one.
    dataset_states: list[Any] = field(default_factory=list)
    # By worker, its copy's latest `Report` as a dict, or None; and the worker whose turn is next.
    reports: list[Any] = field(default_factory=list)
    next_reader: int = 0

    def as_dict(self) -> dict[str, Any]:
        defaults, optional = vars(State()), _optional_fields()
        own = {n: v for n, v in vars(self).items() if n not in optional or v != defaults[n]}
        return {"version": VERSION} | copy.deepcopy(own)

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> "State":
        version = saved.get("version")
        if type(version) is not int or version < 1:
            raise ValueError(
                "this is not the state of a stoker.DataLoader: it has no version, and its keys "
                f"are {list(saved)[:8]}. Pass what the loader's state_dict() returned."
            )
        if version > VERSION:
            raise ValueError(
                f"this state has format version {version}, but the installed stoker reads only "
                f"up to version {VERSION}. Upgrade stoker."
            )
        hints, absent = typing.get_type_hints(cls), _optional_fields() - saved.keys()
        kinds = {own.name: hints[own.name] for own in fields(cls) if own.name not in absent}
        for name, kind in kinds.items():
            if name not in saved or not _fits(saved[name], kind, name in _SIGNED):
                found = f"is {saved[name]!r:.80}" if name in saved else "is missing"
                raise damaged(f"its {name!r} {found}")
        if 0 in (saved["world_size"], saved["batch_size"]):
            raise damaged("its 'world_size' or 'batch_size' is 0")
        if len(saved.get("global_seeds", ())) not in (0, 3):
            raise damaged("its 'global_seeds' are not three")
        return cls(**{name: copy.deepcopy(saved[name]) for name in kinds})

    def difference(self, length: int | None, fingerprint: str, selection: str | None) -> str:
        """How the dataset that it was saved with differs from this one, if it does."""
        if self.dataset_length != length:
            return f"that had {_size(self.dataset_length)}, and this has {_size(length)}"
        if self.dataset_fingerprint is None:
            return ""
        if self.dataset_fingerprint != fingerprint:
            return "the length agrees, but the class, the file names or the pixels do not"
        if None not in (self.selection, selection) and self.selection != selection:
            return "the length agrees, but it is another fold or split, or has other files"
        return ""

    def without_place(self) -> "State":
        """For another dataset: only the seed and the epoch carry over."""
        kept = "seed", "epoch", "sampler_epoch", "rank", "draws", "drawn_from", "salt"
        return State(next_epoch=self.epoch, **{name: getattr(self, name) for name in kept})


def from_another_dataset(difference: str, has_same_length: bool) -> ValueError:
    way_out = ' If the samples are the same after all, set state["dataset_fingerprint"] to None.'
    return ValueError(
        f"this state is from another dataset: {difference}. Load it into a loader of the same "
        "dataset, or call set_epoch() instead to go on with a whole epoch of this one."
        + way_out
        * has_same_length
    )


def _optional_fields() -> set[str]:
    return {own.name for own in fields(State) if own.kw_only}


def damaged(how: str) -> ValueError:
    return ValueError(
        f"the loader's state is damaged: {how}. Use an earlier checkpoint, or call set_epoch() "
        "instead to go on with a whole epoch."
    )


def _fits(value: object, kind: Any, signed: bool = False) -> bool:
    if typing.get_origin(kind) is list:
        (inner,) = typing.get_args(kind)
        return isinstance(value, list) and (inner is Any or all(_fits(v, inner) for v in value))
    if isinstance(value, bool) or not isinstance(value, kind):
        return False
    return signed or not isinstance(value, int) or value >= 0


def _size(length: int | None) -> str:
    return "no length" if length is None else f"{length:,} samples"
