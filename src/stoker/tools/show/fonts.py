"""Fonts for captions in any script, from those that the machine has."""

import contextlib
import functools
import shutil
import subprocess

from PIL import ImageFont

Font = ImageFont.FreeTypeFont | ImageFont.ImageFont

SIZE = 13
# Linux's and macOS's. Pillow's own font has little more than ASCII.
_USUAL = "DejaVuSans.ttf", "Arial Unicode.ttf"
_NO_CHARACTER = "\U0010ffff"


@functools.cache
def plain_font() -> Font:
    return next(filter(None, map(_opened, _USUAL)), None) or ImageFont.load_default(SIZE)


def font_for(text: str) -> Font | None:
    """One that has all its characters."""
    missing = "".join(sorted(c for c in set(text) if not _has(plain_font(), c)))
    if not missing:
        return plain_font()
    font = _installed_with(missing[0])
    if font is not None and not all(_has(font, c) for c in text):
        font = _installed_with("".join(sorted(set(text))))
    return font if font is not None and all(_has(font, c) for c in text) else None


def drawable(text: str) -> tuple[str, Font]:
    """Escapes tell two names apart, which a row of empty boxes would not."""
    if font := font_for(text):
        return text, font
    font = plain_font()
    return "".join(c if _has(font, c) else ascii(c)[1:-1] for c in text), font


@functools.cache
def _opened(name: str, index: int = 0) -> Font | None:
    try:
        return ImageFont.truetype(name, SIZE, index)
    except (OSError, ImportError):
        return None


@functools.lru_cache(256)
def _installed_with(characters: str) -> Font | None:
    if program := shutil.which("fc-match"):
        pattern = ":charset=" + " ".join(f"{ord(c):x}" for c in characters)
        command = [program, "--format=%{index} %{file}", pattern]
        with contextlib.suppress(OSError, ValueError, subprocess.SubprocessError):
            index, path = subprocess.check_output(command, text=True, timeout=5).split(" ", 1)
            return _opened(path, int(index))
    return None


@functools.lru_cache(4096)
def _has(font: Font, character: str) -> bool:
    if character.isascii() or not isinstance(font, ImageFont.FreeTypeFont):
        return character.isascii()
    return bytes(font.getmask(character)) != bytes(font.getmask(_NO_CHARACTER))
