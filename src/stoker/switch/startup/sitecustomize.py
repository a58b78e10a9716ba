"""Turns the switch on in each Python that starts with this folder on its PYTHONPATH.

That may be another Python than stoker's, so this file uses only what every version has.
"""

import os
import sys


def _start():  # type: () -> None
    folder = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != folder]
    own = sys.modules.pop(__name__)
    try:
        # This file has hidden any other of its name.
        __import__(__name__)
    except ImportError as error:
        if getattr(error, "name", __name__) != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, own)
        _turn_on()


def _turn_on():  # type: () -> None
    try:
        from stoker.switch import start
    except Exception:
        return  # This Python has no stoker, or one that it cannot run.
    start()


_start()
