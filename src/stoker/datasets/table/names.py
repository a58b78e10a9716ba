"""What a column's name says about its role."""

import re
from collections.abc import Callable

from stoker.datasets.columns import words

SPLIT_WORDS = {"train", "training", "val", "valid", "validation", "dev", "test", "testing"}
_SEVERAL = "labels|classes|categories|tags|genres|attributes|findings"
_CLASS = f"(label|class)(id|name)?|category|tag|genre|breed|species|{_SEVERAL}"


def _matches(pattern: str) -> Callable[[str], bool]:
    """The pattern is for all of a name's words, in lower case with a space between them."""
    return lambda name: bool(re.fullmatch(pattern, " ".join(words(name))))


def _has_word(pattern: str) -> Callable[[str], bool]:
    return _matches(f"(.* )?({pattern})( .*)?")


means_image = _matches(
    r"(image|img|photo|picture|file|f)s? ?(name|path|file|id|index)?s?|(rel(ative)? ?)?path"
)
means_several = _has_word(_SEVERAL)
means_class = _has_word(_CLASS)
means_target = _has_word(f"{_CLASS}|targets?")
means_quantity = _has_word(
    r"[cdxyz]?[xyzwh](min|max)?[0-9]*|width|height|left|top|right|bottom|b?box(es)?|(key)?points?"
    r"|landmarks?|age|angle|yaw|pitch|roll|steering|speed|count|score|weight|price|lat|lon"
)
means_identifier = _matches(r"(.* )?(id|uid|uuid)|(patient|subject|study|group|user)(id)?")
means_remark = _matches(r"(remark|comment|note)s?")
means_bookkeeping = _matches(
    r"(is|for|in) ?(val|valid|validation|test|train|training)( \w+)?"
    r"|(\w+ )?(split|k?fold|subset|partition)( \w+)?|set|usage|phase"
    r"|(unnamed|index level) \d+|index|idx|(image |img )?url|(image |img )(width|height)"
)
