"""From the names in a table to files. No file is opened."""

import contextlib
import functools
import os
import re
import unicodedata
from collections.abc import Iterator

import numpy as np

from stoker.datasets.columns import Column, listed, quoted
from stoker.datasets.table.grid import TableColumn
from stoker.errors import printable
from stoker.io.sources.strings import PackedStrings
from stoker.io.urls import is_chain, is_url, public

ENDINGS = r"\.(?i:jpe?g|jpe|jfif|mpo|png|apng|gif|bmp|tiff?|webp|avif|heic|jp2|p[bgpn]m|tga)"
IMAGE_ENDING = re.compile(f"{ENDINGS}$")
# Caption lists number each image's rows, as in dog.jpg#3.
_ROW_SUFFIX = re.compile(f"({ENDINGS})#[0-9]+$")
_LONGEST_PATH = 4096
_MOST_SHOWN = 20
_MOST_FOLDERS = 100_000


def has_image_ending(cell: str) -> bool:
    return bool(IMAGE_ENDING.search(public(cell)) or _ROW_SUFFIX.search(cell))


class Finder:
    def __init__(self, root: str) -> None:
        self.root = self.name = root
        # The mends that were needed since this was last cleared.
        self.mends: set[str] = set()
        # A folder as the table spells it has one meaning, settled by the first file found in it.
        self._folders: dict[str, tuple[str, bool]] = {}
        self._endings = functools.lru_cache(_MOST_FOLDERS)(self._endings_in)
        self._candidates = functools.lru_cache(1024)(self._directories_for)

    def names_image(self, cell: str) -> bool:
        return has_image_ending(cell) or bool(self.find(cell))

    def has(self, cell: str) -> bool:
        """Whether there is such a file, with no mend."""
        return self._is_file(os.path.join(self.root, cell))

    def find(self, cell: str) -> list[str]:
        """The files that `cell` can mean."""
        if not 0 < len(cell) <= _LONGEST_PATH:
            return []
        folder, slash, name = cell.replace("\\", "/").rpartition("/")
        folder += slash
        settled = self._folders.get(folder)
        for directory, moved in (settled,) if settled else self._candidates(folder):
            path = directory + name
            if found := [path] if self._is_file(path) else self._respelled(directory, name):
                if moved:
                    self.mends.add("paths re-rooted by suffix")
                if not settled and len(self._folders) < _MOST_FOLDERS:
                    self._folders[folder] = directory, moved
                return found
        return []

    def find_all(self, column: Column) -> Iterator[list[str]]:
        return map(self.find, column.texts())

    def _directories_for(self, folder: str) -> list[tuple[str, bool]]:
        """The directories that `folder` can mean, likeliest first, and whether each is a move."""
        parts = [part for part in folder.split("/") if part not in ("", ".")]
        options = [(os.path.join(self.root, folder), False)]
        options += [(os.path.join(self.root, *parts[cut:]), True) for cut in range(len(parts) + 1)]
        return [
            (os.path.join(form, ""), moved)
            for directory, moved in options
            for form in self._forms_under_root(directory.replace("/./", "/"))
            if self._is_folder(form)
        ]

    def _forms_under_root(self, directory: str) -> list[str]:
        kept = self.root if directory.startswith(self.root) else ""
        return [kept + form for form in _forms(directory[len(kept) :])]

    def _respelled(self, directory: str, name: str) -> list[str]:
        name = _ROW_SUFFIX.sub(r"\1", name) if "#" in name else name
        stem, endings = name, self._endings(directory)
        if written := IMAGE_ENDING.search(name):
            stem = name[: written.start()]
            endings = [ending for ending in endings if ending.lower() == written[0].lower()]
        for form in _forms(stem):
            paths = [directory + form + ending for ending in endings]
            if found := list(filter(self._is_file, paths)):
                self.mends.add("spelling matched to the files" if written else "extensions found")
                # A file system that ignores case finds one file under .jpg and .JPG.
                is_one = all(self._is_same(found[0], other) for other in found[1:])
                return found[:1] if is_one else found
        return []

    def _endings_in(self, directory: str) -> list[str]:
        endings = {name[name.rfind(".") :] for name in self._names_in(directory)}
        return sorted(filter(IMAGE_ENDING.match, endings))

    def _is_file(self, path: str) -> bool:
        return os.path.isfile(path)

    def _is_folder(self, path: str) -> bool:
        return os.path.isdir(path)

    def _names_in(self, folder: str) -> Iterator[str]:
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            yield from (entry.name for entry in entries)

    def _is_same(self, one: str, other: str) -> bool:
        return os.path.samefile(one, other)


def _forms(text: str) -> list[str]:
    if text.isascii():
        return [text]
    forms = [text, unicodedata.normalize("NFC", text), unicodedata.normalize("NFD", text)]
    return list(dict.fromkeys(forms))


def are_urls(column: Column, finder: Finder) -> bool:
    """Whether the cells are to be fetched as they stand: no copy of any is beside the table."""
    # A chain of file systems could name more than an image.
    if not all(is_url(text) and not is_chain(text) for text in column.texts()):
        return False
    return is_url(finder.name) or not any(finder.find_all(column))


def locate(column: TableColumn, finder: Finder) -> PackedStrings:
    """The path for each text of the column's pool."""

    def paths() -> Iterator[str]:
        for entry, found in enumerate(finder.find_all(column)):
            if len(found) > 1:
                rivals = listed(os.path.basename(public(path)) for path in found)
                cause = f"which fits {rivals}. Write the extension in the table."
                raise column.error(column.pool[entry], cause)
            yield found[0] if found else ""

    finder.mends.clear()
    located, origin = PackedStrings.of(paths()), column.origin
    missing = np.flatnonzero((located.starts == located.ends)[column.entries])
    if not len(missing):
        origin.note(", ".join([f"images: column {quoted(column.name)}", *sorted(finder.mends)]))
        return located
    lines = [
        f"{origin.name}: {len(missing):,} of the {len(column.lines):,} files in the column "
        f"{quoted(column.name)} cannot be found under {printable(finder.name)}:"
    ]
    for row in missing[:_MOST_SHOWN].tolist():
        name = quoted(column[row]) if column[row] else "the cell is empty"
        lines.append(f"  {origin.unit} {column.lines[row]}: {name}")
    if len(missing) > _MOST_SHOWN:
        lines.append(f"  and {len(missing) - _MOST_SHOWN:,} more")
    if len(missing) == len(column.lines):
        lines.append("Pass the images' folder as root=, or the column that names them as image=.")
    else:
        lines.append("Restore those files, or remove those rows.")
    raise FileNotFoundError("\n".join(lines))
