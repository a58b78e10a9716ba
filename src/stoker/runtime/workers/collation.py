"""Places the large tensors that a worker's `collate_fn` makes directly in shared memory.

Such a function stacks the samples, or pastes them onto a blank canvas. Left alone, torch would
fill fresh memory for that, which is slow and would then have to be copied. It is also slow to paste
an image whose channels lie side by side, as `PILToTensor` leaves them, so the core does that.
"""

import math
import threading
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import torch
from torch.utils.data._utils import collate as torch_collate

from stoker import _core
from stoker.backends.buffers import SMALL_BYTES
from stoker.backends.native.deferred import levels_output
from stoker.collate import is_plain, unwrap_alike
from stoker.frontend.recording.observers import is_observed
from stoker.runtime.workers.shared_memory import SegmentPool

# A hook that has been of no use yet is tried on only one batch in this many.
_TRIAL_INTERVAL = 16
# torch can refuse more memory than there is. Shared memory would only fail once it was filled.
_MOST_VALUES = 1 << 30
# The bytes of the images that the core copies. No side of one is beyond the core's limit.
_FEWEST_COPIED, _MOST_COPIED = 1 << 14, 1 << 24
_FACTORIES = "zeros", "ones", "full", "empty"
_FACTORY_METHODS = "new", "new_zeros", "new_ones", "new_full", "new_empty"

_Arguments = tuple[Any, ...]
# Given the real function and a call's arguments, it returns the result, or None to decline.
_Rule = Callable[[Any, _Arguments, dict[str, Any]], torch.Tensor | None]


class _CollationHook:
    """Stands in for one of torch's functions, on the thread that installs it."""

    def __init__(
        self, original: Any, put: Callable[[Any], None], get: Callable[[], Any], rule: _Rule
    ) -> None:
        self.is_useful = False
        self._original, self._put, self._get = original, put, get
        self._thread: int | None = None

        @wraps(original)
        def stand_in(*arguments: Any, **keywords: Any) -> Any:
            if torch.compiler.is_dynamo_compiling() or threading.get_ident() != self._thread:
                return original(*arguments, **keywords)
            # A subclass or a mode may compare the function that it is given with torch's.
            self.remove()
            try:
                if is_observed() or (result := rule(original, arguments, keywords)) is None:
                    return original(*arguments, **keywords)
                self.is_useful = True
                return result
            finally:
                self.install()

        self._stand_in = stand_in

    def install(self) -> None:
        """A function that somebody else has replaced is left alone."""
        if self._get() is self._original:
            self._thread = threading.get_ident()
            self._put(self._stand_in)

    def remove(self) -> None:
        self._thread = None
        if self._get() is self._stand_in:
            self._put(self._original)


class CollationHooks:
    def __init__(self, segments: SegmentPool) -> None:
        self._segments = segments
        self._batches = 0
        hook_function = partial(_hook_attribute, torch, torch._C._VariableFunctions)
        hook_method = partial(_hook_attribute, torch.Tensor, torch._C.TensorBase)
        self._hooks = [
            hook_function("stack", self._stack),
            hook_method("copy_", _copy_to_planes),
            *(hook_function(name, partial(self._fill, name)) for name in _FACTORIES),
            *(hook_method(name, partial(self._fill, name)) for name in _FACTORY_METHODS),
        ]
        rules, own_rule = torch_collate.default_collate_fn_map, torch_collate.collate_tensor_fn
        put, get = partial(rules.__setitem__, torch.Tensor), partial(rules.get, torch.Tensor)
        self._hooks.append(_CollationHook(own_rule, put, get, self._collate))

    def call(self, collate_fn: Callable[[Any], Any], samples: Any) -> Any:
        # The first batch gets no hooks. It may import modules, which would keep or compile them.
        is_trial = self._batches % _TRIAL_INTERVAL == 1
        self._batches += 1
        hooks = [hook for hook in self._hooks if is_trial or hook.is_useful]
        try:
            for hook in hooks if self._segments.may_lend else ():
                hook.install()
            return collate_fn(samples)
        finally:
            for hook in hooks:
                hook.remove()

    def _stack(self, _: Any, arguments: _Arguments, keywords: dict[str, Any]) -> Any:
        dim = keywords.get("dim", arguments[1] if len(arguments) == 2 else 0)
        is_usual = len(arguments) + len(keywords) in (1, 2) and keywords.keys() <= {"dim"}
        if not (arguments and is_usual and type(dim) is int and dim == 0):
            return None
        if (tensors := _stackable(arguments[0])) is None:
            return None
        # From four axes on, a stack's layout follows that of its tensors.
        if tensors[0].ndim > 3 and not all(tensor.is_contiguous() for tensor in tensors):
            return None
        is_large = len(tensors) * tensors[0].nbytes >= SMALL_BYTES
        return self._stack_into(tensors) if is_large else None

    def _collate(self, _: Any, arguments: _Arguments, keywords: dict[str, Any]) -> Any:
        """torch's `default_collate` would open and map a new file for each stack, however small."""
        tensors = _stackable(arguments[0]) if arguments else None
        return None if tensors is None else self._stack_into(tensors)

    def _stack_into(self, tensors: Any) -> torch.Tensor:
        memory = self._segments.allocate((len(tensors), *tensors[0].shape), tensors[0].dtype)
        return torch.stack(tensors, out=memory)

    def _fill(self, name: str, make: Any, arguments: _Arguments, keywords: dict[str, Any]) -> Any:
        """The real function makes one value, which shows the dtype and the device, or the error."""
        before, shape, after = _split_at_shape(name, arguments)
        if not all(type(length) is int and length > 0 for length in shape):
            return None
        if not SMALL_BYTES <= math.prod(shape) <= _MOST_VALUES:
            return None
        if not keywords.keys() <= {"dtype", "device", "fill_value"}:
            return None
        value = make(*before, 1 if name == "new" else (1,), *after, **keywords)
        if type(value) is not torch.Tensor or not is_plain(value):
            return None
        memory = self._segments.allocate(shape, value.dtype)
        # In deterministic mode, torch fills empty tensors too.
        if name.endswith(("new", "empty")) and not torch.are_deterministic_algorithms_enabled():
            return memory
        return memory.copy_(value)


def _copy_to_planes(_: Any, arguments: _Arguments, keywords: dict[str, Any]) -> Any:
    if keywords or len(arguments) != 2 or not all(map(_is_colour_image, arguments)):
        return None
    to, image = arguments
    size, is_interleaved = to.nbytes, image.stride() == (1, 3 * to.shape[2], 3)
    if not (is_interleaved and to.shape == image.shape and to.is_contiguous()):
        return None
    # torch has errors of its own for these.
    if to.is_inference() or abs(to.data_ptr() - image.data_ptr()) < size:
        return None
    planes = _core.Planes.borrow(image.numpy())
    _core.render(planes, [], levels_output("RGB", False), to.data_ptr(), size)
    torch.autograd.graph.increment_version(to)
    return to


def _is_colour_image(value: Any) -> bool:
    is_bytes = type(value) is torch.Tensor and value.dtype is torch.uint8 and is_plain(value)
    return (
        is_bytes
        and value.ndim == 3 == value.shape[0]
        and _FEWEST_COPIED <= value.nbytes <= _MOST_COPIED
    )


def _split_at_shape(name: str, arguments: _Arguments) -> tuple[_Arguments, _Arguments, _Arguments]:
    """Gives a method's tensor, the lengths and a fill value. Unusual calls have no lengths."""
    before, rest = (arguments[:1], arguments[1:]) if name in _FACTORY_METHODS else ((), arguments)
    takes_value = name.endswith("full")
    # To `new`, a list is the values themselves.
    if name != "new" and rest and type(rest[0]) in (tuple, list, torch.Size):
        return before, tuple(rest[0]) if takes_value or len(rest) == 1 else (), rest[1:]
    return before, () if takes_value else rest, ()


def _hook_attribute(owner: Any, source: Any, name: str, rule: _Rule) -> _CollationHook:
    """`source` has torch's own function of that name."""
    put, get = partial(setattr, owner, name), partial(getattr, owner, name)
    return _CollationHook(getattr(source, name), put, get, rule)


def _stackable(tensors: Any) -> Any:
    """Returns them as plain tensors if they have one shape and dtype, or else None."""
    if type(tensors) not in (list, tuple) or (tensors := unwrap_alike(tensors)) is None:
        return None
    is_alike = all(is_plain(tensor) and tensor.shape == tensors[0].shape for tensor in tensors)
    return tensors if is_alike else None
