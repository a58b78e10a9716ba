"""What all ops have in common, and how some of them become a program."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from stoker.ir.primitives import Copy, Crop, Flip, Layout, Primitive, Size
from stoker.ir.program import Program, ProgramBuilder
from stoker.rng.draws import Draws


class Op:
    """Subclasses are frozen dataclasses, so equal ops do the same thing.

    Their methods work on columns, and so on a batch or on a single sample alike.
    """

    @property
    def random(self) -> bool:
        """Whether it draws. The result of any other op may be cached."""
        return type(self).draw is not Op.draw

    @property
    def geometric(self) -> bool:
        """Whether it moves pixels."""
        return False

    @property
    def costly(self) -> bool:
        """Whether the core saves enough time on it to be worth entering for a single image."""
        return False

    @property
    def keeps_size(self) -> bool:
        """Whether it emits only Flip, Grey, RepeatChannel, Permute, Adjust, Fill and Copy."""
        return False

    @property
    def only_moves(self) -> bool:
        """Whether it emits only Flip, Crop, AddBorder and Copy."""
        return False

    @property
    def calls_torchvision(self) -> bool:
        """Whether the core lacks some of its primitives, which torchvision then runs on threads."""
        return False

    def draw(self, draws: Draws, size: Size) -> Any:
        """Draws what the real transform would, in the same order, and returns the parameters."""

    def emit(self, program: ProgramBuilder, parameters: Any) -> None:
        """Adds the primitives for the parameters that `draw` returned."""
        raise NotImplementedError

    def write(self, program: ProgramBuilder, draws: Draws) -> None:
        self.emit(program, self.draw(draws, program.size))


@dataclass(frozen=True)
class Fixed(Op):
    """One primitive, with the same arguments for all samples."""

    primitive: Primitive

    @property
    def geometric(self) -> bool:
        return isinstance(self.primitive, Flip | Crop)

    @property
    def keeps_size(self) -> bool:
        return isinstance(self.primitive, Flip)

    @property
    def only_moves(self) -> bool:
        return self.geometric

    def emit(self, program: ProgramBuilder, parameters: None) -> None:
        program.add(self.primitive)


@dataclass(frozen=True)
class Convert(Op):
    """A step that only changes the spec's table or type, such as ToTensor. It moves no pixel."""

    # How the new memory that the real step returns is laid out. None keeps the layout.
    layout: Layout | None = None

    keeps_size = True
    only_moves = True

    def emit(self, program: ProgramBuilder, parameters: None) -> None:
        program.add(Copy(self.layout))


@dataclass(frozen=True)
class DrawOnly(Op):
    """A colour step on a mask: it changes no id, but draws what it draws for the image."""

    op: Op

    random = True
    keeps_size = True

    def write(self, program: ProgramBuilder, draws: Draws) -> None:
        self.op.write(ProgramBuilder.start(len(program), program.size), draws)


def only_converts(ops: Iterable[Op]) -> bool:
    return all(isinstance(op, Convert) for op in ops)


def write_ops(ops: Iterable[Op], program: ProgramBuilder, draws: Draws) -> None:
    for op in ops:
        op.write(program, draws)


def build_program(ops: Iterable[Op], count: int, source: Size, draws: Draws) -> Program:
    program = ProgramBuilder.start(count, source)
    write_ops(ops, program, draws)
    return program.build()
