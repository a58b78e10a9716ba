"""What a member's name says: whose sample it belongs to, and whether it is a label."""

import enum
import re
from typing import NamedTuple

_ANNOTATION = re.compile(
    r"(\w+[_-])?(masks?|seg|segmentation|segmap|semantic|semseg|instances?|panoptic|depth|disparity"
    r"|normals?|alpha|matte|trimap|edges?|flow|labels?|gt|annotation|output|target)([_-]\w+|[0-9]+)?"
)
_PHOTO = re.compile(r"image|img|rgb|colou?r|photo|input|source|src|orig|original|left")
_SECOND_VIEW = re.compile(r"right|(cam|camera|view)_?[0-9]+")
_WORD = re.compile(r"[a-z][a-z_-]+")
_LABEL = re.compile(r"cls2?|class|labels?|targets?|category|(class|label|category)_?(id|idx|index)")
# Arrays with these names are other data about the image.
_NO_LABEL = re.compile(
    r"(\w+_)?(emb|embeddings?|feat|features?|latents?|clip|meta|metadata|info|pose)(_\w+)?"
)
# What the WebDataset package writes arrays and other objects as.
_OBJECTS = (
    ".npy",
    ".npz",
    ".pth",
    ".pt",
    ".pyd",
    ".pkl",
    ".pickle",
    ".ten",
    ".mp",
    ".msg",
    ".cbor",
)
# It reads these as integers, which may be classes or running numbers.
_NUMBERS = (".id", ".index", ".inx")


class Role(enum.IntEnum):
    """Of an image in its sample. The lowest is the sample's picture."""

    PLAIN = 0
    PHOTO = 1
    SECOND_VIEW = 2
    # Such as "albedo" in "7.albedo.png", or "smith" in "john.smith.jpg".
    UNKNOWN_WORD = 3
    ANNOTATION = 4


class Field(NamedTuple):
    # The name without the field and the extension.
    sample: str
    name: str
    role: Role


def field_of(stem: str) -> Field:
    """`stem` is an image's name without folder and extension."""
    key, *parts = stem.split(".")
    if not parts:
        return Field(stem, "", Role.PLAIN)
    last = parts[-1].lower()
    # "7.mask.0" is one of several masks.
    count = 2 if parts[1:] and last.isdigit() and _ANNOTATION.fullmatch(parts[-2].lower()) else 1
    rest, name = parts[:-count], ".".join(parts[-count:]).lower()
    # As in "7.jpg.mask".
    sample = ".".join([key, *(rest[:-1] if rest[-1:] in (["jpg"], ["png"]) else rest)])
    if count == 2:
        return Field(sample, parts[-2].lower(), Role.UNKNOWN_WORD)
    for role, pattern in _ROLES:
        if pattern.fullmatch(name):
            return Field(sample, name, role)
    return Field(stem, "", Role.PLAIN)


_ROLES = (
    (Role.ANNOTATION, _ANNOTATION),
    (Role.PHOTO, _PHOTO),
    (Role.SECOND_VIEW, _SECOND_VIEW),
    (Role.UNKNOWN_WORD, _WORD),
)


def label_column(stem: str, extension: str) -> tuple[str, str]:
    """For a member that is no image: the column of its label, if any, and its sample's stem."""
    sample, dot, word = stem.rpartition(".")
    word = word.lower() if dot else ""
    if word and _LABEL.fullmatch(word):
        return extension if extension in (".cls", ".json") else f".{word}{extension}", sample
    if extension in (".json", ".txt", *_NUMBERS) or _LABEL.fullmatch(extension[1:]):
        return extension, stem
    is_other_data = _ANNOTATION.fullmatch(word) or _NO_LABEL.fullmatch(word)
    if extension in _OBJECTS and (word == "output" or not is_other_data):
        return (f".*{extension}", sample) if _WORD.fullmatch(word) else (extension, stem)
    return "", stem


def is_named_label(column: str) -> bool:
    """Whether the members' own name says that they are labels."""
    return column.startswith(".") and bool(_LABEL.fullmatch(column.split(".")[1]))
