"""Checks of what workers duplicate: random draws, and the items of an iterable dataset.

A long stream that shuffles with an unseeded generator of its own can pass unnoticed.
"""

import inspect
from collections import Counter
from collections.abc import Hashable, Iterator

import numpy as np
import torch

from stoker.order.stream.source import is_stream
from stoker.tools.doctor.checks.definition import EACH, Check, CheckResult, Problem, format_fix
from stoker.tools.doctor.checks.mutation import find_mutations, is_mutated
from stoker.tools.doctor.findings import Severity
from stoker.tools.doctor.probes.summaries import FEWEST_SAMPLES, summaries_of, summarise_samples
from stoker.tools.doctor.probes.worker_reads import (
    ROUND,
    WorkerRead,
    group_by_worker,
    read_in_equally_seeded_workers,
    read_in_workers,
    starts_by_fork,
)
from stoker.tools.doctor.reader import LoaderReader
from stoker.tools.doctor.tasks import ProbeResults, UndecidedError
from stoker.tools.inspect.dataset import global_generators, objects_in

# Fewer random samples than this could agree by chance.
_FEWEST_RANDOM = 3
# The two (epoch, worker) groups to compare, for draws that repeat in each worker or each epoch.
_PAIRS = {"worker": ((0, 0), (0, 1)), "epoch": ((0, 0), (1, 0))}
_DRAW_AFRESH = format_fix(
    "Draw from the global generators, which each worker seeds anew, or from a fresh one.",
    "rng = np.random.default_rng(torch.randint(2**62, ()).item())  # in __getitem__",
)
_ALBUMENTATIONS_GENERATORS = (".py_random", ".random_generator")
_SEED_ALBUMENTATIONS = format_fix(
    "Use stoker.DataLoader, which seeds Albumentations for each sample, or seed it in each worker.",
    "DataLoader(..., worker_init_fn=lambda _: transform.set_random_seed(torch.initial_seed()))",
)

_FEWEST_ITEMS = 8
_SHARED_SHARE = 0.35
# A random stream over few values overlaps too, but then it also repeats itself.
_UNIQUE_SHARE = 0.85
# A shorter list or array may hold a generated stream's settings.
_FEWEST_STORED = 100
_DIVIDE_THE_STREAM = format_fix(
    "Let stoker.Stream give each item once, or divide the items in __iter__.",
    "dataset = stoker.Stream(dataset)",
    "info = torch.utils.data.get_worker_info()  # or, in __iter__:",
    "yield from islice(items, info.id, None, info.num_workers) if info else items",
)


def check_cloned_rng(results: ProbeResults, reader: LoaderReader) -> CheckResult:
    if problem := _find_constant_seed(results, reader):
        return problem
    if not reader.loader.num_workers:
        if reader.is_training:
            summaries_of(results, reader)  # A constant seed shows only in samples that were read.
        return "without workers no generator is copied"
    reads = group_by_worker(results.require(read_in_workers, reader))
    compares_outputs = starts_by_fork(reader) and not (
        reader.is_stream or is_mutated(results, reader)
    )
    paths: list[str] = []
    repeated: list[str] = []
    has_compared = False
    for each, (first, second) in _PAIRS.items():
        one, other = reads.get(first, []), reads.get(second, [])
        # Albumentations draws for steps that always apply too, which does no harm.
        is_random = reader.is_training if reader.is_stream else _count_varying(one) > 0
        clones = _find_clones(one, other) if is_random else []
        has_states = min(len(_generator_states(one)), len(_generator_states(other))) == 2
        has_outputs = any(read.digest for read in one + other)
        has_compared |= has_states and (is_random if reader.is_stream else has_outputs)
        if clones or (compares_outputs and _same_random_outputs(one, other)):
            paths += clones
            repeated.append(each)
    if not repeated:
        if stop_reason := results.of(read_in_workers, reader).stop_reason:
            raise UndecidedError(stop_reason)
        if not has_compared:
            raise UndecidedError(_why_not_compared(reader))
        return "real workers repeated no draws over two epochs"
    where = " and ".join(f"every {each}" for each in repeated)
    severity: Severity = "error" if "worker" in repeated and not reader.is_stream else "warning"
    owned = [path for path in dict.fromkeys(paths) if path not in global_generators()]
    if paths and not owned:
        return Problem(
            severity,
            f"The worker_init_fn of {reader.name} gives {paths[0]} the same state in {where}, so "
            "the same random draws come again.",
            format_fix(
                "Remove it, since torch seeds each worker itself, or derive the seed from torch's.",
                "np.random.seed(torch.initial_seed() % 2**32)",
            ),
        )
    if owned:
        evidence = f"The generator {owned[0]} is in use, and has the same state in {where}"
    else:
        evidence = (
            f"The samples of {reader.name} vary from read to read, yet {2 * ROUND} reads gave the "
            f"same sequence in {where}. A generator has the same state in all"
        )
    return Problem(
        severity,
        f"{evidence}, so the same random draws come again. Each worker starts from a copy of it.",
        _SEED_ALBUMENTATIONS
        if owned and owned[0].endswith(_ALBUMENTATIONS_GENERATORS)
        else _DRAW_AFRESH,
    )


def _why_not_compared(reader: LoaderReader) -> str:
    if not reader.is_stream:
        return f"no numbers or text were found in the samples of {reader.name}"
    if reader.is_training:
        return f"the workers of {reader.name} gave fewer than {2 * ROUND} items each"
    return "the generators of a validation stream are not compared"


def _find_constant_seed(results: ProbeResults, reader: LoaderReader) -> Problem | None:
    draws = [summary.draws for summary in results.of(summarise_samples, reader).records]
    if not reader.is_training or len(draws) < FEWEST_SAMPLES:
        return None
    for name, values in zip(global_generators(), zip(*draws, strict=True), strict=False):
        if len(set(values)) == 1:
            return Problem(
                "error",
                f"After each of {len(draws)} reads of {reader.name}.dataset, whatever the index "
                f"and the seed, {name} was in the same state. The dataset seeds it with a "
                "constant, so all samples get the same random draws.",
                format_fix(
                    "Seed once, at the start of the program, and not in __getitem__.",
                    "torch.manual_seed(seed)",
                ),
            )
    return None


def _generator_states(reads: list[WorkerRead]) -> list[dict[str, int]]:
    return [read.states for read in reads if read.states is not None][:2]


def _find_clones(one: list[WorkerRead], other: list[WorkerRead]) -> list[str]:
    """The paths of generators that advance, and have the same states in both groups.

    A generator that is seeded by the index ends each round in one state, and so is left out.
    """
    ours, theirs = _generator_states(one), _generator_states(other)
    if len(ours) < 2 or len(theirs) < 2:
        return []
    return [
        path
        for path, state in ours[0].items()
        if state != ours[1].get(path, state)
        and all(a[path] == b.get(path) for a, b in zip(ours, theirs, strict=True))
    ]


def _same_random_outputs(one: list[WorkerRead], other: list[WorkerRead]) -> bool:
    ours, theirs = ([s.input_digest for s in side] for side in (one, other))
    varying = sum(a != b for a, b in zip(ours, ours[ROUND:], strict=False))
    return ours == theirs and varying >= _FEWEST_RANDOM


def _count_varying(reads: list[WorkerRead]) -> int:
    return sum(a.digest != b.digest for a, b in zip(reads, reads[ROUND:], strict=False))


def read_with_equal_seeds(reader: LoaderReader) -> Iterator[bool] | None:
    return _read_with_equal_seeds(reader) if reader.may_repeat_items else None


def _read_with_equal_seeds(reader: LoaderReader) -> Iterator[bool]:
    """Yields whether the stream reads stored data that only the seeds divide among workers."""
    if reader.is_forked and not _loops_for_ever(reader.dataset):
        seen = read_in_equally_seeded_workers(reader)
        one, other = ([s.digest for s in seen if s.worker == worker] for worker in (0, 1))
        has_data = any(s.opens_files for s in seen) or _holds_data(reader.dataset)
        yield has_data and one == other and len(set(one)) > 1


def _loops_for_ever(dataset: object) -> bool:
    """An endless stream has no epoch in which an item could come twice. Only its source tells."""
    try:
        return "while True" in inspect.getsource(type(dataset).__iter__)  # type: ignore[attr-defined]
    except (OSError, TypeError):
        return False


def _holds_data(dataset: object) -> bool:
    return any(
        isinstance(item, list | tuple | np.ndarray | torch.Tensor)
        and getattr(item, "ndim", 1)
        and len(item) >= _FEWEST_STORED
        for _, item in objects_in(("", dataset))
    )


def check_duplicated_stream(results: ProbeResults, reader: LoaderReader) -> CheckResult:
    if not reader.is_stream:
        return "the dataset has indices"
    if is_stream(reader.dataset):
        return "a Stream gives each item once"
    workers = reader.loader.num_workers
    if workers < 2:
        return "one process reads the stream"
    reads = group_by_worker(results.require(read_in_workers, reader))
    one, other = reads.get((0, 0), []), reads.get((0, 1), [])
    name = type(reader.dataset).__name__
    if evidence := _describe_overlap(one, other) or _describe_resemblance(one, other):
        return Problem(
            "error",
            f"Each worker of {reader.name} reads all of the {name}: {evidence}. With {workers} "
            f"workers, each item comes {workers} times an epoch.",
            _DIVIDE_THE_STREAM,
        )
    source_ids = [read.source_id for read in one if read.source_id is not None]
    draws_with_replacement = len(set(source_ids)) < len(source_ids)
    if any(results.of(read_with_equal_seeds, reader).records) and not draws_with_replacement:
        return Problem(
            "warning",
            f"The {name} of {reader.name} does not divide its data among the workers: given the "
            f"same seeds, two of them gave the same items. Unless it picks each item at random, "
            f"each comes {workers} times an epoch.",
            _DIVIDE_THE_STREAM,
        )
    is_short = min(len(one), len(other)) < _FEWEST_ITEMS
    probe = read_in_workers if is_short else read_with_equal_seeds
    if stop_reason := results.of(probe, reader).stop_reason:
        raise UndecidedError(stop_reason)
    if other and len({read.digest for read in one + other}) == 1:
        raise UndecidedError(f"the items of {reader.name} cannot be told apart")
    return "two workers gave different items"


def _describe_overlap(one: list[WorkerRead], other: list[WorkerRead]) -> str | None:
    count = min(len(one), len(other))
    for field in ("digest", "input_digest", "source_id"):
        ours: list[Hashable] = [getattr(read, field) for read in one[:count]]
        theirs: list[Hashable] = [getattr(read, field) for read in other[:count]]
        if ours == theirs and len(set(ours)) > 1 and (field == "digest" or count >= _FEWEST_ITEMS):
            return f"two workers gave the same first {count} items"
        unique = [{x for x, n in Counter(side).items() if n == 1} for side in (ours, theirs)]
        shared = len(unique[0] & unique[1])
        is_varied = count >= _FEWEST_ITEMS and len(unique[0]) >= _UNIQUE_SHARE * count
        if is_varied and shared >= _SHARED_SHARE * count:
            return f"{shared} of one worker's first {count} items came from a second worker too"
    return None


def _describe_resemblance(one: list[WorkerRead], other: list[WorkerRead]) -> str | None:
    """Finds augmented copies: each is most like the other worker's item at the same position."""
    pairs = [
        (a.quantiles, b.quantiles)
        for a, b in zip(one, other, strict=False)
        if a.quantiles is not None
        and b.quantiles is not None
        and a.quantiles.shape == b.quantiles.shape
    ]
    if len(pairs) < 2 * _FEWEST_ITEMS or len({len(a) for a, _ in pairs}) > 1:
        return None
    ours, theirs = np.array(pairs).transpose(1, 0, 2)
    distances = np.abs(ours[:, None] - theirs).sum(2)
    own = distances.diagonal()
    # Neighbours in a sorted stream, or frames of a video, resemble the next position as much.
    nearest = (distances <= own[:, None]).sum(1) == 1
    is_close = own < 0.5 * np.minimum(distances.diagonal(1).mean(), distances.diagonal(-1).mean())
    if (nearest & is_close).mean() < 0.5:
        return None
    return f"two workers gave versions of the same {len(pairs)} images, in the same order"


CLONED_RNG = Check(
    "cloned-rng", EACH, check_cloned_rng, (read_in_workers, find_mutations, summarise_samples)
)
DUPLICATED_STREAM = Check(
    "duplicated-stream", EACH, check_duplicated_stream, (read_in_workers, read_with_equal_seeds)
)
