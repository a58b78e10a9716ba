"""Sends a URL as it was written. aiohttp would respell its escapes, which breaks a signature."""

import functools
import posixpath
import re
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

if TYPE_CHECKING:
    from yarl import URL

_LONE_PERCENT = r"%(?![0-9A-Fa-f]{2})"
_UNSENDABLE = re.compile(rf"[^!-~]+|{_LONE_PERCENT}")
# These can be sent, but are against the standard, and some servers refuse them.
_IRREGULAR = re.compile(r'["<>\[\\\]^`{|}]')
_DOTS = re.compile(r"/\.\.?(?:/|$)")


def options(client: dict[str, Any]) -> dict[str, Any]:
    """For fsspec's file system. `client` has the user's own arguments for aiohttp's session."""
    import aiohttp

    request_class = _escaping(client.get("request_class", aiohttp.ClientRequest))
    client = {"requote_redirect_url": False} | client | {"request_class": request_class}
    return {"encoded": True, "client_kwargs": client}


@functools.cache
def _escaping(base: Any) -> Any:
    """Unlike fsspec, a request's class also sees where a redirect leads."""

    class Request(base):  # type: ignore[misc]
        def __init__(self, method: str, url: "URL", **options: Any) -> None:
            super().__init__(method, sendable(url), **options)

    # fsspec shares a file system between calls whose arguments print alike.
    Request.__qualname__ = f"Escaping{base.__qualname__}"
    return Request


def sendable(url: "URL") -> "URL":
    """Escapes spaces and the like, and leaves every escape that is there already."""
    host, path, query = url.raw_host or "", url.raw_path, url.raw_query_string
    if not host.isascii():
        url = url.with_host(host)
    sent_path, sent_query = _UNSENDABLE.sub(_escape, path), _UNSENDABLE.sub(_escape, query)
    # With a query, which may be a signature, no more is changed than must be.
    if not query:
        sent_path = _without_dots(_IRREGULAR.sub(_escape, sent_path))
    if (sent_path, sent_query) == (path, query):
        return url
    return type(url)(f"{url.scheme}://{url.raw_authority}{sent_path}?{sent_query}", encoded=True)


def _escape(match: re.Match[str]) -> str:
    return quote(match[0], safe="", errors="surrogateescape")


def _without_dots(path: str) -> str:
    if not _DOTS.search(path):
        return path
    return posixpath.normpath(path).rstrip("/") + "/" * path.endswith(("/", "/.", "/.."))
