"""Turning photos upright."""

import numpy as np

from stoker._core import Opcode
from stoker.ops.draft import Draft
from stoker.rng.draws import Ints


def turn_upright(draft: Draft, orientations: Ints) -> None:
    """`orientations` are EXIF's, from 1 to 8."""
    sideways = draft.only(orientations >= 5)
    sideways.emit(Opcode.TRANSPOSE)
    sideways.set_size(sideways.widths, sideways.heights)
    # The dataset turns the pixels in memory, so later steps see rows of the new width.
    sideways.copied()
    draft.only(np.isin(orientations, (2, 3, 6, 7))).emit(Opcode.FLIP, True)
    draft.only(np.isin(orientations, (3, 4, 7, 8))).emit(Opcode.FLIP, False)
