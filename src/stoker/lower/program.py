"""What lowering produces."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from stoker.lower.nesting import Node
from stoker.ops.draft import Op
from stoker.ops.form import Form, Kind
from stoker.sources.pixels import Pixels
from stoker.sources.targets import Targets

Transform = Callable[[Any], Any]
# The ops that stand for a transform, and what the sample is after them.
Lowered = tuple[tuple[Op, ...], Form]


class UnsupportedError(Exception):
    """The object stays in Python. The message is the reason that `explain()` gives."""


class PatchedError(UnsupportedError):
    """The object's class is a known one, but somebody has replaced a part of it."""


@dataclass(frozen=True, eq=False)
class Step:
    name: str
    transform: Transform
    # None if the step has no native form here, and then `obstacle` says why.
    lowered: Lowered | None = None
    obstacle: UnsupportedError | None = None


@dataclass(frozen=True, eq=False)
class Source:
    pixels: Pixels
    targets: Targets
    # The class whose `__getitem__` this imitates.
    model: type
    # Calls that `__getitem__` with the given transform in place of the user's, and no other.
    reference: Callable[[int, Transform], tuple[Any, Any]]

    @property
    def form(self) -> Form:
        return Form(Kind.PIL, self.pixels.channels)


@dataclass(frozen=True, eq=False)
class Branch:
    """One dataset at the bottom of the user's Subsets and ConcatDatasets."""

    dataset: Any
    # An image dataset has a source, a TensorDataset has tensors, and any other has an obstacle.
    source: Source | None = None
    tensors: tuple[torch.Tensor, ...] | None = None
    obstacle: UnsupportedError | None = None
    steps: tuple[Step, ...] = ()
    target_transform: Transform | None = None

    @property
    def lowered(self) -> tuple[Lowered, ...]:
        """The leading steps, which are those that have a native form."""
        return tuple(step.lowered for step in self.steps if step.lowered is not None)

    @property
    def signature(self) -> tuple[object, ...] | None:
        """Equal for branches whose native parts do the same thing."""
        if self.source is None:
            return None
        kinds: tuple[type, ...] = tuple(
            type(step.transform) for step in self.steps if step.lowered is not None
        )
        return self.source.model, self.source.form, self.lowered, kinds


@dataclass(frozen=True, eq=False)
class Program:
    dataset: Any
    root: Node
    branches: tuple[Branch, ...]
