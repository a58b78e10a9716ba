"""Whether Pillow still opens and decodes files with its own plug-ins."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import PIL
from PIL import Image, _imaging

from stoker.frontend.patches import is_library_code, searched
from stoker.io.sources.pixels import FilePixels

# The core reads these formats, or their headers. Each is listed with the ways its files begin.
_FILE_STARTS = {
    "JPEG": (
        b"\xff\xd8\xff\xe0\0\x10JFIF\0\x01\x01\0\0\x01",
        b"\xff\xd8\xff\xe1\0\x22Exif\0\0MM\0*",
        b"\xff\xd8\xff\xdb\0C\0\x08\x06\x06\x07\x06\x05\x08\x07\x07",
    ),
    "PNG": (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR",),
}
_OWN_FORMATS = {name.removesuffix("ImagePlugin").upper() for name in PIL._plugins}


def replaced_decoder(pixels: FilePixels) -> str | None:
    """Names the part of Pillow that has been replaced and would decode these files, if any.

    Pillow finds its plug-ins in tables, which following the names in its code does not reach. A
    plug-in for a format that Pillow lacks replaces nothing.
    """
    if replaced := searched(*_decoding_roots()).replaced:
        return replaced
    if codecs := {"jpeg", "zip"}.intersection(Image.DECODERS):
        return f"Pillow's {min(codecs)} decoder"
    for name in _foreign_formats():
        if taken := next((own for own in _FILE_STARTS if _intercepts(name, own)), None):
            return f"Pillow's {taken} plug-in"
        # Pillow would run it, but the cache cannot tell its pixels from those of Pillow's own.
        if name in _OWN_FORMATS and _has_format(pixels, name):
            return f"Pillow's {name} plug-in"
    return None


def is_decoding_patched() -> bool:
    """Checks less than `replaced_decoder` does, and is cheap enough to call for each file."""
    factories = (Image.OPEN.get(name, (None,))[0] for name in _FILE_STARTS)
    return bool(searched(*_decoding_roots()).replaced) or not all(map(is_library_code, factories))


@cache
def _decoding_roots() -> tuple[tuple[Any, str], ...]:
    # The plug-ins are imported only now, because importing one registers it, and Pillow asks them
    # in that order.
    Image.preinit()
    from PIL import JpegImagePlugin, PngImagePlugin

    chunks = (name for name in vars(PngImagePlugin.PngStream) if name.startswith("chunk_"))
    return (
        (Image, "open"),
        (Image.Image, "convert"),
        (_imaging, "jpeg_decoder"),
        (_imaging, "zip_decoder"),
        (JpegImagePlugin, "jpeg_factory"),
        (PngImagePlugin, "PngImageFile"),
        *((PngImagePlugin.PngStream, name) for name in chunks),
    )


def _foreign_formats() -> Iterator[str]:
    """The formats whose plug-in has code that is not Pillow's."""
    for name, (factory, accept) in list(Image.OPEN.items()):
        methods = vars(factory) if isinstance(factory, type) else {}
        parts = factory, accept, *(methods.get(n) for n in ("_open", "load", "load_end"))
        if not all(map(is_library_code, parts)):
            yield name


def _intercepts(name: str, own: str) -> bool:
    """Whether the plug-in `name` is offered files of the format `own` first, and wants them."""
    if name == own:
        return True
    if name not in Image.ID or (own in Image.ID and Image.ID.index(own) < Image.ID.index(name)):
        return False
    accept: Any = Image.OPEN[name][1]
    try:
        return accept is None or any(map(accept, _FILE_STARTS[own]))
    except Exception:
        return True


def _has_format(pixels: FilePixels, name: str) -> bool:
    endings = tuple(ending for ending, own in Image.EXTENSION.items() if own == name)
    try:
        return any(pixels.name(index).lower().endswith(endings) for index in range(len(pixels)))
    except Exception:
        return True
