"""A loader's state as a whole: the place in the run, and the dataset that it belongs to."""

import sys
from collections.abc import Mapping
from dataclasses import replace
from types import FrameType
from typing import Any

from stoker.frontend.identity import identify_dataset, identify_selection
from stoker.order.epochs import Epochs
from stoker.order.ordering import Ordering, Warn
from stoker.order.ranks import process_rank
from stoker.order.state import Progress, State, other_dataset_error
from stoker.order.user_state import persistent_states

_LIGHTNING = "lightning.pytorch.", "pytorch_lightning."


class Checkpoints:
    """Adds the dataset's identity to a saved state, and compares it when one is loaded."""

    def __init__(self) -> None:
        # Working out the selection takes long for a large dataset, so it is done once a pass.
        self._selection: tuple[Progress | None, str] = None, ""

    def save(self, epochs: Epochs, ordering: Ordering, place: State | None = None) -> State:
        """Returns the whole state. `place` is where the loop is, if the pass was read further."""
        state, dataset = place or epochs.state(ordering), ordering.dataset
        length, fingerprint = identify_dataset(dataset)
        seed = epochs.apply_shared_seed(ordering).seed
        state = replace(state, seed=seed, dataset_length=length, dataset_fingerprint=fingerprint)
        if epochs.loaded_state(ordering) is not None:
            return state
        under_way = epochs.latest if state.batches else None
        if under_way is None or under_way is not self._selection[0]:
            self._selection = under_way, identify_selection(dataset, ordering.sampler)
        state = replace(
            state, selection=self._selection[1], dataset_states=persistent_states(dataset)
        )
        return replace(state, rank=0 if ordering.is_sharded else process_rank()[0])

    def read(self, state: Mapping[str, Any], ordering: Ordering, warn: Warn) -> State:
        """Returns the part of a saved state that holds for this loader."""
        saved, dataset = State.from_dict(state), ordering.dataset
        length, fingerprint = identify_dataset(dataset)
        is_own = ordering.is_sharded or saved.rank == process_rank()[0]
        # Each rank may have been given a part of its own.
        selection = (
            identify_selection(dataset, ordering.sampler) if is_own and saved.selection else None
        )
        if difference := saved.difference(length, fingerprint, selection):
            if not _is_called_by_lightning():
                raise other_dataset_error(difference, length == saved.dataset_length)
            # A Trainer's user has no way to leave out the loader's part of a checkpoint.
            warn(
                f"the checkpoint is from another dataset: {difference}. Training goes on, with "
                f"epoch {saved.epoch} of this one from its beginning."
            )
            return saved.without_place()
        if ordering.is_iterable and not is_own and (saved.dataset_states or saved.reports):
            warn(
                f"the dataset's own state is rank {saved.rank}'s, so this rank reads the epoch "
                "again up to the saved batch instead. To use it, save a state on each rank."
            )
            return replace(saved, dataset_states=[], reports=[], next_reader=0)
        return saved


def _is_called_by_lightning() -> bool:
    """Only `load_state_dict` methods may lie in between, so a user's hook does not count."""
    frame: FrameType | None = sys._getframe(2)
    while frame is not None and frame.f_code.co_name == "load_state_dict":
        frame = frame.f_back
    return frame is not None and frame.f_globals.get("__name__", "").startswith(_LIGHTNING)
