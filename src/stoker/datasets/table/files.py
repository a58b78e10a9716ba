"""Finds the files that a table's cells name, on a disk or behind a URL. No file is opened."""

import contextlib
import functools
import os
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate
from unicodedata import normalize
from urllib import parse

from stoker.datasets.columns import TextColumn
from stoker.io import remote
from stoker.io.concurrency import map_concurrently
from stoker.io.urls import split_url, strip_secrets

ENDINGS = r"\.(?i:jpe?g|jpe|jfif|mpo|png|apng|gif|bmp|tiff?|webp|avif|heic|jp2|p[bgpn]m|tga)"
IMAGE_ENDING = re.compile(f"{ENDINGS}$")
# Caption lists number each image's rows, as in dog.jpg#3.
_ROW_SUFFIX = re.compile(f"({ENDINGS})#[0-9]+$")
_LONGEST_PATH = 4096
_MOST_FOLDERS = 100_000


def has_image_ending(cell: str) -> bool:
    return bool(IMAGE_ENDING.search(strip_secrets(cell)) or _ROW_SUFFIX.search(cell))


class Finder:
    _is_same: Callable[[str, str], bool] = staticmethod(os.path.samefile)
    _is_folder: Callable[[str], bool] = staticmethod(os.path.isdir)
    join: Callable[..., str] = staticmethod(os.path.join)

    def __init__(self, root: str) -> None:
        self.root = self.name = root
        # How cells had to be corrected to find their files, in phrases for `repr`.
        self.corrections: set[str] = set()
        # A folder as the table spells it has one meaning, settled by the first file found in it.
        self._folders: dict[str, tuple[str, bool]] = {}
        self._endings = functools.lru_cache(_MOST_FOLDERS)(self._list_endings)
        self._directories = functools.lru_cache(1024)(self._list_directories)

    def names_image(self, cell: str) -> bool:
        return has_image_ending(cell) or bool(self.find(cell))

    def find(self, cell: str) -> list[str]:
        """The files that `cell` can mean."""
        if not 0 < len(cell) <= _LONGEST_PATH:
            return []
        folder, slash, name = cell.replace("\\", "/").rpartition("/")
        settled = self._folders.get(folder := folder + slash)
        for directory, is_moved in (settled,) if settled else self._directories(folder):
            path = directory + name
            if found := [path] if self.is_file(path) else self._respell(directory, name):
                if is_moved:
                    self.corrections.add("paths re-rooted by suffix")
                if not settled and len(self._folders) < _MOST_FOLDERS:
                    self._folders[folder] = directory, is_moved
                return found
        return []

    def find_all(self, column: TextColumn) -> Iterator[list[str]]:
        return map(self.find, column.texts())

    def is_file(self, path: str) -> bool:
        return os.path.isfile(path)

    def _list_directories(self, folder: str) -> list[tuple[str, bool]]:
        """The directories that `folder` can mean: as written, then each suffix under the root."""
        parts, found = [part for part in folder.split("/") if part not in ("", ".")], []
        for cut, tail in enumerate([[folder], *(parts[at:] for at in range(len(parts) + 1))]):
            directory = self.join(self.root, *tail).replace("/./", "/")
            root = self.root if directory.startswith(self.root) else ""
            forms = (root + form for form in _unicode_forms(directory.removeprefix(root)))
            found += [(self.join(form, ""), cut > 0) for form in forms if self._is_folder(form)]
        return found

    def _respell(self, directory: str, name: str) -> list[str]:
        """Tries the name in other Unicode forms, and with the extensions that the directory has."""
        name = _ROW_SUFFIX.sub(r"\1", name) if "#" in name else name
        endings = self._endings(directory)
        if written := IMAGE_ENDING.search(name):
            name = name[: written.start()]
            endings = [ending for ending in endings if ending.lower() == written[0].lower()]
        for stem in _unicode_forms(name):
            if found := list(filter(self.is_file, [directory + stem + end for end in endings])):
                how = "spelling matched to the files" if written else "extensions found"
                self.corrections.add(how)
                # A file system that ignores case finds one file under .jpg and .JPG.
                is_one = all(self._is_same(found[0], other) for other in found[1:])
                return found[:1] if is_one else found
        return []

    def _list_endings(self, directory: str) -> list[str]:
        endings = {name[name.rfind(".") :] for name in self._list_names(directory)}
        return sorted(filter(IMAGE_ENDING.match, endings))

    def _list_names(self, folder: str) -> Iterable[str]:
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            yield from (entry.name for entry in entries)


def _unicode_forms(text: str) -> Iterable[str]:
    if text.isascii():
        return (text,)
    return dict.fromkeys((text, normalize("NFC", text), normalize("NFD", text)))


class RemoteFinder(Finder):
    """Its paths are those within the root's bucket or host, so that no cell leads to another."""

    join = staticmethod(posixpath.join)

    def __init__(self, url: str) -> None:
        before, own, self._after = split_url(url)
        scheme, _, rest = own.partition("://")
        host, _, path = rest.partition("/")
        self._before, self._is_web = f"{before}{scheme}://{host}", remote.is_web(url)
        super().__init__("/" + (parse.unquote(path) if self._is_web else path).strip("/"))
        # A signature may cover how the URL spells the root and each folder above it.
        written = accumulate(f"/{name}" for name in path.split("/") if name)
        self._spellings = [(parse.unquote(folder), folder) for folder in written][::-1]
        self.name, self._is_same = strip_secrets(url), str.__eq__
        self._listing = functools.cache(self._fetch_listing)
        self._exists = functools.lru_cache(4096)(self._ask_for_file)
        # Without listings, each file is asked for by its full name.
        self._has_listings, self._refusal = not self._is_web, None
        try:
            self._is_folder(self.root)
        except PermissionError as error:
            self._has_listings, self._refusal = False, error

    def find_all(self, column: TextColumn) -> Iterator[list[str]]:
        firsts: dict[str, str] = {}
        for text in column.texts():
            firsts.setdefault(text.replace("\\", "/").rpartition("/")[0], text)
        # This lists many folders at once, and settles each as going row by row would.
        if not any([*map_concurrently(self.find, firsts.values())]) and self._refusal:
            raise self._refusal
        for paths in (map if self._has_listings else map_concurrently)(self.find, column.texts()):
            yield list(map(self._url, paths))

    def is_file(self, path: str) -> bool:
        if not self._has_listings:
            return bool(IMAGE_ENDING.search(path)) and self._exists(path)
        folder, name = posixpath.split(path)
        return name in (self._listing(folder) or ())

    def _url(self, path: str) -> str:
        path = "/" + posixpath.normpath(path).strip("/")
        if self._is_web:
            above = (pair for pair in self._spellings if f"{path}/".startswith(f"{pair[0]}/"))
            plain, written = next(above, ("", ""))
            path = written + parse.quote(path.removeprefix(plain))
        return self._before + path + self._after

    def _fetch_listing(self, folder: str) -> frozenset[str] | None:
        # Access may well be limited to the root, so a refusal elsewhere means "not here".
        refusals = () if folder == self.root else (PermissionError,)
        with contextlib.suppress(FileNotFoundError, NotADirectoryError, *refusals):
            entries = remote.list_folder(self._url(folder))
            return frozenset(entry.name for entry in entries if not entry.is_folder)
        return None

    def _ask_for_file(self, path: str) -> bool:
        with contextlib.suppress(FileNotFoundError, PermissionError):
            return not remote.stat(self._url(path)).is_folder
        return False

    def _is_folder(self, path: str) -> bool:
        return not self._has_listings or self._listing(path.rstrip("/") or "/") is not None

    def _list_names(self, folder: str) -> Iterable[str]:
        return (self._has_listings and self._listing(folder.rstrip("/") or "/")) or ()
