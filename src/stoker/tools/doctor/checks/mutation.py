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
from stoker.runtime.dry_run import preserve_states
from stoker.tools.doctor.checks.definition import EACH, Check, CheckResult, Problem, format_fix
from stoker.tools.doctor.reader import LoaderReader, ReadError, ReadFailure, SampleRead
from stoker.tools.doctor.tasks import ProbeResults, UndecidedError
from stoker.tools.inspect.dataset import generators_in, leaf_datasets, locate_key, objects_in
from stoker.tools.inspect.sample import as_array, digest
from stoker.tools.text import counted

_SAMPLES = 6
_SEEDS_BETWEEN = (1, 2)
# A larger container is watched only where the sample is likely to be.
_MOST_BYTES = 4 << 20
_MOST_MEMBERS = 64


class Mutation(NamedTuple):
    location: str
    # What changed, or None if nothing did.
    path: str | None


def find_mutations(reader: LoaderReader) -> Iterator[Mutation | ReadFailure | None]:
    """Finds reads that change a stored sample.

    A lazy cache also changes on a first read, and a generator also changes the result. Only a
    mutation keeps changing the store, and changes the result under the same seeds.
    """
    for key in range(1) if reader.is_stream else reader.keys(_SAMPLES):
        try:
            mutation = _find_mutation(reader, key)
        except ReadError as error:
            yield error.failure
            continue
        yield mutation
        if mutation and mutation.path:
            return


def _find_mutation(reader: LoaderReader, key: Any) -> Mutation | None:
    """Returns None if there is no sample, or if it changes but no store was found."""
    root = f"{reader.name}.dataset", reader.dataset
    _, index = locate_key(reader.dataset, key)
    with preserve_states(generators_in(root).values()):
        first = _read_digests(reader, key, 0)
        before, later = _checksum_stores(root, index), []
        for seed in _SEEDS_BETWEEN:
            _read_digests(reader, key, seed)
            later.append(_checksum_stores(root, index))
    last = _read_digests(reader, key, 0)
    if not any(first) or (first != last and not before):
        return None
    later.append(_checksum_stores(root, index))
    changed = (path for now in later for path, was in before.items() if now.get(path, was) != was)
    return Mutation(reader.locate(key), next(changed, None) if first != last else None)


def _read_digests(reader: LoaderReader, key: Any, seed: int) -> list[bytes]:
    reads = reader.read_many(_SAMPLES, seed) if reader.is_stream else [reader.read(key, seed)]
    samples = [read.sample for read in reads if isinstance(read, SampleRead)]
    digests = list(map(digest, samples))
    if reader.has_batch_code and samples:
        # A collate_fn is given views of the store too. Other probes report its errors.
        with contextlib.suppress(Exception):
            reader.finish(samples[0] if reader.loader.batch_sampler is None else samples)
    return digests


def _checksum_stores(root: tuple[str, Any], index: Any) -> dict[str, int]:
    """A checksum for each container of samples, but not for scratch arrays or counters."""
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
        # An image that is not yet loaded has no pixels to change.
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


def is_mutated(results: ProbeResults, reader: LoaderReader) -> bool:
    return any(record and record.path for record in results.of(find_mutations, reader).records)


def check_in_place_mutation(results: ProbeResults, reader: LoaderReader) -> CheckResult:
    records = [record for record in results.require(find_mutations, reader) if record]
    if not records:
        raise UndecidedError(f"nothing that {reader.name} stores was found to compare")
    location, path = records[-1]
    if path is None:
        return f"rereading {counted(len(records), 'sample')} changed nothing that is stored"
    loader = reader.loader
    is_masked = loader.num_workers > 0 and not loader.persistent_workers
    effect = "The damage adds up with each epoch."
    if is_masked:
        effect = "Only the fresh copies that workers get in each epoch keep it from adding up."
    return Problem(
        "warning" if is_masked else "error",
        f"Reading {location} changes {path}, and the sample then comes out differently under "
        f"the same seeds. {effect}",
        format_fix(
            "Work on a copy, and look for `-=`, `/=`, `mul_()` and `inplace=True`.",
            "image = self.images[index].clone()  # .copy() for NumPy and Pillow",
        ),
    )


IN_PLACE_MUTATION = Check("in-place-mutation", EACH, check_in_place_mutation, (find_mutations,))
