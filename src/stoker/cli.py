"""The `stoker` command: arguments, exit codes, and no traceback for a user's mistake."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from PIL import Image

from stoker.bench.run import bench
from stoker.errors import printable

_DIFFERENT, _BAD_INPUT, _INTERRUPTED = 1, 2, 130


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    try:
        return int(options.run(options))
    except (OSError, ValueError, ImportError, Image.DecompressionBombError) as error:
        lines = [*str(error).splitlines(), *getattr(error, "__notes__", ())]
        print("stoker:", "\n".join(map(printable, lines)), file=sys.stderr)
        return _BAD_INPUT
    except KeyboardInterrupt:
        return _INTERRUPTED


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="stoker", description="A fast, exact image data loader.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    command = commands.add_parser(
        "bench",
        help="compare stoker with torch's loader",
        description="Run the ImageNet training transforms through both loaders, and print the "
        "plan, both speeds, and whether the batches were identical.",
        epilog="Exits with 0 if they were identical, 1 if not, and 2 on bad input.",
    )
    command.add_argument(
        "data",
        nargs="?",
        type=Path,
        help="a folder of images, or a table of them (default: generated JPEGs)",
    )
    command.add_argument(
        "--root", type=Path, help="where a table's images are (default: beside it)"
    )
    command.add_argument(
        "--labels", action="append", help="a table's label column; may be repeated"
    )
    command.add_argument(
        "--images", type=_positive, default=1024, help="images an epoch (default: %(default)s)"
    )
    command.add_argument(
        "--rounds", type=_positive, default=3, help="timed epochs each (default: %(default)s)"
    )
    command.set_defaults(run=_bench)
    return parser


def _bench(options: argparse.Namespace) -> int:
    identical = bench(options.data, options.root, options.labels, options.images, options.rounds)
    return 0 if identical else _DIFFERENT


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 1 or more")
    return int(text)
