"""Decoding one file on a thread, within the memory that the threads have together."""

from collections.abc import Iterator
from contextlib import contextmanager

from PIL import Image

from stoker.execute.budget import BYTES_A_DECODED_PIXEL
from stoker.execute.threads import Threads
from stoker.sources.depth import open_image
from stoker.sources.pixels import FilePixels
from stoker.sources.readers import undecoded
from stoker.storage.blobs import Fetched


@contextmanager
def decoded(pixels: FilePixels, index: int, threads: Threads) -> Iterator[Image.Image]:
    file = pixels.path(index)
    if pixels.is_remote:
        file = Fetched(pixels.name(index), pixels.read(index))
    with undecoded(file, open_image) as image:
        area = image.height * image.width
    with threads.budget.claim(BYTES_A_DECODED_PIXEL * area):
        yield pixels.reader.decode(file)
