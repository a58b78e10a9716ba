"""What `loader.show()` draws: the next batch, or one sample in the coming epochs."""

from bisect import bisect_right
from collections.abc import Iterator, Sized
from dataclasses import replace
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import IterableDataset

from stoker.collate import is_default
from stoker.errors import printable
from stoker.frontend.nesting import as_integers
from stoker.frontend.stock import has_own_batch_fetch
from stoker.order.chunks import Chunk
from stoker.runtime.dry_run import NO_BATCH, Coming, ListedOrder, generators_restored, rehearsing
from stoker.runtime.engine import Engine, Request
from stoker.runtime.executors.iterable import Batching
from stoker.tools.inspect.batch import BatchContents, contents_of_sample
from stoker.tools.show.cells import (
    MOST_PICTURES,
    Legend,
    Sample,
    batch_sheet,
    drawable_contents,
    sheet_of,
)
from stoker.tools.show.grid import Cell, Sheet

_USUAL_EPOCHS = 8
_CHUNK = 1 << 16
# A sampler may have no end.
_MOST_DRAWS_FOR_EACH_SAMPLE, _MOST_DRAWS = 4, 100_000


class _Place(NamedTuple):
    batch: Chunk
    row: int


def loader_sheet(
    loader: Any, engine: Engine, coming: Coming, index: Any, epochs: int | None
) -> Sheet:
    if epochs is not None and epochs > MOST_PICTURES:
        raise ValueError(f"epochs must be {MOST_PICTURES} or less, but got {epochs}.")
    code = loader.collate_fn, loader._option_values["batch_transform"]
    with generators_restored(loader.dataset, *code):
        legend = Legend.of(loader.dataset, *code)
        if index is None and epochs is None:
            batch = _as_batch(loader.peek(), loader.batch_sampler is not None)
            return batch_sheet(batch, legend, loader.batch_size)
        follow = _first_samples if isinstance(loader.dataset, IterableDataset) else _one_sample
        what, samples = follow(engine, islice(coming(), epochs or _USUAL_EPOCHS), index)
    sheet = _epochs_sheet(what, samples, legend)
    is_seeded = loader._option_values["seed"] is not None or loader._option_values["shard"]
    if not is_seeded and loader.generator is None and len(samples) > 1:
        sheet.notes.append(
            "Without seed=, later epochs are like this only if nothing else draws from torch's "
            "generator before they start."
        )
    return sheet


def _first_batch(engine: Engine, request: Request) -> Any:
    with rehearsing(engine, request) as batches:
        for batch in batches:
            return _as_batch(batch, request.plan.options.batched)
    raise ValueError(f"there is no batch to show: {NO_BATCH}.")


def _as_batch(batch: Any, is_batched: bool) -> Any:
    """With batch_size=None, the dataset gives either single samples or batches of its own."""
    if is_batched:
        return batch
    views = contents_of_sample(batch).views
    return [batch] if views and "[:, " not in views[0].path else batch


def _first_samples(
    engine: Engine, passes: Iterator[Request], index: Any
) -> tuple[str, dict[int, Sample | None]]:
    if index is not None:
        raise TypeError(
            "an iterable dataset has no indices. Leave index= out to see the first sample of each "
            "epoch."
        )
    return "The first sample", {
        _epoch(request): Sample.of(drawable_contents(_first_batch(engine, request), None), 0)
        for request in passes
    }


def _one_sample(
    engine: Engine, passes: Iterator[Request], index: Any
) -> tuple[str, dict[int, Sample | None]]:
    request = next(passes)
    dataset = request.plan.program.dataset
    length = len(dataset) if isinstance(dataset, Sized) else 0
    if hasattr(index, "__index__"):
        index = index.__index__()
        index += length * (-length <= index < 0)
    places: dict[int, _Place | None] = {}
    for coming in chain([request], passes):
        index, places[_epoch(coming)] = _find(coming, index, length)
    found = {epoch: place for epoch, place in places.items() if place}
    if not found and index is None:
        raise ValueError(f"there is no sample to show: {NO_BATCH}.")
    if not found:
        raise ValueError(
            f"index {printable(index)[:100]} is not drawn in the next {len(places)} epochs. The "
            f"dataset has {length:,} samples, and schedule() lists those that are drawn."
        )
    samples = dict(zip(found, _load(engine, request, list(found.values())), strict=True))
    return f"Sample {printable(index)[:100]}", {epoch: samples.get(epoch) for epoch in places}


def _epoch(request: Request) -> int:
    return request.progress.start.epoch


def _find(request: Request, index: Any, length: int) -> tuple[Any, _Place | None]:
    """Where `index`, or else the first index, is first drawn.

    The whole order is read even so: a sampler's own generator starts the next epoch from there.
    """
    assert not isinstance(request.order, Batching)
    place, left = None, _MOST_DRAWS_FOR_EACH_SAMPLE * length + _MOST_DRAWS
    for chunk in request.order.chunks(_CHUNK):
        if index is None and len(chunk):
            index = chunk.part(0, 1).index_list()[0]
        if place is None and (position := _position(chunk, index)) is not None:
            number = bisect_right(chunk.bounds, position) - 1
            begin, end = chunk.bounds[number : number + 2]
            place = _Place(chunk.part(begin, end), position - begin)
        if (left := left - len(chunk)) < 0:
            break
    return index, place


def _position(chunk: Chunk, index: Any) -> int | None:
    if hasattr(index, "__index__") and (numbers := as_integers(chunk.indices)) is not None:
        return next(iter(np.flatnonzero(numbers == int(index)).tolist()), None)
    return next((n for n, other in enumerate(chunk.indices) if np.array_equal(other, index)), None)


def _load(engine: Engine, request: Request, places: list[_Place]) -> list[Sample]:
    """Each inside its whole batch, if there is code that may mix a batch's samples."""
    options = request.plan.options
    has_own_collate = options.batched and not is_default(options.collate_fn)
    has_transform = options.destination is not None and options.destination.transform is not None
    if not (has_own_collate or has_transform or has_own_batch_fetch(request.plan.program.dataset)):
        # Skipping would put another sample in its place.
        strict = replace(request.plan, options=replace(options, skips_errors=False))
        request = replace(request, plan=strict)
        places = [_Place(batch.part(row, row + 1), 0) for batch, row in places]
    batches = _contents(engine, request, [place.batch for place in places])
    return [
        Sample.of(contents, _row(engine, request, place, _count(contents)))
        for contents, place in zip(batches, places, strict=True)
    ]


def _contents(engine: Engine, request: Request, chunks: list[Chunk]) -> Iterator[BatchContents]:
    with rehearsing(engine, replace(request, order=ListedOrder(chunks))) as batches:
        for chunk, batch in zip(chunks, batches, strict=True):
            yield drawable_contents(_as_batch(batch, request.plan.options.batched), len(chunk))


def _count(contents: BatchContents) -> int:
    return len(contents.views[0].images)


def _row(engine: Engine, request: Request, place: _Place, count: int) -> int:
    """Samples before it may have been left out. Any that are added are taken to come last."""
    if count >= len(place.batch) or not place.row:
        return place.row
    (before,) = _contents(engine, request, [place.batch.part(0, place.row + 1)])
    return min(_count(before), count) - 1


def _epochs_sheet(what: str, by_epoch: dict[int, Sample | None], legend: Legend) -> Sheet:
    samples = [sample for sample in by_epoch.values() if sample]
    span = f"epochs {min(by_epoch)} to {max(by_epoch)}" if len(by_epoch) > 1 else None
    sheet = sheet_of(f"{what} in {span or f'epoch {min(by_epoch)}'}", samples, legend)
    drawn = iter(sheet.cells)
    cells = [next(drawn) if sample else Cell([], "not drawn") for sample in by_epoch.values()]
    sheet.cells = [
        Cell(cell.pictures, f"epoch {epoch}: {cell.caption}".removesuffix(": "))
        for epoch, cell in zip(by_epoch, cells, strict=True)
    ]
    if len(samples) > 1 and all(_are_equal(samples[0], other) for other in samples[1:]):
        sheet.warnings.append(
            "It is the same in every epoch: right for evaluation, but in training nothing is "
            "being augmented."
        )
    return sheet


def _are_equal(first: Sample, second: Sample) -> bool:
    return all(map(torch.equal, first.views, second.views))
