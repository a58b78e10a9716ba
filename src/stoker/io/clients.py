"""Sets up each storage's package so that stoker, and not the package, decides what to retry."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any

from stoker.io import fetchers, web
from stoker.io.failures import may_pass
from stoker.io.urls import WEB, is_chain, scheme_of, schemes_in

Request = Callable[..., Awaitable[Any]]

S3, _GCS = ("s3", "s3a"), ("gs", "gcs")
_PAUSES_FOR_A_PAGE = (0.05, 0.1, 0.2, 0.4, 0.8)


def open_system(url: str) -> Any:
    import fsspec

    scheme, settings = scheme_of(url), fsspec.config.conf
    options = _options(scheme, settings)
    if is_chain(url):
        links = {own: _options(own, settings) for own in schemes_in(url) if own in WEB}
        return fsspec.url_to_fs(url, **links | {scheme: options})[0]
    if scheme in WEB:
        # url_to_fs would take a "::" in the query for a chain.
        return fsspec.filesystem(scheme, **options)
    system = fsspec.url_to_fs(url, **options)[0]
    if scheme in S3:
        _route_requests(system, "_call_s3", "ContinuationToken")
    elif scheme in _GCS:
        _route_requests(system, "_request", "pageToken")
    return system


def _options(scheme: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    if scheme in WEB:
        return web.options(_configured(settings, WEB, "client_kwargs"))
    if scheme in _GCS:
        # It is changed below, so it must not be the one that the user's code has.
        return {"skip_instance_cache": True}
    if scheme not in S3:
        return {}
    # Unless the user says otherwise: a connection a request, and no retries by botocore.
    connections = fetchers.COUNT + fetchers.COUNT_ON_A_LOOP
    client = {"max_pool_connections": connections, "retries": {"total_max_attempts": 1}}
    client |= _configured(settings, S3, "config_kwargs")
    # With a higher concurrency, s3fs asks for each object's size before reading it.
    return {"config_kwargs": client, "use_listings_cache": False, "max_concurrency": 1}


def _configured(settings: Mapping[str, Any], schemes: tuple[str, ...], name: str) -> dict[str, Any]:
    """fsspec would drop the user's own value of an option that is also passed."""
    given = (settings.get(scheme, {}).get(name) or {} for scheme in schemes)
    return {key: value for options in given for key, value in options.items()}


def _route_requests(system: Any, method: str, page_argument: str) -> None:
    """`method` makes each of the package's requests. A version without it is left as it is."""
    if (function := getattr(type(system), method, None)) is None:
        return
    # gcsfs wraps it in retries of its own, which spend half a minute even on bad credentials.
    once = partial(getattr(function, "__wrapped__", function), system)

    def request(*arguments: Any, **options: Any) -> Awaitable[Any]:
        if options.get(page_argument):
            return _later_page(partial(once, *arguments, **options))
        answer: Awaitable[Any] = once(*arguments, **options)
        return answer

    setattr(system, method, request)


async def _later_page(request: Request) -> Any:
    """A listing of thousands of pages might never end if each failure made it start over."""
    for seconds in _PAUSES_FOR_A_PAGE:
        try:
            return await request()
        except Exception as error:
            if not may_pass(error):
                raise
        await asyncio.sleep(seconds)
    return await request()
