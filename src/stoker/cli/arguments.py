"""Arguments that several commands take."""

import argparse
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

from stoker.cli.output import progress
from stoker.tools.check.dataset import IMAGES_FLAGS, OpenedDataset, open_dataset

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"

# Each is the argument of `Images.from_table` with that name.
_TABLE_FLAGS = ("root", "image", "labels", "separator", "values", "encoding")
_FLAGS = (*_TABLE_FLAGS, *IMAGES_FLAGS)
_LIST_FLAGS = ("labels", "classes")


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 1 or more")
    return int(text)


def add_data(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "data",
        nargs="+",
        metavar="DATA",
        help="a folder of images, of classes or of images and masks; a table; or tar shards",
    )
    add_data_flags(command)


def add_data_flags(command: argparse.ArgumentParser) -> None:
    data = command.add_argument_group("where stoker cannot tell by itself")
    data.add_argument(
        "--classes",
        action="append",
        metavar="NAME",
        help="a class; may be repeated, and '' means that there are none",
    )
    data.add_argument(
        "--bits", type=positive, metavar="N", help="how many bits of a 16-bit file are used"
    )
    table = command.add_argument_group("for a table, where stoker cannot tell by itself")
    table.add_argument("--root", metavar="FOLDER", help="the images' folder (default: the table's)")
    table.add_argument("--image", metavar="COLUMN", help="the column that names the files")
    table.add_argument(
        "--labels",
        action="append",
        metavar="COLUMN",
        help="a label column; may be repeated, and '' means none",
    )
    table.add_argument("--separator", metavar="TEXT", help="what stands between a cell's labels")
    table.add_argument(
        "--values", type=_parse_values, metavar="JSON", help="what cells mean, as in '{\"-1\": 0}'"
    )
    table.add_argument("--encoding", metavar="NAME", help="the table's encoding, such as cp1251")


def open_data(options: argparse.Namespace, *, allow_missing: bool = False) -> OpenedDataset:
    with data_options(options) as given, progress("listing", None):
        return open_dataset(options.data, given, allow_missing=allow_missing)


@contextmanager
def data_options(options: argparse.Namespace) -> Iterator[dict[str, Any]]:
    """Gives the flags as arguments for `Images`, and adds the flag to an error that names one."""
    given = {flag: value for flag in _FLAGS if (value := getattr(options, flag)) is not None}
    for flag in given.keys() & _LIST_FLAGS:
        given[flag] = list(filter(None, given[flag]))
    try:
        yield given
    except (OSError, ValueError) as error:
        if hint := _flags_for(str(error)):
            error.add_note(f"On the command line, {hint}.")
        raise


def _flags_for(message: str) -> str:
    """The library's messages name its arguments, so this says which flag each is."""
    hints = [f"{flag}= is --{flag}" for flag in _FLAGS if re.search(rf"\b{flag}=", message)]
    return ", ".join(
        hints + [f"{flag}=[] is --{flag} ''" for flag in _LIST_FLAGS if f"{flag}=[]" in message]
    )


def _parse_values(text: str) -> dict[str, Any]:
    try:
        meanings = json.loads(text)
    except ValueError:
        meanings = None
    if not isinstance(meanings, dict) or not all(
        isinstance(number, int | float) for number in meanings.values()
    ):
        raise argparse.ArgumentTypeError(
            f'{text!r} is not a JSON object of numbers, such as \'{{"-1": 0, "": 0}}\''
        )
    return meanings
