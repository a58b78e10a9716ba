"""The loader's `cache` and `cache_dir` arguments, and sizes as text."""

import math
import numbers
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_SIZE = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)
_PREFIXES = "kMGT"
_CHOICES = 'Pass "auto", False, a number of bytes, or a size such as "8GB" or "512MiB".'


@dataclass(frozen=True)
class CacheSettings:
    # The budget is in bytes. None means "auto", and 0 means off.
    budget: int | None
    folder: Path | None

    @classmethod
    def of(cls, cache: Any, cache_dir: Any) -> "CacheSettings":
        return cls(_parse_budget(cache), _parse_folder(cache_dir))


def format_size(count: float) -> str:
    power = sum(count >= 999.5 * 1000**n for n in range(len(_PREFIXES)))
    if not power:
        return f"{count:.0f} bytes"
    value = count / 1000**power
    return f"{value:.{int(value < 9.95)}f} {_PREFIXES[power - 1]}B"


def _parse_budget(cache: Any) -> int | None:
    if isinstance(cache, str):
        if cache == "auto":
            return None
        if not (match := _SIZE.fullmatch(cache)):
            raise ValueError(f"cache={cache!r} is not a size. {_CHOICES} A folder is cache_dir=.")
        number, prefix, binary = match.groups()
        power = _PREFIXES.lower().index(prefix.lower()) + 1 if prefix else 0
        return int(float(number) * (1024 if binary else 1000) ** power)
    if cache is True or not isinstance(cache, numbers.Real):
        raise TypeError(f"cache={cache!r} does not say how much room to use. {_CHOICES}")
    count = float(cache)
    if not (count == 0 or 1 <= count < math.inf):
        raise ValueError(f"cache={cache!r} is not a number of bytes. {_CHOICES}")
    return int(count)


def _parse_folder(cache_dir: Any) -> Path | None:
    if cache_dir is None:
        return None
    if not isinstance(cache_dir, str | os.PathLike):
        raise TypeError(f"cache_dir must be a str or a Path, but got {cache_dir!r}.")
    text = os.fsdecode(cache_dir)
    if not text or "\0" in text or "://" in text:
        raise ValueError(f"cache_dir={text!r} is not a local folder. Name one, or pass None.")
    return Path(os.path.abspath(os.path.expanduser(text)))
