"""Finding random generators that a dataset owns, which per-sample seeding cannot reach."""

import random
from collections import deque
from types import ModuleType

import numpy as np
import torch

_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random, torch.Generator)
# Longer containers hold data, not transforms.
_LONGEST = 64
_MOST_OBJECTS = 20_000


def owned_generators(dataset: object) -> list[str]:
    """Attribute paths, such as `dataset.transform.rng`."""
    shared = (torch.default_generator, np.random.mtrand._rand, random.random.__self__)  # type: ignore[attr-defined]
    seen = {id(item) for item in (*shared, dataset)}
    queue: deque[tuple[str, object]] = deque([("dataset", dataset)])
    found = []
    while queue and len(seen) < _MOST_OBJECTS:
        path, item = queue.popleft()
        if issubclass(type(item), _GENERATORS):
            found.append(path)
            continue
        for suffix, member in _members(item):
            if id(member) not in seen:
                seen.add(id(member))
                queue.append((path + suffix, member))
    return found


def _members(item: object) -> list[tuple[str, object]]:
    kind = type(item)
    if issubclass(kind, type | ModuleType | torch.utils.data.DataLoader | torch.utils.data.Sampler):
        return []
    if kind in (list, tuple, dict):
        container: list[object] | dict[object, object] = item  # type: ignore[assignment]
        if len(container) > _LONGEST:
            return []
        pairs = container.items() if isinstance(container, dict) else enumerate(container)
        return [(f"[{key!r}]", value) for key, value in pairs if type(key) in (int, str)]
    try:
        # Not getattr: a proxy's __getattr__ is the user's code.
        attributes = object.__getattribute__(item, "__dict__")
    except AttributeError:
        return []
    return [(f".{name}", value) for name, value in attributes.items()]
