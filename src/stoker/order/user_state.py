"""Saving and restoring the state of the user's objects: generators, datasets and iterators.

A dataset's or an iterator's state is what its own `state_dict` gives, as in torchdata.
"""

import copy
import json
import pickle
import random
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

GENERATORS = (torch.Generator, random.Random, np.random.Generator, np.random.RandomState)


def pack_generator(generator: Any) -> bytes:
    """Returns its state as JSON. Saved states hold this, so the format is frozen."""
    if isinstance(generator, torch.Generator):
        state: Any = generator.get_state().numpy().tobytes().hex()
    elif isinstance(generator, random.Random):
        state = generator.getstate()
    elif isinstance(generator, np.random.Generator):
        state = generator.bit_generator.state
    else:
        state = generator.get_state(legacy=False)
    return json.dumps(to_plain(state)).encode()


def unpack_generator(generator: Any, packed: bytes) -> None:
    state = json.loads(packed)
    if isinstance(generator, torch.Generator):
        generator.set_state(torch.frombuffer(bytearray.fromhex(state), dtype=torch.uint8))
    elif isinstance(generator, random.Random):
        generator.setstate((state[0], tuple(state[1]), state[2]))
    elif isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    else:
        generator.set_state(state)


def to_plain(value: Any) -> Any:
    """Returns the value as it would come back from JSON."""
    if isinstance(value, Mapping):
        return {str(key): to_plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(to_plain, value))
    return value.tolist() if isinstance(value, torch.Tensor | np.ndarray | np.generic) else value


def is_stateful(item: object) -> bool:
    """A module has both methods too, but for its weights."""
    names = "state_dict", "load_state_dict"
    has_both = all(callable(getattr(type(item), name, None)) for name in names)
    return has_both and not isinstance(item, torch.nn.Module)


def is_hugging_face_stream(item: object) -> bool:
    kinds = ((kind.__module__, kind.__name__) for kind in type(item).__mro__)
    return ("datasets.iterable_dataset", "IterableDataset") in kinds


def persistent_states(dataset: object) -> list[Any]:
    """Returns its state if that outlasts a pass. A Hugging Face stream's is a place in one."""
    return [] if is_hugging_face_stream(dataset) else own_states(dataset)


def own_states(item: Any) -> list[Any]:
    """Returns a copy of its state, or nothing. Some objects have none until they have run."""
    try:
        return [pickle.loads(pickle.dumps(item.state_dict()))] if is_stateful(item) else []
    except Exception:
        return []


def load_own_states(item: Any, states: list[Any]) -> None:
    for state in states if is_stateful(item) else ():
        item.load_state_dict(copy.deepcopy(state))


def borrow(dataset: Any) -> tuple[Any, Callable[[], None]]:
    """Returns a dataset for a dry run, and a function that restores the original's state."""
    if not (states := persistent_states(dataset)):
        return dataset, lambda: None

    def restore_state() -> None:
        # The copy is shallow, so reading it may have changed the original.
        if to_plain(own_states(dataset)) != to_plain(states):
            load_own_states(dataset, states)

    return copy.copy(dataset), restore_state
