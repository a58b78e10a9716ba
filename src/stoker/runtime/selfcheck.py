"""The self-check: a few samples go through both stoker's steps and the real ones.

It guards against a torchvision or Pillow that has changed, and never runs the user's code. The
loader, stand-ins and `PerSample` all compare an `Outcome` of theirs with `real_outcomes`.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import closing
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import PIL
import torch
import torchvision
from PIL import Image

from stoker import _core
from stoker.backends.buffers import BufferPool
from stoker.backends.native.handoff import strips_of
from stoker.backends.native.pending import PendingPieces, PendingRows
from stoker.backends.native.threads import Threads
from stoker.frontend.pipeline import LeafDataset, PatchedError, Pipeline
from stoker.io.sources.pixels import FilePixels
from stoker.order.chunks import Chunk
from stoker.plan import SOURCE_DIFFERS, plan_leaf
from stoker.rng.private import RedirectTorchDraws, redirect_python_draws
from stoker.rng.seeds import python_generator
from stoker.runtime.groups import Group
from stoker.system.thread_pool import ThreadPool

# Their first draws fall on both sides of a fair coin.
SEEDS = np.array([0, 1, 3, 7, 10, 14, 15, 23], np.uint32)
_FILES_CHECKED = 4
_ROWS_AT_ONCE = 256


def check(pipeline: Pipeline, verdicts: dict[Hashable, int], threads: int) -> list[str]:
    """Adds to `verdicts` those that are missing, and returns what the user should be told."""
    complaints = []
    for leaf in pipeline.leaves:
        obstacles = [leaf.obstacle] if leaf.obstacle else [s.obstacle for s in leaf.steps]
        complaints += [
            f"{obstacle}, so it runs in Python."
            for obstacle in obstacles
            if isinstance(obstacle, PatchedError)
        ]
        if leaf.source is not None and leaf.source.replaced:
            verdicts[leaf.signature] = SOURCE_DIFFERS
            continue
        if leaf.source is None or not len(leaf.source.pixels):
            continue
        if leaf.signature not in verdicts:
            verdicts[leaf.signature] = _verdict(leaf, threads)
        if (exact := verdicts[leaf.signature]) < leaf.off_python:
            complaints.append(_complaint(leaf, exact))
    return complaints


def _verdict(leaf: LeafDataset, threads: int) -> int:
    # The real steps start OpenMP threads, which belong to the thread that runs them. Had the
    # caller any, torch would hang in a process forked from it.
    with closing(ThreadPool(1)) as aside, closing(Threads(min(threads, _FILES_CHECKED))) as own:
        try:
            return aside.submit(_exact_steps, leaf, own).result()
        except CancelledError:
            return _exact_steps(leaf, own)  # No thread can start in an exit handler.


def _complaint(leaf: LeafDataset, exact: int) -> str:
    name = type(leaf.dataset).__name__ if exact == SOURCE_DIFFERS else leaf.steps[exact].name
    return (
        f"stoker's native {name} does not give what the real one gives with torchvision "
        f"{torchvision.__version__} and Pillow {PIL.__version__}, so it and the steps after it run "
        "in Python. Batches stay exact but come more slowly; a newer stoker may restore the speed."
    )


def _exact_steps(leaf: LeafDataset, threads: Threads) -> int:
    total = leaf.off_python
    if _agrees(leaf, total, threads):
        return total
    return next((n - 1 for n in range(total + 1) if not _agrees(leaf, n, threads)), total)


def _agrees(leaf: LeafDataset, steps: int, threads: Threads) -> bool:
    source = leaf.source
    assert source is not None
    seeds = SEEDS[:_FILES_CHECKED] if isinstance(source.pixels, FilePixels) else SEEDS
    rows = np.arange(len(seeds))
    indices = rows * len(source.pixels) // len(seeds)
    chunk = Chunk(indices, seeds, [0, len(seeds)])
    leaf_plan = plan_leaf(leaf, steps)
    assert leaf_plan is not None
    group = Group(chunk, [(0, rows, indices)], [leaf_plan], threads)
    job, targets = group.render(is_stacked=False), group.targets_by_row(range(len(rows)))

    def outcomes(piece: PendingRows) -> Iterator[tuple[int, Outcome]]:
        left_out, streams = piece.wait(), group.streams
        for row in piece.rows:
            if row not in left_out and (image := piece.image(row)) is not None:
                sample = leaf_plan.tree.sample(image, targets[row], calls_functions=False)
                yield row, Outcome.of(sample, streams.torch_generator(row), streams.python(row))

    ours = dict(chain.from_iterable(map(outcomes, PendingPieces(job, 0, BufferPool().allocate))))
    real_steps = partial(run_steps, [step.transform for step in leaf.steps[:steps]])
    return ours == real_outcomes(lambda row: source.reference(int(indices[row]), real_steps), ours)


class Outcome(NamedTuple):
    """A sample's digest, so that two photos are never in memory together, and the next draws."""

    digest: tuple[Any, ...]
    torch_words: tuple[int, ...]
    python_state: object

    @classmethod
    def of(cls, sample: Any, generator: torch.Generator, python: Any) -> "Outcome":
        """The generators are as the sample has left them. It moves the first."""
        words = torch.empty(2, dtype=torch.int32, device="cpu").random_(generator=generator)
        return cls(_digest(sample), tuple(words.tolist()), python.getstate())


def real_outcomes(run: Callable[[int], Any], rows: Iterable[int]) -> dict[int, Outcome] | None:
    """Returns the outcome of each `run(row)` under `SEEDS[row]`, or None if one fails."""
    outcomes = {}
    for row in rows:
        # The global generators are avoided, because other threads may be drawing from them.
        generator = torch.Generator().manual_seed(seed := int(SEEDS[row]))
        python = python_generator(seed)
        with RedirectTorchDraws(generator), redirect_python_draws(python):
            try:
                sample = run(row)
            except Exception:
                return None
        outcomes[row] = Outcome.of(sample, generator, python)
        del sample
    return outcomes


def run_steps(steps: Iterable[Callable[[Any], Any]], image: Any) -> Any:
    for step in steps:
        image = step(image)
    return image


def _digest(value: Any) -> tuple[Any, ...]:
    """Digests the type and the contents, which are read a part at a time."""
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
