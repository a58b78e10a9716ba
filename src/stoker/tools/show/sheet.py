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
from stoker.frontend.unpatched import has_own_batch_fetch
from stoker.order.chunks import Chunk
from stoker.order.ordering import Pass
from stoker.rng.generators import RngSnapshot
from stoker.runtime.dry_run import NO_BATCH, DryRun, preserve_generators
from stoker.tools.inspect.batch import contents_of_sample
from stoker.tools.show.cells import (
    MOST_PICTURES,
    DrawableBatch,
    Legend,
    ShownSample,
    batch_sheet,
    drawable_batch,
    sheet_of,
)
from stoker.tools.show.grid import Cell, Sheet

_DEFAULT_EPOCHS = 8
_CHUNK_SIZE = 1 << 16
# A sampler may have no end, so the search for an index has one.
_MOST_DRAWS_FOR_EACH_SAMPLE, _MOST_DRAWS = 4, 100_000


# The sample to draw for each epoch, or None if that epoch does not have it.
_SamplesByEpoch = dict[int, ShownSample | None]


class _BatchRow(NamedTuple):
    batch: Chunk
    row: int


def loader_sheet(loader: Any, dry: DryRun, index: Any, epochs: int | None) -> Sheet:
    if epochs is not None and epochs > MOST_PICTURES:
        raise ValueError(f"epochs must be {MOST_PICTURES} or less, but got {epochs}.")
    options = loader._option_values
    batch_code = loader.collate_fn, options["batch_transform"]
    with preserve_generators(loader.dataset, *batch_code):
        legend = Legend.of(loader.dataset, *batch_code)
        if index is None and epochs is None:
            batch = _as_batch(loader.peek(), loader.batch_sampler is not None)
            return batch_sheet(batch, legend, loader.batch_size)
        # Making the plan may take a seed from torch's generator, which the epochs must not see.
        with RngSnapshot():
            dataset = dry.plan.pipeline.dataset
        load = _load_first_samples if isinstance(dataset, IterableDataset) else _load_one_sample
        passes = islice(dry.passes(), epochs or _DEFAULT_EPOCHS)
        subject, samples = load(dry, passes, index, legend)
    sheet = _epochs_sheet(subject, samples, legend)
    is_seeded = options["seed"] is not None or options["shard"] or loader.generator is not None
    if not is_seeded and len(samples) > 1:
        sheet.notes.append(
            "Without seed=, later epochs are like this only if nothing else draws from torch's "
            "generator before they start."
        )
    return sheet


def _as_batch(batch: Any, is_batched: bool) -> Any:
    """With batch_size=None, the dataset gives either single samples or batches of its own."""
    if is_batched:
        return batch
    views = contents_of_sample(batch).views
    return [batch] if views and "[:, " not in views[0].path else batch


def _load_first_samples(
    dry: DryRun, passes: Iterator[Pass], index: Any, legend: Legend
) -> tuple[str, _SamplesByEpoch]:
    """Loads each epoch's first sample from an iterable. Also returns a title for them."""
    if index is not None:
        raise TypeError(
            "an iterable dataset has no indices. Leave index= out to see the first sample of each "
            "epoch."
        )
    return "The first sample", {
        pass_.epoch: ShownSample.of(drawable_batch(_load_first_batch(dry, pass_), None, legend), 0)
        for pass_ in passes
    }


def _load_first_batch(dry: DryRun, pass_: Pass) -> Any:
    with dry.load(pass_) as batches:
        for batch in batches:
            return _as_batch(batch, dry.plan.options.batched)
    raise ValueError(f"there is no batch to show: {NO_BATCH}.")


def _load_one_sample(
    dry: DryRun, passes: Iterator[Pass], index: Any, legend: Legend
) -> tuple[str, _SamplesByEpoch]:
    """Loads one index as each epoch gives it. Also returns a title for the samples."""
    first_pass, dataset = next(passes), dry.plan.pipeline.dataset
    length = len(dataset) if isinstance(dataset, Sized) else 0
    if hasattr(index, "__index__"):
        index = index.__index__()
        index += length * (-length <= index < 0)
    rows: dict[int, _BatchRow | None] = {}
    for pass_ in chain([first_pass], passes):
        index, rows[pass_.epoch] = _find_index(pass_, index, length)
    found = {epoch: row for epoch, row in rows.items() if row}
    if not found and index is None:
        raise ValueError(f"there is no sample to show: {NO_BATCH}.")
    if not found:
        raise ValueError(
            f"index {printable(index)[:100]} is not drawn in the next {len(rows)} epochs. The "
            f"dataset has {length:,} samples, and schedule() lists those that are drawn."
        )
    samples = dict(
        zip(found, _load_rows(dry, first_pass, list(found.values()), legend), strict=True)
    )
    return f"Sample {printable(index)[:100]}", {epoch: samples.get(epoch) for epoch in rows}


def _find_index(pass_: Pass, index: Any, length: int) -> tuple[Any, _BatchRow | None]:
    """Finds where `index` is first drawn. If it is None, the pass's first index is taken.

    It reads the whole order, because a sampler's own generator starts the next epoch from there.
    """
    assert pass_.order is not None
    found, left = None, _MOST_DRAWS_FOR_EACH_SAMPLE * length + _MOST_DRAWS
    for chunk in pass_.order.chunks(_CHUNK_SIZE):
        if index is None and len(chunk):
            index = chunk.part(0, 1).index_list()[0]
        if found is None and (position := _position(chunk, index)) is not None:
            number = bisect_right(chunk.bounds, position) - 1
            begin, end = chunk.bounds[number : number + 2]
            found = _BatchRow(chunk.part(begin, end), position - begin)
        if (left := left - len(chunk)) < 0:
            break
    return index, found


def _position(chunk: Chunk, index: Any) -> int | None:
    if hasattr(index, "__index__") and (numbers := as_integers(chunk.indices)) is not None:
        return next(iter(np.flatnonzero(numbers == int(index)).tolist()), None)
    return next((n for n, other in enumerate(chunk.indices) if np.array_equal(other, index)), None)


def _load_rows(
    dry: DryRun, pass_: Pass, rows: list[_BatchRow], legend: Legend
) -> list[ShownSample]:
    """Loads each sample alone, or with its whole batch if some code may mix a batch's samples."""
    options = dry.plan.options
    has_own_collate = options.batched and not is_default(options.collate_fn)
    has_transform = options.destination is not None and options.destination.transform is not None
    may_mix = has_own_collate or has_transform or has_own_batch_fetch(dry.plan.pipeline.dataset)
    if not may_mix:
        rows = [_BatchRow(batch.part(row, row + 1), 0) for batch, row in rows]

    def load(chunks: list[Chunk]) -> Iterator[DrawableBatch]:
        # If a sample that is loaded alone were skipped, another would take its place.
        with dry.load(pass_, chunks, may_skip=may_mix) as batches:
            for chunk, batch in zip(chunks, batches, strict=True):
                yield drawable_batch(_as_batch(batch, options.batched), len(chunk), legend)

    samples = []
    for drawable, (batch, row) in zip(load([batch for batch, _ in rows]), rows, strict=True):
        if row and drawable.size < len(batch):
            # Some samples were left out, so count those that remain up to this one.
            (start,) = load([batch.part(0, row + 1)])
            row = min(start.size, drawable.size) - 1
        samples.append(ShownSample.of(drawable, row))
    return samples


def _epochs_sheet(subject: str, by_epoch: _SamplesByEpoch, legend: Legend) -> Sheet:
    samples = [sample for sample in by_epoch.values() if sample]
    span = f"epochs {min(by_epoch)} to {max(by_epoch)}" if len(by_epoch) > 1 else None
    sheet = sheet_of(f"{subject} in {span or f'epoch {min(by_epoch)}'}", samples, legend)
    drawn = iter(sheet.cells)
    cells = [next(drawn) if sample else Cell([], "not drawn") for sample in by_epoch.values()]
    sheet.cells = [
        replace(cell, caption=f"epoch {epoch}: {cell.caption}".removesuffix(": "))
        for epoch, cell in zip(by_epoch, cells, strict=True)
    ]
    if len(samples) > 1 and all(_are_equal(samples[0], other) for other in samples[1:]):
        sheet.warnings.append(
            "It is the same in every epoch: right for evaluation, but in training nothing is "
            "being augmented."
        )
    return sheet


def _are_equal(first: ShownSample, second: ShownSample) -> bool:
    return all(map(torch.equal, first.views, second.views))
