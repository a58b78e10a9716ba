"""Lets torchvision's own transforms run on a thread, by giving their draws a private generator."""

import random
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torchvision.transforms import transforms as v1

from stoker.rng import python_state
from stoker.system.forks import register_at_fork

_DRAWING_FUNCTIONS = frozenset(
    (
        torch.rand,
        torch.randn,
        torch.randint,
        torch.randperm,
        torch.multinomial,
        torch.bernoulli,
        torch.normal,
        torch.Tensor.random_,
        torch.Tensor.bernoulli_,
        torch.Tensor.uniform_,
        torch.Tensor.normal_,
    )
)

# Held while torchvision's `random` is swapped. A fork waits, so that no child inherits the swap.
_swap_lock = threading.Lock()
register_at_fork(
    before=_swap_lock.acquire, after_in_parent=_swap_lock.release, after_in_child=_swap_lock.release
)


class RedirectTorchDraws(TorchFunctionMode):
    """Makes torch's draws use `generator`, on the thread that enters it and on no other."""

    def __init__(self, generator: torch.Generator) -> None:
        super().__init__()
        self._generator = generator

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if func in _DRAWING_FUNCTIONS:
            kwargs = {**kwargs, "generator": self._generator}
        return func(*args, **kwargs)


class _RandomByThread:
    """Stands in for the `random` module. Only the thread that made it draws from `own`."""

    def __init__(self, own: random.Random, shared: Any) -> None:
        self._own, self._shared, self._thread = own, shared, threading.get_ident()

    def __getattr__(self, name: str) -> Any:
        function = getattr(self._shared, name)
        # A function that the user has replaced is called as it is, so that the self-check sees it.
        is_original = getattr(function, "__self__", None) is python_state.GLOBAL
        if is_original and threading.get_ident() == self._thread:
            return getattr(self._own, function.__name__)
        return function


@contextmanager
def redirect_python_draws(own: random.Random) -> Iterator[None]:
    """Makes v1's RandomChoice and RandomOrder draw from `own` instead of the `random` module."""
    with _swap_lock:
        shared = v1.random
        v1.random = _RandomByThread(own, shared)
        try:
            yield
        finally:
            v1.random = shared
