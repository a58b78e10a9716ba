"""A group: the samples of a few batches, for which one program is drawn and given to the core.

The loader, its self-check, the cache, `stats` and the tools all make native samples through it.
"""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from stoker.backends.native.job import BatchOutputs, Job, SampleOutput
from stoker.backends.native.sources import IndexedSource, SourcePart
from stoker.backends.native.threads import Threads
from stoker.backends.render import render
from stoker.cache.stores import OpenPixelCache, OpenStores
from stoker.frontend.nesting import Located
from stoker.frontend.pipeline import Step
from stoker.io.sources.headers import Headers
from stoker.io.sources.targets import as_list
from stoker.ir.fields import merge_columns
from stoker.ir.primitives import Store
from stoker.ir.program import Program
from stoker.ir.spec import ImageSpec, ImageType
from stoker.ops.base import Op, write_ops
from stoker.ops.crop import start_upright
from stoker.order.chunks import Chunk
from stoker.plan import LeafPlan, Plan
from stoker.rng.draws import BatchDraws, Mask
from stoker.rng.private import RedirectTorchDraws
from stoker.rng.streams import RngStreams

_NO_STORES = OpenStores()


class _Recipe(NamedTuple):
    """Leaf datasets that agree in all this share their instructions."""

    ops: tuple[Op, ...]
    spec: ImageSpec
    pixel_cache: OpenPixelCache | None
    thread_steps: tuple[Step, ...]
    has_more_steps: bool


class Group:
    """Making one looks the targets up and starts to read the headers. `render` waits for those."""

    def __init__(
        self,
        chunk: Chunk,
        located: list[Located],
        leaves: Sequence[LeafPlan | None],
        threads: Threads,
        stores: OpenStores = _NO_STORES,
        holds_files: bool = True,
    ) -> None:
        """A group that is only measured, or made much later, should not hold its files open."""
        self.chunk, self._leaves, self._pixel_caches = chunk, leaves, stores.pixel_caches
        self.streams = RngStreams(chunk.seeds)
        targets, parts = [], []
        for number, rows, indices in located:
            if (leaf := leaves[number]) is None:
                continue
            try:
                targets.append((rows, leaf.tree.take_targets(indices)))
            except Exception:
                # The dataset will report the malformed target when it gets there.
                continue
            wants_metadata = leaf.spec.kind is ImageType.PIL
            parts.append(SourcePart(number, leaf.pixels, rows, indices, wants_metadata))
        self.targets = merge_columns(len(chunk), targets)
        self.source = IndexedSource(len(chunk), parts, threads, stores, holds_files)

    @property
    def has_set_sizes(self) -> bool:
        """Whether the core resizes or crops every sample."""
        leaves = (self._leaf_plan(part.leaf) for part in self.source.parts)
        return not any(all(op.keeps_size for op in leaf.ops) for leaf in leaves)

    def leaf(self, row: int) -> LeafPlan:
        return self._leaf_plan(self.source.leaf(row))

    def targets_by_row(self, rows: range) -> list[list[Any]]:
        """For each row, a value for each place in its tree of fields. An image's is None."""
        columns = [
            [None] * len(rows) if column is None else as_list(column[rows.start : rows.stop])
            for column in self.targets
        ]
        return list(map(list, zip(*columns, strict=True))) if columns else [[] for _ in rows]

    def render(self, is_stacked: bool, channels_last: bool = False) -> Job:
        """Draws each sample's parameters and gives the program to the core. Call it only once."""
        recipes = self._find_recipes()
        outputs = [
            SampleOutput(mask, recipe.spec, self._finisher(recipe), recipe.has_more_steps)
            for recipe, mask in recipes.items()
        ]
        batches = BatchOutputs(outputs, self.chunk.bounds, is_stacked, channels_last)
        return render(self.source, self._build_program(recipes), batches)

    def _leaf_plan(self, number: int) -> LeafPlan:
        leaf = self._leaves[number]
        assert leaf is not None
        return leaf

    def _find_recipes(self) -> dict[_Recipe, Mask]:
        is_usable = self.source.headers.is_usable
        masks: dict[_Recipe, Mask] = defaultdict(partial(np.zeros_like, is_usable))
        for part in self.source.parts:
            leaf, cache = self._leaf_plan(part.leaf), self._pixel_caches.get(part.leaf)
            has_more_steps = bool(leaf.thread_steps or leaf.python_steps)
            recipe = _Recipe(leaf.ops, leaf.spec, cache, leaf.thread_steps, has_more_steps)
            masks[recipe][part.rows] = is_usable[part.rows]
        return {recipe: mask for recipe, mask in masks.items() if mask.any()}

    def _build_program(self, recipes: dict[_Recipe, Mask]) -> Program:
        whole = start_upright(self.source.headers)
        for (ops, _, cache, *_), mask in recipes.items():
            program, draws = whole.only(mask), BatchDraws(self.streams, np.flatnonzero(mask))
            if cache is not None:
                upright = program.size
                write_ops(ops[: cache.position], program, draws)
                program.add(Store(*upright, cache.channels))
            write_ops(ops[cache.position :] if cache else ops, program, draws)
        return whole.build()

    def _finisher(self, recipe: _Recipe) -> "partial[Any] | None":
        steps = recipe.thread_steps
        return partial(_run_on_thread, steps, self.streams) if steps else None


def _run_on_thread(steps: tuple[Step, ...], streams: RngStreams, row: int, image: Any) -> Any:
    """Runs torchvision's own transforms on any thread, with the sample's own generator."""
    generator = streams.torch_generator(row)
    with RedirectTorchDraws(generator):
        for step in steps:
            image = step.transform(image)
    streams.adopt(row, generator)
    return image


def read_headers(
    plan: Plan, timeout: float, located: list[Located], count: int, stores: OpenStores
) -> Headers:
    """Reads the headers of `count` samples, for the cache's estimates."""
    chunk = Chunk(np.arange(count), np.zeros(count, np.uint32), [0, count])
    with closing(Threads(plan.options.threads, timeout)) as threads:
        return Group(chunk, located, plan.leaves, threads, stores, holds_files=False).source.headers
