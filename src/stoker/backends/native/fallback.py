"""A sample's work that needs a Python thread: Pillow's decoders and torchvision's own functions."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from stoker._core import Status, Ticket
from stoker.backends.native.encode import ReferenceCall
from stoker.backends.native.handoff import planes_of, sample_of, with_strides
from stoker.backends.native.job import Group
from stoker.backends.native.threads import BYTES_A_DECODED_PIXEL, BYTES_A_TRANSFORMED_VALUE, Threads
from stoker.backends.reference import run_reference
from stoker.cache.format import decode_metadata, encode_metadata
from stoker.frontend.patches import is_decoding_patched
from stoker.io.sources.readers import File, Metadata, Reader
from stoker.ir.columns import item
from stoker.ir.spec import ImageType
from stoker.rng.private import RedirectTorchDraws

_UNSTORABLE = "?"


@dataclass
class Helped:
    # The image's `info`, if Pillow decoded it.
    metadata: Metadata | None = None
    # What the steps on threads returned, and the generator as they left it.
    image: Any = None
    generator: torch.Generator | None = None


@dataclass(frozen=True)
class Helper:
    """For the rows of one flight. Whatever goes wrong, the row is left to the dataset."""

    group: Group
    buffer: NDArray[np.uint8]
    origin: int
    threads: Threads

    def help(self, row: int, ticket: Ticket | None) -> Helped | None:
        """`ticket` is given if the core's own threads are at work on the row."""
        try:
            if ticket is not None:
                self.threads.wait(ticket)
            helped = Helped()
            if ticket is None or self.group.job.statuses[row] != Status.DONE:
                with self.threads.budget.claim(self._bytes_to_make(row)):
                    self._make(row, helped)
            if (route := self.group.route(row)).on_threads:
                values = math.prod(self.group.facts.shape(row, route.form.channels))
                with self.threads.budget.claim(BYTES_A_TRANSFORMED_VALUE * values):
                    self._run_steps(row, helped)
        except Exception:
            return None
        return helped

    def written(self, row: int) -> NDArray[np.uint8]:
        return self.buffer[
            self.group.begins[row] - self.origin : self.group.ends[row] - self.origin
        ]

    def image(self, row: int, metadata: Metadata | None) -> Any:
        """A finished row as the real steps would have returned it, or None if only they can."""
        group, form = self.group, self.group.route(row).form
        shape = group.facts.shape(row, form.channels)
        image = sample_of(self.written(row), shape, group.facts.memory, row, form)
        if form.kind is not ImageType.PIL or (file := group.file(row)) is None:
            return image
        try:
            return self._with_metadata(row, image, file, metadata)
        finally:
            group.job.release(row)

    def _with_metadata(
        self, row: int, image: Image.Image, file: tuple[Reader, File], metadata: Metadata | None
    ) -> Image.Image | None:
        group = self.group
        if metadata is None and group.stores_metadata(row) and (text := group.job.metadata(row)):
            if text == _UNSTORABLE:
                return None
            metadata = decode_metadata(text)
        if not item(group.facts.memory.has_metadata, row):
            # Some steps drop all the metadata but this.
            return None if "transparency" in (metadata or ()) else image
        image.info = file[0].metadata(file[1]) if metadata is None else metadata
        return image

    def _bytes_to_make(self, row: int) -> int:
        calls = self.group.facts.calls.get(row, ())
        values = max((math.prod(call.shape) for call in calls), default=0)
        decoding = BYTES_A_DECODED_PIXEL * int(self.group.source_areas[row])
        return max(decoding, BYTES_A_TRANSFORMED_VALUE * values)

    def _make(self, row: int, helped: Helped) -> None:
        pixels = None
        for call in self.group.facts.calls.get(row, ()):
            planes = np.empty(call.shape, np.uint8)
            self._render(row, call.input_row, pixels, planes.reshape(-1), 0, helped)
            pixels = self._call(call, planes)
        self._render(row, row, pixels, self.buffer, self.origin, helped)

    def _render(
        self,
        row: int,
        job_row: int,
        pixels: NDArray[np.uint8] | None,
        buffer: NDArray[np.uint8],
        origin: int,
        helped: Helped,
    ) -> None:
        group, kept = self.group, self.threads.budget.share
        status = group.job.render_here(job_row, pixels, buffer, origin, kept)
        # Pillow's picture is upright already, and a turned row's program would turn it again.
        if status == Status.FOREIGN and row not in group.turned and (file := group.file(row)):
            pixels = self._decode(row, file, helped)
            status = group.job.render_here(job_row, pixels, buffer, origin, kept)
        if status != Status.DONE:
            raise RuntimeError("the core declined the sample")

    def _decode(self, row: int, file: tuple[Reader, File], helped: Helped) -> NDArray[np.uint8]:
        picture = file[0].decode(file[1], copies=False)
        # The plan is as old as the pass, and the cache would keep such pixels for much longer.
        if self.group.is_stored(row) and is_decoding_patched():
            raise RuntimeError("a part of Pillow has been replaced")
        helped.metadata = picture.info
        if self.group.stores_metadata(row):
            self.group.job.set_metadata(row, encode_metadata(picture.info) or _UNSTORABLE)
        return planes_of(picture)

    def _call(self, call: ReferenceCall, planes: NDArray[np.uint8]) -> NDArray[np.uint8]:
        with self.threads.limit_torch():
            image = with_strides(torch.from_numpy(planes), call.strides)
            result: torch.Tensor = run_reference(call.primitive.item(call.place), image)
        can_differ = not self.group.is_stacked and min(result.shape) > 1
        if can_differ and result.stride() != call.layout.strides(*result.shape):
            raise RuntimeError("later code would see another layout")
        return result.numpy()

    def _run_steps(self, row: int, helped: Helped) -> None:
        image = self.image(row, helped.metadata)
        if image is None:
            raise RuntimeError("later code would see other metadata")
        helped.generator = self.group.words.torch_generator(row)
        with self.threads.limit_torch(), RedirectTorchDraws(helped.generator):
            for step in self.group.route(row).on_threads:
                image = step.transform(image)
        helped.image = image
