"""Tells a failure that may pass from a refusal, whichever package reports it."""

import errno
from collections.abc import Iterator
from http import HTTPStatus
from typing import Any

REFUSALS = (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError)
_MISTAKES = (ValueError, TypeError, ImportError, NotImplementedError, MemoryError)
# By name, because their packages may not be installed.
_SET_UP_WRONGLY = (
    "Authentication",
    "Certificate",
    "Credential",
    "NoRegion",
    "ParamValidation",
    "ProfileNotFound",
    "RefreshError",
    "SSOToken",
    "TokenRetrieval",
)
_MOST_CAUSES = 8


def may_pass(error: BaseException) -> bool:
    error = underlying(error)
    causes = list(_causes(error))
    # S3 gives a timeout status 400, and gcsfs gives any trouble in renewing a token 401.
    if isinstance(error, TimeoutError) or any(getattr(e, "retryable", False) for e in causes):
        return True
    if (status := status_of(error)) is not None:
        return status >= 500 or status in (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)
    is_set_up_wrongly = any(word in type(e).__name__ for e in causes for word in _SET_UP_WRONGLY)
    is_invalid = isinstance(error, OSError) and error.errno == errno.EINVAL
    return not (isinstance(error, REFUSALS + _MISTAKES) or is_set_up_wrongly or is_invalid)


def is_denial(error: BaseException) -> bool:
    return status_of(error) in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)


def underlying(error: BaseException) -> BaseException:
    """Over HTTP, fsspec reports whatever went wrong as a missing file."""
    cause = error.__cause__ if isinstance(error, FileNotFoundError) else None
    is_from_http = isinstance(cause, TimeoutError) or "aiohttp" in type(cause).__module__
    return cause if cause is not None and is_from_http else error


def status_of(error: BaseException) -> int | None:
    """That of the server's answer, if there was one."""
    statuses = (status for cause in _causes(error) for status in _statuses_in(cause))
    return next((status for status in statuses if isinstance(status, int)), None)


def _statuses_in(error: BaseException) -> Iterator[Any]:
    # aiohttp's, and Azure's.
    yield getattr(error, "status", None)
    yield getattr(error, "status_code", None)
    # botocore's, and that of requests.
    if isinstance(response := getattr(error, "response", None), dict):
        yield response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    yield getattr(response, "status_code", None)
    # Only Google's: aiohttp gives an answer that was cut short the code 400.
    if type(error).__module__.startswith(("gcsfs", "google")):
        yield getattr(error, "code", None)
    # gcsfs keeps nothing but the word.
    if type(error) is OSError and str(error).startswith("Forbidden"):
        yield HTTPStatus.FORBIDDEN


def _causes(error: BaseException) -> Iterator[BaseException]:
    """The error first. A chain of causes can be circular."""
    cause: BaseException | None = error
    for _ in range(_MOST_CAUSES):
        if cause is None:
            return
        yield cause
        cause = cause.__cause__
