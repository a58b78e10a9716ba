"""Getting a sheet in front of the user: as a file, in a notebook, or in a terminal."""

import io
import os
import shutil
import sys
import tempfile
from base64 import b64encode
from itertools import product
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from stoker.errors import printable
from stoker.system import console
from stoker.tools.show.grid import Cell, Sheet, draw
from stoker.tools.text import fitted

_PREVIEW_SIDE = 28
_PREVIEW_ROWS = 2
_UPPER_HALF = "\N{UPPER HALF BLOCK}"


def png_file(path: str | os.PathLike[str] | None) -> Path | None:
    """Checks the path that the picture is to be saved at, before anything is loaded."""
    if path is None:
        return None
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path must name a file such as 'batch.png', but got {path!r}.")
    file = Path(os.path.expanduser(path))
    if file.is_dir():
        raise IsADirectoryError(f"{str(file)!r} is a folder. Name a file, such as 'batch.png'.")
    if file.suffix.lower() not in (".png", ""):
        raise ValueError(f"the picture is a PNG, so end {str(file)!r} in .png.")
    if not file.parent.is_dir():
        raise FileNotFoundError(
            f"cannot save {str(file)!r}: there is no folder {str(file.parent)!r}. Make it first."
        )
    return file


def display(sheet: Sheet, file: Path | None) -> None:
    """Saves the sheet in `file`. Without one, shows it in the notebook or the terminal."""
    png = as_png(sheet)
    if file is not None:
        file.write_bytes(png)
    elif _is_in_notebook():
        bundle = {"image/png": b64encode(png).decode(), "text/plain": _heading_text(sheet)}
        sys.modules["IPython.display"].display(bundle, raw=True)
    else:
        preview = _render_preview(sheet.cells) if console.has_colours() else []
        text = "\n".join(
            [_heading_text(sheet), *preview, f"Saved as {printable(save_temporarily(png))}"]
        )
        encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
        print(text.encode(encoding, "backslashreplace").decode(encoding))


def as_png(sheet: Sheet, text_chunk: bytes = b"") -> bytes:
    file, info = io.BytesIO(), PngInfo()
    if text_chunk:
        info.add(b"tEXt", text_chunk)
    draw(sheet).save(file, "PNG", pnginfo=info, compress_level=3)
    return file.getvalue()


def save_temporarily(png: bytes) -> str:
    with tempfile.NamedTemporaryFile(prefix="stoker-", suffix=".png", delete=False) as file:
        file.write(png)
    return file.name


def _is_in_notebook() -> bool:
    """IPython in a terminal has no kernel, and cannot display images."""
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    return getattr(shell, "kernel", None) is not None and "IPython.display" in sys.modules


def _heading_text(sheet: Sheet) -> str:
    return "\n".join(map(printable, [sheet.title, *sheet.notes, *sheet.warnings]))


def _render_preview(cells: list[Cell]) -> list[str]:
    """The first few cells at two pixels a character. Unlike a viewer, this works over ssh."""
    across = max(1, (shutil.get_terminal_size().columns + 1) // (_PREVIEW_SIDE + 1))
    cells = [cell for cell in cells if cell.pictures][: across * _PREVIEW_ROWS]
    lines: list[str] = []
    for start in range(0, len(cells), across):
        row = cells[start : start + across]
        lines += map(
            " ".join, zip(*(_render_blocks(cell.pictures[0]) for cell in row), strict=True)
        )
        lines.append(" ".join(fitted(cell.caption, _PREVIEW_SIDE) for cell in row).rstrip())
    return lines


def _render_blocks(picture: Image.Image) -> list[str]:
    square = Image.new("RGB", (_PREVIEW_SIDE, _PREVIEW_SIDE))
    size = tuple(max(1, side * _PREVIEW_SIDE // max(picture.size)) for side in picture.size)
    square.paste(picture.resize((size[0], size[1]), Image.Resampling.BOX))
    pixels = np.asarray(square).astype(int)
    if os.environ.get("COLORTERM") in ("truecolor", "24bit"):
        codes = [["2;{};{};{}".format(*pixel) for pixel in row] for row in pixels]
    else:
        codes = [[f"5;{code}" for code in row] for row in _nearest_of_256(pixels)]
    return [
        "".join(f"\x1b[38;{a};48;{b}m{_UPPER_HALF}" for a, b in zip(upper, lower, strict=True))
        + "\x1b[0m"
        for upper, lower in zip(codes[::2], codes[1::2], strict=True)
    ]


def _nearest_of_256(pixels: NDArray[np.int64]) -> NDArray[np.int64]:
    """After its 16 themed colours, a terminal has a cube of 216 and then 24 greys."""
    cube = list(product((0, 95, 135, 175, 215, 255), repeat=3))
    colours = np.array(cube + [(level,) * 3 for level in range(8, 248, 10)])
    nearest: NDArray[np.int64] = ((pixels[:, :, None] - colours) ** 2).sum(-1).argmin(-1)
    return 16 + nearest
