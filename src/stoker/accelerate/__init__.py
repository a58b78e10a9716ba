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
    """Use in place of `accelerator.prepare(loader)`, on every process. `loader` is not changed.

    The result is a new stoker.DataLoader that gives this process its share of each epoch, on the
    accelerator's device. Gradient accumulation, `gather_for_metrics`, `save_state` and
    `load_state` follow it, and `accelerator.prepare` leaves it as it is.
    """
    try:
        import accelerate  # noqa: F401
    except ModuleNotFoundError as error:
        error.msg += ". stoker.accelerate needs it: pip install 'stoker[accelerate]'"
        raise
    from stoker.accelerate.prepared import prepare_loader

    return prepare_loader(accelerator, loader)
