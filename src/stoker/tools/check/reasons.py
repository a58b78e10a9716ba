"""Why a file cannot be read, in a few words and without its name."""

import os

from PIL import UnidentifiedImageError

from stoker.io.sources.readers import File, opened

_HEAD_BYTES = 64
_WEB_PAGES = (b"<!doctype", b"<html", b"<?xml", b"<head")


def reason_for(error: Exception, file: File) -> str:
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
        with opened(file) as stream:
            head = stream.read(_HEAD_BYTES)
    except OSError as error:
        return reason_for(error, file)
    if not head:
        return "the file is empty"
    if head.lstrip().lower().startswith(_WEB_PAGES):
        return "it is HTML or XML, probably from a failed download"
    if head.startswith(b"version https://git-lfs"):
        return "it is a Git LFS pointer; run git lfs pull"
    return "it is not an image that Pillow can open"
