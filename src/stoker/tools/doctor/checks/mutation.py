"""Reads that change what the dataset stores."""

import contextlib
import zlib
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image

from stoker.frontend.walk import attributes_of
from stoker.runtime.dry_run import states_restored
from stoker.tools.doctor.exam import (
    EACH,
    Check,
    ProbeResults,
    Problem,
    UndecidedError,
    Verdict,
    fix,
)
from stoker.tools.doctor.patient import Failure, LoaderProbe, Read, ReadError
from stoker.tools.inspect.meaning import generators_in, leaf_datasets, locate_key, objects_in
from stoker.tools.inspect.sample import as_array, digest
from stoker.tools.text import counted

_SAMPLES = 6
_SEEDS_BETWEEN = (1, 2)
# A larger container is watched only where the sample is likely to be.
_MOST_BYTES = 4 << 20
_MOST_MEMBERS = 64


class Mutation(NamedTuple):
    spot: str
    # What changed, or None if nothing did.
    path: str | None


def mutations(patient: LoaderProbe) -> Iterator[Mutation | Failure | None]:
    """A lazy cache changes on the first read too, and a generator changes the result too.

    Only a mutation goes on changing the store, and changes the result under the same seeds.
    """
    for key in range(1) if patient.is_stream else patient.keys(_SAMPLES):
        try:
            mutation = _mutation(patient, key)
        except ReadError as error:
            yield error.failure
            continue
        yield mutation
        if mutation and mutation.path:
            return


def _mutation(patient: LoaderProbe, key: Any) -> Mutation | None:
    """None if there was no sample, or one that changes without a store in sight."""
    root = f"{patient.name}.dataset", patient.dataset
    _, index = locate_key(patient.dataset, key)
    with states_restored(generators_in(root).values()):
        first = _result(patient, key, 0)
        before, later = _stored(root, index), []
        for seed in _SEEDS_BETWEEN:
            _result(patient, key, seed)
            later.append(_stored(root, index))
    last = _result(patient, key, 0)
    if not any(first) or (first != last and not before):
        return None
    later.append(_stored(root, index))
    changed = (path for now in later for path, was in before.items() if now.get(path, was) != was)
    return Mutation(patient.spot(key), next(changed, None) if first != last else None)


def _result(patient: LoaderProbe, key: Any, seed: int) -> list[bytes]:
    reads = patient.reads(_SAMPLES, seed) if patient.is_stream else [patient.read(key, seed)]
    samples = [read.sample for read in reads if isinstance(read, Read)]
    digests = list(map(digest, samples))
    if patient.has_batch_code and samples:
        # A collate_fn is given views of the store too. Other probes report its errors.
        with contextlib.suppress(Exception):
            patient.finish(samples[0] if patient.loader.batch_sampler is None else samples)
    return digests


def _stored(root: tuple[str, Any], index: Any) -> dict[str, int]:
    """A checksum for each container of samples. Scratch arrays and counters are not such."""
    lengths = {len(inner) for _, inner in leaf_datasets(root[1]) if hasattr(inner, "__len__")}
    shortest = min(lengths, default=2)
    return {
        path: _checksum(item, index) for path, item in objects_in(root) if _is_store(item, shortest)
    }


def _is_store(item: Any, shortest: int) -> bool:
    if isinstance(item, np.ndarray | torch.Tensor):
        return item.ndim > 0 and len(item) >= min(shortest, 8)
    return type(item) in (list, tuple) or isinstance(item, dict)


def _checksum(item: Any, index: Any, depth: int = 0) -> int:
    if isinstance(item, np.ndarray | torch.Tensor):
        is_dense = not isinstance(item, torch.Tensor) or item.layout == torch.strided
        if is_dense and item.nbytes > _MOST_BYTES and depth == 0:
            item = item[index] if isinstance(index, int) and index < len(item) else item[:1]
        if not is_dense or item.nbytes > 16 * _MOST_BYTES:
            return 0
        return zlib.crc32((as_array(item) if isinstance(item, torch.Tensor) else item).tobytes())
    if isinstance(item, Image.Image):
        # One that is not yet loaded has no pixels to change.
        return 0 if getattr(item, "tile", None) else zlib.crc32(item.tobytes())
    if isinstance(item, int | float):
        return hash(item) if depth > 1 else 0
    members = _members(item, index if depth == 0 else None) if depth < 4 else []
    return hash(tuple(_checksum(member, None, depth + 1) for member in members))


def _members(item: Any, index: Any) -> list[Any]:
    if isinstance(item, dict):
        if isinstance(index, int | str) and index in item:
            return [item[index]]
        # A cache has its newest entries last.
        return list(islice(reversed(item.values()), _MOST_MEMBERS))
    if type(item) in (list, tuple):
        if len(item) > _MOST_MEMBERS and isinstance(index, int) and index < len(item):
            return [item[index]]
        return list(item[:_MOST_MEMBERS])
    return list(attributes_of(item).values()) if hasattr(item, "__dataclass_fields__") else []


def is_mutated(exam: ProbeResults, patient: LoaderProbe) -> bool:
    return any(note and note.path for note in exam.outcome(mutations, patient).notes)


def in_place_mutation(exam: ProbeResults, patient: LoaderProbe) -> Verdict:
    notes = [note for note in exam.notes(mutations, patient) if note]
    if not notes:
        raise UndecidedError(f"nothing that {patient.name} stores was found to compare")
    spot, path = notes[-1]
    if path is None:
        return f"rereading {counted(len(notes), 'sample')} changed nothing that is stored"
    loader = patient.loader
    is_masked = loader.num_workers > 0 and not loader.persistent_workers
    effect = "The damage adds up with each epoch."
    if is_masked:
        effect = "Only the fresh copies that workers get in each epoch keep it from adding up."
    return Problem(
        "warning" if is_masked else "error",
        f"Reading {spot} changes {path}, and the sample then comes out differently under the same "
        f"seeds. {effect}",
        fix(
            "Work on a copy, and look for `-=`, `/=`, `mul_()` and `inplace=True`.",
            "image = self.images[index].clone()  # .copy() for NumPy and Pillow",
        ),
    )


IN_PLACE_MUTATION = Check("in-place-mutation", EACH, in_place_mutation, (mutations,))
