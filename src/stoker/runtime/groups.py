"""A group: the samples of a few batches, for which one program is drawn and given to the core.

The loader, its self-check, the cache, `stats` and the tools all make native samples through it.
"""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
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
from stoker.ir.program import Program, ProgramBuilder
from stoker.ir.spec import ImageSpec, ImageType, MaskSpec
from stoker.ops.base import Op, write_ops
from stoker.ops.crop import start_upright
from stoker.order.chunks import Chunk
from stoker.plan import LeafPlan, Plan, with_masks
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
    is_paired: bool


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
            id_bytes = leaf.spec.id_bytes if isinstance(leaf.spec, MaskSpec) else 0
            parts.append(SourcePart(number, leaf.pixels, rows, indices, wants_metadata, id_bytes))
        self.targets = merge_columns(len(chunk), targets)
        self.source = IndexedSource(len(chunk), parts, threads, stores, holds_files)
        # The masks are a group of their own. It has the same seeds, and so makes the same draws.
        self._masks: Group | None = None
        if any(_has_masks(leaves[number]) for number, _, _ in located):
            shifted = [(len(leaves) + number, rows, indices) for number, rows, indices in located]
            self._masks = Group(chunk, shifted, with_masks(leaves), threads, stores, False)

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
        program, masks = start_upright(self.source.headers), None
        if self._masks is not None:
            own = start_upright(self._masks.source.headers)
            # The dataset reports a mask that lacks its image's size.
            own.refuse(np.not_equal(own.size, program.size).any(axis=0))
            masks = self._masks._render(own, is_stacked, False, None)
        return self._render(program, is_stacked, channels_last, masks)

    def _render(
        self, program: ProgramBuilder, is_stacked: bool, channels_last: bool, masks: Job | None
    ) -> Job:
        recipes = self._find_recipes()
        outputs = [
            SampleOutput(mask, own.spec, self._finisher(own), own.has_more_steps, own.is_paired)
            for own, mask in recipes.items()
        ]
        batches = BatchOutputs(outputs, self.chunk.bounds, is_stacked, channels_last, masks)
        return render(self.source, self._write_ops(program, recipes), batches)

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
            recipe = _Recipe(
                leaf.ops, leaf.spec, cache, leaf.thread_steps, has_more_steps, _has_masks(leaf)
            )
            masks[recipe][part.rows] = is_usable[part.rows]
        return {recipe: mask for recipe, mask in masks.items() if mask.any()}

    def _write_ops(self, whole: ProgramBuilder, recipes: dict[_Recipe, Mask]) -> Program:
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


def _has_masks(leaf: LeafPlan | None) -> bool:
    return leaf is not None and leaf.masks is not None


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
    leaves = [leaf and replace(leaf, masks=None) for leaf in with_masks(plan.leaves)]
    with closing(Threads(plan.options.threads, timeout)) as threads:
        return Group(chunk, located, leaves, threads, stores, holds_files=False).source.headers
