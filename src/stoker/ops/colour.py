"""Operations on colour."""

from dataclasses import dataclass

from stoker._core import Opcode
from stoker.ops.draft import Draft, Op


@dataclass(frozen=True)
class Grayscale(Op):
    channels: int

    def write(self, draft: Draft) -> None:
        draft.emit(Opcode.GREY, self.channels)
        draft.copied(keeps_metadata=self.channels == 1)
