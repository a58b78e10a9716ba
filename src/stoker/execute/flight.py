"""Consecutive batches that the core is making into one buffer."""

import math
from concurrent.futures import Future
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torchvision import tv_tensors

from stoker._core import Status
from stoker.collate import Allocate
from stoker.execute.group import Group
from stoker.execute.tally import Tally
from stoker.execute.threads import Threads
from stoker.ops.form import Form, Kind

Metadata = dict[Any, Any]


class Flight:
    """Small batches fly together, which spares Python and the threads a round trip for each."""

    def __init__(self, group: Group, batches: range, allocate: Allocate, threads: Threads) -> None:
        self.group = group
        self.batches = batches
        self._rows = group.chunk.bounds[batches.start], group.chunk.bounds[batches.stop]
        self._origin = group.offsets[batches.start]
        self.size = group.offsets[batches.stop] - self._origin
        self._memory = allocate((self.size,), torch.uint8)
        self._buffer = self._memory.numpy()
        self._threads = threads
        self._decoding: dict[int, Future[Metadata]] = {}
        # By row, the `info` of the images that Pillow decoded.
        self._decoded: dict[int, Metadata] = {}
        self._left_out: set[int] | None = None
        if group.has_files:
            self._start_pillow()
        self._ticket = threads.pool.render(group.job, *self._rows, self._buffer, self._origin)

    def land(self, tally: Tally) -> set[int]:
        """Waits, and returns the rows that are left for the dataset to make."""
        if self._left_out is None:
            self._threads.wait(self._ticket)
            if self.group.has_files:
                self._finish_pillow()
            self._left_out = set(self.group.job.unfinished(*self._rows))
            by_pillow = len(self._decoded.keys() - self._left_out)
            tally.pillow += by_pillow
            tally.core += self._rows[1] - self._rows[0] - len(self._left_out) - by_pillow
        return self._left_out

    def stack(self, batch: int, form: Form, shape: tuple[int, ...], pinned: bool) -> torch.Tensor:
        """A finished batch whose samples lie side by side."""
        offset = self.group.offsets[batch] - self._origin
        if pinned:
            # It must share the allocator's storage, which is how torch follows copies from it.
            return self._memory[offset:].view(form.dtype)[: math.prod(shape)].view(shape)
        return torch.from_numpy(np.ndarray(shape, form.numpy_dtype, self._buffer, offset))

    def image(self, row: int) -> Any:
        """A finished row as the real steps would have returned it, or None if only they can."""
        group, form = self.group, self.group.route(row).form
        height, width = int(group.facts.heights[row]), int(group.facts.widths[row])
        begin, end = group.begins[row] - self._origin, group.ends[row] - self._origin
        values = self._buffer[begin:end].view(form.numpy_dtype)
        if form.kind is Kind.PIL:
            return self._picture(row, values.reshape(height, width, form.channels))
        tensor = self._tensor(row, form, values, height, width)
        return tensor.as_subclass(tv_tensors.Image) if form.kind is Kind.TV_IMAGE else tensor

    def _start_pillow(self) -> None:
        foreign = self.group.job.statuses[slice(*self._rows)] == Status.FOREIGN
        for row in (np.flatnonzero(foreign) + self._rows[0]).tolist():
            if row not in self._decoding:
                place = self._buffer, self._origin
                self._decoding[row] = self._threads.submit(_decode, self.group, row, *place)

    def _finish_pillow(self) -> None:
        # The core hands a JPEG back when it finds something odd in the middle of it.
        self._start_pillow()
        for row, future in self._decoding.items():
            if (metadata := self._threads.result(future)) is not None:
                self._decoded[row] = metadata
        self._decoding.clear()

    def _picture(self, row: int, values: NDArray[Any]) -> Image.Image | None:
        height, width, channels = values.shape
        picture = Image.frombytes("L" if channels == 1 else "RGB", (width, height), values.data)
        file = self.group.file(row)
        if not self.group.facts.has_metadata[row]:
            # Some steps drop all the metadata but this.
            return None if "transparency" in self._decoded.get(row, ()) else picture
        if file is not None:
            picture.info = (
                self._decoded[row]
                if row in self._decoded
                else file[0].reader.metadata(file[0].path(file[1]))
            )
        return picture

    def _tensor(
        self, row: int, form: Form, values: NDArray[Any], height: int, width: int
    ) -> torch.Tensor:
        facts = self.group.facts
        interleaved = bool(facts.interleaved[row])
        shape = form.channels, height, width
        tensor = torch.from_numpy(values).as_strided(shape, _strides(*shape, interleaved))
        stored = int(facts.stored_heights[row]), int(facts.stored_widths[row])
        if stored == (height, width):
            return tensor
        strides = _strides(form.channels, *stored, interleaved)
        return torch.empty_strided(shape, strides, dtype=form.dtype, device="cpu").copy_(tensor)


def _strides(channels: int, height: int, width: int, interleaved: bool) -> tuple[int, int, int]:
    return (1, width * channels, channels) if interleaved else (height * width, width, 1)


def _decode(group: Group, row: int, buffer: NDArray[np.uint8], origin: int) -> Metadata:
    file = group.file(row)
    assert file is not None
    picture = file[0].reader.decode(file[0].path(file[1]))
    group.job.render_decoded(
        row, np.atleast_3d(np.asarray(picture)).transpose(2, 0, 1), buffer, origin
    )
    return picture.info
