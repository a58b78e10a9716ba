"""A picture's `info` as a Python literal, so that it can be stored without a pickle."""

import ast
import math

from stoker.io.sources.readers import Metadata

_MAX_METADATA_CHARACTERS = 1 << 18


def as_text(metadata: Metadata) -> str | None:
    """A picture's `info` as a Python literal, or None if it would not come back the same.

    A literal can be read back safely, which a pickle could not.
    """
    text = ascii(metadata) if _is_literal(metadata) else None
    return text if text and len(text) <= _MAX_METADATA_CHARACTERS else None


def from_text(text: str) -> Metadata:
    return dict(ast.literal_eval(text))


def _is_literal(value: object) -> bool:
    if type(value) is dict:
        return all(map(_is_literal, value.items()))
    if type(value) is tuple or type(value) is list:
        return all(map(_is_literal, value))
    if type(value) is float:
        return math.isfinite(value)
    return value is None or type(value) in (bool, int, str, bytes)
