"""A place in a run: the `State` that `state_dict()` holds, and the `Progress` of a running pass.

Users store states, so version 1 must go on being read as it is.
"""

import copy
import pickle
import typing
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from typing import Any

from stoker.order.ranks import Steps

VERSION = 1
# A worker's number, and the pickled state of its copy of the dataset.
Report = tuple[int, bytes]
_SIGNED = "seed", "epoch", "next_epoch", "sampler_epoch"


@dataclass(frozen=True)
class State:
    """A place in a run."""

    # The length is None if the dataset has none. The fingerprint is compared unless it is None.
    dataset_length: int | None = None
    dataset_fingerprint: str | None = None
    seed: int | None = None
    # The pass under way, or else the coming one.
    epoch: int = 0
    # The epoch of the next pass that starts from its beginning.
    next_epoch: int = 0
    # This is None unless a pass is under way.
    pass_seed: int | None = None
    # What that pass has delivered: batches on each rank, and positions on all ranks together.
    batches: int = 0
    samples: int = 0
    # The kind of order, the batch size and the ranks with which those two were counted.
    order: str = ""
    batch_size: int | None = None
    world_size: int = 1
    # The user's sampler as it was when the pass began.
    sampler_epoch: int | None = None
    sampler_generators: list[str] = field(default_factory=list)
    sampler_states: list[Any] = field(default_factory=list)
    # Its states after the last delivered batch. This is empty if it had been read further.
    sampler_states_now: list[Any] = field(default_factory=list)
    # Where a Stream's readers are.
    cursor: list[int] = field(default_factory=list)

    # The fields from here on are left out while they have their defaults.
    _: KW_ONLY
    # The rank that saved it, unless stoker shards the order. Frameworks give rank 0's to all.
    rank: int = 0
    # Which fold or split it is. It is compared together with the fingerprint.
    selection: str | None = None
    # Without a seed: what the passes so far have drawn, eight hexadecimal digits each, and the
    # initial seed of the generator. A resumed script would draw the same again.
    draws: str = ""
    drawn_from: int | None = None
    # Once it has done so, this keeps the other global generators from repeating as well.
    salt: int = 0
    # Without a seed, on several ranks: by library, the seed of the sampler's or iterable's draws.
    global_seeds: list[int] = field(default_factory=list)
    # The dataset's own `state_dict()`, if it has one.
    dataset_states: list[Any] = field(default_factory=list)
    # Each worker's latest report as a dict or None, and the worker whose turn is next.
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
            if name not in saved or not _has_type(saved[name], kind, name in _SIGNED):
                found = f"is {saved[name]!r:.80}" if name in saved else "is missing"
                raise damaged_state_error(f"its {name!r} {found}")
        if 0 in (saved["world_size"], saved["batch_size"]):
            raise damaged_state_error("its 'world_size' or 'batch_size' is 0")
        if len(saved.get("global_seeds", ())) not in (0, 3):
            raise damaged_state_error("its 'global_seeds' are not three")
        return cls(**{name: copy.deepcopy(saved[name]) for name in kinds})

    def difference(self, length: int | None, fingerprint: str, selection: str | None) -> str:
        """Says how the dataset that it was saved with differs from this one, if it does."""
        if self.dataset_length != length:
            before, now = _describe_length(self.dataset_length), _describe_length(length)
            return f"that had {before}, and this has {now}"
        if self.dataset_fingerprint is None:
            return ""
        if self.dataset_fingerprint != fingerprint:
            return "the length agrees, but the class, the file names or the pixels do not"
        if None not in (self.selection, selection) and self.selection != selection:
            return "the length agrees, but it is another fold or split, or has other files"
        return ""

    def without_place(self) -> "State":
        """Returns what carries over to another dataset, which is the seed and the epoch."""
        kept = "seed", "epoch", "sampler_epoch", "rank", "draws", "drawn_from", "salt"
        return State(next_epoch=self.epoch, **{name: getattr(self, name) for name in kept})


def other_dataset_error(difference: str, has_same_length: bool) -> ValueError:
    way_out = ' If the samples are the same after all, set state["dataset_fingerprint"] to None.'
    message = (
        f"this state is from another dataset: {difference}. Load it into a loader of the same "
        "dataset, or call set_epoch() instead to go on with a whole epoch of this one."
    )
    return ValueError(message + way_out if has_same_length else message)


def _optional_fields() -> set[str]:
    return {own.name for own in fields(State) if own.kw_only}


def damaged_state_error(how: str) -> ValueError:
    return ValueError(
        f"the loader's state is damaged: {how}. Use an earlier checkpoint, or call set_epoch() "
        "instead to go on with a whole epoch."
    )


def _has_type(value: object, kind: Any, signed: bool = False) -> bool:
    if typing.get_origin(kind) is list:
        (inner,) = typing.get_args(kind)
        return isinstance(value, list) and (inner is Any or all(_has_type(v, inner) for v in value))
    if isinstance(value, bool) or not isinstance(value, kind):
        return False
    return signed or not isinstance(value, int) or value >= 0


def _describe_length(length: int | None) -> str:
    return "no length" if length is None else f"{length:,} samples"


@dataclass
class SamplerPosition:
    """The number of batches that an order has read from the user's sampler."""

    batches: int = 0


@dataclass
class Progress:
    """How far a pass has come since it began or was resumed. `Delivery` keeps it up to date."""

    start: State = field(default_factory=State)
    # The steps of the pass, if the order is the loader's own.
    steps: Steps | None = None
    # The position of the last batch that the loop got. One that raised is tried again on resuming.
    delivered: int = 0
    has_ended: bool = False
    # Where a Stream's readers were after that batch.
    cursor: list[int] = field(default_factory=list)
    # What each worker's copy of the dataset said of its state with its latest delivered batch.
    reports: dict[int, bytes] = field(default_factory=dict)
    next_reader: int = 0
    # How far the user's sampler has been read, which may be ahead of the loop.
    sampler_position: SamplerPosition = field(default_factory=SamplerPosition)
    _ask_reader: Callable[[], bytes | None] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"reports": self._all_reports(), "_ask_reader": None}

    @contextmanager
    def watch(self, ask_reader: Callable[[], bytes | None]) -> Iterator[None]:
        """An iterable that this process reads is asked for its report only when one is needed."""
        self._ask_reader = ask_reader
        try:
            yield
        finally:
            self.reports, self._ask_reader = self._all_reports(), None

    def _all_reports(self) -> dict[int, bytes]:
        report = None if self._ask_reader is None else self._ask_reader()
        return self.reports if report is None else {0: report}

    def latest_reports(self) -> list[Any]:
        known = dict(enumerate(self.start.reports))
        reports = self._all_reports()
        known.update((reader, pickle.loads(report)) for reader, report in reports.items())
        return [known.get(reader) for reader in range(max(known, default=-1) + 1)]

    def state(self) -> State:
        start, delivered = self.start, self.delivered
        if not delivered:
            return start
        if self.steps is not None:
            samples = self.steps.position(delivered)
        else:
            samples = start.samples + delivered * (start.batch_size or 1) * start.world_size
        batches = start.batches + delivered
        state = replace(start, reports=self.latest_reports(), next_reader=self.next_reader)
        return replace(
            state, batches=batches, samples=samples, cursor=self.cursor, sampler_states_now=[]
        )
