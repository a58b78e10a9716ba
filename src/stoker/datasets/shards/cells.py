"""From the bytes of a member that may be a label to the text that the index keeps of it."""

import functools
import io
import json
import re
import zipfile
from collections.abc import Iterator
from typing import Any

import numpy as np

from stoker.datasets.shards.members import ARRAYS, PICKLES
from stoker.datasets.table.cells import text_of

# A label's cell is JSON. One that could not be read has this mark and the reason instead.
UNREAD = "!"
# The names of further columns that a .json member fills.
FIELD, CAPTION = "field ", "caption"
LONGEST_LABEL = 1 << 20

_LABEL_FIELDS = ("label", "labels", "cls", "class", "class_id", "class_name", "target", "category")
_CAPTION_FIELDS = ("caption", "captions", "prompt", "sentence", "sentences", "text")
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
_RAW_NUMBER = re.compile(rb"(?=.*[\x00-\x08\x0e-\x1f]).{1,8}", re.DOTALL)


def cells_in(column: str, contents: bytes) -> Iterator[tuple[str, str]]:
    """Each column that the member fills, with its cell. Raises if a .json or .txt is malformed."""
    if column == ".json":
        yield from _json_cells(contents)
    elif column == ".txt" and not _RAW_NUMBER.fullmatch(contents):
        yield column, json.dumps(contents.decode("utf-8-sig").strip())
    else:
        yield column, _label_cell(column[column.rindex(".") :], contents)


def is_plain_text(text: str) -> bool:
    return bool(text) and not _CONTROL.search(text)


def _json_cells(contents: bytes) -> Iterator[tuple[str, str]]:
    value = json.loads(contents)
    if isinstance(value, dict):
        plain = ((name, own) for name, own in value.items() if not isinstance(own, list | dict))
        yield from ((FIELD + name, text_of(own)) for name, own in plain)
        caption = next(filter(None, map(value.get, _CAPTION_FIELDS)), None)
        if caption and isinstance(caption, str | list):
            yield CAPTION, json.dumps(caption)
        value = next((value[name] for name in _LABEL_FIELDS if name in value), None)
    if value is not None:
        yield ".json", json.dumps(value)


def _label_cell(extension: str, contents: bytes) -> str:
    if extension in PICKLES:
        return f"{UNREAD}is a pickle, and loading one can run any code"
    if extension in ARRAYS or contents.startswith(np.lib.format.MAGIC_PREFIX):
        return _array_cell(contents)
    text = contents.decode("utf-8-sig", "replace").strip()
    if is_plain_text(text) and "\ufffd" not in text:
        return json.dumps(text)
    return f"{UNREAD}is not a line of text, but {contents[:12]!r}"


# Parsing an array's header is slow, and labels repeat.
@functools.lru_cache(1024)
def _array_cell(contents: bytes) -> str:
    try:
        array = _array_in(contents)
    except Exception:
        return f"{UNREAD}is not one NumPy array of numbers or names, or needs a pickle"
    array = array.squeeze()
    if array.ndim > 1 or array.dtype.kind not in "biufUS":
        return f"{UNREAD}is an array of {array.dtype} with the shape {array.shape}"
    return json.dumps(array.tolist(), default=lambda name: name.decode("utf-8", "replace"))


def _array_in(contents: bytes) -> Any:
    if not contents.startswith(b"PK"):
        return np.load(io.BytesIO(contents), allow_pickle=False)
    with zipfile.ZipFile(io.BytesIO(contents)) as archive:
        names = archive.namelist()
        (name,) = [n for n in names if n.removesuffix(".npy") in _LABEL_FIELDS] or names
        with archive.open(name) as file:
            return np.load(io.BytesIO(file.read(LONGEST_LABEL)), allow_pickle=False)
