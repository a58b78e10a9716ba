"""Finds how many of each leaf dataset's steps the core makes exactly as the real ones do."""

from collections.abc import Hashable, Iterator
from concurrent.futures import CancelledError
from contextlib import closing
from itertools import chain

import numpy as np
import PIL
import torchvision

from stoker.backends.buffers import BufferPool
from stoker.backends.native.pending import PendingPieces, PendingRows
from stoker.backends.native.threads import Threads
from stoker.frontend.pipeline import LeafDataset, PatchedError, Pipeline
from stoker.io.sources.pixels import FilePixels
from stoker.order.chunks import Chunk
from stoker.plan import SOURCE_DIFFERS, plan_leaf
from stoker.runtime.groups import Group
from stoker.runtime.selfcheck.compare import SEEDS, Outcome, run_real_steps
from stoker.system.thread_pool import ThreadPool

_FILES_CHECKED = 4


def check_leaves(pipeline: Pipeline, verdicts: dict[Hashable, int], threads: int) -> list[str]:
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
            verdicts[leaf.signature] = _check_aside(leaf, threads)
        if (exact := verdicts[leaf.signature]) < leaf.off_python:
            complaints.append(_describe_failure(leaf, exact))
    return complaints


def _check_aside(leaf: LeafDataset, threads: int) -> int:
    # The real steps start OpenMP threads, which belong to the thread that runs them. Had the
    # caller any, torch would hang in a process forked from it.
    with closing(ThreadPool(1)) as aside, closing(Threads(min(threads, _FILES_CHECKED))) as own:
        try:
            return aside.submit(_count_exact_steps, leaf, own).result()
        except CancelledError:
            return _count_exact_steps(leaf, own)  # No thread can start in an exit handler.


def _describe_failure(leaf: LeafDataset, exact: int) -> str:
    name = type(leaf.dataset).__name__ if exact == SOURCE_DIFFERS else leaf.steps[exact].name
    return (
        f"stoker's native {name} does not give what the real one gives with torchvision "
        f"{torchvision.__version__} and Pillow {PIL.__version__}, so it and the steps after it run "
        "in Python. Batches stay exact but come more slowly; a newer stoker may restore the speed."
    )


def _count_exact_steps(leaf: LeafDataset, threads: Threads) -> int:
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
            if row not in left_out and (images := piece.images(row)) is not None:
                sample = leaf_plan.tree.sample(images, targets[row], calls_functions=False)
                yield row, Outcome.of(sample, streams.torch_generator(row), streams.python(row))

    ours = dict(chain.from_iterable(map(outcomes, PendingPieces(job, 0, BufferPool().allocate))))
    real = [step.transform for step in leaf.steps[:steps]]
    return ours == run_real_steps(real, lambda row, t: source.reference(int(indices[row]), t), ours)
