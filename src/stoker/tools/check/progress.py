"""How long work tells of its progress. The command line draws it."""

from collections.abc import Callable
from contextlib import AbstractContextManager

# Takes the number of files that were just done.
Advance = Callable[[int], object]
# Takes a title and the number of files.
Progress = Callable[[str, int], AbstractContextManager[Advance]]
