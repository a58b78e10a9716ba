"""What a command gives back: an exit code, results on stdout, messages on stderr, and files."""

import enum
import json
import os
import secrets
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tqdm import tqdm

from stoker.errors import printable

# A bar appears only after this long, so that quick work does not flicker.
_QUIET_SECONDS = 0.3
_HEAD_BYTES = 256


class ExitCode(enum.IntEnum):
    """They mean the same for every command."""

    OK = 0
    # The command did its job, and the answer is bad: unreadable files, errors, different batches.
    PROBLEMS_FOUND = 1
    BAD_INPUT = 2
    # Python's own code for a crash is 1, which CI would take for a finding.
    CRASHED = 3
    # A shell reports these for death by SIGINT and SIGPIPE.
    INTERRUPTED = 130
    PIPE_CLOSED = 141


def print_message(*texts: str) -> None:
    lines = "\n".join(texts).split("\n")
    print("stoker:", "\n".join(map(printable, lines)), file=sys.stderr)


@contextmanager
def progress(title: str, total: int | None) -> Iterator[Callable[[int], Any]]:
    """A bar that is drawn only on a terminal, and wiped at the end. With no total, just a title."""
    with tqdm(
        desc=title,
        total=total,
        unit=" files",
        bar_format="{desc}..." if total is None else None,
        delay=0 if total is None else _QUIET_SECONDS,
        disable=not sys.stderr.isatty(),
        dynamic_ncols=True,
        leave=False,
    ) as bar:
        yield bar.update


def print_json(document: dict[str, Any]) -> None:
    """Prints ASCII, so nothing in it can drive a terminal.

    An iterator becomes a list with an item a line. `json.dump` would need the whole list in memory,
    and a check can list millions of files.
    """
    sys.stdout.writelines(_json_pieces(document, "", is_top=True))
    print()


def _json_pieces(value: Any, indent: str, is_top: bool = False) -> Iterator[str]:
    if isinstance(value, Iterator):
        brackets, items = "[]", (("", item) for item in value)
    elif isinstance(value, dict) and (
        is_top or any(isinstance(inner, Iterator) for inner in value.values())
    ):
        brackets, items = "{}", ((f"{json.dumps(key)}: ", item) for key, item in value.items())
    else:
        yield json.dumps(value, allow_nan=False)
        return
    yield brackets[0]
    comma = ""
    for key, item in items:
        yield f"{comma}\n{indent}  {key}"
        yield from _json_pieces(item, indent + "  ")
        comma = ","
    yield f"\n{indent}{brackets[1]}" if comma else brackets[1]


@dataclass(frozen=True)
class OutputFile:
    """A file to write, which never replaces one of the user's own.

    Make it before the work, so that a wrong path costs no time.
    """

    path: Path
    endings: tuple[str, ...]
    # These bytes are near the start of every file that the command writes.
    mark: bytes

    def __post_init__(self) -> None:
        name, folder = printable(self.path), self.path.absolute().parent
        if self.path.suffix.lower() not in self.endings:
            raise ValueError(f"cannot write {name}. Give a name that ends in {self.endings[0]}.")
        if not folder.is_dir() or not os.access(folder, os.W_OK):
            raise ValueError(
                f"cannot write {name}: {printable(folder)} is not a folder that you can write to."
            )
        self._refuse_others()

    def write(self, content: bytes) -> None:
        """Writes the whole file or none of it."""
        temporary = self.path.with_name(f".stoker-{secrets.token_hex(4)}.new")
        try:
            temporary.write_bytes(content)
            self._refuse_others()
            temporary.replace(self.path)
        finally:
            temporary.unlink(missing_ok=True)

    def _refuse_others(self) -> None:
        if os.path.lexists(self.path) and not self._is_ours():
            raise FileExistsError(
                f"{printable(self.path)} exists, and this command did not write it. Give another "
                "name, or remove it first."
            )

    def _is_ours(self) -> bool:
        if self.path.is_symlink() or not self.path.is_file():
            return False
        with self.path.open("rb") as file:
            return self.mark in file.read(_HEAD_BYTES)
