"""Running a part of the native pipeline on one thread, and taking its processor time."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial

from stoker.backends.buffers import BufferPool
from stoker.backends.native.job import Group
from stoker.backends.native.pieces import Pieces
from stoker.backends.native.threads import Threads
from stoker.cache.file import PIXELS, CacheFile, create_in_memory, slots_for
from stoker.cache.format import CacheLabel
from stoker.cache.keys import Prefix, key_of
from stoker.cache.stores import PixelCache, Stores
from stoker.frontend.nesting import locate
from stoker.ir.primitives import Crop
from stoker.ir.program import ProgramBuilder
from stoker.ops.base import Op
from stoker.order.chunks import Chunk
from stoker.plan import LeafPlan, Plan
from stoker.runtime.counters import Counters
from stoker.tools.profile.samples import rebatch
from stoker.tools.profile.timing import processor_times

LeafPlans = Sequence[LeafPlan | None]

_FILES_IN_A_FLIGHT, _ARRAYS_IN_A_FLIGHT = 16, 256
# Pages are only taken as they are written.
_SCRATCH_BYTES = 1 << 30


@dataclass(frozen=True)
class OnePixel(Op):
    """After it, nearly nothing is left to compute but finding the sample."""

    geometric = True

    def emit(self, program: ProgramBuilder, parameters: None) -> None:
        program.add(Crop(0, 0, 1, 1))


def read_only(stores: Stores) -> Stores:
    """The same files, so that measuring neither fills them nor is flattered by what it stored."""

    def twin(file: CacheFile) -> CacheFile:
        return replace(file, is_writable=False)

    pixel_caches = tuple(
        replace(pixel_cache, file=twin(pixel_cache.file)) for pixel_cache in stores.pixel_caches
    )
    downloads = tuple(replace(kept, file=twin(kept.file)) for kept in stores.downloads)
    seeks = twin(stores.seeks) if stores.seeks else None
    return replace(stores, pixel_caches=pixel_caches, downloads=downloads, seeks=seeks)


@dataclass
class NativeRunner:
    plan: Plan
    chunk: Chunk
    timeout: float
    buffers: BufferPool = field(default_factory=BufferPool)

    def times(self, pipelines: Sequence[LeafPlans], stores: Stores) -> list[float]:
        """For each image."""
        runs = [partial(self.run, routes, stores) for routes in pipelines]
        return [seconds / len(self.chunk) for seconds in processor_times(runs)]

    def run(self, routes: LeafPlans, stores: Stores) -> Counters:
        tally, opened = Counters(), stores.open([r.prefix if r else None for r in routes])
        has_files = any(route and route.prefix.reader for route in routes)
        chunk = rebatch(self.chunk, _FILES_IN_A_FLIGHT if has_files else _ARRAYS_IN_A_FLIGHT)
        located = locate(self.plan.program.root, chunk.indices)
        with closing(Threads(1, self.timeout)) as threads:
            group = Group(chunk, located, routes, threads, opened, is_for_making=True)
            group.draft(not group.runs_on_threads, self.plan.options.channels_last)
            for batch in range(len(group.shapes)):
                for flight in Pieces(group, batch, self.buffers.allocate, threads):
                    flight.land(tally)
        return tally

    def stored(self, routes: LeafPlans, prefix: Prefix, channels: int, real: Stores) -> Stores:
        """A cache of the bench's own in the place of the loader's, filled with its samples."""
        label = CacheLabel(key_of("profile"), PIXELS, "profile")
        file = create_in_memory(label, slots_for(4 * len(self.chunk)), _SCRATCH_BYTES)
        branches = tuple(number for number, route in enumerate(routes) if route)
        stores = replace(real, pixel_caches=(PixelCache(branches, prefix, channels, file),))
        self.run(routes, stores)
        return stores
