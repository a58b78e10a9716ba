"""Running a part of the native pipeline on one thread, and taking its processor time."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial

from stoker.backends.buffers import BufferPool
from stoker.backends.native.pending import PendingPieces
from stoker.backends.native.threads import Threads
from stoker.cache.file import PIXELS, CacheFile, create_in_memory, slots_for
from stoker.cache.format import CacheLabel
from stoker.cache.keys import key_of
from stoker.cache.stores import PixelCache, Stores
from stoker.frontend.nesting import locate
from stoker.order.chunks import Chunk
from stoker.plan import LeafPlan, Plan, Prefix
from stoker.runtime.counters import Counters
from stoker.runtime.groups import Group
from stoker.tools.profile.samples import rebatch
from stoker.tools.profile.timing import processor_times

LeafPlans = Sequence[LeafPlan | None]

_FILES_IN_A_BATCH, _ARRAYS_IN_A_BATCH = 16, 256
# Pages are only taken as they are written.
_SCRATCH_BYTES = 1 << 30


def read_only(stores: Stores) -> Stores:
    """The same files, so that measuring neither fills them nor is flattered by what it stored."""

    def twin(file: CacheFile) -> CacheFile:
        return replace(file, is_writable=False)

    pixel_caches = tuple(
        replace(pixel_cache, file=twin(pixel_cache.file)) for pixel_cache in stores.pixel_caches
    )
    downloads = tuple(replace(kept, file=twin(kept.file)) for kept in stores.downloads)
    seeks, own = stores.seeks and twin(stores.seeks), stores.recorded
    recorded = replace(
        own, pixels=own.pixels and twin(own.pixels), seeks=own.seeks and twin(own.seeks)
    )
    return replace(
        stores, pixel_caches=pixel_caches, downloads=downloads, seeks=seeks, recorded=recorded
    )


def create_scratch_cache(records: int) -> CacheFile:
    label = CacheLabel(key_of("profile"), PIXELS, "profile")
    return create_in_memory(label, slots_for(4 * records), _SCRATCH_BYTES)


@dataclass
class NativeRunner:
    plan: Plan
    chunk: Chunk
    timeout: float
    buffers: BufferPool = field(default_factory=BufferPool)

    def time_each(self, pipelines: Sequence[LeafPlans], stores: Stores) -> list[float]:
        """Returns the processor time that each pipeline takes for one image."""
        runs = [partial(self.run, leaf_plans, stores) for leaf_plans in pipelines]
        return [seconds / len(self.chunk) for seconds in processor_times(runs)]

    def run(self, leaf_plans: LeafPlans, stores: Stores) -> Counters:
        counters, opened = Counters(), stores.open(leaf_plans)
        leaves = [leaf for leaf in leaf_plans if leaf]
        has_files = any(leaf.prefix.reader for leaf in leaves)
        chunk = rebatch(self.chunk, _FILES_IN_A_BATCH if has_files else _ARRAYS_IN_A_BATCH)
        located = locate(self.plan.pipeline.root, chunk.indices)
        is_stacked = not any(leaf.thread_steps for leaf in leaves)
        with closing(Threads(1, self.timeout)) as threads:
            group = Group(chunk, located, leaf_plans, threads, opened)
            job = group.render(is_stacked, self.plan.options.channels_last)
            for batch in range(len(job.common_sizes)):
                for piece in PendingPieces(job, batch, self.buffers.allocate):
                    counters.count_rendered(piece, piece.rows)
        return counters

    def fill_cache(
        self, leaf_plans: LeafPlans, prefix: Prefix, channels: int, real: Stores
    ) -> Stores:
        """Returns `real` with a scratch cache of the chunk's samples in place of the loader's."""
        file = create_scratch_cache(len(self.chunk))
        leaves = tuple(number for number, leaf_plan in enumerate(leaf_plans) if leaf_plan)
        stores = replace(real, pixel_caches=(PixelCache(leaves, prefix, channels, file),))
        self.run(leaf_plans, stores)
        return stores
