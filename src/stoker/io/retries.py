"""Which failed requests are tried again, whichever package reports them, and for how long."""

import errno
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any, TypeVar

from stoker.errors import printable
from stoker.io.urls import format_location, scrub_message, strip_secrets
from stoker.system.thread_pool import sleep

T = TypeVar("T")

# Long enough for a server to restart.
PATIENCE_SECONDS = 60.0
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 2.0

_REFUSALS = (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError)
_PROGRAM_ERRORS = (ValueError, TypeError, ImportError, NotImplementedError, MemoryError)
# These are matched against class names, because their packages may not be installed.
_CONFIGURATION_ERRORS = (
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
_MAX_CAUSES = 8


@dataclass
class Outage:
    """A server's run of failures.

    All its requests share one time limit. Otherwise thousands of them would each wait in turn.
    """

    began: float = math.inf
    last_failure: float = -math.inf
    # Whether a request got no answer at all, as while a server restarts.
    was_down: bool = False

    def note_failure(self, now: float, was_answered: bool) -> None:
        if now - self.last_failure > PATIENCE_SECONDS:
            self.began, self.was_down = now, False
        self.last_failure = now
        self.was_down |= not was_answered

    def end(self) -> None:
        self.began, self.last_failure = math.inf, -math.inf


def retry(request: Callable[[], T], url: str, outage: Outage) -> T:
    """Calls `request` until it succeeds, is refused, or has failed for `PATIENCE_SECONDS`.

    The error that is raised names the URL, and holds nothing that could print its secrets.
    """
    first_failure, delay = math.inf, _FIRST_PAUSE
    while True:
        sleep(0)
        started = time.monotonic()
        try:
            result = request()
        except Exception as error:
            now, may_recover = time.monotonic(), is_transient(error)
            first_failure = min(first_failure, now)
            if may_recover:
                outage.note_failure(now, was_answered=_status_of(error) is not None)
            # A server that is starting may deny having what it has.
            is_starting = outage.was_down and now - outage.last_failure < _LONGEST_PAUSE
            # A long call may have been served all through an outage that others began, so the
            # outage counts only up to the call's start.
            waited = max(now - first_failure, started - outage.began)
            if not (may_recover or is_starting) or waited > PATIENCE_SECONDS:
                failure = _explain(error, url, may_recover)
                break
        else:
            outage.end()
            return result
        sleep(delay)
        delay = min(2 * delay, _LONGEST_PAUSE)
    raise failure


def _explain(error: Exception, url: str, may_recover: bool) -> Exception:
    if isinstance(error, MemoryError):
        return MemoryError()
    kind = next((kind for kind in _REFUSALS if isinstance(error, kind)), OSError)
    kind = PermissionError if _is_denial(error) else kind
    if kind is FileNotFoundError and not may_recover:
        return FileNotFoundError(errno.ENOENT, "there is no such object", strip_secrets(url))
    cause = _unwrap(error)
    reason = printable(scrub_message(f"{type(cause).__name__}: {cause}", url)).rstrip(".")
    if may_recover:
        return ConnectionError(
            f"cannot read {format_location(url)}, after trying for {PATIENCE_SECONDS:g} s "
            f"({reason}). Check the server and the network."
        )
    return kind(
        f"cannot read {format_location(url)} ({reason}). Check the URL and your credentials."
    )


def is_transient(error: BaseException) -> bool:
    """Whether the same request may succeed later."""
    error = _unwrap(error)
    causes = list(_causes(error))
    # S3 gives a timeout status 400, and gcsfs gives any trouble in renewing a token 401.
    if isinstance(error, TimeoutError) or any(getattr(e, "retryable", False) for e in causes):
        return True
    if (status := _status_of(error)) is not None:
        return status >= 500 or status in (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)
    is_misconfigured = any(
        word in type(e).__name__ for e in causes for word in _CONFIGURATION_ERRORS
    )
    is_invalid = isinstance(error, OSError) and error.errno == errno.EINVAL
    return not (isinstance(error, _REFUSALS + _PROGRAM_ERRORS) or is_misconfigured or is_invalid)


def _is_denial(error: BaseException) -> bool:
    return _status_of(error) in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)


def _unwrap(error: BaseException) -> BaseException:
    """Over HTTP, fsspec reports whatever went wrong as a missing file."""
    cause = error.__cause__ if isinstance(error, FileNotFoundError) else None
    is_from_http = isinstance(cause, TimeoutError) or "aiohttp" in type(cause).__module__
    return cause if cause is not None and is_from_http else error


def _status_of(error: BaseException) -> int | None:
    """The HTTP status of the server's answer, if there was one."""
    statuses = (status for cause in _causes(error) for status in _statuses_in(cause))
    return next((status for status in statuses if isinstance(status, int)), None)


def _statuses_in(error: BaseException) -> Iterator[Any]:
    # aiohttp and Azure keep it in the error.
    yield getattr(error, "status", None)
    yield getattr(error, "status_code", None)
    # botocore and requests keep it in the response.
    if isinstance(response := getattr(error, "response", None), dict):
        yield response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    yield getattr(response, "status_code", None)
    # Only Google's `code` is a status. aiohttp's is 400 for an answer that was cut short.
    if type(error).__module__.startswith(("gcsfs", "google")):
        yield getattr(error, "code", None)
    # For a 403, gcsfs keeps nothing but this word.
    if type(error) is OSError and str(error).startswith("Forbidden"):
        yield HTTPStatus.FORBIDDEN


def _causes(error: BaseException) -> Iterator[BaseException]:
    """The error and its causes, of which there is a limit because the chain can be circular."""
    cause: BaseException | None = error
    for _ in range(_MAX_CAUSES):
        if cause is None:
            return
        yield cause
        cause = cause.__cause__
