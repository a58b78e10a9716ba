"""Pickles a batch with its large tensors and arrays in shared memory, and unpickles it again.

The result is what torch's loader gives: tensors keep their classes, attributes and strides, and
those that overlap in one storage still do. Only the parts of a storage that they span are sent.
"""

import ctypes
import io
import pickle
from collections.abc import Iterator
from dataclasses import dataclass
from multiprocessing.reduction import ForkingPickler
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch._C import DisableTorchFunctionSubclass

from stoker.backends.buffers import SMALL_BYTES
from stoker.runtime.workers.shared_memory import SegmentPool

# Views are made dense if they span this many bytes, and this many times their own.
_LARGE_SPAN, _MOST_SPREAD = 1 << 20, 16

# Some bytes themselves, or the position of the block that holds them, their offset and their size.
Stored = bytes | tuple[int, int, int]


class _View(NamedTuple):
    """A tensor of the batch, and the addresses between which its values lie."""

    begin: int
    end: int
    number: int
    tensor: torch.Tensor


@dataclass(slots=True)
class _Region:
    """A stretch of one storage. It becomes a storage of its own in the loader's process."""

    begin: int
    end: int
    views: list[_View]

    @property
    def size(self) -> int:
        return self.end - self.begin

    @property
    def is_sparse(self) -> bool:
        if self.size < _LARGE_SPAN:
            return False
        return self.size > _MOST_SPREAD * sum(view.tensor.nbytes for view in self.views)


def pack(batch: Any, segments: SegmentPool) -> Stored:
    """The blocks that it names are those of the pool's next shipment."""
    body, tensors = pickle_without_tensors(batch)
    regions = list(_find_regions(tensors))
    layouts: list[Any] = [None] * len(tensors)
    for position, region in enumerate(regions):
        for begin, _, number, tensor in region.views:
            offset = (begin - region.begin) // tensor.itemsize
            layouts[number] = position, tensor.dtype, offset, tuple(tensor.shape), tensor.stride()
    large = [(region.begin, region.size) for region in regions if region.size >= SMALL_BYTES]
    places = iter(segments.adopt(large))
    stored = [
        (*place, region.size)
        if region.size >= SMALL_BYTES and (place := next(places)) is not None
        else _store((ctypes.c_char * region.size).from_address(region.begin), segments)
        for region in regions
    ]
    return _store(pickle.dumps((body, stored, layouts)), segments)


def unpack(packed: Stored, blocks: list[NDArray[np.uint8]], will_pin: bool) -> Any:
    def find(stored: Stored) -> Any:
        if isinstance(stored, bytes):
            return stored
        position, offset, size = stored
        return blocks[position][offset : offset + size]

    body, regions, layouts = pickle.loads(find(packed))
    storages = [_as_storage(find(region)) for region in regions]
    tensors = [
        torch.empty(0, dtype=dtype, device="cpu").set_(storages[position], offset, shape, strides)
        for position, dtype, offset, shape, strides in layouts
    ]
    if will_pin:
        # An expanded tensor cannot be pinned as it is.
        tensors = [tensor.contiguous() if 0 in tensor.stride() else tensor for tensor in tensors]
    return _BatchUnpickler(body, tensors).load()


def pickle_without_tensors(batch: Any) -> tuple[bytes, list[torch.Tensor]]:
    """The pickle refers to the tensors by number."""
    file = io.BytesIO()
    pickler = _BatchPickler(file)
    pickler.dump(batch)
    return file.getvalue(), pickler.tensors


def _find_regions(tensors: list[torch.Tensor]) -> Iterator[_Region]:
    by_storage: dict[torch.UntypedStorage, list[_View]] = {}
    for number, tensor in enumerate(tensors):
        by_storage.setdefault(tensor.untyped_storage(), []).append(_locate(number, tensor))
    for storage, views in by_storage.items():
        for region in _join(views, storage.data_ptr()):
            if not region.is_sparse:
                yield region
                continue
            for view in region.views:
                dense = _locate(view.number, view.tensor.clone())
                yield _Region(dense.begin, dense.end, [dense])


def _locate(number: int, tensor: torch.Tensor) -> _View:
    size = tensor.nbytes
    if size and not tensor.is_contiguous():
        steps = zip(tensor.shape, tensor.stride(), strict=True)
        size = (1 + sum((length - 1) * stride for length, stride in steps)) * tensor.itemsize
    begin = tensor.data_ptr()
    return _View(begin, begin + size, number, tensor)


def _join(views: list[_View], origin: int) -> list[_Region]:
    """Views that overlap or touch share a region. `origin` is their storage's address."""
    if len(views) == 1:
        return [_Region(views[0].begin, views[0].end, views)]
    # A region must begin on a whole value of each dtype in it.
    unit = max(view.tensor.itemsize for view in views)
    regions: list[_Region] = []
    for view in sorted(views):
        # An empty tensor has no address.
        begin = view.begin and view.begin - (view.begin - origin) % unit
        if not regions or begin > regions[-1].end:
            regions.append(_Region(begin, view.end, []))
        regions[-1].end = max(regions[-1].end, view.end)
        regions[-1].views.append(view)
    return regions


def _store(contents: Any, segments: SegmentPool) -> Stored:
    if len(contents) < SMALL_BYTES:
        return bytes(contents)
    position, block = segments.reserve(len(contents))
    block[:] = np.frombuffer(contents, np.uint8)
    return position, 0, len(contents)


def _as_storage(contents: bytes | NDArray[np.uint8]) -> torch.UntypedStorage:
    """A small tensor gets memory of its own, so that a loop which keeps labels holds no block."""
    if not isinstance(contents, bytes):
        return torch.from_numpy(contents).untyped_storage()
    storage = torch.UntypedStorage(len(contents), device="cpu")
    ctypes.memmove(storage.data_ptr(), contents, len(contents))
    return storage


class _BatchPickler(ForkingPickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.tensors: list[torch.Tensor] = []

    def reducer_override(self, item: Any) -> Any:
        kind = type(item)
        if kind is np.ndarray:
            return _reduce_array(item)
        if not issubclass(kind, torch.Tensor):
            return NotImplemented
        with DisableTorchFunctionSubclass():
            if not _is_just_bytes(item):
                return NotImplemented
            if kind is torch.nn.Parameter:
                return item.__reduce_ex__(pickle.DEFAULT_PROTOCOL)
            tensor = item if kind is torch.Tensor else item.as_subclass(torch.Tensor)
            arguments = len(self.tensors), tensor.requires_grad
            self.tensors.append(tensor.resolve_conj().resolve_neg())
        if kind is torch.Tensor and not vars(item):
            return _tensor_by_number, arguments
        state = torch._utils._get_obj_state(item)
        return torch._tensor._rebuild_from_type_v2, (_tensor_by_number, kind, arguments, state)


def _tensor_by_number(number: int, requires_grad: bool) -> torch.Tensor:
    """Only its name is pickled. `_BatchUnpickler` puts its own function in this one's place."""
    raise pickle.UnpicklingError("a batch's tensors are not in its pickle")


class _BatchUnpickler(pickle.Unpickler):
    """`persistent_id` would do the same job, at the cost of a call for every string and number."""

    def __init__(self, body: bytes, tensors: list[torch.Tensor]) -> None:
        super().__init__(io.BytesIO(body))
        self._tensors = tensors

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) != (__name__, _tensor_by_number.__name__):
            return super().find_class(module, name)
        # A bound method would form a cycle, which would keep the batch's blocks from going back.
        tensors = self._tensors
        return lambda number, requires_grad: tensors[number].requires_grad_(requires_grad)


def _is_just_bytes(tensor: torch.Tensor) -> bool:
    kind = type(tensor)
    return (
        tensor.is_cpu
        and tensor.layout is torch.strided
        and not (tensor.is_quantized or tensor.is_nested)
        and (kind.__reduce_ex__ is torch.Tensor.__reduce_ex__ or kind is torch.nn.Parameter)
        and kind.__torch_dispatch__ is torch.Tensor.__torch_dispatch__
    )


def _reduce_array(array: NDArray[Any]) -> Any:
    """As from a pickle, it arrives dense and apart from every other array."""
    if array.nbytes < SMALL_BYTES or array.dtype.kind not in "biufc" or not array.dtype.isnative:
        return NotImplemented
    # This protocol, the default from Python 3.14 on, keeps a dense array's strides and write flag.
    if pickle.DEFAULT_PROTOCOL >= 5 and _is_dense(array):
        reduced: Any = array.__reduce_ex__(pickle.DEFAULT_PROTOCOL)
        build, (buffer, *arguments), *_ = reduced
        if isinstance(buffer, pickle.PickleBuffer):
            contents = torch.from_numpy(np.require(buffer.raw(), requirements="W"))
            return _build_from_buffer, (build, contents, array.flags.writeable, *arguments)
    order: Any = "F" if array.flags.fnc else "C"
    values = np.require(array, requirements=[order, "W"]).ravel(order)
    return _build_array, (torch.from_numpy(values.view(np.uint8)), array.shape, array.dtype, order)


def _is_dense(array: NDArray[Any]) -> bool:
    return array.transpose(np.argsort(array.strides)).flags.f_contiguous


def _build_from_buffer(build: Any, values: torch.Tensor, is_writable: bool, *arguments: Any) -> Any:
    buffer = values.numpy()
    if not is_writable:
        buffer.flags.writeable = False
    return build(buffer, *arguments)


def _build_array(values: torch.Tensor, shape: tuple[int, ...], dtype: Any, order: Any) -> Any:
    return np.ndarray(shape, dtype, values.numpy(), order=order)
