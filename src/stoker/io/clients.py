"""Opens fsspec's file systems, set up so that stoker decides what is retried and what is sent."""

import asyncio
import functools
import posixpath
import re
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from stoker.io import concurrency
from stoker.io.retries import is_transient
from stoker.io.urls import WEB, is_chain, scheme_of, schemes_in

if TYPE_CHECKING:
    from yarl import URL

S3, _GCS = ("s3", "s3a"), ("gs", "gcs")
_PAGE_RETRY_PAUSES = (0.05, 0.1, 0.2, 0.4, 0.8)
_LONE_PERCENT = r"%(?![0-9A-Fa-f]{2})"
_UNSENDABLE = re.compile(rf"[^!-~]+|{_LONE_PERCENT}")
# These can be sent, but are against the standard, and some servers refuse them.
_IRREGULAR = re.compile(r'["<>\[\\\]^`{|}]')
_DOTS = re.compile(r"/\.\.?(?:/|$)")


def open_filesystem(url: str) -> Any:
    import fsspec

    scheme, settings = scheme_of(url), fsspec.config.conf
    options = _options(scheme, settings)
    if is_chain(url):
        links = {own: _options(own, settings) for own in schemes_in(url) if own in WEB}
        return fsspec.url_to_fs(url, **links | {scheme: options})[0]
    if scheme in WEB:
        # url_to_fs would take a "::" in the query for a chain.
        return fsspec.filesystem(scheme, **options)
    filesystem = fsspec.url_to_fs(url, **options)[0]
    if scheme in S3:
        _replace_retries(filesystem, "_call_s3", "ContinuationToken")
    elif scheme in _GCS:
        _replace_retries(filesystem, "_request", "pageToken")
    return filesystem


def _options(scheme: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    if scheme in WEB:
        return _http_options(_user_option(settings, WEB, "client_kwargs"))
    if scheme in _GCS:
        # Its retries are replaced, so it must not be the instance that the user's code has.
        return {"skip_instance_cache": True}
    if scheme not in S3:
        return {}
    # Unless the user says otherwise, each request has a connection and botocore retries nothing.
    connections = concurrency.MAX_THREADED_REQUESTS + concurrency.MAX_ASYNC_REQUESTS
    client = {"max_pool_connections": connections, "retries": {"total_max_attempts": 1}}
    client |= _user_option(settings, S3, "config_kwargs")
    # With a higher concurrency, s3fs asks for each object's size before reading it.
    return {"config_kwargs": client, "use_listings_cache": False, "max_concurrency": 1}


def _user_option(
    settings: Mapping[str, Any], schemes: tuple[str, ...], name: str
) -> dict[str, Any]:
    """The user's own setting of an option. fsspec would drop it when that option is passed."""
    given = (settings.get(scheme, {}).get(name) or {} for scheme in schemes)
    return {key: value for options in given for key, value in options.items()}


def _replace_retries(filesystem: Any, method: str, page_argument: str) -> None:
    """Takes the package's own retries out of `method`, through which it makes every request.

    Only the later pages of a listing are retried here. A version of the package that lacks `method`
    is left as it is.
    """
    if (function := getattr(type(filesystem), method, None)) is None:
        return
    # gcsfs wraps it in retries of its own, which spend half a minute even on bad credentials.
    once = partial(getattr(function, "__wrapped__", function), filesystem)

    def request(*arguments: Any, **options: Any) -> Awaitable[Any]:
        if options.get(page_argument):
            return _retry_page(partial(once, *arguments, **options))
        answer: Awaitable[Any] = once(*arguments, **options)
        return answer

    setattr(filesystem, method, request)


async def _retry_page(request: Callable[[], Awaitable[Any]]) -> Any:
    """A listing of thousands of pages might never end if each failure made it start over."""
    for seconds in _PAGE_RETRY_PAUSES:
        try:
            return await request()
        except Exception as error:
            if not is_transient(error):
                raise
        await asyncio.sleep(seconds)
    return await request()


def _http_options(client: dict[str, Any]) -> dict[str, Any]:
    """Makes aiohttp send a URL as it was written. Respelling its escapes breaks a signature.

    `client` has the user's own arguments for aiohttp's session.
    """
    import aiohttp

    request_class = _escaping_request_class(client.get("request_class", aiohttp.ClientRequest))
    client = {"requote_redirect_url": False} | client | {"request_class": request_class}
    return {"encoded": True, "client_kwargs": client}


@functools.cache
def _escaping_request_class(base: Any) -> Any:
    """The escaping is done here because a request, unlike fsspec, sees where a redirect leads."""

    class Request(base):  # type: ignore[misc]
        def __init__(self, method: str, url: "URL", **options: Any) -> None:
            super().__init__(method, escape_url(url), **options)

    # fsspec shares a file system between calls whose arguments print alike.
    Request.__qualname__ = f"Escaping{base.__qualname__}"
    return Request


def escape_url(url: "URL") -> "URL":
    """Escapes spaces and the like, and leaves every escape that is there already."""
    host, path, query = url.raw_host or "", url.raw_path, url.raw_query_string
    if not host.isascii():
        url = url.with_host(host)
    sent_path, sent_query = _UNSENDABLE.sub(_escape, path), _UNSENDABLE.sub(_escape, query)
    # A query may be a signature of the path, so then only what cannot be sent is changed.
    if not query:
        sent_path = _resolve_dots(_IRREGULAR.sub(_escape, sent_path))
    if (sent_path, sent_query) == (path, query):
        return url
    return type(url)(f"{url.scheme}://{url.raw_authority}{sent_path}?{sent_query}", encoded=True)


def _escape(match: re.Match[str]) -> str:
    return quote(match[0], safe="", errors="surrogateescape")


def _resolve_dots(path: str) -> str:
    if not _DOTS.search(path):
        return path
    return posixpath.normpath(path).rstrip("/") + "/" * path.endswith(("/", "/.", "/.."))
