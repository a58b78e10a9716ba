"""Real workers, started as the loader would start them, that report on what they read."""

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
from stoker.tools.doctor.patient import LoaderProbe, Read
from stoker.tools.doctor.probing.taps import Trace
from stoker.tools.doctor.probing.tasks import Trouble
from stoker.tools.doctor.survey import origin_of
from stoker.tools.inspect.meaning import generators_in, global_generators
from stoker.tools.inspect.sample import Array, digest, images_in, input_digest, subsample

# Each worker reads this many samples, and then the same ones again.
ROUND = 8
_MOST_ITEMS = 768
_MOST_VALUES = 8_000_000
_THUMBNAILS = 64
_QUANTILES = 16


class Sighting(NamedTuple):
    epoch: int
    worker: int
    digest: bytes
    input_digest: bytes
    # These four are for streams.
    opens_files: bool
    origin: Hashable | None
    values: int
    # The image's levels in order of size, which flips, small shifts and noise hardly change.
    levels: Array | None
    # After each of the first two rounds, by path, a checksum of each generator's state.
    states: dict[str, int] | None


def sightings(patient: LoaderProbe) -> Iterator[Sighting | Trouble] | None:
    return _sightings(patient) if patient.loader.num_workers else None


def equally_seeded(patient: LoaderProbe) -> list[Sighting]:
    """A stream's first items in two workers whose global generators are in the same state."""
    observer = _Observer(patient)

    def start(worker: int) -> None:
        observer.start(worker)
        reseed(0)

    options = _options(patient, 2, observer)
    options["worker_init_fn"] = start
    return list(map(pickle.loads, islice(data.DataLoader(patient.dataset, **options), 2 * ROUND)))


def by_worker(seen: list[Sighting]) -> dict[tuple[int, int], list[Sighting]]:
    """By epoch and worker."""
    groups: dict[tuple[int, int], list[Sighting]] = {}
    for sighting in seen:
        groups.setdefault((sighting.epoch, sighting.worker), []).append(sighting)
    return dict(sorted(groups.items()))


def _sightings(patient: LoaderProbe) -> Iterator[Sighting | Trouble]:
    if not patient.is_forked:
        yield Trouble("workers are started only from a forked process")
        return
    workers = min(patient.loader.num_workers, 2)
    observer = _Observer(patient)
    loader = _double(patient, workers, observer)
    reseed(0)
    for epoch in range(2):
        patient.set_epoch(epoch)
        most = workers * (_MOST_ITEMS if patient.may_repeat_items and not epoch else 2 * ROUND)
        values = 0
        for count, note in enumerate(loader, 1):
            sighting = pickle.loads(note)._replace(epoch=epoch)
            yield sighting
            values += sighting.values
            if count >= most or (count >= workers * 2 * ROUND and values > _MOST_VALUES):
                break


def _double(patient: LoaderProbe, workers: int, observer: "_Observer") -> Any:
    options = _options(patient, workers, observer)
    if isinstance(patient.loader, DataLoader):
        return DataLoader(patient.dataset, cache=False, threads=workers, **options)
    return data.DataLoader(patient.dataset, **options)


def _options(patient: LoaderProbe, workers: int, observer: "_Observer") -> dict[str, Any]:
    original = patient.loader
    options: dict[str, Any] = {
        "num_workers": workers,
        "collate_fn": observer.note,
        "worker_init_fn": observer.start,
        "persistent_workers": original.persistent_workers,
        "multiprocessing_context": "fork",
        "generator": torch.Generator().manual_seed(0),
        "batch_size": None if original.batch_sampler is None else 1,
    }
    if not patient.is_stream:
        keys = patient.keys(ROUND)
        turns = [keys[n % ROUND % len(keys)] for n in range(2 * ROUND) for _ in range(workers)]
        options["sampler"] = [[key] for key in turns] if patient.takes_lists else turns
    return options


class _Observer:
    """Each worker has its own copy."""

    def __init__(self, patient: LoaderProbe) -> None:
        self._patient = patient
        self._count = 0
        self._trace = Trace()
        self._lifetime = ExitStack()

    def start(self, worker: int) -> None:
        if self._patient.loader.worker_init_fn is not None:
            self._patient.loader.worker_init_fn(worker)
        if self._patient.is_stream:
            self._lifetime.enter_context(self._patient.taps.tracing(self._trace))

    def note(self, fetched: Any) -> bytes:
        """As bytes, which no loader tries to convert or to put in shared memory."""
        is_listed = self._patient.loader.batch_sampler is not None and isinstance(fetched, list)
        sample = fetched[0] if is_listed else fetched
        origin = origin_of(Read("", sample, self._trace))
        self._trace.files, self._trace.untransformed = [], None
        self._count += 1
        info, views = data.get_worker_info(), images_in(sample)
        is_drawn = views and self._patient.is_stream and self._count <= _THUMBNAILS
        sighting = Sighting(
            0,
            0 if info is None else info.id,
            digest(sample),
            input_digest(sample),
            self._trace.opens_files,
            origin,
            sum(view.size for view in views),
            _levels(views[0]) if is_drawn else None,
            self._states() if self._count % ROUND == 0 and self._count <= 4 * ROUND else None,
        )
        return pickle.dumps(sighting)

    def _states(self) -> dict[str, int]:
        patient, loader = self._patient, self._patient.loader
        generators = generators_in((f"{patient.name}.dataset", patient.dataset))
        if not starts_by_fork(patient):
            # A spawned worker imports the module again, and so makes its generators again.
            generators = {path: item for path, item in generators.items() if " (" not in path}
        if loader.worker_init_fn is not None:
            generators |= global_generators()
        return {path: zlib.crc32(pickle.dumps(state_of(g))) for path, g in generators.items()}


def starts_by_fork(patient: LoaderProbe) -> bool:
    context = patient.loader.multiprocessing_context
    method = (
        multiprocessing.get_start_method(True) if context is None else context.get_start_method()
    )
    return (method or multiprocessing.get_all_start_methods()[0]) == "fork"


def _levels(image: Array) -> Array:
    return np.quantile(subsample(image[:3]), np.linspace(0.05, 0.95, _QUANTILES), (1, 2)).ravel()
