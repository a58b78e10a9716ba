"""What a tar's member is: which sample it belongs to, and which label it holds, if any."""

import enum
import functools
import io
import json
import re
import zipfile
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from stoker.datasets.table.cells import to_text

_ANNOTATION = re.compile(
    r"(\w+[_-])?(masks?|seg|segmentation|segmap|semantic|semseg|instances?|panoptic|depth|disparity"
    r"|normals?|alpha|matte|trimap|edges?|flow|labels?|gt|annotation|output|target)([_-]\w+|[0-9]+)?"
)
_PHOTO = re.compile(r"image|img|rgb|colou?r|photo|input|source|src|orig|original|left")
_SECOND_VIEW = re.compile(r"right|(cam|camera|view|img|image)_?[0-9]+")
_WORD = re.compile(r"[a-z][a-z_-]+")
_LABEL = re.compile(
    r"cls2?|class|labels?|lbl|targets?|category|(class|label|category)_?(id|idx|index)"
)
# Members with these names are other data about the image.
_NO_LABEL = re.compile(
    r"(\w+_)?(emb|embeddings?|feat|features?|latents?|clip|meta|metadata|info|pose|url)(_\w+)?"
)
ARRAYS, PICKLES = (".npy", ".npz"), (".pth", ".pt", ".pyd", ".pkl", ".pickle")
OBJECTS = (*ARRAYS, *PICKLES, ".ten", ".mp", ".msg", ".cbor", ".bin")
# WebDataset reads these as integers, which may be classes or running numbers.
_NUMBERS = (".id", ".index", ".inx")

# The index keeps each label as JSON text, or else as this mark and why it could not be read.
UNREAD = "!"
# A .json member also fills a column for each field, with this prefix, and one for its caption.
FIELD, CAPTION = "field ", "caption"
LONGEST_LABEL = 1 << 20

_LABEL_FIELDS = ("label", "labels", "cls", "class", "class_id", "class_name", "target", "category")
_CAPTION_FIELDS = ("caption", "captions", "prompt", "sentence", "sentences", "text")
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
_RAW_NUMBER = re.compile(rb"(?=.*[\x00-\x08\x0e-\x1f]).{1,8}", re.DOTALL)


class Role(enum.IntEnum):
    """What an image is to its sample. The image with the lowest role is the one that is read."""

    PLAIN = 0
    PHOTO = 1
    SECOND_VIEW = 2
    # Such as "albedo" in "7.albedo.png", or "smith" in "john.smith.jpg".
    UNKNOWN_WORD = 3
    ANNOTATION = 4


_ROLES = (
    (Role.ANNOTATION, _ANNOTATION),
    (Role.PHOTO, _PHOTO),
    (Role.SECOND_VIEW, _SECOND_VIEW),
    (Role.UNKNOWN_WORD, _WORD),
)


class MemberField(NamedTuple):
    """The member "7.mask.png" is the field "mask" of the sample "7"."""

    sample: str
    name: str
    role: Role


def parse_field(stem: str) -> MemberField:
    """`stem` is a member's name without folder and extension."""
    key, *parts = stem.split(".")
    if not parts:
        return MemberField(stem, "", Role.PLAIN)
    last = parts[-1].lower()
    if last.isdigit() and len(parts) > 1 and _ANNOTATION.fullmatch(word := parts[-2].lower()):
        # "7.mask.0" is one of several masks, but "face.mask.1" is a photo.
        return MemberField(".".join([key, *parts[:-2]]), word, Role.UNKNOWN_WORD)
    for role, pattern in _ROLES:
        if pattern.fullmatch(last):
            # "7.jpg.mask" belongs to "7".
            sample = stem.rpartition(".")[0].removesuffix(".jpg").removesuffix(".png")
            return MemberField(sample, last, role)
    return MemberField(stem, "", Role.PLAIN)


def label_column(stem: str, extension: str) -> tuple[str, str]:
    """Returns the column for a member that is no image, or "", and the stem of its sample."""
    sample, dot, word = stem.rpartition(".")
    word = word.lower() if dot else ""
    if word and _LABEL.fullmatch(word):
        return extension if extension in (".cls", ".json") else f".{word}{extension}", sample
    if extension in (".json", *_NUMBERS) or _LABEL.fullmatch(extension[1:]):
        return extension, stem
    if _NO_LABEL.fullmatch(word) or (_ANNOTATION.fullmatch(word) and word not in ("output", "gt")):
        return "", stem
    if extension in (".txt", ".text", ".caption"):
        return ".txt", stem
    return extension if extension in OBJECTS else "", stem


def is_named_label(column: str) -> bool:
    """Whether the members' own name says that they are labels."""
    return column.startswith(".") and bool(_LABEL.fullmatch(column.split(".")[1]))


def parse_member(column: str, contents: bytes) -> Iterator[tuple[str, str]]:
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
        yield from ((FIELD + name, to_text(own)) for name, own in plain)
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
        array = _load_array(contents)
    except Exception:
        return f"{UNREAD}is not one NumPy array of numbers or names, or needs a pickle"
    array = array.squeeze()
    if array.ndim > 1 or array.dtype.kind not in "biufUS":
        return f"{UNREAD}is an array of {array.dtype} with the shape {array.shape}"
    return json.dumps(array.tolist(), default=lambda name: name.decode("utf-8", "replace"))


def _load_array(contents: bytes) -> Any:
    if not contents.startswith(b"PK"):
        return np.load(io.BytesIO(contents), allow_pickle=False)
    with zipfile.ZipFile(io.BytesIO(contents)) as archive:
        names = archive.namelist()
        (name,) = [n for n in names if n.removesuffix(".npy") in _LABEL_FIELDS] or names
        with archive.open(name) as file:
            return np.load(io.BytesIO(file.read(LONGEST_LABEL)), allow_pickle=False)
