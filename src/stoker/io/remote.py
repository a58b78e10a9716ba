"""Reads and lists what URLs name, through fsspec and with retries."""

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
from stoker.io.retries import Outage, retry
from stoker.io.urls import (
    WEB,
    format_location,
    is_chain,
    is_url,
    join_url,
    scheme_of,
    scrub_message,
    split_url,
)

T = TypeVar("T")

_HOST = re.compile(r"[^:]*://[^/]*")
# The names, in lower case, that file systems give to an object's checksum and to its date.
_TAGS = ("etag", "generation", "md5hash", "content-md5", "digest", "blob_id", "sha", "crc")
_TIMES = ("lastmodified", "last-modified", "last_modified", "mtime", "updated", "created")

# Keyed by process, server and thread. The thread is 0 for one that threads can share. A forked
# process keeps its parent's, because collecting one would close connections that are in use.
_filesystems: dict[tuple[int, str, int], Any] = {}
_outages: defaultdict[str, Outage] = defaultdict(Outage)


class ObjectInfo(NamedTuple):
    """What the storage says about an object or a folder."""

    name: str
    is_folder: bool
    size: int
    # It changes when the object does, and is 0 if the storage gives no way to tell.
    version: int


def read(url: str, span: range | None = None) -> bytes:
    if span is None:
        return _request(url, lambda filesystem, path: bytes(filesystem.cat_file(path)))

    def read_span(filesystem: Any, path: str) -> bytes:
        contents = filesystem.cat_file(path, start=span.start, end=span.stop)
        if len(contents) > len(span):
            raise ValueError("the server ignores range requests, which reading in place needs")
        return bytes(contents)

    return _request(url, read_span)


def prepare_async_read(
    url: str, span: range | None
) -> tuple[asyncio.AbstractEventLoop, Callable[[], Awaitable[bytes]]] | None:
    """The file system's event loop, and a coroutine function that tries `read` once.

    Returns None if the URL cannot be read on a loop.
    """
    if not is_url(url):
        return None
    try:
        server, filesystem = _get_filesystem(url)
    except (OSError, ValueError, ImportError):
        return None
    if not filesystem.async_impl or is_chain(server) or filesystem.asynchronous:
        return None
    limits = {} if span is None else {"start": span.start, "end": span.stop}
    return filesystem.loop, functools.partial(
        filesystem._cat_file, _path(filesystem, url), **limits
    )


def stat(url: str) -> ObjectInfo:
    def ask(filesystem: Any, path: str) -> ObjectInfo:
        filesystem.invalidate_cache(path)
        return _parse_info(filesystem.info(path))

    return _request(url, ask)


def list_folder(folder: str) -> list[ObjectInfo]:
    """What is directly in a folder now. Over HTTP, that is the page's links, without sizes."""

    def ask(filesystem: Any, path: str) -> list[ObjectInfo]:
        filesystem.invalidate_cache(path)
        listed = filesystem.ls(join_url(path, "") if is_web(folder) else path, detail=True)
        filesystem.invalidate_cache(path)
        # S3 lists the empty object that some tools make to stand for the folder itself.
        found = [_parse_info(info) for info in listed if info["name"].strip("/") != path.strip("/")]
        # A web page also has links that sort it.
        return [own for own in found if not (is_web(folder) and own.name.startswith("?"))]

    return _request(folder, ask)


def is_web(url: str) -> bool:
    return scheme_of(url) in WEB


def plain_name(url: str, name: str) -> str:
    """A listed name without the escapes of a web page's link."""
    return unquote(name) if is_web(url) else name


def require_support(url: str) -> None:
    """Raises at once if a package is missing, rather than with each sample."""
    _get_filesystem(url)


def _request(url: str, request: Callable[[Any, str], T]) -> T:
    server, filesystem = _get_filesystem(url)
    path = _path(filesystem, url)
    return retry(lambda: request(filesystem, path), url, _outages[server])


def _path(filesystem: Any, url: str) -> str:
    return str(filesystem._strip_protocol(_server_and_rest(url)[1]))


@functools.lru_cache(4096)
def _server_and_rest(url: str) -> tuple[str, str]:
    before, own, after = split_url(url) if is_url(url) else ("", url, "")
    host = _HOST.match(own)
    if host and own.partition(":")[0].lower() in WEB:
        return before + host[0], own + after
    # Inside an archive, what follows the scheme is a path, and a later link has the host.
    server = before + (scheme_of(url) + after if "::" in after else host[0] if host else "")
    return server, own + after.partition("::")[0]


def _get_filesystem(url: str) -> tuple[str, Any]:
    server, _ = _server_and_rest(url)
    shared, private = (os.getpid(), server, 0), (os.getpid(), server, threading.get_ident())
    if (filesystem := _filesystems.get(shared, _filesystems.get(private))) is None:
        filesystem = _connect(url)
        filesystem = _filesystems.setdefault(
            shared if filesystem.async_impl else private, filesystem
        )
    return server, filesystem


def _connect(url: str) -> Any:
    try:
        return clients.open_filesystem(url)
    except Exception as error:
        kind, reason = type(error), printable(scrub_message(str(error), url)).rstrip(".")
    if issubclass(kind, ImportError):
        extra = "s3" if scheme_of(url) in clients.S3 else "remote"
        raise ImportError(
            f"reading {format_location(url)} needs a package that is missing ({reason}). Run "
            f'pip install "stoker[{extra}]", and install any other that is named here.'
        )
    raise (ValueError if issubclass(kind, ValueError) else OSError)(
        f"cannot open {format_location(url)} ({reason}). Check the URL."
    )


def _parse_info(info: Mapping[str, Any]) -> ObjectInfo:
    known = {key.lower(): value for key, value in info.items() if value is not None}
    tag = next((str(known[key]).strip('"') for key in _TAGS if key in known), None)
    time = next((known[key] for key in _TIMES if key in known), None)
    size, version = int(known.get("size", 0)), 0
    if tag or time:
        # A listing gives a finer time than a single look-up does, and the two must agree.
        version = (
            _core.digest(ascii((size, tag, _whole_seconds(time) if tag else str(time))).encode())
            | 1
        )
    name = info["name"].rstrip("/").rpartition("/")[2]
    return ObjectInfo(name, known.get("type") == "directory", size, version)


def _whole_seconds(time: Any) -> int | str:
    if isinstance(time, str) and time.endswith("GMT"):
        time = parsedate_to_datetime(time)
    return int(time.timestamp()) if isinstance(time, datetime.datetime) else str(time)
