"""Lets torchvision's own transforms run on a thread, by giving their draws a private generator."""

import os
import random
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torchvision.transforms import transforms as v1

_DRAWS = frozenset(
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

# The functions of the `random` module are this generator's methods.
_GLOBAL_RANDOM = vars(random)["_inst"]

# Held while torchvision's `random` is swapped. A fork waits, so that no child inherits the swap.
_turn = threading.Lock()
os.register_at_fork(
    before=_turn.acquire, after_in_parent=_turn.release, after_in_child=_turn.release
)


class DrawingFrom(TorchFunctionMode):
    """Applies to the thread that enters it, and to no other."""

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
        if func in _DRAWS:
            kwargs = {**kwargs, "generator": self._generator}
        return func(*args, **kwargs)


class _RandomByThread:
    """Stands in for the `random` module. Only the thread that made it draws from `own`."""

    def __init__(self, own: random.Random, shared: Any) -> None:
        self._own, self._shared, self._thread = own, shared, threading.get_ident()

    def __getattr__(self, name: str) -> Any:
        function = getattr(self._shared, name)
        # One that has been replaced is called as it is, so that the self-check sees its effect.
        is_stock = getattr(function, "__self__", None) is _GLOBAL_RANDOM
        if is_stock and threading.get_ident() == self._thread:
            return getattr(self._own, function.__name__)
        return function


@contextmanager
def choosing_with(own: random.Random) -> Iterator[None]:
    """`DrawingFrom` for v1's RandomChoice and RandomOrder, which use the `random` module."""
    with _turn:
        shared = v1.random
        v1.random = _RandomByThread(own, shared)
        try:
            yield
        finally:
            v1.random = shared
