"""What the headers of some samples say."""

from typing import NamedTuple

from stoker.rng.draws import Ints, Mask


class Headers(NamedTuple):
    """The arrays have an entry for each sample."""

    # These are the sizes as stored, before `orientations` turn the pixels.
    heights: Ints
    widths: Ints
    # False where only the dataset can make the sample, or report its error.
    is_usable: Mask
    # Whether the core reads the pixels itself. Pillow decodes the other usable ones.
    is_native: Mask
    # By row, the EXIF orientations of the photos that a program must turn upright.
    orientations: dict[int, int]
    # By row, the sizes of the remote files that were fetched.
    fetched_bytes: dict[int, int]
