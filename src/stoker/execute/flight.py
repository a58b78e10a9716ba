"""One batch that the core is making."""

from concurrent.futures import Future
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torchvision import tv_tensors

from stoker._core import Status
from stoker.execute.buffers import bytes_of
from stoker.execute.group import Group
from stoker.execute.threads import Threads
from stoker.ops.form import Form, Kind

Metadata = dict[Any, Any]


class Flight:
    def __init__(self, group: Group, batch: int, output: torch.Tensor, threads: Threads) -> None:
        self.group = group
        self.begin, self.end = group.chunk.bounds[batch : batch + 2]
        self.output = output
        self._buffer = bytes_of(output)
        self._threads = threads
        self._decoding: dict[int, Future[Metadata]] = {}
        # By row, the `info` of the images that Pillow decoded.
        self.decoded: dict[int, Metadata] = {}
        if group.has_files:
            self._start_pillow()
        self._ticket = threads.pool.render(group.job, self.begin, self.end, self._buffer)

    @property
    def size(self) -> int:
        return len(self._buffer)

    def land(self) -> list[int]:
        """Waits, and returns the rows that are left for the dataset to make."""
        self._threads.wait(self._ticket)
        if self.group.has_files:
            # The core hands a JPEG back when it finds something odd in the middle of it.
            self._start_pillow()
            for row, future in self._decoding.items():
                if (metadata := self._threads.result(future)) is not None:
                    self.decoded[row] = metadata
            self._decoding.clear()
        return self.group.job.unfinished(self.begin, self.end)

    def image(self, row: int) -> Any:
        """A finished row as the real steps would have returned it, or None if only they can."""
        group, form = self.group, self.group.route(row).form
        height, width = int(group.facts.heights[row]), int(group.facts.widths[row])
        values = self._buffer[group.begins[row] : group.ends[row]].view(form.numpy_dtype)
        if form.kind is Kind.PIL:
            return self._picture(row, values.reshape(height, width, form.channels))
        tensor = self._tensor(row, form, values, height, width)
        return tensor.as_subclass(tv_tensors.Image) if form.kind is Kind.TV_IMAGE else tensor

    def _start_pillow(self) -> None:
        foreign = self.group.job.statuses[self.begin : self.end] == Status.FOREIGN
        for row in (np.flatnonzero(foreign) + self.begin).tolist():
            if row not in self._decoding:
                self._decoding[row] = self._threads.submit(_decode, self.group, row, self._buffer)

    def _picture(self, row: int, values: NDArray[Any]) -> Image.Image | None:
        height, width, channels = values.shape
        picture = Image.frombytes("L" if channels == 1 else "RGB", (width, height), values.data)
        file = self.group.file(row)
        if not self.group.facts.has_metadata[row]:
            # Some steps drop all the metadata but this.
            return None if "transparency" in self.decoded.get(row, ()) else picture
        if file is not None:
            picture.info = self.decoded[row] if row in self.decoded else file[0].metadata(file[1])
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


def _decode(group: Group, row: int, buffer: NDArray[np.uint8]) -> Metadata:
    file = group.file(row)
    assert file is not None
    picture = file[0].decode(file[1])
    group.job.render_decoded(row, np.atleast_3d(np.asarray(picture)).transpose(2, 0, 1), buffer)
    return picture.info
