"""Finds the random generators that the user's code owns, and gives each the number of a stream.

A number comes from the path to the generator, so it is the same in every run and every worker.
"""

import pickle
import zlib
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any

from torch.utils.data import IterableDataset

from stoker.frontend.nesting import locate
from stoker.frontend.pipeline import LeafDataset, Pipeline
from stoker.frontend.walk import PathAndObject, find, find_through_code
from stoker.rng import owned, unseeded
from stoker.rng.owned import Owned, is_albumentations


@dataclass
class OwnedGenerators:
    """The generators of all the code that a loader runs. One that is shared has one number."""

    pipeline: Pipeline
    collate_fn: object
    batch_transform: object = None
    of_collate: Owned = ()
    # These are seeded once, for an iterable's whole pass.
    of_iterable: Owned = ()
    # Leaf datasets that have no generators are left out.
    _by_leaf: dict[int, Owned] = field(default_factory=dict)
    _all: Owned = ()

    def search(self) -> "OwnedGenerators":
        """Finds the generators. From then on, `stoker.seeded` seeds them too."""
        numbering = _Numbering()
        for number, leaf in enumerate(self.pipeline.leaves):
            if _runs_unknown_code(leaf):
                # Paths start at the innermost dataset, so that a Subset changes no seed.
                generators = numbering.find_in(leaf.dataset, "")
                # An iterable's own generators are not seeded, because it may shard itself by
                # relying on their copies in the workers to agree.
                if isinstance(leaf.dataset, IterableDataset):
                    self.of_iterable = [own for own in generators if is_albumentations(own[0])]
                elif generators:
                    self._by_leaf[number] = generators
                    owned.register(leaf.dataset, generators)
        self._all = [pair for generators in self._by_leaf.values() for pair in generators]
        self.of_collate = numbering.find_in(self.collate_fn, "collate_fn")
        owned.register(self.collate_fn, self.of_collate)
        owned.register(self.batch_transform, numbering.find_in(self.batch_transform, "batch"))
        return self

    def search_again(self) -> None:
        """Call it after the first sample, which may have made a generator and kept it."""
        known = {id(generator) for generator, _ in self._all}
        roots = [("", own.dataset) for own in self.pipeline.leaves if _runs_unknown_code(own)]
        held = (item for _, item in find(roots, _is_generator) if id(item) not in known)
        if any(owned.is_seedable(item) or owned.has_one_generator(item) for item in held):
            self.search()

    @property
    def has_any_for_samples(self) -> bool:
        return bool(self._all)

    def of_sample(self, index: Any) -> Owned:
        """The generators of this sample's leaf dataset, or all if the index is not a number."""
        if len(self._by_leaf) > 1:
            for leaf, _, _ in locate(self.pipeline.root, [index]):
                return self._by_leaf.get(leaf, ())
        return self._all


def find_generator_paths(dataset: object) -> list[str]:
    """The paths of the generators in a dataset's attributes, other than Albumentations'."""
    return [
        path
        for path, item in find([("dataset", dataset)], _is_generator)
        if owned.is_seedable(item)
    ]


def generators_in(*owners: object) -> list[Any]:
    """All that they hold or that their code names. None of the generators is touched."""
    roots = [("", owner) for owner in owners]
    found = find_through_code(roots, lambda item: issubclass(type(item), owned.GENERATORS))
    return [generator for _, generator in found]


class _Numbering:
    def __init__(self) -> None:
        # The numbers are kept by state, so that generators that start alike stay alike.
        self._numbers: dict[Hashable, int] = {}

    def find_in(self, owner: object, name: str) -> Owned:
        found = list(find_through_code([(name, owner)], _is_generator))
        generators = [(g, self._number(path, g)) for path, g in found if owned.is_seedable(g)]
        if pipelines := [pair for pair in found if is_albumentations(pair[1])]:
            generators += _number_pipelines(
                list(find([(name, owner)], is_albumentations)), pipelines
            )
        return generators

    def _number(self, path: str, generator: Any) -> int:
        state = pickle.dumps(owned.state_of(generator))
        return self._numbers.setdefault(state, _number_of(path))


def _number_pipelines(
    held: list[PathAndObject], pipelines: list[PathAndObject]
) -> Iterator[tuple[Any, int]]:
    """Numbers the Albumentations pipelines. `held` are those that were found in attributes.

    Yields those that are seeded as one generator. The others' steps get their numbers here.
    """
    paths = {id(pipeline): path for path, pipeline in held}
    every = held + [found for found in pipelines if id(found[1]) not in paths]
    starts = [_start_of(pipeline) for _, pipeline in every]
    for (path, pipeline), start in zip(every, starts, strict=True):
        if owned.has_one_generator(pipeline):
            yield pipeline, _number_of(every[starts.index(start)][0])
        elif id(pipeline) in paths:
            for step in _steps_of(pipeline):
                # Pipelines that start alike get no number. `unseeded` then keeps their draws equal.
                unseeded.number_step(step, None if starts.count(start) > 1 else _number_of(path))


def _start_of(pipeline: Any) -> Any:
    """A value that is equal for pipelines that start in the same state."""
    if (seed := getattr(pipeline, "seed", None)) is not None:
        return repr(seed)
    name = "_configured_py_random" if owned.has_one_generator(pipeline) else "py_random"
    generator = vars(pipeline).get(name)
    return id(pipeline) if generator is None else generator.getstate()


def _steps_of(pipeline: Any) -> Iterator[Any]:
    yield pipeline
    for step in filter(is_albumentations, vars(pipeline).get("transforms", ())):
        yield from _steps_of(step)


def _number_of(path: str) -> int:
    return zlib.crc32(path.encode(errors="backslashreplace"))


def _runs_unknown_code(leaf: LeafDataset) -> bool:
    is_all_known = leaf.off_python == len(leaf.steps) and leaf.target_transform is None
    return bool(leaf.obstacle) or not is_all_known


def _is_generator(item: object) -> bool:
    return issubclass(type(item), owned.GENERATORS) or is_albumentations(item)
