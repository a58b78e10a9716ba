"""`stoker cache`: listing and clearing the cache files in a folder."""

import argparse
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from stoker.cache.disk import ListedCache, list_caches
from stoker.cache.file import PIXELS
from stoker.cache.format import CacheHeader, CacheLabel
from stoker.cache.settings import format_size
from stoker.cli.arguments import Commands
from stoker.cli.output import ExitCode, print_json
from stoker.errors import printable
from stoker.system import permissions
from stoker.tools.text import table


def add_cache(commands: Commands) -> argparse.ArgumentParser:
    command = commands.add_parser(
        "cache",
        help="list or clear the caches in a folder",
        description="List the cache files that loaders keep in a cache_dir.",
    )
    command.add_argument(
        "folder",
        nargs="?",
        type=Path,
        default=Path(),
        metavar="FOLDER",
        help="the cache_dir (default: this folder)",
    )
    command.add_argument(
        "--clear",
        action="store_true",
        help="delete them; a running job starts anew with its next epoch",
    )
    command.set_defaults(run=_run)
    return command


def _run(options: argparse.Namespace) -> ExitCode:
    if not options.folder.is_dir():
        raise ValueError(f"{options.folder} is not a folder. Name the loader's cache_dir.")
    found = list(list_caches(options.folder))
    if found and not options.json:
        print(table([("file", "size", "written", "samples", "holds", "of"), *map(_row, found)]))
    counted = list(filter(_delete, found)) if options.clear else found
    total = format_size(sum(entry.size for entry in counted))
    if options.json:
        print_json({"caches": map(_as_json, found), "cleared": options.clear})
    elif not found:
        print(f"There are no caches in {printable(options.folder.absolute())}.")
    elif options.clear:
        rest = " The rest is not yours to delete." if len(counted) < len(found) else ""
        print(f"\nDeleted {total}.{rest}")
    else:
        print(f"\n{total} in all. --clear deletes them.")
    return ExitCode.OK


def _delete(entry: ListedCache) -> bool:
    """Returns False for another user's file, which stays."""
    try:
        if entry.is_readable:
            entry.path.unlink(missing_ok=True)
    except PermissionError as error:
        if permissions.is_own(entry.path):
            error.add_note("End any job that uses it, and check that you may change the folder.")
            raise
        return False
    return entry.is_readable


def _row(entry: ListedCache) -> tuple[str, ...]:
    written = time.strftime("%Y-%m-%d %H:%M", time.localtime(entry.modified))
    start = entry.path.name, format_size(entry.size), written
    if not entry.is_readable:
        return *start, "", "private to another user", ""
    if entry.header is None:
        return *start, "", "damaged, or from a later stoker", ""
    label, count = entry.header.label, _count_samples(entry.header)
    return *start, "" if count is None else f"{count:,}", _contents_text(label), label.source


def _as_json(entry: ListedCache) -> dict[str, Any]:
    header = entry.header
    return {
        "path": str(entry.path.absolute()),
        "bytes": entry.size,
        "written": datetime.fromtimestamp(entry.modified, UTC).isoformat(timespec="seconds"),
        "samples": _count_samples(header) if header else None,
        "holds": _contents_text(header.label) if header else None,
        "source": header.label.source if header else None,
    }


def _count_samples(header: CacheHeader) -> int | None:
    """None under recording, where a sample has any number of records."""
    is_recorded = (header.label.kind, header.label.steps) == (PIXELS, "recorded calls")
    return None if is_recorded else header.counters.records


def _contents_text(label: CacheLabel) -> str:
    has_steps = label.steps and label.kind == PIXELS
    return f"{label.kind} after {label.steps}" if has_steps else label.kind
