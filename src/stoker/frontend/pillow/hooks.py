"""Diverts calls of a library's Python functions, on the threads that ask for it.

A hook swaps the function's code and leaves the function itself where it is. So it also catches the
names that `from ... import` and torchvision's kernel tables hold, and nobody can keep a hook by
accident. While no thread records, every function has its own code.
"""

import inspect
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from types import CodeType, FunctionType
from typing import Any

from stoker.system.forks import register_at_fork

# By name, what a thread runs in place of a hooked function. A rule gets the function's arguments,
# and returns NotImplemented to have the function run after all.
Rules = Mapping[str, Callable[..., Any]]

_UNUSUAL = inspect.CO_VARKEYWORDS | inspect.CO_GENERATOR | inspect.CO_COROUTINE
# The strings in braces become the objects that they name.
_TEMPLATE = (
    "def hook({0}): return _result if (_rule := '{{thread}}'.rules.get('{{name}}')) is not None "
    "and (_result := _rule({0})) is not NotImplemented else (_own := '{{original}}')({0})"
)

# These apply on a thread that is not recording.
DEFAULT_RULES: dict[str, Callable[..., Any]] = {}


class _ThreadRules(threading.local):
    rules: Rules = DEFAULT_RULES


thread = _ThreadRules()
_lock = threading.RLock()


def _forget_recording() -> None:
    global _lock
    _lock, thread.rules = threading.RLock(), DEFAULT_RULES


register_at_fork(after_in_child=_forget_recording)


class Hook:
    __slots__ = ("function", "hooked_code", "own_code", "users")

    def __init__(self, function: FunctionType, name: str) -> None:
        self.function, self.own_code, self.users = function, function.__code__, 0
        self.hooked_code = _diverting_code(function, name)


@cache
def hook_for(function: FunctionType, name: str) -> Hook:
    return Hook(function, name)


def parameters_of(function: Any) -> tuple[str, ...] | None:
    """Their names, with a star for a variable one. None if the function cannot be hooked."""
    code = function.__code__
    if code.co_flags & _UNUSUAL or code.co_kwonlyargcount or code.co_freevars:
        return None
    names: tuple[str, ...] = code.co_varnames[: code.co_argcount]
    has_more = code.co_flags & inspect.CO_VARARGS
    return (*names, f"*{code.co_varnames[len(names)]}") if has_more else names


def install(hooks: Sequence[Hook]) -> None:
    """Each call needs a call of `remove`. Code that somebody else has swapped in is left alone."""
    with _lock:
        for hook in hooks:
            hook.users += 1
            if hook.function.__code__ is hook.own_code:
                hook.function.__code__ = hook.hooked_code


def remove(hooks: Sequence[Hook]) -> None:
    with _lock:
        for hook in hooks:
            hook.users -= 1
            if not hook.users and hook.function.__code__ is hook.hooked_code:
                hook.function.__code__ = hook.own_code


@contextmanager
def plain_pillow() -> Iterator[None]:
    """Has this thread record nothing for a while."""
    rules, thread.rules = thread.rules, DEFAULT_RULES
    try:
        yield
    finally:
        thread.rules = rules


def _diverting_code(function: FunctionType, name: str) -> CodeType:
    """It has the function's signature and place, which `inspect` and TorchScript go by."""
    own, parameters = function.__code__, parameters_of(function)
    assert parameters is not None
    module = compile(_TEMPLATE.format(", ".join(parameters)), own.co_filename, "exec")
    code = next(constant for constant in module.co_consts if type(constant) is CodeType)
    objects = {
        "{thread}": thread,
        "{name}": name,
        "{original}": FunctionType(own, function.__globals__, own.co_name),
    }
    # The search for patches reads the names in a function's code, and in the code that it holds.
    constants = (*(objects.get(constant, constant) for constant in code.co_consts), own)
    return code.replace(
        co_consts=constants,
        co_name=own.co_name,
        co_qualname=own.co_qualname,
        co_firstlineno=own.co_firstlineno,
    )
