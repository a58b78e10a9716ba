"""Checks of image files: unreadable ones, clipped deep ones, and ignored EXIF orientation."""

import io
import os
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np
from PIL import ExifTags, Image

from stoker.errors import list_some
from stoker.io.sources.depth import DEEP_MODES
from stoker.io.sources.readers import open_file
from stoker.tools.doctor.checks.definition import EACH, Check, CheckResult, Problem, format_fix
from stoker.tools.doctor.hooks import ReadTrace
from stoker.tools.doctor.probes.sample_sources import decode_file, find_sources
from stoker.tools.doctor.probes.summaries import summarise_samples
from stoker.tools.doctor.reader import LoaderReader, ReadError, ReadFailure, SampleRead
from stoker.tools.doctor.tasks import ProbeResults, UndecidedError
from stoker.tools.inspect.sample import image_in, input_digest
from stoker.tools.text import counted

_MOST_FILES = 2000
_MOST_DOWNLOADS = 32
_MOST_STREAM_ITEMS = 64
# This many damaged files, and this many deep ones, are also read through the dataset.
_MOST_READS = 16
# The marker that ends a complete file.
_ENDS = {"JPEG": b"\xff\xd9", "PNG": b"IEND"}
_UPSIDE_DOWN = 3

# Public datasets have a few turned photos, and their labels were made without turning them.
_TURNED_SHARE = 0.02
_USE_IMAGES = "dataset = stoker.Images(paths, labels, transform=transform)"


class FileStatus(NamedTuple):
    file: str
    fault: Literal["clipped", "turned", "replaced"] | None = None
    detail: str = ""
    # Whether its header could be read, and its sample too where that was needed.
    is_examined: bool = True


class _ImageHeader(NamedTuple):
    is_suspect: bool = True
    is_deep: bool = False
    orientation: int = 1
    format: str | None = None


def inspect_files(reader: LoaderReader) -> Iterator[FileStatus | ReadFailure]:
    """Reads many headers, and sees what the dataset makes of the unusual files."""
    if reader.is_stream:
        for read in reader.read_good(_MOST_STREAM_ITEMS):
            yield from (_find_clipping(read, file) for file in read.trace.files[:1])
        return
    reads = {"suspect": 0, "deep": 0}
    ignores_exif: dict[str | None, bool] = {}
    for number, (key, file, _, is_remote) in enumerate(
        find_sources(reader, reader.keys(_MOST_FILES), files_only=True)
    ):
        if file is None or (is_remote and number >= _MOST_DOWNLOADS):
            continue
        header, status = _read_header(file), FileStatus(str(file))
        kind = "suspect" if header.is_suspect else "deep" if header.is_deep else None
        is_examined = header.format is not None
        try:
            if kind and reads[kind] < _MOST_READS:
                read = reader.read(key, 0)
                status = (
                    _find_replacement(read, file)
                    if header.is_suspect
                    else _find_clipping(read, file)
                )
            elif header.orientation > 1 and isinstance(file, str):
                if header.format not in ignores_exif:
                    ignores_exif[header.format] = _ignores_orientation(reader, key, file)
                if ignores_exif[header.format]:
                    status = FileStatus(file, "turned", f"orientation {header.orientation}")
        except ReadError as error:
            yield replace(error.failure, file=str(file))
            is_examined = False
        if kind:
            reads[kind] += 1
        yield status._replace(is_examined=is_examined)


def _read_header(file: Any) -> _ImageHeader:
    try:
        with open_file(file) as stream:
            image = Image.open(stream)
            # A PNG's getexif would decode it.
            exif = Image.Image.getexif(image) if image.format != "TIFF" else {}
            orientation = exif.get(ExifTags.Base.Orientation)
            stream.seek(max(0, stream.seek(0, io.SEEK_END) - 64))
            is_cut = _ENDS.get(image.format or "", b"") not in stream.read()
    except Exception:
        return _ImageHeader()
    turn = orientation if isinstance(orientation, int) and 1 <= orientation <= 8 else 1
    return _ImageHeader(is_cut, image.mode in DEEP_MODES, turn, image.format)


def _find_clipping(read: SampleRead, file: Any) -> FileStatus:
    for mode, largest in read.trace.converted:
        if largest > 255:
            return FileStatus(str(file), "clipped", f"mode {mode}, values up to {largest:g}")
        if mode == "F" and 0 < largest <= 1 and len(read.trace.files) == 1:
            return FileStatus(
                str(file), "clipped", f"floats up to {largest:.3g}, which become black"
            )
    return FileStatus(str(file))


def _find_replacement(read: SampleRead, file: Any) -> FileStatus:
    """Finds a file that cannot be decoded, although the dataset gave a sample for it."""
    # Other formats may have been read by a library that knows more of them than Pillow does.
    if str(file).lower().endswith((".jpg", ".jpeg", ".png")):
        try:
            decode_file(file)
        except Exception as error:
            return FileStatus(str(file), "replaced", f"{read.location}, {type(error).__name__}")
    return FileStatus(str(file))


def _ignores_orientation(reader: LoaderReader, key: Any, file: str) -> bool:
    """Whether a test picture in this file's place gives one sample with and without a tag."""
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
            reads.append(reader.read(key, 0, ReadTrace(substitutes={file: path})))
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


def _files_with_fault(
    results: ProbeResults, reader: LoaderReader, fault: str
) -> tuple[list[str], int]:
    """Describes the files with this fault, and counts all that were examined."""
    result = results.of(inspect_files, reader)
    faulty = sorted(f"{n.file} ({n.detail})" for n in result.records if n.fault == fault)
    count = sum(record.is_examined for record in result.records)
    if not faulty and not count:
        unknown = result.records and f"Pillow can open no file of {reader.name} that was tried"
        raise UndecidedError(
            result.why_incomplete or unknown or "the dataset was not seen to open image files"
        )
    return faulty, count


def check_clipped_16_bit(results: ProbeResults, reader: LoaderReader) -> CheckResult:
    clipped, count = _files_with_fault(results, reader, "clipped")
    if not clipped:
        return f"none among {counted(count, 'file')}"
    return Problem(
        "error",
        f"{reader.name} converts deep images to 8 bits with Pillow's convert(), which clips at "
        f"255 instead of scaling: {list_some(clipped)}.",
        format_fix(
            "Use a dataset that scales them, or scale them yourself.",
            _USE_IMAGES,
            "image = np.asarray(Image.open(path), np.float32) / 65535",
        ),
    )


def check_exif_ignored(results: ProbeResults, reader: LoaderReader) -> CheckResult:
    if reader.is_stream:
        raise UndecidedError("a stream's files cannot be read out of turn")
    turned, count = _files_with_fault(results, reader, "turned")
    if not turned:
        return f"none among {counted(count, 'file')}"
    return Problem(
        "warning" if len(turned) >= _TURNED_SHARE * count else "note",
        f"{len(turned):,} of {counted(count, 'file')} of {reader.name} are stored turned or "
        f"mirrored, and the dataset ignores the EXIF tag that says so: {list_some(turned)}. The "
        "model does not see them as a viewer shows them.",
        format_fix(
            "Turn them upright, unless boxes or masks were drawn on the stored pixels.",
            "image = ImageOps.exif_transpose(Image.open(path))",
            f"{_USE_IMAGES}  # does so by itself",
        ),
    )


def check_unreadable_file(results: ProbeResults, reader: LoaderReader) -> CheckResult:
    read, files = results.of(summarise_samples, reader), results.of(inspect_files, reader)
    failures = sorted(
        (read.failures | files.failures).values(), key=lambda f: (len(f.location), f.location)
    )
    advice = format_fix(
        "Replace or remove the files. `stoker check DATA` decodes all of them, and on_error leaves "
        "them out.",
        'loader = stoker.DataLoader(dataset, batch_size=batch_size, on_error="skip")',
    )
    if certain := [failure for failure in failures if not failure.is_doubtful]:
        skips = getattr(reader.loader, "on_error", None) == "skip"
        if not any(failure.file for failure in certain):
            line = (
                f"{certain[0].location}" if not reader.is_stream else f"list({reader.name}.dataset)"
            )
            advice = format_fix("Read the sample yourself to see where it fails.", line)
        effect = "They are skipped." if skips else "An epoch stops there."
        return Problem(
            "warning" if skips else "error", f"{list_some(certain, 3, '; ')}. {effect}", advice
        )
    if replaced := sorted(f"{n.file} ({n.detail})" for n in files.records if n.fault == "replaced"):
        return Problem(
            "warning",
            f"{reader.name} gives samples for files that cannot be decoded: {list_some(replaced)}. "
            "The dataset hides the error, and something else takes the picture's place.",
            advice,
        )
    if failures:
        raise UndecidedError(str(failures[0]))
    samples = sum(not summary.is_repeat for summary in results.require(summarise_samples, reader))
    headers = f", and {counted(len(files.records), 'file')} opened" if files.records else ""
    return f"{counted(samples, 'sample')} read{headers}"


CLIPPED_16_BIT = Check("clipped-16-bit", EACH, check_clipped_16_bit, (inspect_files,))
EXIF_IGNORED = Check("exif-ignored", EACH, check_exif_ignored, (inspect_files,))
UNREADABLE_FILE = Check(
    "unreadable-file", EACH, check_unreadable_file, (summarise_samples, inspect_files)
)
