"""Picks the reader for a table, and reads JSON, Parquet, workbooks and DataFrames."""

import contextlib
import hashlib
import io
import itertools
import json
import os
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from statistics import mode
from typing import Any, BinaryIO, TextIO
from xml.etree.ElementTree import ParseError

import jiter
import numpy as np
from PIL import Image

from stoker.datasets.columns import listed, name_key, quoted
from stoker.datasets.shards.copy import copy_to_tar
from stoker.datasets.table.cells import Options, to_text
from stoker.datasets.table.encoding import WAY_OUT, detect_encoding
from stoker.datasets.table.files import ENDINGS, Finder
from stoker.datasets.table.grid import BLOCK_ROWS, Grid, Numbered, TableSource, build_grid, trim
from stoker.datasets.table.text import SAMPLE_ROWS, RowLayout, read_lines, sample_records
from stoker.errors import printable
from stoker.io import remote
from stoker.io.urls import format_location, is_url

_ARROW_BATCH_BYTES = 1 << 24
_JSON_PIECE_CHARACTERS = 100_000
# This also matches under a comment or a code fence, so that the error is about that line.
_JSON_START = re.compile(
    r'(.*\n\s*)?\{\s*("[^"]*"\s*:|\}$)'
    rf'|((//|```).*\n\s*)?\[\s*(\]$|[{{\[]|"[^"]*{ENDINGS}")'
)


def read_file(path: str, finder: Finder, options: Options) -> Grid:
    """Goes by the content, because extensions such as .txt and .xls say little."""
    name, is_remote = format_location(path), is_url(path)
    if remote.stat(path).is_folder if is_remote else os.path.isdir(path):
        raise IsADirectoryError(f"{name} is a folder, not a table. Use Images.from_folder.")
    reopen: Any = partial(io.BytesIO, remote.read(path)) if is_remote else partial(open, path, "rb")
    with reopen() as file:
        magic = file.read(4)
        file.seek(0)
        if magic == b"\xd0\xcf\x11\xe0":
            raise ValueError(f"{name} is an old or encrypted Excel file. Save it as xlsx or CSV.")
        if magic.startswith((b"\x1f\x8b", b"BZh", b"\xfd7zX", b"\x28\xb5\x2f\xfd")):
            raise ValueError(f"{name} is compressed. Unpack it first.")
        if magic not in (b"PAR1", b"PK\x03\x04"):
            return _read_text(file, TableSource(name), finder, options)
        source, is_parquet = TableSource(name, "row"), magic == b"PAR1"
        try:
            if is_parquet:
                return _read_parquet(file, reopen, source)
            return _read_workbook(file, source, finder)
        except ImportError as error:
            module, extra = ("pyarrow.parquet", "parquet") if is_parquet else ("openpyxl", "excel")
            way_out = f'Install it with pip install "stoker[{extra}]", or save the table as CSV.'
            raise ImportError(f"reading {name} needs {module}. {way_out}") from error


def _read_text(binary: BinaryIO, source: TableSource, finder: Finder, options: Options) -> Grid:
    encoding = options.encoding or detect_encoding(binary, source.name)
    if not encoding.startswith("utf-8"):
        source.note(f"encoding: {encoding}")
    try:
        file = io.TextIOWrapper(binary, encoding)
    except LookupError:
        raise ValueError(f"encoding={quoted(encoding)} is unknown. {WAY_OUT}") from None
    try:
        start = _rewind(file).read(4096)
        if _JSON_START.match(trim(start)):
            return _read_json(_rewind(file), start, source, finder)
        return read_lines(_rewind(file), source, finder, options)
    except UnicodeDecodeError as error:
        near = quoted(error.object[: error.end][-32:].decode(encoding, "replace"))
        raise ValueError(f"{source.name} is not valid {encoding} at {near}. {WAY_OUT}") from None


def _rewind(file: TextIO) -> TextIO:
    """Goes back to the start, after any byte order mark."""
    file.seek(0)
    if file.read(1) != "\ufeff":
        file.seek(0)
    return file


def _read_json(file: TextIO, start: str, source: TableSource, finder: Finder) -> Grid:
    opening, names = re.match(r'\s*\[\s*(\{\s*"[^"]*"|\S)', start), list[str]()
    ends = (line[0] + line[-1] for line in map(trim, file) if line)
    if not opening and next(ends) == "{}" and next(ends, ""):
        entries = _decode_lines(_rewind(file), source)
    elif opening:
        source.unit, entries = "entry", enumerate(_decode_array(file, opening, source), 1)
    else:
        source.unit, entries = "entry", enumerate(_decode_object(file, source, finder), 1)
    return build_grid(source, names, _align_keys(entries, names, source))


def _decode_quickly(text: str) -> Any:
    """Decodes a JSON array. Returns [] if it is faulty, which includes having a key twice."""
    with contextlib.suppress(ValueError):
        entries = jiter.from_json(data := text.encode(), cache_mode="keys")
        # Catching repeats doubles the time. Each key has a colon after a quote or a space.
        codes = np.frombuffer(data, np.uint8)
        colons = np.count_nonzero((codes[1:] == ord(":")) & (codes[:-1] <= ord('"')))
        if sum([len(entry) for entry in entries if isinstance(entry, dict)]) == colons:
            return entries
        del entries
        return jiter.from_json(data, cache_mode="keys", catch_duplicate_keys=True)
    return []


def _refuse_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError(f"an object has the key {quoted(mode(key for key, _ in pairs))} twice")
    return found


def _decode_slowly(text: str, source: TableSource, line: int = 0) -> Any:
    """The standard decoder names a fault, and accepts the lone surrogates of odd file names."""
    try:
        if line and text[0] != "{":
            raise ValueError("something else is on the line")
        return json.loads(text, object_pairs_hook=_refuse_repeats)
    except (ValueError, RecursionError) as error:
        whole = f"{source.name} is not valid JSON: {error}"
        one = f"{source.at(line)} is not one complete JSON object: {getattr(error, 'msg', error)}"
        raise ValueError(f"{one if line else whole}. Correct it.") from None


def _decode_lines(file: TextIO, source: TableSource) -> Numbered:
    numbers = itertools.count(1)
    while text := file.read(_JSON_PIECE_CHARACTERS) + file.readline():
        lines = map(trim, text.removesuffix("\n").split("\n"))
        chunk = {number: line for line, number in zip(lines, numbers, strict=False) if line}
        records = _decode_quickly(f"[{','.join(chunk.values())}]")
        if list(map(type, records)) != [dict] * len(chunk):
            records = [_decode_slowly(line, source, number) for number, line in chunk.items()]
        yield from zip(chunk, records, strict=True)


def _decode_array(file: TextIO, opening: re.Match[str], source: TableSource) -> Iterator[Any]:
    """Decodes a piece at a time, which spares memory."""
    # A piece ends where an entry seems to open as the first does. A wrong cut fails to decode.
    find_cut = re.compile(rf"(?s)(.*),\s*(?={re.escape(opening[1])})").match
    text, count = file.read(opening.end(1))[opening.start(1) :], 0
    while more := file.read(max(_JSON_PIECE_CHARACTERS, len(text))):
        if (cut := find_cut(text := text + more)) and (entries := _decode_quickly(f"[{cut[1]}]")):
            text, count = text[cut.end() :], count + len(entries)
            yield from entries
    last = _decode_quickly(f"[{text.rstrip()}")
    yield from last or _decode_slowly(_rewind(file).read(), source)[count:]


def _decode_object(file: TextIO, source: TableSource, finder: Finder) -> Iterable[Any]:
    """The records in a file that is one JSON object."""

    def name_images(values: Iterable[Any]) -> bool:
        sample = itertools.islice(values, SAMPLE_ROWS)
        return any(isinstance(value, str) and finder.names_image(value) for value in sample)

    found = _decode_quickly(f"[{(text := _rewind(file).read())}]")
    document = found[0] if len(found) == 1 else _decode_slowly(text, source)
    if name_images(document):
        rows = ((k, v if isinstance(v, dict) else {"value": v}) for k, v in document.items())
        return ({"key": key} | fields for key, fields in rows)
    if name_images(document.values()) or not document:
        return [document]
    lists = [value for value in document.values() if isinstance(value, list)]
    if len(lists) == len(document) > 1 and all(map(name_images, lists)):
        return ({"key": key, "value": name} for key, names in document.items() for name in names)
    if len(lists) == 1:
        return lists[0]
    raise ValueError(
        f"{source.name} is one JSON object, whose keys ({listed(document, 5)}) name no images "
        f"under {quoted(finder.name)}. Pass their folder as root= if they should. For another "
        "layout, such as COCO's, make a DataFrame with a row for each image."
    )


def _align_keys(entries: Numbered, names: list[str], source: TableSource) -> Numbered:
    """Gives each entry's values in the order of `names`, to which it adds each new key."""
    by_key: dict[str, int] = {}
    by_spelling: dict[str, int] = {}
    for number, entry in entries:
        if type(entry) is dict and [*entry] == names:
            yield number, entry.values()
        elif not isinstance(entry, dict):
            values = entry if isinstance(entry, list) else [entry]
            names += [""] * (len(values) - len(names))
            yield number, values
        else:
            for name in itertools.filterfalse(by_spelling.__contains__, entry):
                at = by_key.setdefault(name_key(name), len(names))
                # Spellings share a column, unless one record has both, as with classes a and A.
                by_spelling[name] = len(names) if at < len(names) and names[at] in entry else at
                names += [name] * (by_spelling[name] == len(names))
            if len(cells := {by_spelling[name]: entry[name] for name in entry}) < len(entry):
                shared = mode(map(by_spelling.get, entry))
                keys = listed(name for name in entry if by_spelling[name] == shared)
                raise ValueError(
                    f"{source.at(number)} has the keys {keys}, which are spellings of one column. "
                    "Remove the wrong one, or give the first record each of them if they differ."
                )
            yield number, [cells.get(place, "") for place in range(len(names))]


def read_frame(frame: Any) -> Grid:
    """Takes a DataFrame of pandas or Polars by its methods, so that neither is imported."""
    if hasattr(frame, "itertuples"):
        is_data = frame.index.dtype.kind == "O" or frame.index.name is not None
        if is_data and not any(n in frame.columns for n in frame.index.names if n is not None):
            frame = frame.reset_index()
        rows: Any = partial(frame.itertuples, index=False, name=None)
    elif not (hasattr(frame, "columns") and (rows := getattr(frame, "iter_rows", None))):
        raise TypeError(
            f"table must be the path of a file or a DataFrame, but got a {type(frame).__name__}. "
            "For lists of paths and targets, use Images(paths, targets)."
        )
    return _read_typed(TableSource("the DataFrame", "row"), list(map(str, frame.columns)), rows)


def _read_parquet(file: BinaryIO, reopen: Callable[[], BinaryIO], source: TableSource) -> Grid:
    import pyarrow.parquet

    def read_rows() -> Iterator[Any]:
        with reopen() as file:
            # Without a buffer, a whole row group is read at once.
            table = pyarrow.parquet.ParquetFile(file, buffer_size=1 << 16, pre_buffer=False)
            fitting = _ARROW_BATCH_BYTES * table.metadata.num_rows // file.seek(0, os.SEEK_END)
            for batch in table.iter_batches(max(min(fitting, BLOCK_ROWS), 1), use_threads=False):
                yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)

    try:
        schema = pyarrow.parquet.read_schema(file)
        info = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {})
        for name, kind in (info.get("features") or {}).items():
            if isinstance(kind, dict) and isinstance(names := kind.get("feature", kind), dict):
                source.class_names[name] = names.get("names") or []
        return _read_typed(source, schema.names, read_rows)
    except pyarrow.ArrowException as error:
        cause = f"cannot read {source.name} as Parquet: {printable(error)}"
        raise ValueError(f"{cause} Write the file again.") from error


def _read_workbook(file: BinaryIO, source: TableSource, finder: Finder) -> Grid:
    import openpyxl

    try:
        sheets = openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets
        samples = {sheet: list(sample_records(_read_sheet(sheet))) for sheet in sheets}
        found = [s for s in sheets if any(any(map(finder.names_image, r)) for _, r in samples[s])]
        if len(found) > 1:
            cause = f"{source.name} lists images on the sheets {listed(s.title for s in found)}"
            call = "pandas.read_excel(path, sheet_name=..., dtype=str)"
            raise ValueError(f"{cause}. Pass one of them as a DataFrame: {call}.")
        sheet = (found or sheets)[0]
        source.note(f"sheet {quoted(sheet.title)}")
        layout = RowLayout(source, samples[sheet], finder)
        body = itertools.islice(_read_sheet(sheet), layout.start - 1, None)
        return build_grid(source, layout.names, filter(layout.is_data, body))
    except (zipfile.BadZipFile, KeyError, OSError, ParseError) as error:
        cause = f"cannot read {source.name} as an xlsx workbook: {printable(error)}"
        raise ValueError(f"{cause}. Unpack it if it is an archive, or save it again.") from error


def _read_sheet(sheet: Any) -> Numbered:
    # Some writers record a wrong size, which would cut the rows short.
    sheet.reset_dimensions()
    width = 0
    for number, row in enumerate(sheet.iter_rows(), 1):
        width = max(width, len(row))
        yield number, [*map(_format_cell, row), *[""] * (width - len(row))]


def _format_cell(cell: Any) -> str:
    """Excel keeps 000005 as the number 5 and a format."""
    is_padded = type(cell.value) is int and re.fullmatch("0+", cell.number_format or "")
    return to_text(cell.value).zfill(len(cell.number_format) if is_padded else 0)


def _read_typed(source: TableSource, names: list[str], rows: Callable[[], Iterable[Any]]) -> Grid:
    """Reads rows of Python values, which may hold the pictures themselves."""

    def copy_column(at: int, digest: Any) -> Any:
        return copy_to_tar((_picture_bytes(cells[at]) for cells in rows()), digest.hexdigest())

    body = rows()
    for at, cells in enumerate(zip(*itertools.islice(rows(), SAMPLE_ROWS), strict=True)):
        if any(map(_is_picture, cells)):
            body = _name_pictures(body, at, digest := hashlib.sha256())
            source.pictures[names[at].strip()] = partial(copy_column, at, digest)
    return build_grid(source, names, enumerate(body))


def _picture_bytes(cell: Any) -> bytes:
    """Hugging Face writes a picture as its bytes and its path."""
    content = cell.get("bytes") if isinstance(cell, dict) else cell
    return content if isinstance(content, bytes) else b""


def _is_picture(cell: Any) -> bool:
    content = _picture_bytes(cell)
    with contextlib.suppress(OSError):
        return bool(content and (isinstance(cell, dict) or Image.open(io.BytesIO(content))))
    return False


def _name_pictures(rows: Iterable[Any], at: int, digest: Any) -> Iterator[list[Any]]:
    """Puts a name in place of each picture, and adds the picture to `digest`."""
    for number, cells in enumerate(map(list, rows)):
        content = _picture_bytes(cells[at])
        digest.update(len(content).to_bytes(8) + content)
        cells[at] = f"row-{number}.jpg" if content else ""
        yield cells
