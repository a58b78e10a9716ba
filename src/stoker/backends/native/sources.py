"""Asks Pillow what the core could not learn from the files' headers."""

from collections.abc import Callable

import numpy as np
from PIL import Image

from stoker._core import Hint, Job, Status
from stoker.backends.native.threads import BYTES_A_DECODED_PIXEL, Threads
from stoker.io.sources.readers import UPRIGHT, CarefulReader, File, Reader, UnconvertedReader
from stoker.rng.draws import Mask


def survey(
    job: Job, file_of: Callable[[int], tuple[Reader, File] | None], threads: Threads
) -> dict[int, int]:
    """Completes the job's sizes and statuses. Returns the orientations that are not upright."""
    statuses, sizes, hints = job.statuses, job.sizes, job.hints
    areas = sizes.prod(axis=1, dtype=np.int64)

    def files(chosen: Mask) -> dict[int, tuple[Reader, File]]:
        return {row: file for row in np.flatnonzero(chosen).tolist() if (file := file_of(row))}

    if Image.MAX_IMAGE_PIXELS is not None:
        # Pillow warns about these or refuses them, from the header alone.
        for row in files(areas > Image.MAX_IMAGE_PIXELS):
            statuses[row], sizes[row] = Status.FOREIGN, 0
    turning = {}
    for row, (reader, path) in files(hints != 0).items():
        if isinstance(reader, UnconvertedReader) and hints[row] & Hint.IS_GREY:
            statuses[row] = Status.LEFT_OUT
        elif isinstance(reader, CarefulReader) and reader.exif and hints[row] & Hint.MAY_BE_TURNED:
            if statuses[row] == Status.READY:
                turning[row] = threads.submit(reader.orientation, path)
            else:
                sizes[row] = 0
    unmeasured = files((statuses == Status.FOREIGN) & (sizes.min(axis=1) == 0))

    def measure(row: int, reader: Reader, path: File) -> tuple[int, int]:
        # Pillow decodes a PNG to look for its orientation.
        with threads.budget.claim(BYTES_A_DECODED_PIXEL * int(areas[row])):
            return reader.size(path)

    measuring = {row: threads.submit(measure, row, *file) for row, file in unmeasured.items()}
    for row, size in measuring.items():
        sizes[row] = threads.result(size) or 0
    orientations = {row: threads.result(future) for row, future in turning.items()}
    statuses[[row for row, turn in orientations.items() if turn is None]] = Status.LEFT_OUT
    statuses[sizes.min(axis=1) == 0] = Status.LEFT_OUT
    return {row: turn for row, turn in orientations.items() if turn and turn != UPRIGHT}
