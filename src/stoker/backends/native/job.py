"""A chunk of samples on its way into the core: bound to sources, measured, drawn and placed."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stoker import _core
from stoker._core import Status
from stoker.backends.buffers import ALIGNMENT
from stoker.backends.native.encode import ReferenceCall, encode, needs_torchvision
from stoker.backends.native.fetching import RemoteFetcher
from stoker.backends.native.handoff import is_written_interleaved
from stoker.backends.native.sources import survey
from stoker.backends.native.threads import Threads
from stoker.cache.stores import OpenPixelCache, OpenStores
from stoker.frontend.nesting import Located
from stoker.io.sources.pixels import FilePixels, RemotePixels, TarPixels
from stoker.io.sources.readers import CoreFile, File, Reader
from stoker.io.sources.targets import BatchTargets, merge_targets
from stoker.ir.columns import any_of, expand
from stoker.ir.primitives import Layout, Size, Store
from stoker.ir.program import Program, ProgramBuilder
from stoker.ir.shapes import MemoryState
from stoker.ir.spec import ImageSpec, ImageType
from stoker.ops.base import Op, write_ops
from stoker.ops.crop import turn_upright
from stoker.order.chunks import Chunk
from stoker.plan import LeafPlan
from stoker.rng.draws import BatchDraws, Ints, Mask
from stoker.rng.streams import RngStreams

_NO_STORES = OpenStores()

_Recipe = tuple[tuple[Op, ...], ImageSpec, OpenPixelCache | None]


class Facts(NamedTuple):
    heights: Ints
    widths: Ints
    memory: MemoryState
    calls: dict[int, list[ReferenceCall]]

    def shape(self, row: int, channels: int) -> tuple[int, int, int]:
        return channels, self.heights.item(row), self.widths.item(row)


class Group:
    """Rows that it cannot make, for whatever reason, keep the status LEFT_OUT.

    Those are made by `dataset[index]` when their batch is due, which raises the genuine error or
    gives the genuine result.
    """

    def __init__(
        self,
        chunk: Chunk,
        located: list[Located],
        routes: Sequence[LeafPlan | None],
        threads: Threads,
        stores: OpenStores = _NO_STORES,
        *,
        is_for_making: bool = False,
    ) -> None:
        """`is_for_making` says that its samples will be made soon, and not just measured."""
        self.chunk = chunk
        self.job = _core.Job(len(chunk))
        self.words = RngStreams(chunk.seeds)
        self._routes = routes
        self._threads = threads
        self._branches = np.full(len(chunk), -1)
        self._indices = np.zeros(len(chunk), np.int64)
        self._pixel_caches = stores.pixel_caches
        self._parts: list[tuple[LeafPlan, Ints, OpenPixelCache | None]] = []
        self.fetching = RemoteFetcher(self.job, threads, stores)
        columns = [self._bind(*part) for part in located]
        self.targets = merge_targets(
            len(chunk), [column for column in columns if column is not None]
        )
        self.has_files = any(isinstance(route.pixels, FilePixels) for route, *_ in self._parts)
        self.runs_on_threads = any(route.on_threads for route, *_ in self._parts)
        # Whether any samples leave the core's buffer, for other steps or as Pillow's pictures, and
        # whether the core resizes or crops all of them first.
        self.hands_over = any(
            r.on_threads or r.tail or r.form.kind is ImageType.PIL for r, *_ in self._parts
        )
        self.sets_sizes = all(not all(op.keeps_size for op in r.ops) for r, *_ in self._parts)
        # By row, the EXIF orientation that its program undoes.
        self.turned: dict[int, int] = {}
        if stores.seeks:
            self.job.use_seek_store(*stores.seeks)
        self._is_remote = any(route.pixels.is_remote for route, *_ in self._parts)
        self._holds_files = is_for_making and self.has_files
        if self._holds_files:
            self._hold_files()
        probes_now = (self.has_files or self._pixel_caches) and not self._is_remote
        self._probe = threads.pool.probe(self.job) if probes_now else None

    def route(self, row: int) -> LeafPlan:
        route = self._routes[int(self._branches[row])]
        assert route is not None
        return route

    def file(self, row: int) -> tuple[Reader, File] | None:
        pixels = self.route(row).pixels
        if not isinstance(pixels, FilePixels):
            return None
        path = pixels.path(int(self._indices[row]))
        if pixels.is_remote or not self._holds_files:
            return pixels.reader, self.fetching.file(row, path)
        return pixels.reader, CoreFile(self.job, row, path)

    def is_stored(self, row: int) -> bool:
        return int(self._branches[row]) in self._pixel_caches

    def stores_metadata(self, row: int) -> bool:
        pixel_cache = self._pixel_caches.get(int(self._branches[row]))
        return pixel_cache is not None and pixel_cache.keeps_metadata

    def statuses(self) -> NDArray[np.uint8]:
        """Without the rows that calls to torchvision add."""
        return self.job.statuses[: len(self.chunk)]

    def draft(self, stacked: bool, channels_last: bool = False) -> None:
        """Writes each sample's program, and gives it a place in the output."""
        self.is_stacked = stacked
        unfetched = self.fetching.finish()
        if probe := self._threads.pool.probe(self.job) if self._is_remote else self._probe:
            self._threads.wait(probe)
            if self._holds_files:
                self._threads.holding.learn(len(self.chunk), *self.job.demand())
            self.statuses()[unfetched] = Status.LEFT_OUT
            self.turned = survey(self.job, self.file, self._threads)
        recipes = self._rows_by_recipe()
        program = self._build_program(recipes)
        self.source_areas: Ints = program.source.height * program.source.width
        is_observed = not stacked or any(
            any_of(needs_torchvision(instruction)) for instruction in program.instructions
        )
        memory = MemoryState(program.count, program.source)
        calls = encode(program, self.job, memory if is_observed else None)
        heights, widths = (expand(side, program.count) for side in program.result)
        refused, sizes = program.refused() | memory.unknown(), np.zeros(program.count, np.int64)
        for (_, form, _), mask in recipes.items():
            sizes += mask * heights * widths * (form.channels * form.dtype.itemsize)
        if self._holds_files and self.hands_over:
            self._refuse_oversized(sizes, refused)
        self.statuses()[refused] = Status.LEFT_OUT
        sizes[refused] = 0
        self._lay_out(sizes, stacked)
        if stacked:
            # Stacking hides each sample's own layout.
            layout = Layout.INTERLEAVED if channels_last else Layout.PLANAR
            memory = MemoryState(program.count, program.result, int(layout))
        self.facts = Facts(heights, widths, memory, calls)
        for (_, form, _), mask in recipes.items():
            interleaved = is_written_interleaved(memory.layout, form)
            for choice in (False, True):
                if len(rows := np.flatnonzero(mask & (interleaved == choice))):
                    self.job.place(rows, form.output(choice), self.begins[rows], self.ends[rows])
        self.shapes = self._shapes()

    def _bind(self, branch: int, rows: Ints, indices: Ints) -> tuple[Ints, BatchTargets] | None:
        route = self._routes[branch]
        if route is None or route.branch.source is None:
            return None
        source, pixels, pixel_cache = (
            route.branch.source,
            route.pixels,
            self._pixel_caches.get(branch),
        )
        try:
            targets = indices if source.targets is None else source.targets.take(indices)
            if isinstance(pixels, RemotePixels | TarPixels) and pixels.is_remote:
                self.fetching.begin(branch, pixels, rows, indices)
            else:
                pixels.bind(self.job, rows, indices)
        except Exception:
            # A malformed entry, which the dataset will report when it gets there.
            return None
        self._branches[rows], self._indices[rows] = branch, indices
        if pixel_cache and not pixels.is_remote:
            places = indices if isinstance(pixels, FilePixels) else pixels.places(indices)
            self.job.use_pixel_store(rows, pixel_cache.store, branch << 48 | places)
        self._parts.append((route, rows, pixel_cache))
        return rows, targets

    def _hold_files(self) -> None:
        self.job.hold_files(self._threads.holding.room)
        for route, rows, _ in self._parts:
            if route.form.kind is ImageType.PIL and isinstance(route.pixels, FilePixels):
                self.job.want_headers(rows)

    def _refuse_oversized(self, sizes: Ints, refused: Mask) -> None:
        """To hand over such a picture takes more copies of it than the dataset makes."""
        for route, rows, _ in self._parts:
            if route.on_threads or route.tail:
                refused[rows[sizes[rows] > self._threads.budget.total]] = True

    def _rows_by_recipe(self) -> dict[_Recipe, Mask]:
        masks: dict[_Recipe, Mask] = defaultdict(lambda: np.zeros(len(self.chunk), bool))
        usable = self.statuses() != Status.LEFT_OUT
        for route, rows, pixel_cache in self._parts:
            masks[route.ops, route.form, pixel_cache][rows] = usable[rows]
        return {recipe: mask for recipe, mask in masks.items() if mask.any()}

    def _build_program(self, recipes: dict[_Recipe, Mask]) -> Program:
        whole = ProgramBuilder.start(len(self.chunk), Size(*self.job.sizes.T.astype(np.int64)))
        if self.turned:
            orientations = np.ones(len(whole), np.int64)
            orientations[list(self.turned)] = list(self.turned.values())
            turn_upright(whole, orientations)
        for (ops, _, pixel_cache), mask in recipes.items():
            program, draws = whole.only(mask), BatchDraws(self.words, np.flatnonzero(mask))
            if pixel_cache is not None:
                upright = program.size
                write_ops(ops[: pixel_cache.position], program, draws)
                program.add(Store(*upright, pixel_cache.channels))
            write_ops(ops[pixel_cache.position :] if pixel_cache else ops, program, draws)
        return whole.build()

    def _lay_out(self, sizes: Ints, stacked: bool) -> None:
        """Gives each sample a range of bytes, as if the whole group had one buffer."""
        bounds = np.array(self.chunk.bounds)
        room = sizes.copy() if stacked else _aligned(sizes)
        if stacked:
            totals = np.diff(np.concatenate([[0], np.cumsum(sizes)])[bounds])
            room[bounds[1:][totals > 0] - 1] += (_aligned(totals) - totals)[totals > 0]
        starts = np.concatenate([[0], np.cumsum(room)])
        self.begins: Ints = starts[:-1]
        self.ends: Ints = self.begins + sizes
        # Where each batch begins, and the last one ends.
        self.offsets: list[int] = starts[bounds].tolist()

    def _shapes(self) -> list[tuple[int, int] | None]:
        """For each batch, the height and width that all its samples have, if they do."""
        bounds = np.array(self.chunk.bounds)
        if not np.diff(bounds).all():
            return [None] * (len(bounds) - 1)
        made = self.statuses() != Status.LEFT_OUT
        codes = (self.facts.heights << 32 | self.facts.widths) * made
        lowest, highest = (pick.reduceat(codes, bounds[:-1]) for pick in (np.minimum, np.maximum))
        return [divmod(c, 1 << 32) if c else None for c in (lowest * (lowest == highest)).tolist()]


def _aligned(sizes: Ints) -> Ints:
    return -(-sizes // ALIGNMENT) * ALIGNMENT
