"""What `iter()` returns for a switched loader."""

import weakref
from typing import Any

from torch.utils.data import DataLoader, dataloader

from stoker.runtime import summary
from stoker.runtime.iterator import PassIterator
from stoker.switch.loaders import FOLLOWED_ATTRIBUTES, hidden_loader_of
from stoker.switch.obstacles import ITERATOR_INTERNALS

_DATASET_STOPPED = "StopIteration would have ended the epoch early"


class SwitchedIterator(dataloader._BaseDataLoaderIter):
    """Has the private members of torch's iterator that subclasses and frameworks commonly use."""

    # The processes belong to the hidden loader, and end with `_shutdown_workers`.
    _workers = ()
    _pass: PassIterator | None = None

    def __init__(self, loader: DataLoader[Any]) -> None:
        # As under torch, a new iterator gets new workers, with the dataset as it is now.
        hidden = hidden_loader_of(loader)
        hidden._engine.release_workers()
        hidden.workers_owner = id(self)
        self._reset(loader)

    def _reset(self, loader: DataLoader[Any], first_iter: bool = False) -> None:
        """With persistent workers, torch keeps one iterator and calls this for each pass."""
        if self._pass is not None:
            self._pass.close()
        self._loader, self._hidden = weakref.ref(loader), hidden_loader_of(loader)
        self._index_sampler, self._num_yielded = loader._index_sampler, 0
        self._pass = iter(self._hidden)

    def __next__(self) -> Any:
        assert self._pass is not None
        try:
            batch = next(self._pass)
        except RuntimeError as error:
            # Some datasets end their epoch like this, which torch allows.
            if str(error).startswith(_DATASET_STOPPED):
                raise StopIteration from None
            raise
        self._num_yielded += 1
        return batch

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") and name[1:] in FOLLOWED_ATTRIBUTES:
            return getattr(self._hidden, name[1:])
        if name not in ITERATOR_INTERNALS:
            raise AttributeError(f"the DataLoader's iterator has no attribute {name!r}")
        if self._num_yielded:
            raise AttributeError(
                f"stoker runs this pass, and only torch's own iterator has {name}. Read it once "
                "before the first batch, and the pass stays torch's."
            )
        self._become_torchs(name)
        return getattr(self, name)

    def _become_torchs(self, wanted: str) -> None:
        loader = self._loader() if self._loader() is not None else self._hidden
        assert loader is not None
        self._shutdown_workers()
        vars(self).clear()
        kind: Any = (
            dataloader._MultiProcessingDataLoaderIter
            if loader.num_workers
            else dataloader._SingleProcessDataLoaderIter
        )
        self.__class__ = kind
        kind.__init__(self, loader)
        summary.note_unswitched(loader, f"the program uses its iterator's {wanted}")

    def _shutdown_workers(self) -> None:
        if self._pass is not None:
            self._pass.close()
            self._release_workers()

    def _release_workers(self) -> None:
        if self._pass is not None and self._hidden.workers_owner == id(self):
            self._hidden._engine.release_workers()

    # Lightning ends persistent workers by dropping the iterator, as torch allows.
    __del__ = _release_workers
