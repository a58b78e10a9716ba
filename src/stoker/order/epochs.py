"""Which epoch the next pass is, where it starts, and the state that says so."""

import weakref
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, Self

from torch.utils.data import DistributedSampler

from stoker.order import peers, samplers
from stoker.order.agreement import GlobalKeys, RankAgreement
from stoker.order.choice import Ordering, Pass, Warn
from stoker.order.history import DrawHistory, take_draw
from stoker.order.progress import Progress
from stoker.order.ranks import process_rank
from stoker.order.sampled import SampledOrder
from stoker.order.state import State
from stoker.rng import seeds


class _Restored(int):
    """A sampler's epoch after a load. It shows whether `set_epoch` then sets the same number."""


class _Pending(Protocol):
    draw: int | None
    epoch: int | None

    def take_back(self) -> None: ...


@dataclass
class Epochs:
    """Counts started passes, and follows a sampler whose epoch somebody else has set."""

    # Of the sampler's generators, as they were when the loader was made.
    origins: list[str] = field(default_factory=list)
    # The pass that delivered a batch last.
    latest: Progress | None = None
    agreement: RankAgreement = field(default_factory=RankAgreement)
    # With shard=True and no seed, the one that rank 0's generator has given.
    shared_seed: int | None = None
    _has_asked: bool = False
    _next_epoch: int = 0
    _sampler_epoch: int | None = None
    # What `set` told the sampler last, for one that does not show its epoch.
    _told: int | None = None
    # A state that the next pass is to start from, and whether an epoch has been set since.
    _loaded: State | None = None
    _was_set: bool = False
    _history: DrawHistory = field(default_factory=DrawHistory)
    # What the copies of the dataset in persistent workers said at the end of the latest pass.
    _reports: list[Any] = field(default_factory=list)
    # The pass of the latest `iter()`, until it delivers.
    _pending: "weakref.ref[_Pending] | None" = None

    def __getstate__(self) -> dict[str, Any]:
        self.settle()
        return vars(self) | {"_pending": None}

    @property
    def has_loaded_state(self) -> bool:
        return self._loaded is not None

    def copy(self) -> Self:
        return replace(self, _pending=None)

    def roll_back(self, earlier: "Epochs") -> None:
        vars(self).update(vars(earlier), _pending=self._pending)

    def hold(self, pending: _Pending) -> None:
        self.settle()
        self._pending = weakref.ref(pending)

    def release(self, pending: _Pending, is_starting: bool = True) -> None:
        if self._pending_pass() is pending:
            self._pending = None
        elif is_starting:
            self.settle()

    def settle(self) -> int | None:
        """Takes back a pass that has started early. Returns the draw that it keeps."""
        if (pending := self._pending_pass()) is None:
            return None
        pending.take_back()
        return pending.draw

    def draw(self, ordering: Ordering) -> int | None:
        """For the next pass, unless that has a seed already."""
        self.settle()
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
        elif not self._has_asked:
            name = f"{type(ordering.dataset).__name__} in batches of {ordering.batch_size}"
            self.shared_seed, self._has_asked = peers.first_ranks_seed(name, own), True

    def seeded(self, ordering: Ordering) -> Ordering:
        """With the seed that `take_shared_seed` has found, if it needs that."""
        return replace(ordering, seed=self.shared_seed) if ordering.follows_first_rank else ordering

    def set(self, epoch: int, sampler: object) -> None:
        self.settle()
        self._tell(epoch, sampler)

    def advance_to(self, epoch: int) -> None:
        """For frameworks, whose count may lag: they restart it, or make several passes an epoch."""
        pending = self._pending_pass()
        if pending is not None and pending.epoch is not None and epoch <= pending.epoch:
            return
        self.settle()
        if epoch >= self._next_epoch:
            self._next_epoch, self._was_set = int(epoch), True

    def rewind(self) -> None:
        """Makes a loaded pass start from its beginning."""
        if self._loaded is not None:
            self._loaded = replace(
                self._loaded, batches=0, samples=0, sampler_states_now=[], cursor=[], reports=[]
            )

    def loaded_state(self, ordering: Ordering) -> State | None:
        """The loaded state, if the next pass is going to start from it."""
        loaded, told = self._loaded, self._epoch_told(ordering.sampler)
        if loaded is None or told is None:
            return loaded
        return loaded if told == loaded.epoch and loaded.pass_seed is not None else None

    def state(self, ordering: Ordering) -> State:
        draw = self.settle()
        sampler, loaded, latest = ordering.sampler, self._loaded, self.latest
        if loaded is not None:
            # The sampler's generators and states are still in the loaded state.
            return self.loaded_state(ordering) or replace(
                self._between_passes(ordering),
                sampler_generators=loaded.sampler_generators,
                sampler_states=loaded.sampler_states,
            )
        if latest is None or latest.has_ended:
            between = self._between_passes(ordering)
            if draw is None or ordering.drawing is not None:
                return between
            # The generator has moved, so a run that restores it could not draw this pass again.
            generator = ordering.generator.clone_state()
            pass_seed, history = self._history.extended(draw, generator, between.epoch)
            between = replace(between, pass_seed=pass_seed, next_epoch=between.epoch + 1)
            return history.stamped(between)
        state = replace(latest.state(), next_epoch=self._next_epoch)
        if latest.drawn == latest.delivered > 0:
            return replace(state, sampler_states_now=samplers.states_of(sampler))
        return state

    def load(self, state: State, ordering: Ordering) -> None:
        self.settle()
        sampler, seed = ordering.sampler, ordering.seed
        if state.pass_seed is not None and seed is not None and state.seed not in (None, seed):
            # This rank has a seed of its own.
            state = replace(state, pass_seed=seeds.pass_seed(seed, state.epoch))
        is_set_already = state.pass_seed is None and samplers.epoch_of(sampler) == state.epoch
        if state.sampler_epoch is not None:
            samplers.restore_epoch(sampler, _Restored(state.sampler_epoch))
        self._next_epoch, self._sampler_epoch = state.epoch, samplers.epoch_of(sampler)
        self._loaded, self._was_set, self.latest = state, False, None
        self._history, self._reports = DrawHistory.of(state, ordering.generator), state.reports
        if is_set_already:
            self.set(state.epoch, sampler)

    def passes(self, ordering: Ordering, draw: int | None, warn: Warn) -> Iterator[Pass]:
        """The pass to run, and after a resumed one, the pass to run if nothing was left of it.

        `draw` is from the loader's generator, if that has been asked already.
        """
        loaded, sampler = self._loaded, ordering.sampler
        if loaded is not None:
            told = self._epoch_told(sampler)
            self._restore(loaded, sampler, warn)
            if loaded.pass_seed is not None and told in (None, loaded.epoch):
                yield self._begin(ordering, loaded, self._keys(ordering, loaded, False), warn)
                if told is not None:
                    return
            elif told is not None:
                self._abandon(loaded, told, ordering, warn)
                self._tell(told, sampler)
        self._warn_if_stuck(sampler, warn)
        state = self._between_passes(ordering)
        self._next_epoch, self._sampler_epoch = state.epoch + 1, samplers.epoch_of(sampler)
        if ordering.seed is not None:
            pass_seed = seeds.pass_seed(ordering.seed, state.epoch)
        else:
            draw = take_draw(ordering.generator) if draw is None else draw
            pass_seed, self._history = self._history.extended(draw, ordering.generator, state.epoch)
        # After the draw, because the sampler may share the loader's generator.
        generators = samplers.save_generators(sampler, self.origins)
        state = replace(state, pass_seed=pass_seed, sampler_generators=generators)
        state = self._history.stamped(state)
        yield self._begin(ordering, state, self._keys(ordering, state, True), warn)

    def _pending_pass(self) -> _Pending | None:
        return None if self._pending is None else self._pending()

    def _tell(self, epoch: int, sampler: object) -> None:
        if samplers.tell_epoch(sampler, epoch):
            self._told = epoch
        self._next_epoch, self._sampler_epoch = epoch, samplers.epoch_of(sampler)
        self._reports, self.latest, self._was_set = self._idle_reports(), None, True

    def _keys(self, ordering: Ordering, state: State, is_new: bool) -> GlobalKeys:
        assert state.pass_seed is not None
        if (drawing := ordering.drawing) is None:
            return GlobalKeys.of_lone_process(state.pass_seed)
        return self.agreement.keys(drawing, state, is_new)

    def _begin(self, ordering: Ordering, state: State, keys: GlobalKeys, warn: Warn) -> Pass:
        if ordering.seed is None and ordering.drawing is not None:
            state = replace(state, global_seeds=[seeds.apart(*key) for key in keys.keys])
        begun = ordering.begin(state, keys, warn)
        self._loaded, self.latest = None, begun.progress
        return begun

    def _epoch_told(self, sampler: object) -> int | None:
        """The epoch that was set since the last pass or load, here or on the sampler."""
        shown, known = samplers.epoch_of(sampler), self._sampler_epoch
        if shown is not None and (shown != known or type(shown) is not type(known)):
            return int(shown)
        return self._next_epoch if self._was_set else None

    def _between_passes(self, ordering: Ordering) -> State:
        sampler = ordering.sampler
        told, shown = self._epoch_told(sampler), samplers.epoch_of(sampler)
        epoch = self._next_epoch if told is None else told
        state = State(
            epoch=epoch,
            next_epoch=epoch,
            sampler_epoch=self._told if shown is None else int(shown),
            sampler_generators=samplers.save_generators(sampler, self.origins),
            sampler_states=samplers.idle_states_of(sampler),
            reports=self._idle_reports() if ordering.keeps_workers else [],
        )
        return ordering.stamped(self._history.stamped(state))

    def _idle_reports(self) -> list[Any]:
        reports = self._reports if self.latest is None else self.latest.latest_reports()
        return [report and {"dataset": report["dataset"]} for report in reports]

    def _restore(self, loaded: State, sampler: object, warn: Warn) -> None:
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
        self._told, self._was_set = loaded.sampler_epoch, False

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

    def _abandon(self, loaded: State, told: int, ordering: Ordering, warn: Warn) -> None:
        if told < loaded.epoch and loaded.batches:
            warn(
                f"the loaded state is {loaded.batches:,} batches into epoch {loaded.epoch}, but "
                f"epoch {told} has been set since, so that starts from its beginning. To resume, "
                'start the loop over epochs at state["epoch"].'
            )
        if loaded.pass_seed is not None and (loaded.sampler_generators or loaded.sampler_states):
            keys = self._keys(ordering, loaded, False)
            order = ordering.begin(loaded, keys, lambda _: None).order
            if isinstance(order, SampledOrder):
                order.wind()
