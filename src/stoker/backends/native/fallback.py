"""The part of a job that Python's threads do: Pillow's decoders and torchvision's functions."""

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
from stoker.backends.native.job import Job
from stoker.backends.native.threads import BYTES_A_DECODED_PIXEL, BYTES_A_TRANSFORMED_VALUE
from stoker.backends.reference import run_reference
from stoker.cache.format import decode_metadata, encode_metadata
from stoker.frontend.patches import is_decoding_patched
from stoker.io.sources.readers import File, Metadata, Reader
from stoker.ir.columns import item
from stoker.ir.spec import ImageType

# The cache has this in place of metadata that cannot be stored.
_UNSTORABLE = "?"


@dataclass
class FallbackResult:
    # The image's `info`, if Pillow decoded it.
    metadata: Metadata | None = None
    # What the output's `finish` returned, if it has one.
    image: Any = None


@dataclass(frozen=True)
class PythonFallback:
    """Serves the rows that share `buffer`, which begins `origin` bytes into the job's output."""

    job: Job
    buffer: NDArray[np.uint8]
    origin: int

    def run(self, row: int, ticket: Ticket | None) -> FallbackResult | None:
        """Makes a row, or returns None if that fails. With `ticket`, the core has begun it."""
        job, threads, result = self.job, self.job.source.threads, FallbackResult()
        try:
            if ticket is not None:
                threads.wait(ticket)
            if ticket is None or job.source.core.statuses[row] != Status.DONE:
                with threads.budget.claim(self._bytes_to_make(row)):
                    self._make(row, result)
            if finish := job.output(row).finish:
                with threads.budget.claim(BYTES_A_TRANSFORMED_VALUE * math.prod(job.shape(row))):
                    if (image := self.image(row, result.metadata)) is None:
                        return None
                    with threads.limit_torch():
                        result.image = finish(row, image)
        except Exception:
            return None
        return result

    def written(self, row: int) -> NDArray[np.uint8]:
        return self.buffer[self.job.begins[row] - self.origin : self.job.ends[row] - self.origin]

    def image(self, row: int, metadata: Metadata | None) -> Any:
        """A finished row as the real steps would have returned it, or None if only they can."""
        job, spec = self.job, self.job.output(row).spec
        shape = spec.channels, job.heights.item(row), job.widths.item(row)
        image = sample_of(self.written(row), shape, job.memory, row, spec)
        if spec.kind is not ImageType.PIL or (file := job.source.file(row)) is None:
            return image
        try:
            return self._add_metadata(row, image, file, metadata)
        finally:
            job.source.core.release(row)

    def _add_metadata(
        self, row: int, image: Image.Image, file: tuple[Reader, File], metadata: Metadata | None
    ) -> Image.Image | None:
        core = self.job.source.core
        if metadata is None and self._caches_metadata(row) and (text := core.metadata(row)):
            if text == _UNSTORABLE:
                return None
            metadata = decode_metadata(text)
        if not item(self.job.memory.has_metadata, row):
            # Some steps drop all the metadata but this.
            return None if "transparency" in (metadata or ()) else image
        image.info = file[0].metadata(file[1]) if metadata is None else metadata
        return image

    def _caches_metadata(self, row: int) -> bool:
        cache = self.job.source.pixel_cache(row)
        return cache is not None and cache.keeps_metadata

    def _bytes_to_make(self, row: int) -> int:
        headers, calls = self.job.source.headers, self.job.calls.get(row, ())
        values = max((math.prod(call.shape) for call in calls), default=0)
        pixels: int = headers.heights.item(row) * headers.widths.item(row)
        return max(BYTES_A_DECODED_PIXEL * pixels, BYTES_A_TRANSFORMED_VALUE * values)

    def _make(self, row: int, result: FallbackResult) -> None:
        pixels = None
        for call in self.job.calls.get(row, ()):
            planes = np.empty(call.shape, np.uint8)
            self._render(row, call.input_row, pixels, planes.reshape(-1), 0, result)
            pixels = self._call(call, planes)
        self._render(row, row, pixels, self.buffer, self.origin, result)

    def _render(
        self,
        row: int,
        core_row: int,
        pixels: NDArray[np.uint8] | None,
        buffer: NDArray[np.uint8],
        origin: int,
        result: FallbackResult,
    ) -> None:
        source = self.job.source
        most_kept = source.threads.budget.share
        status = source.core.render_here(core_row, pixels, buffer, origin, most_kept)
        # Pillow's picture is upright already, and a turned row's program would turn it again.
        is_turned = row in source.headers.orientations
        if status == Status.FOREIGN and not is_turned and (file := source.file(row)):
            pixels = self._decode(row, file, result)
            status = source.core.render_here(core_row, pixels, buffer, origin, most_kept)
        if status != Status.DONE:
            raise RuntimeError("the core declined the sample")

    def _decode(
        self, row: int, file: tuple[Reader, File], result: FallbackResult
    ) -> NDArray[np.uint8]:
        picture, source = file[0].decode(file[1], copies=False), self.job.source
        # The plan is as old as the pass, and the cache would keep such pixels for much longer.
        if source.pixel_cache(row) is not None and is_decoding_patched():
            raise RuntimeError("a part of Pillow has been replaced")
        result.metadata = picture.info
        if self._caches_metadata(row):
            source.core.set_metadata(row, encode_metadata(picture.info) or _UNSTORABLE)
        return planes_of(picture)

    def _call(self, call: ReferenceCall, planes: NDArray[np.uint8]) -> NDArray[np.uint8]:
        with self.job.source.threads.limit_torch():
            image = with_strides(torch.from_numpy(planes), call.strides)
            result: torch.Tensor = run_reference(call.primitive.item(call.place), image)
        can_differ = not self.job.outputs.is_stacked and min(result.shape) > 1
        if can_differ and result.stride() != call.layout.strides(*result.shape):
            raise RuntimeError("later code would see another layout")
        return result.numpy()
