"""Estimates what caching a dataset takes, from the headers of a few hundred of its files."""

import contextlib
import os
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stoker.cache.stores import OpenStores
from stoker.frontend.nesting import Located, locate
from stoker.io.sources.headers import Headers
from stoker.io.sources.pixels import FilePixels, Pixels
from stoker.io.urls import common_start, is_url, strip_secrets
from stoker.ir.columns import expand
from stoker.ops.crop import start_upright
from stoker.plan import CachePoint, LeafPlan, Plan, Prefix, with_masks
from stoker.rng.draws import Ints

_MEASURED = 256
# A remote file is fetched whole.
_MEASURED_REMOTELY = 64
RECORD_OVERHEAD = 160
# A later point spares more work, so it is worth a little more room.
_LARGER_BUT_LATER = 1.25
_GOLDEN_RATIO = (5**0.5 - 1) / 2

# It takes some samples and their number, and reads their headers. The runtime supplies it.
HeaderReader = Callable[[list[Located], int, OpenStores], Headers]


class _Member(NamedTuple):
    """A leaf dataset, and those of its samples that the loader can reach."""

    number: int
    leaf: LeafPlan
    indices: Ints


@dataclass(frozen=True)
class SizeEstimate:
    """What it takes to cache some leaf datasets whose steps begin alike."""

    leaves: tuple[int, ...]
    # The prefix ends at the best point to cache at. `steps` names the steps up to there.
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
    native_bytes: int
    # The mean of all the files.
    file_size: int


def estimate_sizes(
    plan: Plan, read_headers: HeaderReader, stores: OpenStores
) -> list[SizeEstimate]:
    leaves = {n: leaf for n, leaf in enumerate(with_masks(plan.leaves)) if leaf and leaf.may_cache}
    reached = {number: np.zeros(len(leaf.pixels), bool) for number, leaf in leaves.items()}
    root = plan.pipeline.root
    for number, _, indices in locate(root, np.arange(root.length)):
        for own in reached.keys() & {number, len(plan.leaves) + number}:
            reached[own][indices] = True
    alike: dict[Prefix, list[_Member]] = {}
    for number, leaf in leaves.items():
        if reached[number].any():
            member = _Member(number, leaf, np.flatnonzero(reached[number]))
            alike.setdefault(leaf.prefix, []).append(member)
    estimates = (_estimate(members, read_headers, stores) for members in alike.values())
    return [estimate for estimate in estimates if estimate and estimate.prefix.saves_work]


def _estimate(
    members: list[_Member], read_headers: HeaderReader, stores: OpenStores
) -> SizeEstimate | None:
    located, file_sizes = _pick_samples(members)
    headers = read_headers(located, len(file_sizes), stores)
    if not headers.is_usable.any():
        return None
    file_sizes[list(headers.fetched_bytes)] = list(headers.fetched_bytes.values())
    leaf = members[0].leaf
    point, sizes = _choose_point(leaf, headers)
    count = sum(len(member.indices) for member in members)
    error = sizes.std() * (max(1 - len(sizes) / count, 0) / len(sizes)) ** 0.5
    return SizeEstimate(
        tuple(member.number for member in members),
        replace(leaf.prefix, ops=point.ops),
        point.steps,
        point.channels,
        _source([member.leaf.pixels for member in members]),
        count,
        sum(len(member.leaf.pixels) for member in members),
        int(count * sizes.mean()),
        int(count * (sizes.mean() + 4 * error)),
        int(count * (file_sizes * headers.is_native).mean()),
        int(file_sizes.mean()),
    )


def _choose_point(leaf: LeafPlan, headers: Headers) -> tuple[CachePoint, Ints]:
    """The best point to cache at, and the bytes that each usable sample takes there."""
    program, written, sizes = start_upright(headers).only(headers.is_usable), 0, []
    for point in leaf.cache_points:
        for op in point.ops[written:]:
            op.emit(program, None)
        written = len(point.ops)
        sizes.append(
            expand(program.size.height * program.size.width * point.channels, len(program))
        )
    last = pick_point([size.mean() for size in sizes])
    return leaf.cache_points[last], sizes[last] + RECORD_OVERHEAD


def pick_point(sizes: Sequence[float]) -> int:
    """Which of these successive points to store at: the last that is about as small as any."""
    most = _LARGER_BUT_LATER * min(sizes)
    return max(number for number, size in enumerate(sizes) if size <= most)


def _pick_samples(members: list[_Member]) -> tuple[list[Located], Ints]:
    """Rows spread over the members, and each one's size if it is a local file."""
    starts = np.cumsum([0, *(len(member.indices) for member in members)])
    is_remote = any(member.leaf.pixels.is_remote for member in members)
    positions = _spread(int(starts[-1]), _MEASURED_REMOTELY if is_remote else _MEASURED)
    file_sizes = np.zeros(len(positions), np.int64)
    located = []
    for (number, leaf, reached), start in zip(members, starts, strict=False):
        rows = np.flatnonzero((positions >= start) & (positions < start + len(reached)))
        indices, pixels = reached[positions[rows] - start], leaf.pixels
        if isinstance(pixels, FilePixels) and not pixels.is_remote:
            file_sizes[rows] = [_file_size(pixels, index) for index in indices.tolist()]
            # Pillow would wait for ever on a pipe, whose size is zero.
            indices, rows = indices[file_sizes[rows] > 0], rows[file_sizes[rows] > 0]
        located.append((number, rows, indices))
    return located, file_sizes


def _spread(count: int, most: int = _MEASURED) -> Ints:
    """Picks positions evenly, but without a period that the dataset could have too."""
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
