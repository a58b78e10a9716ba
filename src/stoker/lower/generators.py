"""Finds the random generators that the user's code owns, and gives each the number of a stream.

A number comes from the path to the generator, so it is the same in every run and every worker.
"""

import pickle
import zlib
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any

from torch.utils.data import IterableDataset

from stoker.lower.nesting import locate
from stoker.lower.program import Branch, Program
from stoker.lower.walk import Found, find, find_through_code
from stoker.rng import owned, unseeded
from stoker.rng.owned import Owned


@dataclass
class OwnedGenerators:
    """Those of all the code that a loader runs. One that is shared has one number."""

    program: Program
    collate_fn: object
    batch_transform: object = None
    of_collate: Owned = ()
    # By branch, for those that have any.
    _branches: dict[int, Owned] = field(default_factory=dict)
    _all: Owned = ()

    def search(self) -> "OwnedGenerators":
        """From then on `stoker.seeded` seeds them too."""
        numbering = _Numbering()
        for number, branch in enumerate(self.program.branches):
            if _runs_unknown_code(branch):
                # Paths start at the innermost dataset, so that a Subset changes no seed.
                generators = numbering.find_in(branch.dataset, "")
                # Copies of an iterable's own generator agree, which it may need to shard itself.
                if generators and not isinstance(branch.dataset, IterableDataset):
                    self._branches[number] = generators
                    owned.register(branch.dataset, generators)
        self._all = [pair for generators in self._branches.values() for pair in generators]
        self.of_collate = numbering.find_in(self.collate_fn, "collate_fn")
        owned.register(self.collate_fn, self.of_collate)
        owned.register(self.batch_transform, numbering.find_in(self.batch_transform, "batch"))
        return self

    def of_sample(self, index: Any) -> Owned:
        """All of them if the index is None, or no number."""
        if len(self._branches) > 1:
            for branch, _, _ in locate(self.program.root, [index]):
                return self._branches.get(branch, ())
        return self._all


def paths_of_generators(dataset: object) -> list[str]:
    """Of those that its attributes hold, outside Albumentations."""
    return [path for path, item in find([("dataset", dataset)], _draws) if owned.is_seedable(item)]


class _Numbering:
    def __init__(self) -> None:
        # By state, so that generators that start alike stay alike.
        self._numbers: dict[Hashable, int] = {}

    def find_in(self, owner: object, name: str) -> Owned:
        found = list(find_through_code([(name, owner)], _draws))
        if pipelines := [item for _, item in found if _is_albumentations(item)]:
            _number_pipelines(find([(name, owner)], _is_albumentations), pipelines)
        return [(item, self._number(path, item)) for path, item in found if owned.is_seedable(item)]

    def _number(self, path: str, generator: Any) -> int:
        state = pickle.dumps(owned.state_of(generator))
        return self._numbers.setdefault(state, _number_of(path))


def _number_pipelines(held: Iterator[Found], pipelines: list[Any]) -> None:
    """One that starts like another gets no number: `unseeded` keeps the steps of such two alike."""
    starts = list(map(_start_of, pipelines))
    for path, pipeline in held:
        has_twin = starts.count(_start_of(pipeline)) > 1
        for step in _steps_of(pipeline):
            if has_twin:
                unseeded.step_numbers.pop(step, None)
            else:
                unseeded.step_numbers[step] = _number_of(path)


def _start_of(pipeline: Any) -> Any:
    seed, generator = map(vars(pipeline).get, ("seed", "py_random"))
    return repr(seed) if seed is not None else generator.getstate() if generator else id(pipeline)


def _steps_of(pipeline: Any) -> Iterator[Any]:
    yield pipeline
    for step in filter(_is_albumentations, vars(pipeline).get("transforms", ())):
        yield from _steps_of(step)


def _number_of(path: str) -> int:
    return zlib.crc32(path.encode(errors="backslashreplace"))


def _runs_unknown_code(branch: Branch) -> bool:
    is_all_known = branch.off_python == len(branch.steps) and branch.target_transform is None
    return bool(branch.obstacle) or not is_all_known


def _draws(item: object) -> bool:
    return issubclass(type(item), owned.GENERATORS) or _is_albumentations(item)


def _is_albumentations(item: object) -> bool:
    kinds = type(item).__mro__
    is_theirs = any(str(kind.__module__).startswith("albumentations.") for kind in kinds)
    return is_theirs and hasattr(type(item), "set_random_state")
