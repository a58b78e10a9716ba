"""`stoker show`."""

import argparse
from pathlib import Path

from stoker.cli.arguments import Commands, add_data, open_data, positive
from stoker.cli.destination import Destination
from stoker.cli.exits import Exit
from stoker.cli.output import print_json, progress
from stoker.errors import printable
from stoker.tools.check import glance
from stoker.tools.show.display import as_png, display, saved_temporarily
from stoker.tools.show.grid import Sheet

_MOST_IMAGES = 256
_MARK = b"Software\0stoker show"


def add(commands: Commands) -> argparse.ArgumentParser:
    command = commands.add_parser(
        "show",
        help="draw some of the images with their labels",
        description="Draw a shuffled batch as stoker.Images reads it, before any transform, with "
        "labels and file names.",
        epilog="Exits with 0, with 1 if one of the chosen files is unreadable, and 2 on bad input.",
    )
    add_data(command)
    command.add_argument(
        "--png",
        type=Path,
        metavar="FILE",
        help="where to save it (default: a new temporary file, and a preview in the terminal)",
    )
    command.add_argument(
        "--images", type=_count, default=24, metavar="N", help="how many (default: %(default)s)"
    )
    command.add_argument(
        "--seed", type=int, default=0, metavar="N", help="which ones (default: %(default)s)"
    )
    return command


def run(options: argparse.Namespace) -> Exit:
    png = options.png and Destination(options.png, (".png",), _MARK)
    subject = open_data(options)
    if png and subject.would_take(png.path):
        raise ValueError(
            f"{printable(png.path)} would become a part of the dataset. Save it somewhere else."
        )
    with progress("decoding", min(options.images, len(subject))) as advance:
        shown = glance.glimpses(subject, options.images, options.seed, advance)
    sheet = glance.sheet_of(subject, shown)
    if options.json:
        images = (
            {"path": subject.path(g.index), "label": subject.label(g.index), "reason": g.reason}
            for g in shown
        )
        print_json({"png": _saved(sheet, png), "images": images})
    elif png:
        lines = sheet.title, *sheet.warnings, f"Saved as {_saved(sheet, png)}"
        print("\n".join(map(printable, lines)))
    else:
        display(sheet, None)
    return Exit.FOUND if sheet.warnings else Exit.FINE


def _saved(sheet: Sheet, png: Destination | None) -> str:
    if png is None:
        return saved_temporarily(as_png(sheet))
    png.write(as_png(sheet, _MARK))
    return str(png.path.absolute())


def _count(text: str) -> int:
    if positive(text) > _MOST_IMAGES:
        raise argparse.ArgumentTypeError(f"a picture holds {_MOST_IMAGES} images at most")
    return int(text)
