"""What a column's name says about its role."""

import re

_IMAGE = re.compile(
    r"(image|img|photo|picture|file|f)s? ?(name|path|file|id|index)?s?|(rel(ative)? ?)?path"
)
_CLASS_WORDS = {
    "label",
    "class",
    "classid",
    "classname",
    "category",
    "tag",
    "genre",
    "breed",
    "species",
}
_PLURAL_WORDS = {"labels", "classes", "categories", "tags", "genres", "attributes", "findings"}
_TARGET_WORDS = {"target", "targets"}
_SPLIT = re.compile(
    r"(is|for|in) ?(val|valid|validation|test|train|training)( \w+)?"
    r"|(\w+ )?(split|k?fold|subset|partition)( \w+)?|set|usage|phase"
)
_BOOKKEEPING = re.compile(
    r"(unnamed|index level) \d+|index|idx|(image |img )?url|(image |img )(width|height)"
    r"|(remark|comment|note)s?"
)
_IDENTIFIER = re.compile(r"(.* )?(id|uid|uuid)|(patient|subject|study|group|user)(id)?")
SPLIT_WORDS = {"train", "training", "val", "valid", "validation", "dev", "test", "testing"}


def words(name: str) -> list[str]:
    """`ClassId`, `class_id` and `CLASS ID` all give class and id."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def means_image(name: str) -> bool:
    return bool(_IMAGE.fullmatch(" ".join(words(name))))


def means_several(name: str) -> bool:
    return not _PLURAL_WORDS.isdisjoint(words(name))


def means_class(name: str) -> bool:
    found = words(name)
    is_class = not _CLASS_WORDS.isdisjoint(found) or "".join(found) in ("labelname", "labelid")
    return is_class or means_several(name)


def means_target(name: str) -> bool:
    return means_class(name) or not _TARGET_WORDS.isdisjoint(words(name))


def means_bookkeeping(name: str) -> bool:
    phrase = " ".join(words(name))
    return bool(_SPLIT.fullmatch(phrase) or _BOOKKEEPING.fullmatch(phrase))


def means_identifier(name: str) -> bool:
    return bool(_IDENTIFIER.fullmatch(" ".join(words(name))))
