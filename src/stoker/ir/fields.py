"""A sample as a tree of typed fields. Executors assemble samples and batches from it alone."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import torch

from stoker.io.sources.pixels import Pixels
from stoker.io.sources.targets import BatchTargets, Targets, merge_targets
from stoker.rng.draws import Ints


@dataclass(frozen=True, eq=False)
class ImageField:
    """Pixels that go through a program: an image, or the mask that follows it in the tree."""

    pixels: Pixels


@dataclass(frozen=True, eq=False)
class TargetField:
    """Values that are looked up by index, such as labels."""

    targets: Targets


@dataclass(frozen=True, eq=False)
class TensorField:
    """The rows of one of a TensorDataset's tensors."""

    tensor: torch.Tensor


@dataclass(frozen=True, eq=False)
class Mapped:
    """A part of the tree whose value the user's function replaces, as `target_transform` does."""

    part: "FieldNode"
    function: Callable[[Any], Any]


Field: TypeAlias = ImageField | TargetField | TensorField
FieldNode: TypeAlias = "Field | Mapped | tuple[FieldNode, ...]"


@dataclass(frozen=True, eq=False)
class FieldTree:
    root: FieldNode

    @cached_property
    def fields(self) -> tuple[Field, ...]:
        """The tree's leaves, from left to right."""
        return tuple(node for node in _walk(self.root) if isinstance(node, Field))

    @cached_property
    def functions(self) -> tuple[Callable[[Any], Any], ...]:
        return tuple(node.function for node in _walk(self.root) if isinstance(node, Mapped))

    @cached_property
    def outline(self) -> object:
        """A value that is equal for trees whose samples have one structure before any function."""
        return _outline(self.root)

    def take_targets(self, indices: Ints) -> list[BatchTargets | None]:
        """A column for each of `fields`, with None for the images. A bad target raises."""
        return [
            field.targets.take(indices) if isinstance(field, TargetField) else None
            for field in self.fields
        ]

    def sample(
        self, images: Sequence[Any], targets: Sequence[Any], calls_functions: bool = True
    ) -> Any:
        """`targets` has a value for each of `fields`, and `images` replace those of their fields.

        Further values are ignored. They belong to a larger tree in the same ConcatDataset.
        """
        values = list(targets[: len(self.fields)])
        for place, image in zip(self._image_places, images, strict=True):
            values[place] = image
        if self._is_flat:
            return tuple(values)
        return _assemble(self.root, iter(values), tuple, calls_functions)

    def batch(self, values: list[Any]) -> Any:
        """Of a collated value for each of `fields`. torch's collation makes a list of a tuple."""
        return values if self._is_flat else _assemble(self.root, iter(values), list, False)

    def collate_around(
        self, images: Sequence[Any], samples: list[Any], collate: Callable[[tuple[Any, ...]], Any]
    ) -> Any:
        """Collates samples whose images are in batches already, whatever stands in their place."""
        batches = iter(images)

        def visit(node: FieldNode, parts: tuple[Any, ...]) -> Any:
            if isinstance(node, ImageField):
                return next(batches)
            if isinstance(node, tuple) and any(isinstance(own, ImageField) for own in _walk(node)):
                return list(map(visit, node, zip(*parts, strict=True)))
            return collate(parts)

        return visit(self.root, tuple(samples))

    @cached_property
    def _image_places(self) -> list[int]:
        return [n for n, field in enumerate(self.fields) if isinstance(field, ImageField)]

    @cached_property
    def _is_flat(self) -> bool:
        return self.root == self.fields


def merge_columns(
    count: int, parts: list[tuple[Ints, list[BatchTargets | None]]]
) -> list[BatchTargets | None]:
    """The columns of `count` samples, from what `take_targets` gave for some rows each."""
    places: list[list[tuple[Ints, BatchTargets]]] = []
    for rows, columns in parts:
        places += [[] for _ in range(len(columns) - len(places))]
        for place, column in zip(places, columns, strict=False):
            if column is not None:
                place.append((rows, column))
    return [merge_targets(count, place) if place else None for place in places]


def _walk(node: FieldNode) -> Iterator[FieldNode]:
    yield node
    if isinstance(node, Mapped):
        yield from _walk(node.part)
    elif isinstance(node, tuple):
        for part in node:
            yield from _walk(part)


def _outline(node: FieldNode) -> object:
    if isinstance(node, Mapped):
        return _outline(node.part)
    return tuple(map(_outline, node)) if isinstance(node, tuple) else type(node)


def _assemble(node: FieldNode, values: Iterator[Any], container: type, calls: bool) -> Any:
    if isinstance(node, tuple):
        return container([_assemble(part, values, container, calls) for part in node])
    if isinstance(node, Mapped):
        value = _assemble(node.part, values, container, calls)
        return node.function(value) if calls else value
    return next(values)
