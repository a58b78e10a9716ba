"""Tells captions from class names."""

import re

from stoker.datasets.columns import words

_CAPTION_NAMES = {"caption", "captions", "sentence", "sentences", "prompt", "transcription"}
# These are also given to columns of class names.
_TEXT_NAMES = {"text", "texts", "description", "descriptions", "comment", "question", "report"}
# A function word, a closing mark, or a capital and then three words without one.
_PROSE = re.compile(
    r"(?i:(?<![^\s'\"])(an?|the|is|are|with|on|in|of|at|une?|una|eine?[mnr]?|der|la|el) \w)"
    r"|\w \w+ \w+ ?[.!?]$|[。\uff01\uff1f]$|..[的在がを]..|^[A-ZÀ-ÞЀ-Я]\w*( [a-zß-ÿ\u0430-џ]+){3}"
)


def are_captions(name: str, texts: list[str], rows: int) -> bool | None:
    """None if it is unclear. Then ask: `classes=[]` says texts, and a list of them says classes.

    Args:
        name: That of the column or field.
        texts: Its distinct texts, or a sample of them.
        rows: How many rows those stand for.
    """
    if not _CAPTION_NAMES.isdisjoint(words(name)[-1:]):
        return True
    recur = rows >= 2 * len(texts)
    prose = [t for t in texts if "|" not in t and t.count(" ") != 1 and _PROSE.search(t)]
    if not _TEXT_NAMES.isdisjoint(words(name)[-1:]):
        if not recur or 2 * len(prose) > len(texts):
            return True
        return None if any(" " in text for text in texts) else False
    if 2 * len(prose) <= len(texts):
        return False
    # Three words are as likely a name, such as "bird of prey".
    are_short = sum(text.count(" ") == 2 for text in prose) * 2 > len(prose)
    return None if recur or are_short else True
