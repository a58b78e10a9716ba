"""Decides where a loader keeps remote files, and learns for each pass which are still current."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from stoker.cache.allocator import CacheAllocator, DeclinedError
from stoker.cache.stores import Downloads
from stoker.io.sources.members import MemberPixels
from stoker.io.sources.pixels import FilePixels
from stoker.io.sources.remote import Versions, key_of
from stoker.io.urls import common_start, public
from stoker.plan import Plan

_RECORD_OVERHEAD = 144


@dataclass(frozen=True)
class Remotes:
    # By branch.
    pixels: dict[int, FilePixels]

    @classmethod
    def of(cls, plan: Plan) -> "Remotes":
        every = {number: route.pixels for number, route in enumerate(plan.routes) if route}
        files = {n: p for n, p in every.items() if isinstance(p, FilePixels) and len(p)}
        return cls({number: pixels for number, pixels in files.items() if pixels.is_remote})

    def versions(self, before: Versions) -> Versions:
        """`before` itself if nothing has changed, which lets persistent workers stay."""
        now = Versions.of(own for pixels in self.pixels.values() for own in _locations(pixels))
        return before if np.array_equal(now.table, before.table) else now

    def downloads(
        self, versions: Versions, kept: tuple[Downloads, ...], opener: CacheAllocator
    ) -> Iterator[Downloads]:
        by_source: dict[str, list[int]] = {}
        for branch, pixels in self.pixels.items():
            by_source.setdefault(_source(pixels), []).append(branch)
        files = {own.file.label.source: own.file for own in kept if own.file.is_current()}
        taken = 0
        for source, branches in by_source.items():
            count = sum(len(self.pixels[branch]) for branch in branches)
            size = sum(_size(self.pixels[branch], versions) for branch in branches)
            size += count * _RECORD_OVERHEAD
            try:
                file = files.get(source) or opener.downloads(source, count, size, taken)
            except DeclinedError:
                continue
            downloads = Downloads(tuple(branches), file, count, size)
            taken += downloads.room
            yield downloads


def _locations(pixels: FilePixels) -> Iterator[str]:
    if isinstance(pixels, MemberPixels):
        return map(pixels.shards.__getitem__, np.unique(pixels.numbers).tolist())
    return map(pixels.location, range(len(pixels)))


def _size(pixels: FilePixels, versions: Versions) -> int:
    if isinstance(pixels, MemberPixels):
        return int(pixels.places[:, 1].sum())
    return int(versions.sizes(np.fromiter(map(key_of, _locations(pixels)), np.uint64)).sum())


def _source(pixels: FilePixels) -> str:
    """It stays the same when a dataset gains a file or a shard."""
    if isinstance(pixels, MemberPixels):
        return re.sub(r"[0-9]+(?=[^/]*$)", "#", public(min(pixels.shards)))
    ends = min(_locations(pixels)), max(_locations(pixels))
    return common_start([os.path.dirname(public(end)) for end in ends])
