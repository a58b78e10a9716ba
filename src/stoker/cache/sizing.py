"""Estimates what caching a dataset takes, from the headers of a few hundred of its files."""

import contextlib
import os
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from stoker._core import Status
from stoker.backends.native.job import Group
from stoker.backends.native.threads import Threads
from stoker.cache.keys import Prefix
from stoker.cache.stores import OpenStores
from stoker.frontend.nesting import Located, locate
from stoker.io.sources.pixels import FilePixels, Pixels
from stoker.io.urls import common_start, is_url, strip_secrets
from stoker.ir.columns import expand
from stoker.ir.primitives import Size
from stoker.ir.program import ProgramBuilder
from stoker.ops.base import write_ops
from stoker.order.chunks import Chunk
from stoker.plan import LeafPlan, Plan, plan_leaf
from stoker.rng.draws import BatchDraws, Ints

_MEASURED = 256
# A remote file is fetched whole.
_MEASURED_REMOTELY = 64
_RECORD_OVERHEAD = 160
# A later point spares more work, so it is worth a little more room.
_LARGER_BUT_LATER = 1.25
_GOLDEN_RATIO = (5**0.5 - 1) / 2


@dataclass(frozen=True)
class SizeEstimate:
    """Of the branches that begin alike."""

    branches: tuple[int, ...]
    # Up to its most compact point, and the names of the steps until there.
    prefix: Prefix
    steps: tuple[str, ...]
    channels: int
    # The files' common folder, or names for the arrays.
    source: str
    # The samples that the loader can reach, and all that the sources have.
    count: int
    total: int
    # The estimate, and a size that the truth is very unlikely to exceed.
    size: int
    safe_size: int
    # The estimated size of the files that the core decodes.
    jpeg_bytes: int
    # The mean of all the files.
    file_size: int


def estimate_sizes(plan: Plan, threads: Threads, stores: OpenStores) -> list[SizeEstimate]:
    routes = {branch: r for branch, r in enumerate(plan.routes) if r and r.may_cache}
    reached = {branch: np.zeros(len(route.pixels), bool) for branch, route in routes.items()}
    for branch, _, indices in locate(plan.program.root, np.arange(plan.program.root.length)):
        if branch in reached:
            reached[branch][indices] = True
    alike: dict[Prefix, dict[int, Ints]] = {}
    for branch, route in routes.items():
        if reached[branch].any():
            alike.setdefault(route.prefix, {})[branch] = np.flatnonzero(reached[branch])
    needs = (_need(plan, members, threads, stores) for members in alike.values())
    return [need for need in needs if need and need.prefix.saves_work]


def _need(
    plan: Plan, members: dict[int, Ints], threads: Threads, stores: OpenStores
) -> SizeEstimate | None:
    routes = {branch: route for branch in members if (route := plan.routes[branch])}
    located, file_sizes = _sample(routes, members)
    measured = len(file_sizes)
    chunk = Chunk(np.arange(measured), np.zeros(measured, np.uint32), [0, measured])
    bare = [plan_leaf(branch, 0) for branch in plan.program.branches]
    group = Group(chunk, located, bare, threads, stores)
    group.draft(stacked=False)
    file_sizes += [len(group.fetching.contents(row) or b"") for row in range(measured)]
    is_jpeg = group.statuses() == Status.READY
    rows = np.flatnonzero(group.statuses() != Status.LEFT_OUT)
    if not len(rows):
        return None

    route = next(iter(routes.values()))
    program = ProgramBuilder.start(
        len(rows), Size(group.facts.heights[rows], group.facts.widths[rows])
    )
    sizes, draws = [], BatchDraws(group.words, rows)
    for before, stop in zip((route.stops[0], *route.stops), route.stops, strict=False):
        write_ops(stop.ops[len(before.ops) :], program, draws)
        sizes.append(expand(program.size.height * program.size.width * stop.channels, len(rows)))
    least = min(size.mean() for size in sizes)
    last = max(n for n, size in enumerate(sizes) if size.mean() <= _LARGER_BUT_LATER * least)
    stop, chosen = route.stops[last], sizes[last] + _RECORD_OVERHEAD

    count = sum(map(len, members.values()))
    error = chosen.std() * (max(1 - len(rows) / count, 0) / len(rows)) ** 0.5
    return SizeEstimate(
        tuple(members),
        replace(route.prefix, ops=stop.ops),
        stop.steps,
        stop.channels,
        _source([route.pixels for route in routes.values()]),
        count,
        sum(len(route.pixels) for route in routes.values()),
        int(count * chosen.mean()),
        int(count * (chosen.mean() + 4 * error)),
        int(count * (file_sizes * is_jpeg).mean()),
        int(file_sizes.mean()),
    )


def _sample(routes: dict[int, LeafPlan], members: dict[int, Ints]) -> tuple[list[Located], Ints]:
    """Rows spread over the members, and each one's size if it is a local file."""
    starts = np.cumsum([0, *map(len, members.values())])
    is_remote = any(route.pixels.is_remote for route in routes.values())
    positions = _spread(int(starts[-1]), _MEASURED_REMOTELY if is_remote else _MEASURED)
    file_sizes = np.zeros(len(positions), np.int64)
    located = []
    for (branch, reached), start in zip(members.items(), starts, strict=False):
        rows = np.flatnonzero((positions >= start) & (positions < start + len(reached)))
        indices, pixels = reached[positions[rows] - start], routes[branch].pixels
        if isinstance(pixels, FilePixels) and not pixels.is_remote:
            file_sizes[rows] = [_file_size(pixels, index) for index in indices.tolist()]
            # Pillow would wait for ever on a pipe, whose size is zero.
            indices, rows = indices[file_sizes[rows] > 0], rows[file_sizes[rows] > 0]
        located.append((branch, rows, indices))
    return located, file_sizes


def _spread(count: int, most: int = _MEASURED) -> Ints:
    """Evenly, but in no rhythm that a dataset could share."""
    if count <= most:
        return np.arange(count)
    return np.unique((np.arange(most) * _GOLDEN_RATIO % 1 * count).astype(np.int64))


def _file_size(pixels: FilePixels, index: int) -> int:
    # The dataset reports a missing file or a malformed entry when it gets there.
    with contextlib.suppress(Exception):
        return pixels.size(index)
    return 0


def _source(all_pixels: list[Pixels]) -> str:
    if folders := [f for p in all_pixels if isinstance(p, FilePixels) for f in _folders(p)]:
        return common_start([f if is_url(f) else os.path.abspath(f) for f in set(folders)])
    return ", ".join(_name(p.images) for p in all_pixels if not isinstance(p, FilePixels))


def _name(images: NDArray[np.uint8]) -> str:
    """The checksum keeps arrays of one shape from taking turns in one file."""
    shape = "x".join(map(str, images.shape))
    return f"array {shape} #{zlib.crc32(images[len(images) // 2].tobytes()):08x}"


def _folders(pixels: FilePixels) -> Iterator[str]:
    for index in [*_spread(len(pixels)).tolist(), len(pixels) - 1]:
        with contextlib.suppress(Exception):
            yield os.path.dirname(strip_secrets(pixels.location(index)))
