"""What the terminal can show."""

import os
import sys


def has_colours() -> bool:
    """Whether standard output shows Unicode in the colours of escape codes, and may do so."""
    is_unicode = "utf" in (getattr(sys.stdout, "encoding", None) or "").lower()
    is_wanted = not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    # The old console of Windows prints the codes themselves. Its successors set one of these.
    is_able = sys.platform != "win32" or bool({"WT_SESSION", "TERM_PROGRAM"} & os.environ.keys())
    return is_unicode and is_wanted and is_able and sys.stdout.isatty()
