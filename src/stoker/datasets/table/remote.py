"""Finding a table's images behind a URL."""

import contextlib
import functools
import posixpath
from collections.abc import Iterator
from itertools import accumulate
from urllib.parse import quote, unquote

from stoker.datasets.columns import Column
from stoker.datasets.table.files import IMAGE_ENDING, Finder
from stoker.io import remote
from stoker.io.fetchers import concurrently
from stoker.io.urls import public, split

_MOST_REMEMBERED = 4096


class RemoteFinder(Finder):
    """It works with paths within the root's bucket or host, so that no cell leads to another."""

    def __init__(self, url: str) -> None:
        before, own, self._after = split(url)
        scheme, _, rest = own.partition("://")
        host, _, path = rest.partition("/")
        self._before, self._is_web = f"{before}{scheme}://{host}", remote.is_web(url)
        super().__init__("/" + (unquote(path) if self._is_web else path).strip("/"))
        # How the URL spells the root and each folder above it, which a signature may cover.
        written = accumulate(f"/{name}" for name in path.split("/") if name)
        self._spellings = [(unquote(folder), folder) for folder in written][::-1]
        self.name = public(url)
        self._listings: dict[str, frozenset[str] | None] = {}
        self._exists = functools.lru_cache(_MOST_REMEMBERED)(self._is_there)
        # Without listings, each file is asked for by its full name.
        self._has_listings, self._refusal = not self._is_web, None
        try:
            self._is_folder(self.root)
        except PermissionError as error:
            self._has_listings, self._refusal = False, error

    def find_all(self, column: Column) -> Iterator[list[str]]:
        firsts: dict[str, str] = {}
        for text in column.texts():
            firsts.setdefault(text.replace("\\", "/").rpartition("/")[0], text)
        # This lists many folders at once, and settles each as going row by row would.
        if not any([*concurrently(self.find, firsts.values())]) and self._refusal:
            raise self._refusal
        for paths in (map if self._has_listings else concurrently)(self.find, column.texts()):
            yield list(map(self._url, paths))

    def _url(self, path: str) -> str:
        path = "/" + posixpath.normpath(path).strip("/")
        return self._before + (self._escaped(path) if self._is_web else path) + self._after

    def _escaped(self, path: str) -> str:
        for plain, written in self._spellings:
            if f"{path}/".startswith(f"{plain}/"):
                return written + quote(path.removeprefix(plain))
        return quote(path)

    def _listing(self, folder: str) -> frozenset[str] | None:
        if folder not in self._listings:
            names = None
            try:
                names = frozenset(
                    e.name for e in remote.entries(self._url(folder)) if not e.is_folder
                )
            except (FileNotFoundError, NotADirectoryError):
                pass
            except PermissionError:
                # Access may well be limited to the root.
                if folder == self.root:
                    raise
            self._listings[folder] = names
        return self._listings[folder]

    def _is_there(self, path: str) -> bool:
        with contextlib.suppress(FileNotFoundError, PermissionError):
            return not remote.entry(self._url(path)).is_folder
        return False

    def _is_file(self, path: str) -> bool:
        if not self._has_listings:
            return bool(IMAGE_ENDING.search(path)) and self._exists(path)
        folder, name = posixpath.split(path)
        return name in (self._listing(folder) or ())

    def _is_folder(self, path: str) -> bool:
        return not self._has_listings or self._listing(path.rstrip("/") or "/") is not None

    def _names_in(self, folder: str) -> Iterator[str]:
        return iter((self._has_listings and self._listing(folder.rstrip("/") or "/")) or ())

    def _is_same(self, one: str, other: str) -> bool:
        return one == other
