"""Tells captions from class names."""

import re

from stoker.datasets.columns import words

_CAPTION_NAMES = {"caption", "captions", "sentence", "sentences", "prompt", "transcription"}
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
    last_word, recur = "".join(words(name)[-1:]), rows >= 2 * len(texts)
    if last_word in _CAPTION_NAMES:
        return True
    prose = [t for t in texts if "|" not in t and t.count(" ") != 1 and _PROSE.search(t)]
    is_prose = 2 * len(prose) > len(texts)
    # This name is also given to columns of class names.
    if last_word in ("text", "texts"):
        if is_prose or not recur:
            return True
        return None if any(" " in text for text in texts) else False
    if not is_prose:
        return False
    # A short phrase may well be a name, such as "bird of prey", above all if it recurs.
    short = [t for t in prose if 0 < t.count(" ") < (5 if recur else 3) and t[-1] not in ".!?"]
    return None if 2 * len(short) > len(prose) else True
