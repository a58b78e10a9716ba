"""How long work tells of its progress. The command line draws it."""

from collections.abc import Callable
from contextlib import AbstractContextManager

# Long work reports its progress through these two, and the command line draws it. This one is
# called with the number of files that were just done.
Advance = Callable[[int], object]
# This one starts a bar, from a title and the number of files.
Progress = Callable[[str, int], AbstractContextManager[Advance]]
