"""A program: the primitives that make some samples, as a value that can be printed."""

import enum
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker._core import Adjustment
from stoker.ir.columns import Column, Rows, any_of, expand, maximum, put, take
from stoker.ir.primitives import Adjust, Instruction, Primitive, Size
from stoker.ir.shapes import infer_size, put_size

_NO_ROWS = np.empty(0, np.int64)
_VALUES_PRINTED = 4


@dataclass(frozen=True, eq=False)
class Program:
    """Each of `count` samples goes through the instructions whose rows include it, in order."""

    count: int
    source: Size
    instructions: tuple[Instruction, ...]
    result: Size
    # The samples for which the real steps would raise, or do something that no primitive does.
    is_refused: Column

    def rows_of(self, instruction: Instruction) -> NDArray[np.int64]:
        return np.arange(self.count) if instruction.rows is None else instruction.rows

    def refused(self) -> NDArray[np.bool_]:
        return expand(self.is_refused, self.count)

    def __str__(self) -> str:
        lines = [("source", _format_size(self.source))]
        lines += [
            ("all" if rows is None else _format(rows), _format_primitive(primitive))
            for primitive, rows, *_ in self.instructions
        ]
        lines.append(("result", _format_size(self.result)))
        if any_of(self.is_refused):
            lines.append(("refused", _format(np.flatnonzero(self.refused()))))
        width = max(len(label) for label, _ in lines)
        return "\n".join(f"{label:{width}}  {text}" for label, text in lines)


@dataclass(slots=True)
class _Unfinished:
    count: int
    source: Size
    size: Size
    instructions: list[Instruction]
    is_refused: Column


class ProgramBuilder:
    """Adds primitives for some of a program's samples. Columns have one value for each of those."""

    __slots__ = ("_program", "_rows")

    def __init__(self, program: _Unfinished, rows: Rows) -> None:
        self._program = program
        self._rows = rows

    @classmethod
    def start(cls, count: int, source: Size) -> "ProgramBuilder":
        return cls(_Unfinished(count, source, source, [], False), None)

    def __len__(self) -> int:
        return self._program.count if self._rows is None else len(self._rows)

    @property
    def size(self) -> Size:
        """The size of its samples after the primitives so far."""
        size, rows = self._program.size, self._rows
        return size if rows is None else Size(take(size.height, rows), take(size.width, rows))

    def only(self, mask: Column) -> "ProgramBuilder":
        """A builder that adds to the same program, for the samples where `mask` is true."""
        if not isinstance(mask, np.ndarray):
            return self if mask else ProgramBuilder(self._program, _NO_ROWS)
        (places,) = mask.nonzero()
        if len(places) == len(mask):
            return self
        return ProgramBuilder(self._program, places if self._rows is None else self._rows[places])

    def add(self, primitive: Primitive, where: Column = True) -> None:
        builder = self if where is True else self.only(where)
        if builder._rows is None or len(builder._rows):
            builder._append(primitive if builder is self else primitive.take(where))

    def refuse(self, mask: Column) -> None:
        """Leaves these samples to the real steps."""
        if any_of(mask):
            program = self._program
            refused = take(program.is_refused, self._rows) | mask
            program.is_refused = put(program.is_refused, self._rows, refused, program.count)

    def build(self) -> Program:
        own = self._program
        return Program(own.count, own.source, tuple(own.instructions), own.size, own.is_refused)

    def _append(self, primitive: Primitive) -> None:
        program, rows, before = self._program, self._rows, self.size
        after = infer_size(primitive, before)
        if after is not before:
            after = self._check_size(after)
            program.size = put_size(program.size, rows, after, program.count)
        program.instructions.append(Instruction(primitive, rows, before, after))

    def _check_size(self, size: Size) -> Size:
        """Refuses empty images. They count as one pixel, so that later ops can divide by a side."""
        if not any_of(is_empty := (size.height < 1) | (size.width < 1)):
            return size
        self.refuse(is_empty)
        return Size(maximum(size.height, 1), maximum(size.width, 1))


def _format_size(size: Size) -> str:
    return f"height={_format(size.height)}, width={_format(size.width)}"


def _format_primitive(primitive: Primitive) -> str:
    arguments = dict(vars(primitive))
    if isinstance(primitive, Adjust):
        arguments["kind"] = np.array([kind.name.lower() for kind in Adjustment])[primitive.kind]
    listed = ", ".join(f"{name}={_format(value)}" for name, value in arguments.items())
    return f"{type(primitive).__name__}({listed})"


def _format(value: Any) -> str:
    if isinstance(value, np.ndarray):
        shown = " ".join(map(_format, value[:_VALUES_PRINTED].tolist()))
        return f"[{shown}{' ...' * (len(value) > _VALUES_PRINTED)}]"
    if isinstance(value, enum.Enum):
        return value.name.lower()
    if hasattr(value, "shape") and value.shape:
        return "x".join(map(str, value.shape))
    return f"{value:.4g}" if isinstance(value, float) else str(value)
