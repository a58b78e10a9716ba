"""What a `worker_init_fn` can be seen to do, without running it."""

import dis
import functools
from types import FunctionType, ModuleType
from typing import Any

_LIGHTNING = "pl_worker_init_function"
_MODULES = frozenset(("random", "numpy", "numpy.random", "torch", "torch.utils.data"))
# These read the seed that torch has given the worker.
_READS = frozenset(("initial_seed", "get_state"))
_NAMES = _READS | {"random", "utils", "data", "cuda", "get_worker_info", "id", "int", "seed"}
_NAMES |= {"manual_seed", "manual_seed_all"}
_WRITES = ("STORE_ATTR", "STORE_GLOBAL", "STORE_SUBSCR", "STORE_DEREF", "DELETE_", "MAKE_FUNCTION")


def is_lightnings(function: Any) -> bool:
    """Lightning's function seeds each worker of each rank differently."""
    if type(function) is functools.partial:
        function = function.func
    return getattr(function, "__name__", None) == _LIGHTNING and "lightning" in function.__module__


def _is_trainers(function: Any) -> bool:
    """The Hugging Face Trainer gives every training loader this function."""
    inner = function.func if type(function) is functools.partial else function
    name = getattr(inner, "__module__", None), getattr(inner, "__name__", None)
    return name == ("transformers.trainer_utils", "seed_worker")


def only_seeds(function: Any) -> bool:
    """Whether it just derives the global generators' seeds from torch's, as the usual recipe does.

    Samples have their own seeds, so such a function is no reason to start workers.
    """
    if function is None or is_lightnings(function) or _is_trainers(function):
        return True
    if type(function) is not FunctionType or function.__closure__ or function.__defaults__:
        return False
    names = set(function.__code__.co_names)
    for instruction in dis.get_instructions(function):
        name = instruction.argval
        if instruction.opname.startswith(_WRITES):
            return False
        if instruction.opname == "LOAD_GLOBAL" and name in function.__globals__:
            if not _is_harmless(function.__globals__[name]):
                return False
            names.discard(name)
    mentioned = set(function.__code__.co_names)
    return names <= _NAMES and bool(mentioned & {*_READS, "get_worker_info"})


def _is_harmless(value: object) -> bool:
    if type(value) is ModuleType:
        return value.__name__ in _MODULES
    return type(value) is FunctionType and value.__module__.startswith("torch.utils.data")
