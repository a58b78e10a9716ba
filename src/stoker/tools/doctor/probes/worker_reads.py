"""The probe that starts real workers, as the loader would, and records what each reads."""

import multiprocessing
import pickle
import zlib
from collections.abc import Hashable, Iterator
from contextlib import ExitStack
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils import data

from stoker.loader import DataLoader
from stoker.rng.generators import reseed
from stoker.rng.owned import state_of
from stoker.tools.doctor.hooks import ReadTrace
from stoker.tools.doctor.probes.summaries import source_id_of
from stoker.tools.doctor.reader import LoaderReader, SampleRead
from stoker.tools.doctor.tasks import ProbeStopped
from stoker.tools.inspect.dataset import generators_in, global_generators
from stoker.tools.inspect.sample import Array, digest, images_in, input_digest, subsample

# Each worker reads this many samples, and then the same ones again.
ROUND = 8
_MOST_ITEMS = 768
_MOST_VALUES = 8_000_000
_ITEMS_WITH_QUANTILES = 64
_QUANTILES = 16


class WorkerRead(NamedTuple):
    epoch: int
    worker: int
    digest: bytes
    input_digest: bytes
    # The next four fields are only used for streams.
    opens_files: bool
    source_id: Hashable | None
    values: int
    # Quantiles of the image's values, which flips, small shifts and noise hardly change.
    quantiles: Array | None
    # At the end of a round, a checksum of each generator's state, by the generator's path.
    states: dict[str, int] | None


def read_in_workers(reader: LoaderReader) -> Iterator[WorkerRead | ProbeStopped] | None:
    return _read_in_workers(reader) if reader.loader.num_workers else None


def read_in_equally_seeded_workers(reader: LoaderReader) -> list[WorkerRead]:
    """A stream's first items in two workers whose global generators are in the same state."""
    recorder = _WorkerRecorder(reader)

    def start(worker: int) -> None:
        recorder.start(worker)
        reseed(0)

    options = _loader_options(reader, 2, recorder)
    options["worker_init_fn"] = start
    return list(map(pickle.loads, islice(data.DataLoader(reader.dataset, **options), 2 * ROUND)))


def group_by_worker(reads: list[WorkerRead]) -> dict[tuple[int, int], list[WorkerRead]]:
    """Groups the reads by (epoch, worker)."""
    groups: dict[tuple[int, int], list[WorkerRead]] = {}
    for read in reads:
        groups.setdefault((read.epoch, read.worker), []).append(read)
    return dict(sorted(groups.items()))


def _read_in_workers(reader: LoaderReader) -> Iterator[WorkerRead | ProbeStopped]:
    if not reader.is_forked:
        yield ProbeStopped("workers are started only from a forked process")
        return
    workers = min(reader.loader.num_workers, 2)
    recorder = _WorkerRecorder(reader)
    loader = _make_loader(reader, workers, recorder)
    reseed(0)
    for epoch in range(2):
        reader.set_epoch(epoch)
        most = workers * (_MOST_ITEMS if reader.may_repeat_items and not epoch else 2 * ROUND)
        values = 0
        for count, message in enumerate(loader, 1):
            read = pickle.loads(message)._replace(epoch=epoch)
            yield read
            values += read.values
            if count >= most or (count >= workers * 2 * ROUND and values > _MOST_VALUES):
                break


def _make_loader(reader: LoaderReader, workers: int, recorder: "_WorkerRecorder") -> Any:
    """A loader of the user's kind, whose batches are single `WorkerRead` records."""
    options = _loader_options(reader, workers, recorder)
    if isinstance(reader.loader, DataLoader):
        return DataLoader(reader.dataset, cache=False, threads=workers, **options)
    return data.DataLoader(reader.dataset, **options)


def _loader_options(
    reader: LoaderReader, workers: int, recorder: "_WorkerRecorder"
) -> dict[str, Any]:
    original = reader.loader
    options: dict[str, Any] = {
        "num_workers": workers,
        "collate_fn": recorder.collate,
        "worker_init_fn": recorder.start,
        "persistent_workers": original.persistent_workers,
        "multiprocessing_context": "fork",
        "generator": torch.Generator().manual_seed(0),
        "batch_size": None if original.batch_sampler is None else 1,
    }
    if not reader.is_stream:
        keys = reader.keys(ROUND)
        turns = [keys[n % ROUND % len(keys)] for n in range(2 * ROUND) for _ in range(workers)]
        options["sampler"] = [[key] for key in turns] if reader.takes_lists else turns
    return options


class _WorkerRecorder:
    """A `worker_init_fn` and a `collate_fn` that record reads. Each worker has its own copy."""

    def __init__(self, reader: LoaderReader) -> None:
        self._reader = reader
        self._count = 0
        self._trace = ReadTrace()
        self._lifetime = ExitStack()

    def start(self, worker: int) -> None:
        if self._reader.loader.worker_init_fn is not None:
            self._reader.loader.worker_init_fn(worker)
        if self._reader.is_stream:
            self._lifetime.enter_context(self._reader.hooks.tracing(self._trace))

    def collate(self, fetched: Any) -> bytes:
        """Returns a `WorkerRead` as bytes, which no loader converts or puts in shared memory."""
        is_listed = self._reader.loader.batch_sampler is not None and isinstance(fetched, list)
        sample = fetched[0] if is_listed else fetched
        source_id = source_id_of(SampleRead("", sample, self._trace))
        self._trace.files, self._trace.untransformed = [], None
        self._count += 1
        info, views = data.get_worker_info(), images_in(sample)
        has_quantiles = views and self._reader.is_stream and self._count <= _ITEMS_WITH_QUANTILES
        ends_a_round = self._count % ROUND == 0 and self._count <= 4 * ROUND
        read = WorkerRead(
            0,
            0 if info is None else info.id,
            digest(sample),
            input_digest(sample),
            self._trace.opens_files,
            source_id,
            sum(view.size for view in views),
            _quantiles(views[0]) if has_quantiles else None,
            self._checksum_generators() if ends_a_round else None,
        )
        return pickle.dumps(read)

    def _checksum_generators(self) -> dict[str, int]:
        reader, loader = self._reader, self._reader.loader
        generators = generators_in((f"{reader.name}.dataset", reader.dataset))
        if not starts_by_fork(reader):
            # A spawned worker imports the module again, and so makes its generators again.
            generators = {path: item for path, item in generators.items() if " (" not in path}
        if loader.worker_init_fn is not None:
            generators |= global_generators()
        return {path: zlib.crc32(pickle.dumps(state_of(g))) for path, g in generators.items()}


def starts_by_fork(reader: LoaderReader) -> bool:
    context = reader.loader.multiprocessing_context
    method = (
        multiprocessing.get_start_method(True) if context is None else context.get_start_method()
    )
    return (method or multiprocessing.get_all_start_methods()[0]) == "fork"


def _quantiles(image: Array) -> Array:
    return np.quantile(subsample(image[:3]), np.linspace(0.05, 0.95, _QUANTILES), (1, 2)).ravel()
