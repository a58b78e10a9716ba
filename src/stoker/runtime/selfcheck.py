"""The self-check: a few samples go through both the core and the real, known steps.

It guards against a torchvision or Pillow that has changed. It never runs the user's code.
"""

import random
from collections.abc import Hashable, Iterator
from concurrent.futures import CancelledError
from contextlib import closing, nullcontext
from functools import reduce
from itertools import chain
from typing import Any

import numpy as np
import PIL
import torch
import torchvision
from PIL import Image

from stoker import _core
from stoker.backends.buffers import BufferPool
from stoker.backends.native.flight import Flight
from stoker.backends.native.group import Group
from stoker.backends.native.handoff import strips_of
from stoker.backends.native.pieces import Pieces
from stoker.backends.native.threads import Threads
from stoker.frontend.pipeline import LeafDataset, PatchedError, Pipeline
from stoker.io.sources.pixels import FilePixels
from stoker.io.sources.targets import as_list
from stoker.order.chunks import Chunk
from stoker.plan import SOURCE_DIFFERS, plan_leaf
from stoker.rng.private import DrawingFrom, choosing_with
from stoker.rng.seeds import python_generator
from stoker.runtime.counters import Counters
from stoker.system.thread_pool import ThreadPool

# Their first draws fall on both sides of a fair coin.
_SEEDS = np.array([0, 1, 3, 7, 10, 14, 15, 23], np.uint32)
_FILES_CHECKED = 4
_ROWS_AT_ONCE = 256


def check(program: Pipeline, verdicts: dict[Hashable, int], threads: int) -> list[str]:
    """Adds to `verdicts` those that are missing, and returns what the user should be told."""
    complaints = []
    for branch in program.branches:
        obstacles = [branch.obstacle] if branch.obstacle else [s.obstacle for s in branch.steps]
        complaints += [
            f"{obstacle}, so it runs in Python."
            for obstacle in obstacles
            if isinstance(obstacle, PatchedError)
        ]
        if branch.source is not None and branch.source.replaced:
            verdicts[branch.signature] = SOURCE_DIFFERS
            continue
        if branch.source is None or not len(branch.source.pixels):
            continue
        if branch.signature not in verdicts:
            verdicts[branch.signature] = _verdict(branch, threads)
        if (exact := verdicts[branch.signature]) < branch.off_python:
            complaints.append(_complaint(branch, exact))
    return complaints


def _verdict(branch: LeafDataset, threads: int) -> int:
    # The real steps start OpenMP threads, which belong to the thread that runs them. Had the
    # caller any, torch would hang in a process forked from it.
    with closing(ThreadPool(1)) as aside, closing(Threads(min(threads, _FILES_CHECKED))) as own:
        try:
            return aside.submit(_exact_steps, branch, own).result()
        except CancelledError:
            return _exact_steps(branch, own)  # In an exit handler.


def _complaint(branch: LeafDataset, exact: int) -> str:
    name = type(branch.dataset).__name__ if exact == SOURCE_DIFFERS else branch.steps[exact].name
    return (
        f"stoker's native {name} does not give what the real one gives with torchvision "
        f"{torchvision.__version__} and Pillow {PIL.__version__}, so it and the steps after it run "
        "in Python. Batches stay exact but come more slowly; a newer stoker may restore the speed."
    )


def _exact_steps(branch: LeafDataset, threads: Threads) -> int:
    total = branch.off_python
    if _agrees(branch, total, threads):
        return total
    return next((n - 1 for n in range(total + 1) if not _agrees(branch, n, threads)), total)


def _agrees(branch: LeafDataset, steps: int, threads: Threads) -> bool:
    source = branch.source
    assert source is not None
    seeds = _SEEDS[:_FILES_CHECKED] if isinstance(source.pixels, FilePixels) else _SEEDS
    rows = np.arange(len(seeds))
    indices = rows * len(source.pixels) // len(seeds)
    chunk = Chunk(indices, seeds, [0, len(seeds)])
    routes = [plan_leaf(branch, steps)]
    group = Group(chunk, [(0, rows, indices)], routes, threads, is_for_making=True)
    group.draft(stacked=False)
    targets = as_list(group.targets)

    def outcomes(flight: Flight) -> Iterator[tuple[int, object, torch.Tensor]]:
        left_out = flight.land(Counters())
        for row in flight.rows:
            if row not in left_out and (image := flight.image(row)) is not None:
                sample = image if source.targets is None else (image, targets[row])
                yield row, _digest(sample), _next_words(flight.generator(row))

    # Only digests are kept, so that the core's and the real photos are never in memory together.
    ours = list(
        chain.from_iterable(map(outcomes, Pieces(group, 0, BufferPool().allocate, threads)))
    )

    def real_steps(image: Any) -> Any:
        return reduce(lambda value, step: step.transform(value), branch.steps[:steps], image)

    for row, digest, words in ours:
        index, seed = chunk.draws()[row]
        # Not the global generators, which other threads may be drawing from.
        generator, python = torch.Generator().manual_seed(seed), group.words.pythons.get(row)
        own = python_generator(seed)
        with DrawingFrom(generator), choosing_with(own) if python else nullcontext():
            try:
                expected = _digest(source.reference(index, real_steps))
            except Exception:
                return False
        if python and python.getstate() != own.getstate():
            return False
        if digest != expected or not torch.equal(_next_words(generator), words):
            return False
    return True


def _next_words(generator: torch.Generator | None) -> torch.Tensor:
    return torch.empty(2, dtype=torch.int32, device="cpu").random_(generator=generator)


def next_draws() -> list[float]:
    """Equal after two pieces of code only if they left the generators in the same state."""
    return [*_next_words(None).tolist(), random.random()]


def same(ours: Any, real: Any) -> bool:
    return _digest(ours) == _digest(real)


def _digest(value: Any) -> tuple[Any, ...]:
    """Of the type and the contents, which are read a part at a time."""
    if isinstance(value, Image.Image):
        return value.mode, value.size, *(_core.digest(part.tobytes()) for part in strips_of(value))
    kind = type(value)
    if kind is tuple:
        return kind, *map(_digest, value)
    if isinstance(value, torch.Tensor):
        tensor = torch.atleast_2d(value.detach().cpu().as_subclass(torch.Tensor))
        parts = (part.double().numpy().tobytes() for part in tensor.split(_ROWS_AT_ONCE, -2))
        return kind, value.dtype, value.shape, *map(_core.digest, parts)
    if isinstance(value, np.ndarray | np.generic):
        return kind, value.dtype, value.shape, _core.digest(value.tobytes())
    # Comparing any other target would call the user's __eq__.
    return kind, value if kind is int else None
