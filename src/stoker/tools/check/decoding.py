"""Decoding single files on threads, saying why one fails, and reporting progress."""

from collections.abc import Iterator
from contextlib import contextmanager

from PIL import Image

from stoker.backends.native.budget import BYTES_A_DECODED_PIXEL
from stoker.backends.native.threads import Threads
from stoker.io.blobs import Fetched
from stoker.io.sources.depth import open_image
from stoker.io.sources.pixels import FilePixels
from stoker.io.sources.readers import undecoded


@contextmanager
def decode_within_budget(pixels: FilePixels, index: int, threads: Threads) -> Iterator[Image.Image]:
    """The image counts against the memory that the threads share, until the context ends."""
    file = pixels.path(index)
    if pixels.is_remote:
        file = Fetched(pixels.name(index), pixels.read(index))
    with undecoded(file, open_image) as image:
        area = image.height * image.width
    with threads.budget.claim(BYTES_A_DECODED_PIXEL * area):
        yield pixels.reader.decode(file)
