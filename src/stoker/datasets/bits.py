"""The `bits` argument, and a look at a few images for 16-bit data that uses fewer.

A deep image becomes 8-bit by the range that its file declares, never by the values that it happens
to have, which would brighten each picture differently. But many cameras put 10 or 12 bits into a
16-bit file without saying so, and those would come out almost black. `bits=16` says that they
really are that dark. 14-bit data is too bright to be noticed, and needs `bits=14`.
"""

import contextlib
import random
import re
from collections.abc import Callable, Iterator
from concurrent import futures
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from typing import Any, TypeVar

from numpy.typing import NDArray

from stoker.errors import printable
from stoker.io.concurrency import RequestGroup
from stoker.io.sources import depth
from stoker.io.sources.depth import FULL_BITS, FULL_WHITE
from stoker.io.sources.pixels import ArrayPixels, FilePixels
from stoker.io.sources.readers import CarefulReader
from stoker.io.sources.strings import PackedStrings

T = TypeVar("T")

_SAMPLED = 16
# Remote files are fetched whole, so more are fetched only if one of these is too dark.
_FETCHED_FIRST = 4
_FETCH_TIMEOUT_SECONDS = 10
# The default scale leaves values below this at most 32 of the 256 levels.
_TOO_DARK = 2**13
_NEVER_DEEP = re.compile(r"\.(jpe?g|jpe|jfif|mpo|webp|gif|bmp|avif)$", re.IGNORECASE)
_TIFF = re.compile(rb"\.[tT][iI][fF]")


@dataclass(frozen=True)
class _DeepImage:
    """An image that leaves open how many of its 16 bits are used."""

    name: str
    highest: int
    # Whether its values are those of fewer bits, scaled to 16. Then it is truly dark.
    is_scaled: bool
    # The number of bits that a PNG's sBIT chunk declares.
    declared: int | None = None

    @property
    def is_unscaled_as_declared(self) -> bool:
        return not self.is_scaled and self.highest < 2 ** (self.declared or 0)

    @property
    def is_dark(self) -> bool:
        return self.highest < _TOO_DARK or self.is_unscaled_as_declared


def check_bits(bits: Any, mode: str | None) -> int | None:
    if bits is None:
        return None
    if isinstance(bits, bool) or not isinstance(bits, Integral) or not 1 <= int(bits) <= FULL_BITS:
        raise ValueError(
            f"bits must be a whole number from 1 to 16, such as 10 or 12, not {bits!r:.40}."
        )
    if mode in depth.DEEP_MODES:
        raise ValueError(
            f"bits={bits} scales values to 8 bits, but mode={mode!r} keeps them. Leave one out."
        )
    return int(bits)


def check_array(pixels: ArrayPixels, bits: int | None) -> None:
    is_deep = pixels.images.dtype.kind == "u" and pixels.images.dtype.itemsize == 2
    if bits is not None and not is_deep:
        raise ValueError(
            f"bits= is for 16-bit images, but these are {pixels.images.dtype}. Leave it out."
        )
    if bits is None and is_deep:
        rows = sample_rows(len(pixels))
        _infer_bits(_collect_dark(_measure(f"image {row}", pixels.image(row)) for row in rows), "")


def fit_reader(pixels: FilePixels) -> FilePixels:
    """Tells the reader what the files declare. Raises if its scale would destroy them."""
    reader = pixels.reader
    assert isinstance(reader, CarefulReader)
    assert isinstance(pixels.entries, PackedStrings)
    if reader.mode in depth.DEEP_MODES:
        return pixels
    bits, formats = reader.bits, set[str | None]()
    if bits is None:
        rows = [row for row in sample_rows(len(pixels)) if not _NEVER_DEEP.search(pixels.name(row))]
        seen = look_at(pixels, rows, partial(_inspect_file, pixels, formats))
        bits = _infer_bits(_collect_dark(seen), ', or mode="I" for the stored values')
    has_tiffs = "TIFF" in formats or bool(_TIFF.search(pixels.entries.text))
    return replace(pixels, reader=replace(reader, bits=bits, has_tiffs=has_tiffs))


def sample_rows(count: int) -> list[int]:
    return random.Random(0).sample(range(count), min(count, _SAMPLED))


def _collect_dark(images: Iterator[_DeepImage | None]) -> list[_DeepImage]:
    """Returns nothing as soon as an image is bright, since the default scale is then right."""
    dark = []
    for image in filter(None, images):
        if not image.is_dark:
            return []
        dark.append(image)
    return dark


def _infer_bits(dark: list[_DeepImage], further_advice: str) -> int | None:
    """Returns None if the default scale is right, and raises if the user has to say."""
    if all(image.is_scaled for image in dark):
        return None
    brightest = max(dark, key=lambda image: image.highest)
    if brightest.is_unscaled_as_declared and len({image.declared for image in dark}) == 1:
        return brightest.declared
    bits = depth.bits_for(brightest.highest)
    raise ValueError(
        f"the images have 16 bits, but in a sample of {len(dark)} the highest value is "
        f"{brightest.highest}, in {printable(brightest.name)}. With white at {FULL_WHITE} they "
        f"would be almost black. Pass bits={bits} if white is {2**bits - 1}, or as many bits as "
        f"the data has. Pass bits=16 if they really are that dark{further_advice}."
    )


def _measure(name: str, values: NDArray[Any], declared: int | None = None) -> _DeepImage:
    highest = int(values.max())
    if highest >= 2 ** (declared or 0) and highest >= _TOO_DARK:
        return _DeepImage(name, highest, is_scaled=False)
    # Scaling up from 8 bits multiplies by 257, and from more leaves a dark value's low bits empty.
    is_shifted = declared is not None and (values % 2 ** (FULL_BITS - declared)).max() <= 1
    return _DeepImage(name, highest, is_shifted or not (values % 257).any(), declared)


def _inspect_file(pixels: FilePixels, formats: set[str | None], row: int) -> _DeepImage | None:
    """Adds the file's format to `formats`. A broken file is reported when its sample is read."""
    with contextlib.suppress(Exception):
        # Opening a pipe, whose size is zero, would wait for ever.
        if not (pixels.is_remote or pixels.size(row)):
            return None
        with pixels.open(row) as file:
            image = depth.open_image(file)
            formats.add(image.format)
            if not (image.mode.startswith("I") or depth.is_deep_colour(image)):
                return None
            deep = depth.read_deep(image, file)
            declared = depth.significant_bits(file) if image.format == "PNG" else None
        if deep.white is None and deep.values.min() >= 0:
            return _measure(pixels.name(row), deep.values, declared)
    return None


def look_at(pixels: FilePixels, rows: list[int], look: Callable[[int], T]) -> Iterator[T]:
    """Yields `look` of each row. Remote files come in two groups; all None ends the search."""
    if not pixels.is_remote:
        yield from map(look, rows)
        return
    for some in (rows[:_FETCHED_FIRST], rows[_FETCHED_FIRST:]):
        fetches = RequestGroup()
        try:
            asked = [fetches.submit(look, row) for row in some]
            futures.wait(asked, _FETCH_TIMEOUT_SECONDS)
        finally:
            fetches.cancel()
        seen = [future.result() for future in asked if not future.exception()]
        if all(own is None for own in seen):
            return
        yield from seen
