"""One call of a transform on a batch: known steps on stacks, and the others image by image."""

from collections import Counter, defaultdict
from collections.abc import Hashable
from typing import Any

import numpy as np
import torch
import torchvision
from numpy.typing import NDArray
from torch import Tensor

from stoker.backends.torch import strides
from stoker.backends.torch.calls import by_size
from stoker.backends.torch.transfer import upload
from stoker.collate import Allocate
from stoker.errors import add_context
from stoker.frontend.torchvision.conversion import KINDS
from stoker.frontend.torchvision.transforms import name_of
from stoker.ops.form import ImageType
from stoker.per_sample.recipe import Recipe
from stoker.per_sample.results import Results
from stoker.per_sample.segment import Made, Route, Segment
from stoker.per_sample.stack import Stack, plain
from stoker.per_sample.verdicts import agrees
from stoker.rng.draws import Ints
from stoker.rng.generators import Snapshot


class Run:
    def __init__(
        self, recipe: Recipe, images: Tensor, allocate: Allocate, as_on_device: bool = False
    ) -> None:
        """`as_on_device` takes the device's route even on the CPU."""
        self._recipe = recipe
        self._steps = recipe.steps
        self._images = images
        self._allocate = allocate
        self._as_on_device = as_on_device
        self._results = Results(plain(images))
        # By name, the steps that ran image by image, and why.
        self.obstacles: dict[str, str] = {}
        # How many steps of single images each route made. None stands for the real steps.
        self.tally = Counter[Route | None]()

    def under(self, seeds: NDArray[np.uint32]) -> Any:
        kind = KINDS.get(type(self._images), ImageType.TENSOR)
        self._advance(Stack.of(plain(self._images), kind, seeds), 0)
        return self._results.batch()

    def _advance(self, stack: Stack, done: int) -> None:
        """Takes images that have been through `done` steps to the end."""
        if done == len(self._steps):
            self._results.add_stack(stack.positions, stack.images, stack.kind)
            return
        if not (begun := self._begin(stack, done)):
            self._one_by_one(stack, stack.rows, done, done + 1)
            return
        segment, made = begun
        facts, count = made.facts, len(segment.steps)
        live = np.flatnonzero(~facts.refused)
        if len(live) < len(stack.rows):
            self._one_by_one(stack, np.flatnonzero(facts.refused), done, len(self._steps))
        self.tally[segment.route] += len(live) * count
        for places in by_size(np.stack([facts.heights[live], facts.widths[live]], axis=1)):
            self._go_on(stack.positions, live[places], segment, made, done + count)

    def _begin(self, stack: Stack, done: int) -> tuple[Segment, Made] | None:
        is_exact = stack.images.is_cpu and not self._as_on_device
        for route in (Route.CORE, Route.EXACT) if is_exact else (Route.DEVICE,):
            segments, obstacle = self._recipe.choices(done, stack.form, route)
            for segment in segments:
                is_last = done + len(segment.steps) == len(self._steps)
                if not agrees(segment, stack):
                    obstacle = f"stoker's differs from torchvision {torchvision.__version__}'s"
                elif made := segment.run(stack, is_last, self._allocate, self._results.interleaved):
                    return segment, made
        self.obstacles.setdefault(name_of(self._steps[done]), obstacle)
        return None

    def _go_on(self, positions: Ints, rows: Ints, segment: Segment, made: Made, done: int) -> None:
        """With those of a segment's images that came out at one size."""
        facts, kind = made.facts, segment.form.kind
        images = made.images[:, :, : facts.heights[rows[0]], : facts.widths[rows[0]]]
        if done == len(self._steps):
            self._results.add_stack(positions, images, kind, rows)
            return
        if len(rows) < len(images):
            images = images.index_select(0, upload(rows, images.device, torch.int64))
        is_exact = segment.route is not Route.DEVICE
        real = strides.strides_of(facts, rows, images.shape[1]) if is_exact else None
        self._advance(Stack(positions[rows], images, kind, made.streams.part(rows), real), done)

    def _one_by_one(self, stack: Stack, rows: Ints, first: int, until: int) -> None:
        """Runs the real steps `until` that number, and on while their result cannot be stacked."""
        steps = self._steps
        alike: dict[tuple[int, Hashable], dict[int, Tensor]] = defaultdict(dict)
        with Snapshot(is_idle=True):
            for row, value in zip(rows.tolist(), stack.samples(rows), strict=True):
                position, done = int(stack.positions[row]), first
                with stack.streams.active(row):
                    while done < len(steps) and (done < until or not _is_image(value)):
                        value, done = run_step(steps[done], position, value), done + 1
                self.tally[None] += done - first
                if done == len(steps):
                    self._results.add(position, value)
                else:
                    alike[done, (type(value), value.shape, value.dtype, value.device)][row] = value
        for (done, _), members in alike.items():
            chosen, values = np.array(list(members)), list(members.values())
            images, kind = torch.stack(list(map(plain, values))), KINDS[type(values[0])]
            real, streams = np.array([v.stride() for v in values]), stack.streams.part(chosen)
            self._advance(Stack(stack.positions[chosen], images, kind, streams, real), done)


def run_step(step: Any, position: int, *inputs: Any) -> Any:
    try:
        return step(*inputs)
    except Exception as error:
        add_context(error, f"{name_of(step)} failed on image {position} of the batch")
        raise


def _is_image(value: Any) -> bool:
    is_dense = type(value) in KINDS and value.layout == torch.strided and not value.is_nested
    return bool(is_dense and value.ndim == 3 and value.numel())
