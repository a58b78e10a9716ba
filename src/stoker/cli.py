"""The `stoker` command: arguments, exit codes, and no traceback for a user's mistake."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from PIL import Image

from stoker.bench.run import bench
from stoker.cache.folder import entries
from stoker.cache.settings import size_text
from stoker.errors import printable
from stoker.report.caching import listing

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
    command = commands.add_parser(
        "cache",
        help="list or clear the caches in a folder",
        description="List the cache files that loaders keep in a cache_dir.",
    )
    command.add_argument(
        "folder", nargs="?", type=Path, default=Path(), help="the cache_dir (default: this folder)"
    )
    command.add_argument(
        "--clear",
        action="store_true",
        help="delete them, and nothing else; a running job starts a new one with its next epoch",
    )
    command.set_defaults(run=_cache)
    return parser


def _bench(options: argparse.Namespace) -> int:
    identical = bench(options.data, options.root, options.labels, options.images, options.rounds)
    return 0 if identical else _DIFFERENT


def _cache(options: argparse.Namespace) -> int:
    if not options.folder.is_dir():
        raise ValueError(f"{options.folder} is not a folder. Name the loader's cache_dir.")
    found = list(entries(options.folder))
    if not found:
        print(f"There are no caches in {printable(options.folder.absolute())}.")
        return 0
    print(listing(found))
    if options.clear:
        for entry in found:
            entry.path.unlink(missing_ok=True)
    total = size_text(sum(entry.size for entry in found))
    print(f"\nDeleted {total}." if options.clear else f"\n{total} in all. --clear deletes them.")
    return 0


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 1 or more")
    return int(text)
