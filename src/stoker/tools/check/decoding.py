"""Decoding single files on threads, saying why one fails, and reporting progress."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from PIL import Image, UnidentifiedImageError

from stoker.backends.native.threads import BYTES_A_DECODED_PIXEL, Threads
from stoker.io.blobs import BytesBlob
from stoker.io.sources.depth import open_image
from stoker.io.sources.pixels import FilePixels
from stoker.io.sources.readers import File, open_file, open_undecoded

# Long work reports its progress through these two, and the command line draws it.
# `Advance` is called with the number of files that were just done.
Advance = Callable[[int], object]
# `Progress` starts a bar, from a title and the number of files.
Progress = Callable[[str, int], AbstractContextManager[Advance]]

_HEAD_BYTES = 64
_WEB_PAGES = (b"<!doctype", b"<html", b"<?xml", b"<head")


@contextmanager
def decode_within_budget(pixels: FilePixels, index: int, threads: Threads) -> Iterator[Image.Image]:
    """The image counts against the memory that the threads share, until the context ends."""
    file = pixels.path(index)
    if pixels.is_remote:
        file = BytesBlob(pixels.name(index), pixels.read(index))
    with open_undecoded(file, open_image) as image:
        area = image.height * image.width
    with threads.budget.claim(BYTES_A_DECODED_PIXEL * area):
        yield pixels.reader.decode(file)


def describe_failure(error: Exception, file: File) -> str:
    """A few words, without the file's name.

    A lost connection is raised instead, so that nobody deletes a good file because of it.
    """
    if isinstance(error, ConnectionError):
        raise error
    if isinstance(error, UnidentifiedImageError):
        return _describe_content(file)
    if isinstance(error, OSError) and error.errno:
        return os.strerror(error.errno).lower()
    return str(error) or type(error).__name__


def _describe_content(file: File) -> str:
    try:
        with open_file(file) as stream:
            head = stream.read(_HEAD_BYTES)
    except OSError as error:
        return describe_failure(error, file)
    if not head:
        return "the file is empty"
    if head.lstrip().lower().startswith(_WEB_PAGES):
        return "it is HTML or XML, probably from a failed download"
    if head.startswith(b"version https://git-lfs"):
        return "it is a Git LFS pointer; run git lfs pull"
    return "it is not an image that Pillow can open"
