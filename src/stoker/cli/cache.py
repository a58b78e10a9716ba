"""`stoker cache`."""

import argparse
import os
from pathlib import Path

from stoker.cache.folder import Entry, entries
from stoker.cache.settings import size_text
from stoker.cli.arguments import Commands
from stoker.cli.exits import Exit
from stoker.cli.output import print_json
from stoker.errors import printable
from stoker.tools.explain.cache_files import as_json, listing


def add(commands: Commands) -> argparse.ArgumentParser:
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
    return command


def run(options: argparse.Namespace) -> Exit:
    if not options.folder.is_dir():
        raise ValueError(f"{options.folder} is not a folder. Name the loader's cache_dir.")
    found = list(entries(options.folder))
    if found and not options.json:
        print(listing(found))
    counted = list(filter(_delete, found)) if options.clear else found
    total = size_text(sum(entry.size for entry in counted))
    if options.json:
        print_json({"caches": map(as_json, found), "cleared": options.clear})
    elif not found:
        print(f"There are no caches in {printable(options.folder.absolute())}.")
    elif options.clear:
        rest = " The rest is not yours to delete." if len(counted) < len(found) else ""
        print(f"\nDeleted {total}.{rest}")
    else:
        print(f"\n{total} in all. --clear deletes them.")
    return Exit.FINE


def _delete(entry: Entry) -> bool:
    """False for another user's file."""
    try:
        if entry.is_readable:
            entry.path.unlink(missing_ok=True)
    except PermissionError:
        if entry.path.lstat().st_uid == os.geteuid():
            raise
        return False
    return entry.is_readable
