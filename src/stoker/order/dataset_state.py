"""A dataset's or an iterator's own `state_dict` and `load_state_dict`, as torchdata calls them."""

import copy
import pickle
from collections.abc import Callable
from typing import Any

import torch

from stoker.order.packing import plain

# A worker sends its copy's state with every batch, which would slow loading if it were larger.
MOST_BYTES_IN_A_REPORT = 1 << 18


def is_stateful(item: object) -> bool:
    """A module has both methods too, but for its weights."""
    names = "state_dict", "load_state_dict"
    has_both = all(callable(getattr(type(item), name, None)) for name in names)
    return has_both and not isinstance(item, torch.nn.Module)


def is_hugging_face_stream(item: object) -> bool:
    kinds = ((kind.__module__, kind.__name__) for kind in type(item).__mro__)
    return ("datasets.iterable_dataset", "IterableDataset") in kinds


def lasting_states(dataset: object) -> list[Any]:
    """Its state, if that matters beyond a pass. A Hugging Face stream's is a place in one."""
    return [] if is_hugging_face_stream(dataset) else own_states(dataset)


def own_states(item: Any) -> list[Any]:
    """A copy of its state, or nothing: every pass asks, and some have none until they run."""
    try:
        return [pickle.loads(pickle.dumps(item.state_dict()))] if is_stateful(item) else []
    except Exception:
        return []


def load_own_states(item: Any, states: list[Any]) -> None:
    for state in states if is_stateful(item) else ():
        item.load_state_dict(copy.deepcopy(state))


def borrow(dataset: Any) -> tuple[Any, Callable[[], None]]:
    """A dataset to look into, and what to call afterwards so that this one has kept its state."""
    if not (states := lasting_states(dataset)):
        return dataset, lambda: None

    def put_back() -> None:
        # The copy is shallow.
        if plain(own_states(dataset)) != plain(states):
            load_own_states(dataset, states)

    return copy.copy(dataset), put_back
