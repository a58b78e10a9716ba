"""The core's part in making one leaf dataset's samples."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import PIL
from PIL import ImageFile

from stoker import _core
from stoker.frontend.pipeline import LeafDataset, Step
from stoker.io.sources.masks import MaskArrays
from stoker.io.sources.pixels import FilePixels, Pixels
from stoker.io.sources.readers import Reader
from stoker.ir.fields import FieldTree
from stoker.ir.spec import ImageSpec, ImageType
from stoker.ops.base import Op, only_converts
from stoker.plan.options import PlanOptions

# By signature, how many of a leaf dataset's leading steps the self-check found to be exact.
Verdicts = Mapping[Hashable, int]
# The verdict when even the untransformed sample differed.
SOURCE_DIFFERS = -1
# Only JPEGs and PNGs are deferred, so recording suits a dataset that has little else.
_NAMES_READ, _SHARE_DEFERRED = 64, 0.9


def decoders() -> tuple[object, ...]:
    return PIL.__version__, _core.jpeg_library(), bool(ImageFile.LOAD_TRUNCATED_IMAGES)


@dataclass(frozen=True)
class Prefix:
    """What stored pixels are the result of."""

    # None for arrays, which have no decoders either.
    reader: Reader | None
    decoders: tuple[object, ...]
    # None of them is random.
    ops: tuple[Op, ...]
    # Whether later code gets a PIL image, and so can see its `info`.
    keeps_metadata: bool

    @property
    def saves_work(self) -> bool:
        return self.reader is not None or any(op.costly for op in self.ops)

    def leads_to(self, longer: "Prefix") -> bool:
        return self == replace(longer, ops=longer.ops[: len(self.ops)])


class CachePoint(NamedTuple):
    """A point that a sample reaches with the same 8-bit levels in every epoch."""

    steps: tuple[str, ...]
    ops: tuple[Op, ...]
    channels: int


@dataclass(frozen=True, eq=False)
class LeafPlan:
    """How the core makes the samples of one leaf dataset, and what is left for Python."""

    leaf: LeafDataset
    ops: tuple[Op, ...]
    spec: ImageSpec
    # torchvision's own transforms that follow on threads, and then those on the calling thread.
    thread_steps: tuple[Step, ...] = ()
    python_steps: tuple[Step, ...] = ()
    masks: "LeafPlan | None" = None

    @property
    def tree(self) -> FieldTree:
        assert self.leaf.tree is not None
        return self.leaf.tree

    @cached_property
    def has_python(self) -> bool:
        return bool(self.python_steps or self.tree.functions)

    @property
    def pixels(self) -> Pixels:
        assert self.leaf.source is not None
        return self.leaf.source.pixels

    @cached_property
    def cache_points(self) -> tuple[CachePoint, ...]:
        """The source, and each native step that changes levels before the first random one."""
        assert self.leaf.source is not None
        ops, spec = self.leaf.source.prelude
        points = [CachePoint((), ops, spec.planes)]
        native = len(self.leaf.steps) - len(self.thread_steps) - len(self.python_steps)
        for step, (own, spec) in zip(self.leaf.steps[:native], self.leaf.lowered, strict=False):
            if any(op.random for op in own):
                break
            ops += own
            if not only_converts(own):
                points.append(CachePoint((*points[-1].steps, step.name), ops, spec.planes))
        return tuple(points)

    @cached_property
    def prefix(self) -> Prefix:
        """The longest prefix that could be stored."""
        ops = self.cache_points[-1].ops
        if not isinstance(self.pixels, FilePixels):
            return Prefix(None, (), ops, keeps_metadata=False)
        return Prefix(self.pixels.reader, decoders(), ops, self.spec.kind is ImageType.PIL)

    @property
    def may_cache(self) -> bool:
        is_read_in_place = isinstance(self.pixels, MaskArrays)
        return self.prefix.saves_work and len(self.pixels) > 0 and not is_read_in_place


def plan_leaf(leaf: LeafDataset, trusted_steps: int) -> LeafPlan | None:
    """Steps after the trusted ones run in Python. Returns None if the core has no part."""
    if leaf.source is None or trusted_steps == SOURCE_DIFFERS:
        return None
    lowered = (leaf.source.prelude, *leaf.lowered[:trusted_steps])
    ops = tuple(op for step_ops, _ in lowered for op in step_ops)
    thread_steps = leaf.steps[len(lowered) - 1 : trusted_steps]
    masks = plan_leaf(leaf.masks, trusted_steps) if leaf.masks else None
    return LeafPlan(leaf, ops, lowered[-1][1], thread_steps, leaf.steps[trusted_steps:], masks)


def with_masks(leaves: Sequence[LeafPlan | None]) -> tuple[LeafPlan | None, ...]:
    """To the caches, the masks of leaf dataset n are a dataset numbered `len(leaves) + n`."""
    return *leaves, *(leaf and leaf.masks for leaf in leaves)


def is_better_recorded(leaf: LeafDataset, options: PlanOptions) -> bool:
    """Whether the dataset should open its files itself, under recording, although it is known.

    Where the first step is unknown, the core could only decode whole pictures for it. Recorded
    calls decode and store just what that step keeps. But without workers they have one thread,
    and the core's other threads gain more by decoding ahead.
    """
    if leaf.source is None or not leaf.steps or leaf.off_python:
        return False
    pixels = leaf.source.pixels
    if type(pixels) is not FilePixels or not (options.num_workers or options.threads == 1):
        return False
    step = len(pixels) // _NAMES_READ + 1
    try:
        names = [pixels.name(index).lower() for index in range(0, len(pixels), step)]
    except Exception:
        return False  # The dataset reports a malformed entry when it gets there.
    endings = (".jpg", ".jpeg", ".png") if _core.png_library() else (".jpg", ".jpeg")
    return sum(name.endswith(endings) for name in names) > _SHARE_DEFERRED * len(names)
