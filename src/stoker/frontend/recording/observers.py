"""Says when torch is in a state in which only its own operations will do."""

import torch
from torch.autograd import forward_ad
from torch.overrides import _get_current_function_mode_stack

from stoker.rng.private import RedirectTorchDraws

_is_tracing, _count_dispatch_modes = torch._C._is_tracing, torch._C._len_torch_dispatch_stack
_is_transforming = torch._C._are_functorch_transforms_active
_has_function_mode = torch._C._is_torch_function_mode_enabled


def are_draws_usual() -> bool:
    """Another default dtype or device would change them, and a tracer must see them."""
    if torch.get_default_dtype() is not torch.float32:
        return False
    # A default device is one of these modes.
    if _has_function_mode() and {*map(type, _get_current_function_mode_stack())} != {
        RedirectTorchDraws
    }:
        return False
    return not (_is_tracing() or _count_dispatch_modes() or _is_transforming())


def is_observed() -> bool:
    """Whether a tracer, a mode or a transform such as `vmap` must see each tensor operation."""
    if _has_function_mode() or _is_tracing() or _count_dispatch_modes() or _is_transforming():
        return True
    return forward_ad._current_level >= 0
