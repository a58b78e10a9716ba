"""stoker's loaders under Hugging Face Accelerate, which is imported only once it is used.

With `accelerator.prepare`, a loader keeps its speed and options, which `rebuilt.py` sees to. With
this package's `prepare`, it also keeps its own order and its state.
"""

from typing import TYPE_CHECKING, TypeVar

from stoker.loader import DataLoader

if TYPE_CHECKING:
    from accelerate import Accelerator

    from stoker.accelerate.prepared import PreparedLoader

__all__ = ["prepare"]

T = TypeVar("T")


def prepare(accelerator: "Accelerator", loader: DataLoader[T]) -> "PreparedLoader[T]":
    """Use in place of `accelerator.prepare(loader)`, on every process, to resume exactly.

    It returns a loader of this process's share, on the accelerator's device, which works with
    `accumulate` and `gather_for_metrics`. To skip batches, call its own `skip_first_batches(n)`. It
    refuses `dispatch_batches`, XLA and Megatron-LM.
    """
    try:
        import accelerate  # noqa: F401
    except ModuleNotFoundError as error:
        error.msg += ". stoker.accelerate needs it: pip install 'stoker[accelerate]'"
        raise
    from stoker.accelerate.prepared import prepare_loader

    return prepare_loader(accelerator, loader)
