"""Trying a request again, for long enough to see a server restart and no longer."""

import errno
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from stoker.errors import printable
from stoker.io import failures
from stoker.io.fetchers import pause
from stoker.io.urls import public, shown, without_secrets

T = TypeVar("T")

PATIENCE_SECONDS = 60.0
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 2.0


@dataclass
class Outage:
    """Of one server. Its requests share their patience, or thousands would each wait in turn."""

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


def persistently(request: Callable[[], T], url: str, outage: Outage) -> T:
    """Raises an OSError that names the URL, and holds nothing that could print its secrets."""
    first_failure, delay = math.inf, _FIRST_PAUSE
    while True:
        pause(0)
        started = time.monotonic()
        try:
            result = request()
        except Exception as error:
            now, may_pass = time.monotonic(), failures.may_pass(error)
            first_failure = min(first_failure, now)
            if may_pass:
                outage.note_failure(now, was_answered=failures.status_of(error) is not None)
            # A server that is starting may deny having what it has.
            is_starting = outage.was_down and now - outage.last_failure < _LONGEST_PAUSE
            # A long call may have been served all through an outage that others began.
            waited = max(now - first_failure, started - outage.began)
            if not (may_pass or is_starting) or waited > PATIENCE_SECONDS:
                failure = _explained(error, url, may_pass)
                break
        else:
            outage.end()
            return result
        pause(delay)
        delay = min(2 * delay, _LONGEST_PAUSE)
    raise failure


def _explained(error: Exception, url: str, may_pass: bool) -> Exception:
    if isinstance(error, MemoryError):
        return MemoryError()
    kind = next((kind for kind in failures.REFUSALS if isinstance(error, kind)), OSError)
    kind = PermissionError if failures.is_denial(error) else kind
    if kind is FileNotFoundError and not may_pass:
        return FileNotFoundError(errno.ENOENT, "there is no such object", public(url))
    cause = failures.underlying(error)
    reason = printable(without_secrets(f"{type(cause).__name__}: {cause}", url)).rstrip(".")
    if may_pass:
        return ConnectionError(
            f"cannot read {shown(url)}, after trying for {PATIENCE_SECONDS:g} s ({reason}). "
            "Check the server and the network."
        )
    return kind(f"cannot read {shown(url)} ({reason}). Check the URL and your credentials.")
