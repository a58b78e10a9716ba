"""The probe of files: read many headers, and see what the dataset makes of the odd ones."""

import io
import os
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np
from PIL import ExifTags, Image

from stoker.io.sources.readers import opened
from stoker.tools.doctor.origins import decoded, origins
from stoker.tools.doctor.patient import Failure, LoaderProbe, Read, ReadError
from stoker.tools.doctor.probing.taps import DEEP_MODES, Trace
from stoker.tools.inspect.sample import image_in, input_digest

_MOST_FILES = 2000
_MOST_DOWNLOADS = 32
_MOST_STREAM_ITEMS = 64
# Of each kind of suspect, this many are read through the dataset.
_MOST_READS = 16
_ENDS = {"JPEG": b"\xff\xd9", "PNG": b"IEND"}
_UPSIDE_DOWN = 3


class Inspection(NamedTuple):
    file: str
    fault: Literal["clipped", "turned", "replaced"] | None = None
    detail: str = ""
    # Whether its header could be read, and its sample too where that was needed.
    is_examined: bool = True


class Header(NamedTuple):
    is_suspect: bool = True
    is_deep: bool = False
    orientation: int = 1
    format: str | None = None


def inspections(patient: LoaderProbe) -> Iterator[Inspection | Failure]:
    if patient.is_stream:
        for read in patient.good_reads(_MOST_STREAM_ITEMS):
            yield from (_clipping(read, file) for file in read.trace.files[:1])
        return
    reads = {"suspect": 0, "deep": 0}
    ignores_exif: dict[str | None, bool] = {}
    for number, (key, file, _, is_remote) in enumerate(
        origins(patient, patient.keys(_MOST_FILES), files_only=True)
    ):
        if file is None or (is_remote and number >= _MOST_DOWNLOADS):
            continue
        header, inspection = _header(file), Inspection(str(file))
        kind = "suspect" if header.is_suspect else "deep" if header.is_deep else None
        is_examined = header.format is not None
        try:
            if kind and reads[kind] < _MOST_READS:
                read = patient.read(key, 0)
                inspection = (
                    _replacement(read, file) if header.is_suspect else _clipping(read, file)
                )
            elif header.orientation > 1 and isinstance(file, str):
                if header.format not in ignores_exif:
                    ignores_exif[header.format] = _ignores_orientation(patient, key, file)
                if ignores_exif[header.format]:
                    inspection = Inspection(file, "turned", f"orientation {header.orientation}")
        except ReadError as error:
            yield replace(error.failure, file=str(file))
            is_examined = False
        if kind:
            reads[kind] += 1
        yield inspection._replace(is_examined=is_examined)


def _header(file: Any) -> Header:
    try:
        with opened(file) as stream:
            image = Image.open(stream)
            # A PNG's getexif would decode it.
            exif = Image.Image.getexif(image) if image.format != "TIFF" else {}
            orientation = exif.get(ExifTags.Base.Orientation)
            stream.seek(max(0, stream.seek(0, io.SEEK_END) - 64))
            is_cut = _ENDS.get(image.format or "", b"") not in stream.read()
    except Exception:
        return Header()
    turn = orientation if isinstance(orientation, int) and 1 <= orientation <= 8 else 1
    return Header(is_cut, image.mode in DEEP_MODES, turn, image.format)


def _clipping(read: Read, file: Any) -> Inspection:
    for mode, largest in read.trace.squeezed:
        if largest > 255:
            return Inspection(str(file), "clipped", f"mode {mode}, values up to {largest:g}")
        if mode == "F" and 0 < largest <= 1 and len(read.trace.files) == 1:
            return Inspection(
                str(file), "clipped", f"floats up to {largest:.3g}, which become black"
            )
    return Inspection(str(file))


def _replacement(read: Read, file: Any) -> Inspection:
    """The dataset gave a sample. Did it catch an error to do so?"""
    # Other formats may have been read by a library that knows more of them than Pillow does.
    if str(file).lower().endswith((".jpg", ".jpeg", ".png")):
        try:
            decoded(file)
        except Exception as error:
            return Inspection(str(file), "replaced", f"{read.spot}, {type(error).__name__}")
    return Inspection(str(file))


def _ignores_orientation(patient: LoaderProbe, key: Any, file: str) -> bool:
    """Whether one picture gives the same sample with and without a tag, in this file's place."""
    with Image.open(file) as original:
        kind, size, mode = original.format, original.size, original.mode
    blocks = np.random.default_rng(0).integers(0, 128, (16, 16, 3), np.uint8)
    blocks[:8] += 128
    picture = Image.fromarray(blocks).resize(size, Image.Resampling.BOX).convert(mode)
    reads = []
    with tempfile.TemporaryDirectory() as folder:
        for orientation in (_UPSIDE_DOWN, 1):
            exif = Image.Exif()
            exif[ExifTags.Base.Orientation] = orientation
            path = os.path.join(folder, f"{orientation}{os.path.splitext(file)[1]}")
            picture.save(path, "JPEG" if kind == "MPO" else kind, exif=exif)
            reads.append(patient.read(key, 0, Trace(substitutes={file: path})))
    tagged, plain = reads
    if plain.trace.files:
        return input_digest(tagged.sample) == input_digest(plain.sample)
    # A cache answered the second time. The picture's bright half then tells.
    image = (
        image_in(tagged.sample)
        if tagged.trace.untransformed is None
        else tagged.trace.untransformed
    )
    if image is None or not tagged.trace.files:
        return False
    top, bottom = np.array_split(image, 2, axis=1)
    return bool(top.mean() > bottom.mean())
