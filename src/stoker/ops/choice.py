"""Ops that decide, for each sample, which other ops it goes through."""

import enum
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stoker.ir.columns import Column, any_of
from stoker.ir.primitives import Size
from stoker.ir.program import ProgramBuilder
from stoker.ops.base import Op, write_ops
from stoker.rng.draws import Draws

Option = tuple[Op, ...]
# Options in the order in which they run, each with a mask of the samples that take it.
_Choices = Iterator[tuple[Option, Column]]


class Comparison(enum.Enum):
    """The ways in which torchvision compares a draw with a probability."""

    BELOW = enum.auto()
    BELOW_IN_DOUBLE = enum.auto()
    AT_MOST = enum.auto()


@dataclass(frozen=True)
class Branching(Op):
    """It emits nothing itself: its `draw` chooses, and the chosen ops then draw and emit."""

    options: tuple[Option, ...]

    @property
    def costly(self) -> bool:
        return any(op.costly for option in self.options for op in option)

    @property
    def keeps_size(self) -> bool:
        return all(op.keeps_size for option in self.options for op in option)

    @property
    def only_moves(self) -> bool:
        return all(op.only_moves for option in self.options for op in option)

    @property
    def calls_torchvision(self) -> bool:
        return any(op.calls_torchvision for option in self.options for op in option)

    def write(self, program: ProgramBuilder, draws: Draws) -> None:
        for option, mask in self.draw(draws, program.size):
            if any_of(mask):
                chosen = program.only(mask)
                write_ops(option, chosen, draws if chosen is program else draws.only(mask))

    def _options_numbered(self, picks: Column) -> _Choices:
        return ((option, picks == number) for number, option in enumerate(self.options))


@dataclass(frozen=True)
class Maybe(Branching):
    """Applies its one option with some probability."""

    probability: float
    comparison: Comparison = Comparison.BELOW

    @cached_property
    def _limit(self) -> float:
        in_double = self.comparison is Comparison.BELOW_IN_DOUBLE
        return self.probability if in_double else float(np.float32(self.probability))

    def draw(self, draws: Draws, size: Size) -> _Choices:
        drawn, is_inclusive = draws.rand(), self.comparison is Comparison.AT_MOST
        yield self.options[0], drawn <= self._limit if is_inclusive else drawn < self._limit


@dataclass(frozen=True)
class OneOf(Branching):
    """RandomChoice: applies one of its options."""

    weights: tuple[float, ...] | None
    # v1 draws from Python's generator, and v2 from torch's.
    v2: bool

    def draw(self, draws: Draws, size: Size) -> _Choices:
        if self.v2 and self.weights is not None:
            return self._options_numbered(draws.multinomial(self.weights))
        numbers = range(len(self.options))
        picks = [own.choices(numbers, self.weights)[0] for own in draws.pythons()]
        return self._options_numbered(np.array(picks))


@dataclass(frozen=True)
class Shuffled(Branching):
    """RandomOrder: applies all its options, in a random order."""

    v2: bool

    def draw(self, draws: Draws, size: Size) -> _Choices:
        if self.v2:
            places = draws.permutation(len(self.options))
        else:
            orders = []
            for own in draws.pythons():
                orders.append(list(range(len(self.options))))
                own.shuffle(orders[-1])
            places = list(np.transpose(orders))
        for picks in places:
            yield from self._options_numbered(picks)
