"""The core's part in making one branch's samples."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from stoker.cache.keys import Prefix, decoders
from stoker.frontend.pipeline import LeafDataset, Step
from stoker.io.sources.pixels import FilePixels, Pixels
from stoker.ir.spec import Convert, ImageSpec, ImageType
from stoker.ops.base import Op

# By signature, how many of a branch's leading steps the self-check found to be exact.
Verdicts = Mapping[Hashable, int]
# The verdict when even the untransformed sample differed.
SOURCE_DIFFERS = -1


class CachePoint(NamedTuple):
    """A point that a sample reaches with the same 8-bit levels in every epoch."""

    steps: tuple[str, ...]
    ops: tuple[Op, ...]
    channels: int


@dataclass(frozen=True, eq=False)
class LeafPlan:
    """How the core makes the samples of one branch, and what is left for Python."""

    branch: LeafDataset
    ops: tuple[Op, ...]
    form: ImageSpec
    on_threads: tuple[Step, ...] = ()
    tail: tuple[Step, ...] = ()

    @property
    def has_target(self) -> bool:
        return self.branch.source is not None and self.branch.source.targets is not None

    @property
    def has_python(self) -> bool:
        return bool(self.tail) or self.branch.target_transform is not None

    @property
    def pixels(self) -> Pixels:
        assert self.branch.source is not None
        return self.branch.source.pixels

    @cached_property
    def stops(self) -> tuple[CachePoint, ...]:
        """The source, and each native step that changes levels before the first random one."""
        assert self.branch.source is not None
        ops, form = self.branch.source.prelude
        stops = [CachePoint((), ops, form.channels)]
        native = len(self.branch.steps) - len(self.on_threads) - len(self.tail)
        for step, (own, form) in zip(self.branch.steps[:native], self.branch.lowered, strict=False):
            if any(op.random for op in own):
                break
            ops += own
            if not all(isinstance(op, Convert) for op in own):
                stops.append(CachePoint((*stops[-1].steps, step.name), ops, form.channels))
        return tuple(stops)

    @cached_property
    def prefix(self) -> Prefix:
        """The longest that could be stored."""
        ops = self.stops[-1].ops
        if not isinstance(self.pixels, FilePixels):
            return Prefix(None, (), ops, keeps_metadata=False)
        return Prefix(self.pixels.reader, decoders(), ops, self.form.kind is ImageType.PIL)

    @property
    def may_cache(self) -> bool:
        return self.prefix.saves_work and len(self.pixels) > 0


def plan_leaf(branch: LeafDataset, trusted_steps: int) -> LeafPlan | None:
    if branch.source is None or trusted_steps == SOURCE_DIFFERS:
        return None
    lowered = (branch.source.prelude, *branch.lowered[:trusted_steps])
    ops = tuple(op for step_ops, _ in lowered for op in step_ops)
    on_threads = branch.steps[len(lowered) - 1 : trusted_steps]
    return LeafPlan(branch, ops, lowered[-1][1], on_threads, branch.steps[trusted_steps:])
