"""The native stage of a plan that ends on a device."""

from dataclasses import dataclass, field, replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch

from stoker._core import Status
from stoker.backends.native.flight import Flight
from stoker.backends.native.group import Group
from stoker.backends.torch.script import Step, part_of, recorded
from stoker.plan import DeviceWork
from stoker.runtime.device.deferred import DeferredImages
from stoker.runtime.device.stream import DeviceStream
from stoker.runtime.executors.native import NativeStage


@dataclass(frozen=True)
class SplitStage(NativeStage):
    """The core makes levels, and the ops after that only draw: their work travels as steps."""

    work: DeviceWork
    # Makes finished batches, for those that levels cannot stand for.
    whole: NativeStage
    _steps: WeakKeyDictionary[Group, list[Step]] = field(default_factory=WeakKeyDictionary)

    @classmethod
    def of(cls, whole: NativeStage, work: DeviceWork) -> "SplitStage":
        shared = whole.threads, whole.python, whole.allocate_samples, whole.stores
        return cls(whole.plan.before_device, *shared, work, whole)

    @property
    def _only_converts(self) -> bool:
        return False

    def _draft(self, group: Group) -> None:
        super()._draft(group)
        rows = np.flatnonzero(group.statuses() != Status.LEFT_OUT)
        sizes = np.stack([group.facts.heights, group.facts.widths])
        self._steps[group] = recorded(self.work.ops, group.words, rows, sizes)

    def _images(self, flight: Flight, batch: int, shape: tuple[int, ...]) -> DeferredImages:
        steps = part_of(self._steps[flight.group], *flight.group.chunk.bounds[batch : batch + 2])
        levels, channels_last = super()._images(flight, batch, shape), self._is_channels_last
        return DeferredImages(levels, None, shape, steps, self.work.form, channels_last)

    def _rows_of(self, images: DeferredImages) -> torch.Tensor:
        return images.make(DeviceStream(torch.device("cpu")))

    def _sample_by_sample(self, flight: Flight, batch: int) -> Any:
        """What the dataset makes is finished, so the other samples must be too."""
        chunk, tally = flight.group.chunk, self.python.tally
        before = replace(tally)
        try:
            return self.whole.batch(chunk.part(*chunk.bounds[batch : batch + 2]))
        finally:
            # The flight has counted them already.
            tally.core, tally.pillow = before.core, before.pillow
            tally.recalled, tally.missed = before.recalled, before.missed

    @property
    def _is_channels_last(self) -> bool:
        return self.whole.plan.options.channels_last
