"""Which sample a probe is reading, in a mapped file: a message for each read would be slow."""

import mmap
import struct
import time
from typing import NamedTuple

# When the read began, the longest one that has ended or else -1, and the spot's length and text.
_LAYOUT = struct.Struct("ddH1000s")


class Beat(NamedTuple):
    # None between reads.
    spot: str | None
    waited: float
    longest: float | None


class Pulse:
    def __init__(self, path: str) -> None:
        with open(path, "a+b") as file:
            file.truncate(_LAYOUT.size)
            self._memory = mmap.mmap(file.fileno(), _LAYOUT.size)
        self.reset()

    def reset(self) -> None:
        self._since, self._longest = 0.0, -1.0
        self._write(None)

    def announce(self, spot: str | None) -> None:
        """A read begins, or with None it ends."""
        now = time.monotonic()
        if spot is None:
            self._longest = max(self._longest, now - self._since)
        self._since = now
        self._write(spot)

    def feel(self) -> Beat:
        since, longest, length, text = _LAYOUT.unpack(self._memory[:])
        spot = text[:length].decode(errors="replace") or None
        return Beat(spot, time.monotonic() - since if spot else 0, None if longest < 0 else longest)

    def close(self) -> None:
        self._memory.close()

    def _write(self, spot: str | None) -> None:
        text = (spot or "").encode(errors="replace")[:1000]
        self._memory[:] = _LAYOUT.pack(self._since, self._longest, len(text), text)
