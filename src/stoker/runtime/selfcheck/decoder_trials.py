"""What the self-check does with each decoder that returns arrays."""

import io
import os
import struct
import sys
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch

from stoker import _core
from stoker.frontend.decoders.metadata import join_png, png_chunk
from stoker.frontend.decoders.opencv import takes_path_objects
from stoker.frontend.recording.calls import CALLS
from stoker.frontend.recording.recorder import BLANK, make_real
from stoker.runtime.selfcheck.trial import add_trials, is_torch_plain
from stoker.system.paths import is_safe_for_fopen

# A smaller picture is left to the library.
_WIDTH, _HEIGHT = 67, 62
# EXIF with one entry, which says to turn the picture a quarter.
_TURNED = b"Exif\0\0MM\0*" + struct.pack(">IHHHIHHI", 8, 1, 0x112, 3, 1, 6, 0, 0)
_GREY, _RGB, _PALETTE, _RGBA = 0, 2, 3, 6


def _noise(count: int) -> bytes:
    return np.random.default_rng(count).bytes(count)


def _jpeg(mode: str, **options: Any) -> bytes:
    pixels = make_real(mode, (_WIDTH, _HEIGHT), _noise(len(mode) * _WIDTH * _HEIGHT))
    BLANK._new(pixels).save(file := io.BytesIO(), "JPEG", **options)
    return file.getvalue()


def _png(kind: int, depth: int, pixel_bytes: int, **chunks: bytes) -> bytes:
    """It has a gamma, which none of the libraries should apply."""
    rows = np.frombuffer(_noise(_HEIGHT * (1 + _WIDTH * pixel_bytes)), np.uint8).copy()
    rows[:: 1 + _WIDTH * pixel_bytes] = 0
    header = struct.pack(">IIBB3x", _WIDTH, _HEIGHT, depth, kind)
    bodies = {
        "IHDR": header,
        "gAMA": (70_000).to_bytes(4),
        **chunks,
        "IDAT": zlib.compress(rows.data, 0),
    }
    return join_png(png_chunk(name.encode(), body) for name, body in bodies.items())


@cache
def _jpegs() -> list[bytes]:
    colour = {"subsampling": 0}, {"subsampling": 1, "progressive": True}, {"exif": _TURNED}
    return [_jpeg("L"), *(_jpeg("RGB", **options) for options in colour)]


@cache
def _pngs() -> list[bytes]:
    palette = _noise(3 * 256)
    return [
        _png(_GREY, 8, 1),
        _png(_GREY, 16, 2),
        _png(_RGB, 8, 3),
        _png(_RGBA, 8, 4),
        _png(_PALETTE, 8, 1, PLTE=palette),
        _png(_PALETTE, 8, 1, PLTE=palette, tRNS=_noise(99)),
    ]


def _files(formats: Iterable[str] = ("JPEG", "PNG")) -> Iterator[bytes]:
    for own in formats:
        yield from _jpegs() if own == "JPEG" else _pngs()


def _flags(cv2: Any) -> tuple[int, ...]:
    any_kind = cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION
    rgb = getattr(cv2, "IMREAD_COLOR_RGB", cv2.IMREAD_ANYDEPTH)
    return cv2.IMREAD_COLOR, cv2.IMREAD_GRAYSCALE, cv2.IMREAD_UNCHANGED, any_kind, rgb


def _imdecode(image: Any) -> Iterator[Any]:
    imdecode = CALLS["cv2.imdecode"].find()
    for contents in _files():
        array = np.frombuffer(contents, np.uint8)
        yield from (imdecode(array, flags) for flags in _flags(sys.modules["cv2"]))


def _paths() -> Iterator[str]:
    # Windows lets nobody else open a NamedTemporaryFile.
    with tempfile.TemporaryDirectory(prefix="stoker-") as folder:
        for number, contents in enumerate(_files()):
            (path := Path(folder, str(number))).write_bytes(contents)
            yield str(path)


def _imread(image: Any) -> Iterator[Any]:
    imread = CALLS["cv2.imread"].find()
    for path in _paths():
        yield imread(Path(path) if takes_path_objects() else path)
        yield from (imread(path, flags) for flags in _flags(sys.modules["cv2"])[1:3])


def _read_file(image: Any) -> Iterator[Any]:
    return map(CALLS["read_file"].find(), islice(_paths(), 1))


def _operator(
    name: str, formats: tuple[str, ...], options: list[tuple[Any, ...]], image: Any
) -> Iterator[Any]:
    operator = CALLS[name].find()
    for contents in _files(formats):
        data = torch.frombuffer(bytearray(contents), dtype=torch.uint8)
        yield from (operator(data, *own) for own in options)


def _can_try_opencv() -> bool:
    """With limits of the user's, only OpenCV knows which pictures it refuses."""
    return not any(name.startswith("OPENCV_IO_MAX_IMAGE_") for name in os.environ)


def _can_write_files() -> bool:
    try:
        return is_safe_for_fopen(tempfile.gettempdir())
    except OSError:
        return False


def _can_try_operator(formats: tuple[str, ...]) -> bool:
    return ("JPEG" in formats or _core.png_library() is not None) and is_torch_plain()


# By call, the formats that its operator reads and the options to try. The first is the mode.
_OPERATORS: dict[str, tuple[tuple[str, ...], list[tuple[Any, ...]]]] = {
    "decode_image": (("JPEG", "PNG"), [(0, True), (1, False), (3, False)]),
    "decode_jpeg": (("JPEG",), [(3, True)]),
    "decode_png": (("PNG",), [(3, True)]),
    "torchcodec.decode_jpeg": (("JPEG",), [(0,), (1,), (3,)]),
    "torchcodec.decode_png": (("PNG",), [(0, 2), (1, 1), (3, 0), (4, 0)]),
}
# None of the trials uses its image, so each runs once.
_add_trials = partial(add_trials, modes=("L",))
_add_trials({"cv2.imdecode": _imdecode}, can_try=_can_try_opencv)
_add_trials({"cv2.imread": _imread}, can_try=lambda: _can_write_files() and _can_try_opencv())
_add_trials({"read_file": _read_file}, can_try=lambda: _can_write_files() and is_torch_plain())
for _name, (_formats, _options) in _OPERATORS.items():
    _trial = partial(_operator, _name, _formats, _options)
    _add_trials({_name: _trial}, can_try=partial(_can_try_operator, _formats))
