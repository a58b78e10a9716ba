"""Tells the core what a reader makes of a PNG's stored values."""

from functools import cache

import numpy as np
from PIL import Image

from stoker import _core
from stoker.io.sources.depth import FULL_BITS, FULL_WHITE, scale
from stoker.io.sources.readers import CarefulReader, Reader, convert

# The core accepts this much text in a file.
_MOST_TEXT = 1 << 20


def accepts_usual_text() -> bool:
    """Whether Pillow's limits on a PNG's text are at least the core's. A user can lower them."""
    # Importing a plug-in registers it, and Pillow asks them in that order.
    Image.preinit()
    from PIL.PngImagePlugin import MAX_TEXT_CHUNK, MAX_TEXT_MEMORY

    return min(MAX_TEXT_CHUNK, MAX_TEXT_MEMORY) >= _MOST_TEXT


def options_for(reader: Reader, value_planes: int, wants_metadata: bool) -> _core.PngOptions:
    if value_planes:
        return _core.PngOptions(value_planes, wants_metadata=wants_metadata)
    if isinstance(reader, CarefulReader):
        return _core.PngOptions(0, _scaled_levels(reader.bits), _on_white(), wants_metadata)
    return _core.PngOptions(0, _clipped_levels(), b"", wants_metadata)


@cache
def _scaled_levels(bits: int | None) -> bytes:
    """The table ends at white, so a picture with a larger value gets the reader's error."""
    white = 2 ** (bits or FULL_BITS) - 1
    return scale(np.arange(white + 1, dtype=np.uint16), white).tobytes()


@cache
def _clipped_levels() -> bytes:
    values = np.arange(FULL_WHITE + 1, dtype=np.uint16)[None]
    return Image.fromarray(values).convert("RGB").tobytes()[::3]


@cache
def _on_white() -> bytes:
    alphas, levels = np.indices((256, 256), np.uint8)
    return convert(Image.fromarray(np.dstack([*[levels] * 3, alphas])), "RGB").tobytes()[::3]
