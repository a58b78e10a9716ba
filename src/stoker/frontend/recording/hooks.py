"""Diverts calls of a library's functions, on the threads that ask for it.

A hook swaps the function's code and leaves the function itself where it is. So it also catches the
names that `from ... import` and torchvision's kernel tables hold, and nobody can keep a hook by
accident. While no thread records, every function has its own code. A built-in function has no code,
so the core swaps the pointer through which Python calls it, to the same effect.
"""

import inspect
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import BuiltinFunctionType, CodeType, FunctionType
from typing import Any

import torch

from stoker import _core
from stoker.system.forks import register_at_fork

# By name, what a thread runs in place of a hooked function. A rule gets the function's arguments,
# and returns NotImplemented to have the function run after all.
Rules = Mapping[str, Callable[..., Any]]

_UNUSUAL = inspect.CO_GENERATOR | inspect.CO_COROUTINE
# The strings in braces become the objects that they name. `torch.compile` fails on such constants,
# so it is turned aside before it meets one, by two names that are added to the function's module.
# Where it runs the hook without tracing it, it would go on to compile the rule, so that is turned
# aside too. The outer lambda and the dead branch give it the function's free variables.
_TEMPLATE = (
    "lambda {free}: lambda {parameters}: [{free}] if False else "
    "__stoker_to_compile__[{key}]({passed}) "
    "if __stoker_is_compiling__() or (_compiler := '{{compiler}}')() else "
    "_result if (_rule := '{{thread}}'.rules.get('{{name}}')) is not None "
    "and (_result := _rule({passed})) is not NotImplemented "
    "else (_own := '{{original}}')({passed})"
)

_find_compiler = getattr(torch._C._dynamo.eval_frame, "get_eval_frame_callback", bool)
# These apply on a thread that is not recording.
DEFAULT_RULES: dict[str, Callable[..., Any]] = {}
# What `torch.compile` is given in place of each hook.
_to_compile: dict[int, Callable[..., Any]] = {}


class _ThreadRules(threading.local):
    rules: Rules = DEFAULT_RULES

    def __deepcopy__(self, memo: object) -> "_ThreadRules":
        return self  # `torch.compile` copies a hook's instructions.


thread = _ThreadRules()
_lock = threading.RLock()


def _forget_recording() -> None:
    global _lock
    _lock, thread.rules = threading.RLock(), DEFAULT_RULES


register_at_fork(after_in_child=_forget_recording)


class Hook(ABC):
    def __init__(self, function: Any) -> None:
        self.function = function
        # Unlike a count, a set stays right when a call that was interrupted is made again.
        self.users: set[object] = set()

    @abstractmethod
    def switch(self, is_on: bool) -> None:
        """Turns the hook on or off, but leaves alone what other code has swapped in."""


class _CodeHook(Hook):
    def __init__(self, function: FunctionType, name: str) -> None:
        super().__init__(function)
        self._codes = function.__code__, _diverting_code(function, name)

    def switch(self, is_on: bool) -> None:
        if self.function.__code__ is self._codes[not is_on]:
            self.function.__code__ = self._codes[is_on]


class _BuiltinHook(Hook):
    def __init__(self, function: BuiltinFunctionType, name: str) -> None:
        super().__init__(function)
        _core.prepare_diversion(function, thread, name, _find_compiler)

    def switch(self, is_on: bool) -> None:
        _core.divert(self.function, is_on)


# By the function's id, since built-in functions can be equal.
_hooks: dict[int, Hook] = {}


def hook_for(function: Any, name: str) -> Hook:
    """A function has one hook, or a second could take the first one's code for its own."""
    with _lock:
        if id(function) not in _hooks:
            kind = _CodeHook if isinstance(function, FunctionType) else _BuiltinHook
            _hooks[id(function)] = kind(function, name)
        return _hooks[id(function)]


def parameters_of(function: Any) -> tuple[str, ...] | None:
    """Their names and stars, as a `def` lists them. None if the function cannot be hooked."""
    code = getattr(function, "__code__", None)
    if code is None or code.co_flags & _UNUSUAL:
        return None
    named = code.co_argcount + code.co_kwonlyargcount
    keywords, variable = code.co_varnames[code.co_argcount : named], iter(code.co_varnames[named:])
    more = [f"*{next(variable)}"] if code.co_flags & inspect.CO_VARARGS else ["*"] * bool(keywords)
    last = [f"**{next(variable)}"] if code.co_flags & inspect.CO_VARKEYWORDS else []
    return (*code.co_varnames[: code.co_argcount], *more, *keywords, *last)


def install(hooks: Sequence[Hook], user: object) -> None:
    """A hook stays on until each of its users has removed it."""
    with _lock:
        for hook in hooks:
            hook.users.add(user)
            hook.switch(True)


def remove(hooks: Sequence[Hook], user: object) -> None:
    with _lock:
        for hook in hooks:
            hook.users.discard(user)
            if not hook.users:
                hook.switch(False)


@contextmanager
def not_recording() -> Iterator[None]:
    """Turns recording off on this thread while the block runs."""
    rules, thread.rules = thread.rules, DEFAULT_RULES
    try:
        yield
    finally:
        thread.rules = rules


def _diverting_code(function: FunctionType, name: str) -> CodeType:
    """It has the function's signature and place, which `inspect` and TorchScript go by."""
    own, parameters = function.__code__, parameters_of(function)
    assert parameters is not None
    original = FunctionType(own, function.__globals__, own.co_name, None, function.__closure__)
    _to_compile[id(function)] = _after_default_rule(original, name)
    function.__globals__.update(
        __stoker_to_compile__=_to_compile,
        __stoker_is_compiling__=torch.compiler.is_dynamo_compiling,
    )
    keywords = own.co_varnames[own.co_argcount :][: own.co_kwonlyargcount]
    passed = (f"{word}={word}" if word in keywords else word for word in parameters if word != "*")
    source = _TEMPLATE.format(
        free=", ".join(own.co_freevars),
        parameters=", ".join(parameters),
        passed=", ".join(passed),
        key=id(function),
    )
    code = _inner_code(_inner_code(compile(source, own.co_filename, "eval")))
    objects = {
        "{thread}": thread,
        "{name}": name,
        "{original}": original,
        "{compiler}": _find_compiler,
    }
    # The search for patches reads the names in a function's code, and in the code that it holds.
    constants = (*(objects.get(constant, constant) for constant in code.co_consts), own)
    return code.replace(
        co_consts=constants,
        co_name=own.co_name,
        co_qualname=own.co_qualname,
        co_firstlineno=own.co_firstlineno,
    )


def _inner_code(code: CodeType) -> CodeType:
    return next(constant for constant in code.co_consts if type(constant) is CodeType)


def _after_default_rule(original: FunctionType, name: str) -> Callable[..., Any]:
    """Compiled code behaves as a thread that is not recording does."""
    if name not in DEFAULT_RULES:
        return original
    rule: Callable[..., Any] = torch.compiler.disable(DEFAULT_RULES[name])

    def run(*arguments: Any) -> Any:
        result = rule(*arguments)
        return original(*arguments) if result is NotImplemented else result

    return run
