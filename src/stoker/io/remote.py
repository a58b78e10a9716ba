"""Reading and listing what URLs name, through fsspec."""

import asyncio
import datetime
import functools
import os
import re
import threading
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple, TypeVar
from urllib.parse import unquote

from stoker import _core
from stoker.errors import printable
from stoker.io import clients
from stoker.io.retries import Outage, persistently
from stoker.io.urls import (
    WEB,
    is_chain,
    is_url,
    joined,
    scheme_of,
    shown,
    split,
    without_secrets,
)

T = TypeVar("T")

_HOST = re.compile(r"[^:]*://[^/]*")
# What file systems call the facts that change with an object's contents, in lower case.
_TAGS = ("etag", "generation", "md5hash", "content-md5", "digest", "blob_id", "sha", "crc")
_TIMES = ("lastmodified", "last-modified", "last_modified", "mtime", "updated", "created")

# By process, server and, unless they can be shared, thread. Those of a parent process are kept:
# collecting one would close connections that the parent still uses.
_systems: dict[tuple[int, str, int], Any] = {}
_outages: defaultdict[str, Outage] = defaultdict(Outage)


class Entry(NamedTuple):
    name: str
    is_folder: bool
    size: int
    # Changes when the object does. Zero if the storage gives no way to tell.
    stamp: int


def read(url: str, span: range | None = None) -> bytes:
    if span is None:
        return _ask(url, lambda system, path: bytes(system.cat_file(path)))

    def read_span(system: Any, path: str) -> bytes:
        contents = system.cat_file(path, start=span.start, end=span.stop)
        if len(contents) > len(span):
            raise ValueError("the server ignores range requests, which reading in place needs")
        return bytes(contents)

    return _ask(url, read_span)


def read_on_loop(
    url: str, span: range | None
) -> tuple[asyncio.AbstractEventLoop, Callable[[], Awaitable[bytes]]] | None:
    """One try at `read` for the event loop of the file system, if it has one."""
    if not is_url(url):
        return None
    try:
        server, system = _system(url)
    except (OSError, ValueError, ImportError):
        return None
    if not system.async_impl or is_chain(server) or system.asynchronous:
        return None
    limits = {} if span is None else {"start": span.start, "end": span.stop}
    return system.loop, functools.partial(system._cat_file, _path(system, url), **limits)


def entry(url: str) -> Entry:
    def look(system: Any, path: str) -> Entry:
        system.invalidate_cache(path)
        return _entry(system.info(path))

    return _ask(url, look)


def entries(folder: str) -> list[Entry]:
    """What is directly in a folder now. Over HTTP that is its page's links, which have no facts."""

    def look(system: Any, path: str) -> list[Entry]:
        system.invalidate_cache(path)
        listed = system.ls(joined(path, "") if is_web(folder) else path, detail=True)
        system.invalidate_cache(path)
        # S3 lists the empty object that some tools make to stand for the folder itself.
        found = [_entry(facts) for facts in listed if facts["name"].strip("/") != path.strip("/")]
        # A web page also has links that sort it.
        return [entry for entry in found if not (is_web(folder) and entry.name.startswith("?"))]

    return _ask(folder, look)


def is_web(url: str) -> bool:
    return scheme_of(url) in WEB


def plain_name(url: str, name: str) -> str:
    """An entry's name as people write it."""
    return unquote(name) if is_web(url) else name


def require_support(url: str) -> None:
    """Raises at once if a package is missing, rather than with each sample."""
    _system(url)


def _ask(url: str, request: Callable[[Any, str], T]) -> T:
    server, system = _system(url)
    path = _path(system, url)
    return persistently(lambda: request(system, path), url, _outages[server])


def _path(system: Any, url: str) -> str:
    return str(system._strip_protocol(_server_and_rest(url)[1]))


@functools.lru_cache(4096)
def _server_and_rest(url: str) -> tuple[str, str]:
    before, own, after = split(url) if is_url(url) else ("", url, "")
    host = _HOST.match(own)
    if host and own.partition(":")[0].lower() in WEB:
        return before + host[0], own + after
    # Inside an archive, what follows the scheme is a path, and a later link has the host.
    server = before + (scheme_of(url) + after if "::" in after else host[0] if host else "")
    return server, own + after.partition("::")[0]


def _system(url: str) -> tuple[str, Any]:
    server, _ = _server_and_rest(url)
    shared, private = (os.getpid(), server, 0), (os.getpid(), server, threading.get_ident())
    if (system := _systems.get(shared, _systems.get(private))) is None:
        system = _connect(url)
        system = _systems.setdefault(shared if system.async_impl else private, system)
    return server, system


def _connect(url: str) -> Any:
    try:
        return clients.open_system(url)
    except Exception as error:
        kind, reason = type(error), printable(without_secrets(str(error), url)).rstrip(".")
    if issubclass(kind, ImportError):
        extra = "s3" if scheme_of(url) in clients.S3 else "remote"
        raise ImportError(
            f"reading {shown(url)} needs a package that is missing ({reason}). Run pip install "
            f'"stoker[{extra}]", and install any other that is named here.'
        )
    raise (ValueError if issubclass(kind, ValueError) else OSError)(
        f"cannot open {shown(url)} ({reason}). Check the URL."
    )


def _entry(facts: Mapping[str, Any]) -> Entry:
    known = {key.lower(): value for key, value in facts.items() if value is not None}
    tag = next((str(known[key]).strip('"') for key in _TAGS if key in known), None)
    time = next((known[key] for key in _TIMES if key in known), None)
    size, stamp = int(known.get("size", 0)), 0
    if tag or time:
        # A listing gives a finer time than a single look-up does, and the two must agree.
        stamp = _core.digest(ascii((size, tag, _seconds(time) if tag else str(time))).encode()) | 1
    name = facts["name"].rstrip("/").rpartition("/")[2]
    return Entry(name, known.get("type") == "directory", size, stamp)


def _seconds(time: Any) -> int | str:
    if isinstance(time, str) and time.endswith("GMT"):
        time = parsedate_to_datetime(time)
    return int(time.timestamp()) if isinstance(time, datetime.datetime) else str(time)
