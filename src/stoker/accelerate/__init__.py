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

    It returns a new `DataLoader` that gives this process its share of each epoch, on the
    accelerator's device. `accumulate`, `gather_for_metrics`, `save_state`, `load_state`,
    `split_batches`, `even_batches` and `data_seed` work with it. To skip batches, call its own
    `skip_first_batches(n)`.

    It refuses `dispatch_batches`, XLA, Megatron-LM and a `DistributedSampler`. Tensor or context
    parallelism needs `shard=(rank, world_size)`. On several processes, seeds must agree, and an
    iterable must be a `Stream` with `drop_last=True` or `even_batches=False`.
    """
    try:
        import accelerate  # noqa: F401
    except ModuleNotFoundError as error:
        error.msg += ". stoker.accelerate needs it: pip install 'stoker[accelerate]'"
        raise
    from stoker.accelerate.prepared import prepare_loader

    return prepare_loader(accelerator, loader)
