"""One streaming pass that sums every channel's pixels and their squares."""

import copy
import math
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from fractions import Fraction
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image

from stoker.backends.buffers import BufferPool
from stoker.backends.native.job import Job
from stoker.backends.native.pending import PendingRows
from stoker.backends.native.threads import Threads
from stoker.errors import add_context, printable
from stoker.frontend.nesting import Located, locate
from stoker.frontend.pipeline import LeafDataset, Pipeline
from stoker.frontend.sources import path_in
from stoker.frontend.walk import attributes_of
from stoker.ir.primitives import Moments
from stoker.ir.spec import ImageSpec, ImageType
from stoker.ops.base import Fixed
from stoker.order.chunks import Chunk
from stoker.plan import LeafPlan
from stoker.runtime.groups import Group

_SAMPLES_AT_ONCE = 512
_PIXELS_AT_ONCE = 1 << 20


class _Sums:
    """The sums are fractions, so that nothing is rounded before the end."""

    def __init__(self) -> None:
        self._channels: list[list[Fraction]] = []

    def add(self, moments: list[list[Any]], white: int) -> None:
        """For each channel its count, sum and sum of squares, on a scale that ends at `white`."""
        self._channels = self._channels or [[Fraction()] * 3 for _ in moments]
        if len(moments) != len(self._channels):
            raise ValueError(
                f"it has {len(moments)} channels, but others have {len(self._channels)}. Convert "
                "all images to one mode."
            )
        for totals, own in zip(self._channels, moments, strict=True):
            for power, value in enumerate(own):
                totals[power] += Fraction(value) / white**power

    def add_image(self, image: Any) -> None:
        if isinstance(image, Image.Image) and image.mode in ("P", "1"):
            image = image.convert("RGB" if image.mode == "P" else "L")
        if isinstance(image, torch.Tensor):
            tensor = image.detach().cpu()
            values = (tensor.double() if tensor.is_floating_point() else tensor).numpy()
            values = values.reshape(len(values) if values.ndim > 2 else 1, -1)
        else:
            values = np.atleast_3d(np.asarray(image))
            values = values.reshape(-1, values.shape[-1]).T
        white = int(np.iinfo(values.dtype).max) if values.dtype.kind == "u" else 1
        for begin in range(0, values.shape[1] or 1, _PIXELS_AT_ONCE):
            part = values[:, begin : begin + _PIXELS_AT_ONCE].astype(np.float64)
            if not np.isfinite(part).all():
                raise ValueError("it holds NaN or infinity. Replace those values, or leave it out.")
            self.add(
                [[len(row), float(row.sum()), float((row * row).sum())] for row in part], white
            )

    def result(self) -> tuple[tuple[float, ...], tuple[float, ...]]:
        means = [total / count for count, total, _ in self._channels]
        squares = [squared / count for count, _, squared in self._channels]
        spreads = (
            math.sqrt(max(0.0, float(square - mean**2)))
            for square, mean in zip(squares, means, strict=True)
        )
        return tuple(map(float, means)), tuple(spreads)


def measure(
    pipeline: Pipeline, length: int, thread_count: int, advance: Callable[[int], Any]
) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """The mean and the standard deviation of each channel, before any transform."""
    sums, buffers = _Sums(), BufferPool()
    started: deque[tuple[MomentsJob, PendingRows]] = deque()

    def collect() -> None:
        moments, work = started.popleft()
        _collect(pipeline, moments, work, sums)
        advance(len(work.rows))

    # Where the user has patched Pillow, only the dataset can say what its transform would get.
    leaves = tuple(
        replace(leaf, source=None) if leaf.obstacle else leaf for leaf in pipeline.leaves
    )
    with closing(Threads(thread_count)) as threads:
        for moments in render_moments(replace(pipeline, leaves=leaves), length, threads):
            rows = range(len(moments.indices))
            started.append((moments, PendingRows(moments.job, rows, buffers.allocate)))
            if len(started) > 1:
                collect()
        collect()
    return sums.result()


class MomentsJob(NamedTuple):
    """Consecutive samples, whose program gives each channel's count, sum and sum of squares."""

    indices: range
    located: list[Located]
    job: Job


def render_moments(pipeline: Pipeline, length: int, threads: Threads) -> Iterator[MomentsJob]:
    """Yields jobs for all the samples in order, as they are before any transform."""
    leaf_plans, begin = [_plan_moments(leaf) for leaf in pipeline.leaves], 0
    while begin < length:
        count = min(_SAMPLES_AT_ONCE, threads.open_files.group_size, length - begin)
        indices = range(begin, begin := begin + count)
        chunk = Chunk(np.array(indices), np.zeros(count, np.uint32), [0, count])
        located = locate(pipeline.root, indices)
        if sum(len(rows) for _, rows, _ in located) < count:
            raise IndexError("a Subset has indices outside its dataset. Check how it was made.")
        job = Group(chunk, located, leaf_plans, threads).render(is_stacked=True)
        yield MomentsJob(indices, located, job)


def _plan_moments(leaf: LeafDataset) -> LeafPlan | None:
    if leaf.source is None:
        return None
    ops, spec = leaf.source.prelude
    return LeafPlan(leaf, (*ops, Fixed(Moments())), ImageSpec(ImageType.TENSOR, spec.channels))


def _collect(pipeline: Pipeline, moments: MomentsJob, work: PendingRows, sums: _Sums) -> None:
    left_out = work.wait()
    for number, rows, indices in moments.located:
        leaf, row, index = pipeline.leaves[number], int(rows[0]), int(indices[0])
        try:
            if made := [work.written(row) for row in rows.tolist() if row not in left_out]:
                powers = np.array(made).view(np.uint64).reshape(len(made), -1, 3)
                sums.add(powers.sum(axis=0).tolist(), 255)
            for row, index in zip(rows.tolist(), indices.tolist(), strict=True):
                if row in left_out:
                    sums.add_image(_untransformed(leaf, index))
        except Exception as error:
            path, sample = path_in(leaf, index), f"sample {moments.indices[row]}"
            add_context(
                error, f"cannot measure {f'{printable(path)} ({sample})' if path else sample}"
            )
            raise


class _Caught(BaseException):
    """Carries the image out of a dataset's `__getitem__`, past its own `except Exception`."""


def _catch(*images: Any, **named: Any) -> Any:
    raise _Caught(images[0] if images else named.get("image"))


def _untransformed(leaf: LeafDataset, index: int) -> Any:
    """What the dataset hands its transform or, if it has none, the image that it returns."""
    dataset = leaf.dataset
    load = partial(dataset.__getitem__, index)
    names = [n for n in ("transform", "transforms") if n in attributes_of(dataset)]
    if leaf.source is not None:
        load = partial(leaf.source.reference, index, _catch)
    elif any(callable(getattr(dataset, name)) for name in names):
        double = copy.copy(dataset)
        vars(double).update({name: _catch for name in names if callable(getattr(dataset, name))})
        load = partial(double.__getitem__, index)
    try:
        return _image_in(load())
    except _Caught as caught:
        return _image_in(caught.args[0])


def _image_in(sample: Any) -> Any:
    if isinstance(sample, Image.Image | torch.Tensor | np.ndarray):
        return sample
    parts = sample.values() if isinstance(sample, Mapping) else sample
    for part in parts if isinstance(sample, Mapping | tuple | list) else ():
        if isinstance(part, Image.Image) or getattr(part, "ndim", 0) > 0:
            return part
    raise TypeError(f"it is a {type(sample).__name__} without an image. Return the image first.")
