"""A pipeline: the user's dataset as leaf datasets, each with its fields and its steps."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from stoker.frontend.nesting import Node
from stoker.io.sources.pixels import Pixels
from stoker.ir.fields import FieldTree, TensorField
from stoker.ir.spec import ImageSpec
from stoker.ops.base import Op

Transform = Callable[..., Any]
# The ops that stand for a transform, and what the sample is after them.
Lowered = tuple[tuple[Op, ...], ImageSpec]


class UnsupportedError(Exception):
    """The object has no native form here. The message is the reason that `explain()` gives."""


class UnknownCodeError(UnsupportedError):
    """The object has no native form, and it is not known what it does either."""


class PatchedError(UnknownCodeError):
    """The object's class is a known one, but somebody has replaced a part of it."""


@dataclass(frozen=True, eq=False)
class Step:
    name: str
    transform: Transform
    is_thread_safe: bool
    # None if the step has no native form here, and then `obstacle` says why.
    lowered: Lowered | None = None
    obstacle: UnsupportedError | None = None


@dataclass(frozen=True, eq=False)
class Source:
    """Where a known dataset's image comes from."""

    pixels: Pixels
    # The class whose `__getitem__` this imitates.
    model: type
    # Calls that `__getitem__` with the given transform in place of the user's, and no other.
    reference: Callable[[int, Transform], Any]
    # The ops that lead from the stored pixels to the image that the transform gets.
    prelude: Lowered
    # A part of Pillow or torchvision that has been replaced, so that only the dataset may read it.
    replaced: str | None = None

    @property
    def spec(self) -> ImageSpec:
        return self.prelude[1]


@dataclass(frozen=True, eq=False)
class LeafDataset:
    """One dataset at the bottom of the user's Subsets and ConcatDatasets."""

    dataset: Any
    # What a sample is made of. None for unknown code, and then `obstacle` says why.
    tree: FieldTree | None = None
    # Where the tree's image comes from, if it has one.
    source: Source | None = None
    steps: tuple[Step, ...] = ()
    obstacle: UnsupportedError | None = None
    # The images' masks, as a dataset whose steps are the same transforms and take both.
    masks: "LeafDataset | None" = None

    def __post_init__(self) -> None:
        """A patched source is an obstacle. It is kept, since it still names the files."""
        if self.source is not None and self.source.replaced:
            name = type(self.dataset).__name__
            obstacle = PatchedError(f"{self.source.replaced}, which {name} uses, has been replaced")
            object.__setattr__(self, "obstacle", obstacle)

    @property
    def tensors(self) -> tuple[torch.Tensor, ...]:
        """The tensors of a TensorDataset. Any other dataset has none."""
        fields = self.tree.fields if self.tree else ()
        return tuple(field.tensor for field in fields if isinstance(field, TensorField))

    @property
    def target_transform(self) -> Transform | None:
        return next(iter(self.tree.functions), None) if self.tree else None

    @property
    def lowered(self) -> tuple[Lowered, ...]:
        """The leading steps, which are those that have a native form."""
        return tuple(step.lowered for step in self.steps if step.lowered is not None)

    @property
    def off_python(self) -> int:
        """How many leading steps need neither the calling thread nor a worker."""
        fit = [step.lowered is not None or step.is_thread_safe for step in self.steps]
        return [*fit, False].index(False)

    @property
    def signature(self) -> tuple[object, ...] | None:
        """A value that is equal for leaves whose native parts do the same thing."""
        if self.source is None:
            return None
        kinds = tuple(type(step.transform) for step in self.steps[: self.off_python])
        source, reader = self.source, getattr(self.source.pixels, "reader", None)
        masks = self.masks and self.masks.signature
        return source.model, reader, source.replaced, source.prelude, self.lowered, kinds, masks


@dataclass(frozen=True, eq=False)
class Pipeline:
    dataset: Any
    root: Node
    leaves: tuple[LeafDataset, ...]
