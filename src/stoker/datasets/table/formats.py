"""Picks the reader for a table, and holds those that go through a library."""

import functools
import importlib
import io
import itertools
import json
import os
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator
from typing import Any, BinaryIO
from xml.etree.ElementTree import ParseError

from stoker.datasets.columns import listed, quoted
from stoker.datasets.table.cells import text_of
from stoker.datasets.table.files import Finder
from stoker.datasets.table.grid import BLOCK_ROWS, Grid, Origin, Record, blocks_of, build_grid
from stoker.datasets.table.header import SAMPLE_ROWS, Layout, sample_of
from stoker.datasets.table.options import Options
from stoker.datasets.table.pictures import Pictures, is_picture
from stoker.datasets.table.text import read_text
from stoker.errors import printable
from stoker.io import remote
from stoker.io.urls import is_url, shown

_COMPRESSED = (b"\x1f\x8b", b"BZh", b"\xfd7zX", b"\x28\xb5\x2f\xfd")
_ARROW_BATCH_BYTES = 1 << 24
# Without a buffer, a whole row group is read at once.
_ARROW_BUFFER_BYTES = 1 << 16


def read_file(path: str, finder: Finder, options: Options) -> Grid:
    """Goes by the content, because extensions such as .txt and .xls say little."""
    name = shown(path)
    if remote.entry(path).is_folder if is_url(path) else os.path.isdir(path):
        raise IsADirectoryError(f"{name} is a folder, not a table. Use Images.from_folder.")
    source = remote.read(path) if is_url(path) else path
    with _open(source) as file:
        magic = file.read(4)
        file.seek(0)
        if magic == b"\xd0\xcf\x11\xe0":
            raise ValueError(f"{name} is an old or encrypted Excel file. Save it as xlsx or CSV.")
        if magic.startswith(_COMPRESSED):
            raise ValueError(f"{name} is compressed. Unpack it first.")
        if magic == b"PAR1":
            return _read_parquet(source, Origin(name, "row"))
        if magic == b"PK\x03\x04":
            return _read_workbook(file, Origin(name, "row"), finder)
        return read_text(file, Origin(name), finder, options)


def _open(source: str | bytes) -> BinaryIO:
    return open(source, "rb") if isinstance(source, str) else io.BytesIO(source)


def read_frame(frame: Any) -> Grid:
    """Takes a DataFrame of pandas or Polars by its methods, so that neither is imported."""
    if hasattr(frame, "itertuples"):
        index = frame.index
        is_data = index.dtype.kind == "O" or index.name is not None
        if is_data and not any(name in frame.columns for name in index.names if name is not None):
            frame = frame.reset_index()
        rows = functools.partial(frame.itertuples, index=False, name=None)
    elif hasattr(frame, "iter_rows") and hasattr(frame, "columns"):
        rows = frame.iter_rows
    else:
        raise TypeError(
            f"table must be the path of a file or a DataFrame, but got a {type(frame).__name__}. "
            "For lists of paths and targets, use Images(paths, targets)."
        )
    return _read_typed(Origin("the DataFrame", "row"), list(map(str, frame.columns)), rows)


def _read_typed(origin: Origin, names: list[str], rows: Callable[[], Iterable[Any]]) -> Grid:
    body = rows()
    for at, cells in enumerate(zip(*itertools.islice(rows(), SAMPLE_ROWS), strict=True)):
        if any(map(is_picture, cells)):
            pictures = Pictures(origin.name, rows, at)
            body, origin.pictures[names[at].strip()] = map(pictures.named, body), pictures.unpack
    return build_grid(origin, names, blocks_of(enumerate(body)))


def _optional(module: str, extra: str, origin: Origin) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        way_out = f'Install it with pip install "stoker[{extra}]", or save the table as CSV.'
        raise ImportError(f"reading {origin.name} needs {module}. {way_out}") from error


def _read_parquet(source: str | bytes, origin: Origin) -> Grid:
    def rows() -> Iterator[Any]:
        with _open(source) as file:
            table = parquet.ParquetFile(file, buffer_size=_ARROW_BUFFER_BYTES, pre_buffer=False)
            fitting = _ARROW_BATCH_BYTES * table.metadata.num_rows // file.seek(0, os.SEEK_END)
            for batch in table.iter_batches(max(min(fitting, BLOCK_ROWS), 1), use_threads=False):
                yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)

    parquet = _optional("pyarrow.parquet", "parquet", origin)
    try:
        with _open(source) as file:
            schema = parquet.read_schema(file)
        info = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {})
        for name, kind in (info.get("features") or {}).items():
            if isinstance(kind, dict) and isinstance(names := kind.get("feature", kind), dict):
                origin.class_names[name] = names.get("names") or []
        return _read_typed(origin, schema.names, rows)
    except _optional("pyarrow", "parquet", origin).ArrowException as error:
        cause = f"cannot read {origin.name} as Parquet: {printable(error)}"
        raise ValueError(f"{cause} Write the file again.") from error


def _read_workbook(file: BinaryIO, origin: Origin, finder: Finder) -> Grid:
    openpyxl = _optional("openpyxl", "excel", origin)
    try:
        book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        sheet = _sheet_of_images(book.worksheets, origin, finder)
        layout = Layout(origin, list(sample_of(_sheet_records(sheet))), finder)
        body = itertools.islice(_sheet_records(sheet), layout.start - 1, None)
        return build_grid(origin, layout.names, layout.blocks(body))
    except (zipfile.BadZipFile, KeyError, OSError, ParseError) as error:
        cause = f"cannot read {origin.name} as an xlsx workbook: {printable(error)}"
        raise ValueError(f"{cause}. Unpack it if it is an archive, or save it again.") from error


def _sheet_of_images(sheets: list[Any], origin: Origin, finder: Finder) -> Any:
    samples = ((sheet, sample_of(_sheet_records(sheet))) for sheet in sheets)
    found = [s for s, rows in samples if any(any(map(finder.names_image, r)) for _, r in rows)]
    if len(found) > 1:
        raise ValueError(
            f"{origin.name} lists images on the sheets {listed(sheet.title for sheet in found)}. "
            "Pass one of them as a DataFrame: pandas.read_excel(path, sheet_name=..., dtype=str)."
        )
    origin.note(f"sheet {quoted((found or sheets)[0].title)}")
    return (found or sheets)[0]


def _sheet_records(sheet: Any) -> Iterator[Record]:
    # Some writers record a wrong size, which would cut the rows short.
    sheet.reset_dimensions()
    width = 0
    for number, row in enumerate(sheet.iter_rows(), 1):
        cells = list(map(_shown_text, row))
        width = max(width, len(cells))
        yield number, cells + [""] * (width - len(cells))


def _shown_text(cell: Any) -> str:
    """Excel keeps 000005 as the number 5 and a format."""
    if type(cell.value) is int and re.fullmatch("0+", cell.number_format or ""):
        return str(cell.value).zfill(len(cell.number_format))
    return text_of(cell.value)
