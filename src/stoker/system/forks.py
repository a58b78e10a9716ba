"""Hooks that run around a fork, and keeping Ctrl-C from being lost in them."""

import os
from collections.abc import Callable


def register_at_fork(**hooks: Callable[[], object]) -> None:
    """`os.register_at_fork`, which only the systems that can fork have."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**hooks)
