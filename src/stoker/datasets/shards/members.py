"""What a member's name says: whose sample it belongs to, and whether it is a label."""

import enum
import re
from typing import NamedTuple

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


class Role(enum.IntEnum):
    """Of an image in its sample. The lowest is the sample's picture."""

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


class Field(NamedTuple):
    # The name without the field and the extension.
    sample: str
    name: str
    role: Role


def field_of(stem: str) -> Field:
    """`stem` is a member's name without folder and extension."""
    key, *parts = stem.split(".")
    if not parts:
        return Field(stem, "", Role.PLAIN)
    last = parts[-1].lower()
    if last.isdigit() and len(parts) > 1 and _ANNOTATION.fullmatch(word := parts[-2].lower()):
        # "7.mask.0" is one of several masks, but "face.mask.1" is a photo.
        return Field(".".join([key, *parts[:-2]]), word, Role.UNKNOWN_WORD)
    for role, pattern in _ROLES:
        if pattern.fullmatch(last):
            # "7.jpg.mask" belongs to "7".
            sample = stem.rpartition(".")[0].removesuffix(".jpg").removesuffix(".png")
            return Field(sample, last, role)
    return Field(stem, "", Role.PLAIN)


def label_column(stem: str, extension: str) -> tuple[str, str]:
    """For a member that is no image: the column of its label, if any, and its sample's stem."""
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
