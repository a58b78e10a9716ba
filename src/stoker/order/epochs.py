"""Which epoch the next pass is, where it starts, and the state that says so."""

import weakref
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, Self

import torch
from torch.utils.data import DistributedSampler

from stoker.order import samplers
from stoker.order.agreement import GlobalKeys, RankAgreement, fetch_first_ranks_seed
from stoker.order.ordering import Ordering, Pass, Warn
from stoker.order.ranks import process_rank
from stoker.order.sampled import SampledOrder
from stoker.order.state import Progress, State
from stoker.rng import seeds
from stoker.rng.seeds import distinct_seed, drawn_pass_seed

_DIGITS = 8
_MOST_DRAWS = 2048


def take_draw(generator: torch.Generator) -> int:
    """Draws one number, as torch's loader does for each pass."""
    draw = torch.empty((), dtype=torch.int64, device=generator.device).random_(generator=generator)
    return int(draw)


@dataclass(frozen=True)
class DrawHistory:
    """The draws that have seeded the passes of a loader without `seed=`.

    A resumed script seeds torch as it did the first time, so unless it restores the generator, its
    passes would draw what the first epochs drew. A state therefore lists those draws.
    """

    draws: tuple[str, ...] = ()
    drawn_from: int | None = None
    salt: int = 0
    # The draws of a loaded state. One that came twice is left out: the script reseeds on purpose.
    _used: frozenset[str] = field(default_factory=frozenset)
    # Whether the loaded state lists the draws of a rank that is seeded differently.
    _is_foreign: bool = False

    @classmethod
    def of(cls, state: State, generator: torch.Generator) -> "DrawHistory":
        draws = [state.draws[at : at + _DIGITS] for at in range(0, len(state.draws), _DIGITS)]
        used = frozenset(draw for draw in draws if draws.count(draw) == 1)
        is_others = state.rank != process_rank()[0] and bool(draws)
        is_foreign = is_others and state.drawn_from != generator.initial_seed()
        return cls(tuple(draws), state.drawn_from, state.salt, used, is_foreign)

    def stamp(self, state: State) -> State:
        return replace(state, draws="".join(self.draws), drawn_from=self.drawn_from, salt=self.salt)

    def extend(
        self, draw: int, generator: torch.Generator, epoch: int
    ) -> tuple[int, "DrawHistory"]:
        """Returns the seed for a pass that has drawn `draw`, and the history with that draw."""
        is_replay = _abbreviate(draw) in self._used
        while _abbreviate(draw) in self._used:
            draw = take_draw(generator)
        salt = epoch if is_replay or self._is_foreign else self.salt
        draws = (*self.draws, _abbreviate(draw))[:_MOST_DRAWS]
        history = replace(self, draws=draws, drawn_from=generator.initial_seed(), salt=salt)
        return distinct_seed(drawn_pass_seed(draw), epoch * self._is_foreign), history


def _abbreviate(draw: int) -> str:
    return f"{draw:016x}"[-_DIGITS:]


class _RestoredEpoch(int):
    """A sampler's epoch after a load. It shows whether `set_epoch` then sets the same number."""


class _Pending(Protocol):
    """A pass that `iter()` has asked for, until its first batch is."""

    draw: int | None
    epoch: int | None

    def undo_early_start(self) -> None: ...


@dataclass
class Epochs:
    """Counts started passes, and follows a sampler whose epoch somebody else has set."""

    # Digests of the sampler's generators as they were when the loader was made.
    origins: list[str] = field(default_factory=list)
    # The pass that delivered a batch last.
    latest: Progress | None = None
    agreement: RankAgreement = field(default_factory=RankAgreement)
    # With shard=True and no seed, this is the seed of rank 0's generator.
    shared_seed: int | None = None
    _has_fetched_seed: bool = False
    _next_epoch: int = 0
    # The sampler's epoch as it was last seen. Another value means that somebody has set it.
    _sampler_epoch: int | None = None
    # The epoch that `set` gave the sampler last. Not every sampler shows its epoch.
    _epoch_given_to_sampler: int | None = None
    # A state that the next pass is to start from, and whether an epoch has been set since.
    _loaded: State | None = None
    _was_set: bool = False
    _history: DrawHistory = field(default_factory=DrawHistory)
    # What the copies of the dataset in persistent workers said at the end of the latest pass.
    _reports: list[Any] = field(default_factory=list)
    # The pass of the latest `iter()`, until it delivers.
    _pending: "weakref.ref[_Pending] | None" = None

    def __getstate__(self) -> dict[str, Any]:
        self.undo_early_start()
        return vars(self) | {"_pending": None}

    @property
    def has_loaded_state(self) -> bool:
        return self._loaded is not None

    @property
    def next_epoch(self) -> int:
        return self._next_epoch

    def copy(self) -> Self:
        return replace(self, _pending=None)

    def copy_for_dry_run(self) -> Self:
        return replace(self, _pending=None, agreement=replace(self.agreement, is_dry_run=True))

    def restore(self, earlier: "Epochs") -> None:
        vars(self).update(vars(earlier), _pending=self._pending)

    def set_pending(self, pending: _Pending) -> None:
        """Only the latest `iter()` may start early, so an earlier one's start is undone."""
        self.undo_early_start()
        self._pending = weakref.ref(pending)

    def clear_pending(self, pending: _Pending, is_starting: bool = True) -> None:
        """Call it when a pending pass starts for good, or is dropped.

        If an older one starts, it comes first, so the latest one's early start is undone.
        """
        if self._pending_pass() is pending:
            self._pending = None
        elif is_starting:
            self.undo_early_start()

    def undo_early_start(self) -> int | None:
        """Undoes the early start of a pending pass. Returns the draw that the pass keeps."""
        if (pending := self._pending_pass()) is None:
            return None
        pending.undo_early_start()
        return pending.draw

    def draw(self, ordering: Ordering) -> int | None:
        """Takes a draw for the next pass, unless that has a seed already."""
        self.undo_early_start()
        is_resumed = self._loaded is not None and self._loaded.pass_seed is not None
        has_seed = ordering.seed is not None or ordering.follows_first_rank or is_resumed
        return None if has_seed else take_draw(ordering.generator)

    def take_shared_seed(self, ordering: Ordering) -> None:
        """Ranks ask rank 0 once. A lone process follows each `torch.manual_seed`."""
        if not ordering.follows_first_rank:
            return
        own, is_alone = ordering.generator.initial_seed(), process_rank()[1] == 1
        if is_alone:
            self.shared_seed = own
        elif not self._has_fetched_seed:
            name = f"{type(ordering.dataset).__name__} in batches of {ordering.batch_size}"
            self.shared_seed, self._has_fetched_seed = fetch_first_ranks_seed(name, own), True

    def apply_shared_seed(self, ordering: Ordering) -> Ordering:
        """Returns the ordering with the seed that `take_shared_seed` found, if it needs that."""
        return replace(ordering, seed=self.shared_seed) if ordering.follows_first_rank else ordering

    def set(self, epoch: int, sampler: object) -> None:
        self.undo_early_start()
        self._set_epoch(epoch, sampler)

    def advance_to(self, epoch: int) -> None:
        """Sets the epoch for a framework, but never back.

        A framework's count may lag, because it restarts it or makes several passes an epoch.
        """
        pending = self._pending_pass()
        if pending is not None and pending.epoch is not None and epoch <= pending.epoch:
            return
        self.undo_early_start()
        if epoch >= self._next_epoch:
            self._next_epoch, self._was_set = int(epoch), True

    def rewind(self) -> None:
        """Makes a loaded pass start from its beginning."""
        if self._loaded is not None:
            self._loaded = replace(
                self._loaded, batches=0, samples=0, sampler_states_now=[], cursor=[], reports=[]
            )

    def loaded_state(self, ordering: Ordering) -> State | None:
        """Returns the loaded state, if the next pass is going to start from it."""
        loaded, requested = self._loaded, self._epoch_set(ordering.sampler)
        if loaded is None or requested is None:
            return loaded
        return loaded if requested == loaded.epoch and loaded.pass_seed is not None else None

    def state(self, ordering: Ordering) -> State:
        """Returns the place after the last delivered batch."""
        draw = self.undo_early_start()
        sampler, loaded, latest = ordering.sampler, self._loaded, self.latest
        if loaded is not None:
            # The sampler's generators and states are still in the loaded state.
            return self.loaded_state(ordering) or replace(
                self._state_between_passes(ordering),
                sampler_generators=loaded.sampler_generators,
                sampler_states=loaded.sampler_states,
            )
        if latest is None or latest.has_ended:
            between = self._state_between_passes(ordering)
            if draw is None or ordering.random_code is not None:
                return between
            # The generator has moved, so a run that restores it could not draw this pass again.
            generator = ordering.generator.clone_state()
            pass_seed, history = self._history.extend(draw, generator, between.epoch)
            between = replace(between, pass_seed=pass_seed, next_epoch=between.epoch + 1)
            return history.stamp(between)
        state = replace(latest.state(), next_epoch=self._next_epoch)
        if latest.sampler_position.batches == latest.delivered > 0:
            return replace(state, sampler_states_now=samplers.states_of(sampler))
        return state

    def load(self, state: State, ordering: Ordering) -> None:
        self.undo_early_start()
        sampler, seed = ordering.sampler, ordering.seed
        if state.pass_seed is not None and seed is not None and state.seed not in (None, seed):
            # This rank has a seed of its own.
            state = replace(state, pass_seed=seeds.pass_seed(seed, state.epoch))
        is_set_already = state.pass_seed is None and samplers.epoch_of(sampler) == state.epoch
        if state.sampler_epoch is not None:
            samplers.restore_epoch(sampler, _RestoredEpoch(state.sampler_epoch))
        self._next_epoch, self._sampler_epoch = state.epoch, samplers.epoch_of(sampler)
        self._loaded, self._was_set, self.latest = state, False, None
        self._history, self._reports = DrawHistory.of(state, ordering.generator), state.reports
        if is_set_already:
            self.set(state.epoch, sampler)

    def passes(self, ordering: Ordering, draw: int | None, warn: Warn) -> Iterator[Pass]:
        """Yields the pass to run. After a resumed one comes another, for when nothing was left.

        `draw` is from the loader's generator, if that has been asked already.
        """
        loaded, sampler = self._loaded, ordering.sampler
        if loaded is not None:
            requested = self._epoch_set(sampler)
            self._restore_sampler(loaded, sampler, warn)
            if loaded.pass_seed is not None and requested in (None, loaded.epoch):
                yield self._begin(ordering, loaded, self._keys(ordering, loaded, False), warn)
                if requested is not None:
                    return
            elif requested is not None:
                self._discard_loaded_state(loaded, requested, ordering, warn)
                self._set_epoch(requested, sampler)
        if not ordering.leaves_order_alone:
            self._warn_if_stuck(sampler, warn)
        state = self._state_between_passes(ordering)
        self._next_epoch, self._sampler_epoch = state.epoch + 1, samplers.epoch_of(sampler)
        if ordering.seed is not None:
            pass_seed = seeds.pass_seed(ordering.seed, state.epoch)
        else:
            draw = take_draw(ordering.generator) if draw is None else draw
            pass_seed, self._history = self._history.extend(draw, ordering.generator, state.epoch)
        # After the draw, because the sampler may share the loader's generator.
        generators = samplers.save_generators(sampler, self.origins)
        state = replace(state, pass_seed=pass_seed, sampler_generators=generators)
        state = self._history.stamp(state)
        yield self._begin(ordering, state, self._keys(ordering, state, True), warn)

    def _pending_pass(self) -> _Pending | None:
        return None if self._pending is None else self._pending()

    def _set_epoch(self, epoch: int, sampler: object) -> None:
        if samplers.tell_epoch(sampler, epoch):
            self._epoch_given_to_sampler = epoch
        self._next_epoch, self._sampler_epoch = epoch, samplers.epoch_of(sampler)
        self._reports, self.latest, self._was_set = self._reports_between_passes(), None, True

    def _keys(self, ordering: Ordering, state: State, is_new: bool) -> GlobalKeys:
        assert state.pass_seed is not None
        if (random_code := ordering.random_code) is not None:
            return self.agreement.keys(random_code, state, is_new)
        keys = GlobalKeys.of_lone_process(state.pass_seed)
        if ordering.leaves_order_alone and self.agreement.is_dry_run:
            return keys.for_dry_run(None if ordering.has_own_generator else ordering.generator)
        return replace(keys, seeds_this_process=not ordering.leaves_order_alone)

    def _begin(self, ordering: Ordering, state: State, keys: GlobalKeys, warn: Warn) -> Pass:
        if ordering.seed is None and ordering.random_code is not None:
            state = replace(state, global_seeds=[seeds.distinct_seed(*key) for key in keys.keys])
        begun = ordering.begin(state, keys, warn)
        self._loaded, self.latest = None, begun.progress
        return begun

    def _epoch_set(self, sampler: object) -> int | None:
        """Returns the epoch that was set since the last pass or load, here or on the sampler."""
        shown, known = samplers.epoch_of(sampler), self._sampler_epoch
        if shown is not None and (shown != known or type(shown) is not type(known)):
            return int(shown)
        return self._next_epoch if self._was_set else None

    def _state_between_passes(self, ordering: Ordering) -> State:
        sampler = ordering.sampler
        requested, shown = self._epoch_set(sampler), samplers.epoch_of(sampler)
        epoch = self._next_epoch if requested is None else requested
        state = State(
            epoch=epoch,
            next_epoch=epoch,
            sampler_epoch=self._epoch_given_to_sampler if shown is None else int(shown),
            sampler_generators=samplers.save_generators(sampler, self.origins),
            sampler_states=samplers.idle_states_of(sampler),
            reports=self._reports_between_passes() if ordering.keeps_workers else [],
        )
        return ordering.stamp(self._history.stamp(state))

    def _reports_between_passes(self) -> list[Any]:
        reports = self._reports if self.latest is None else self.latest.latest_reports()
        return [report and {"dataset": report["dataset"]} for report in reports]

    def _restore_sampler(self, loaded: State, sampler: object, warn: Warn) -> None:
        if loaded.sampler_epoch is not None:
            samplers.restore_epoch(sampler, loaded.sampler_epoch)
        if not samplers.load_generators(sampler, loaded.sampler_generators, self.origins):
            warn(
                "the sampler's generator was seeded differently from the one in the state, which "
                "may be another rank's, so it is not restored and the order differs from the saved "
                "run's. Save a state on each rank, or give the sampler no generator."
            )
        samplers.load_states(sampler, loaded.sampler_states)
        self._next_epoch, self._sampler_epoch = loaded.next_epoch, samplers.epoch_of(sampler)
        self._epoch_given_to_sampler, self._was_set = loaded.sampler_epoch, False

    def _warn_if_stuck(self, sampler: object, warn: Warn) -> None:
        before = self.latest
        if before is None or not before.has_ended:
            return
        for layer in samplers.layers(sampler):
            is_stock = getattr(type(layer), "__iter__", None) is DistributedSampler.__iter__
            if is_stock and layer.shuffle and layer.epoch == before.start.sampler_epoch:
                warn(
                    "the DistributedSampler gives the same order as in the last epoch, because "
                    "its epoch has not changed. Call loader.set_epoch(epoch) before each epoch, "
                    "or replace the sampler with shard=True."
                )

    def _discard_loaded_state(
        self, loaded: State, requested: int, ordering: Ordering, warn: Warn
    ) -> None:
        if requested < loaded.epoch and loaded.batches:
            warn(
                f"the loaded state is {loaded.batches:,} batches into epoch {loaded.epoch}, but "
                f"epoch {requested} has been set since, so that starts from its beginning. To "
                'resume, start the loop over epochs at state["epoch"].'
            )
        if loaded.pass_seed is not None and (loaded.sampler_generators or loaded.sampler_states):
            keys = self._keys(ordering, loaded, False)
            order = ordering.begin(loaded, keys, lambda _: None).order
            if isinstance(order, SampledOrder):
                order.fast_forward()
