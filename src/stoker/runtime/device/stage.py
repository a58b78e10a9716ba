"""What a loader keeps of its device from pass to pass."""

from collections.abc import Hashable, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial

import torch

from stoker.backends.native.threads import Threads
from stoker.cache.allocator import DeclinedError
from stoker.cache.policy import CachePolicy
from stoker.collate import is_default
from stoker.errors import printable
from stoker.order.choice import Warn
from stoker.order.progress import Progress
from stoker.plan import Plan
from stoker.runtime.counters import Counters
from stoker.runtime.device import stream as lanes
from stoker.runtime.device.check import Trial
from stoker.runtime.device.prefetch import DevicePrefetcher
from stoker.runtime.device.residence import DeviceCache
from stoker.runtime.device.resident import Held, HeldImages
from stoker.runtime.device.tenant import Tenant, drafted, spread
from stoker.runtime.finish import Made
from stoker.runtime.runner import checked_plan

_MEASURED = 8


@dataclass(frozen=True)
class DevicePlan:
    """What the next pass will do with the device."""

    device: str
    uses_kernel: bool
    batch_size: int | None
    # The pixels in a sample, if a device finishes it and they could be counted.
    area: float
    # The bytes that the device holds; if none, the reason.
    held: int
    why_not_held: str


@dataclass
class DeviceStage:
    _device: torch.device | None = None
    _lane: lanes.DeviceStream | None = None
    _residence: DeviceCache = field(default_factory=DeviceCache)
    _troubles: dict[Trial, str] = field(default_factory=dict)

    def lane(self, plan: Plan) -> lanes.DeviceStream | None:
        destination = plan.options.destination
        if destination is None or destination.device is None:
            self._residence.clear()
            return None
        device = lanes.resolved(destination.device)
        if self._lane is None or self._device != device:
            self._lane, self._device = lanes.open_lane(device), device
            self._residence, self._troubles = DeviceCache(), {}
        return self._lane

    def checked(self, plan: Plan, verdicts: dict[Hashable, int], warn: Warn) -> Plan:
        """The plan, or else the one in which the CPU does the device's work."""
        lane, destination = self.lane(plan), plan.options.destination
        if lane is None or destination is None or plan.on_device is None:
            return plan
        trial = Trial.of_streamed(plan.on_device, plan.options.channels_last)
        if self._passes(lane, trial, "finishing batches", warn):
            return plan
        options = replace(plan.options, destination=replace(destination, is_trusted=False))
        return checked_plan(plan.program.dataset, options, verdicts)[0]

    def pins(self, plan: Plan, is_iterable: bool) -> bool:
        """torch's own pinning would refuse an iterable's tensors that are on a device already."""
        lane = self.lane(plan)
        return lane is not None and lane.overlaps and bool(plan.workers or not is_iterable)

    def held(self, plan: Plan, caching: CachePolicy, timeout: float, warn: Warn) -> Held | None:
        """The dataset on the device, as it is now, if it may be there."""
        if (lane := self.lane(plan)) is None:
            return None
        with closing(Threads(plan.options.threads, timeout)) as threads:
            tenant = Tenant(plan, lane, threads, caching)
            return self._residence.arrange(tenant, partial(self._vet, lane, warn))

    def carried(
        self, plan: Plan, batches: Iterator[Made], tally: Counters, progress: Progress, ahead: bool
    ) -> Iterator[Made]:
        """`ahead` says whether the order of the samples may be read ahead of the loop."""
        if (lane := self.lane(plan)) is None:
            return batches
        options = plan.options
        ahead &= lane.overlaps and bool(plan.workers or not plan.has_python)
        is_fresh = plan.workers or (options.batched and is_default(options.collate_fn))
        return DevicePrefetcher(batches, lane, tally, progress, ahead, may_change=not is_fresh)

    def outlook(
        self, plan: Plan, caching: CachePolicy, batch_size: int | None, warn: Warn
    ) -> DevicePlan | None:
        if (lane := self.lane(plan)) is None or self._device == torch.device("cpu"):
            return None
        with closing(Threads(plan.options.threads)) as threads:
            try:
                tenant, reason = Tenant(plan, lane, threads, caching), ""
                held = self._residence.size_for(tenant, partial(self._vet, lane, warn))
            except DeclinedError as error:
                held, reason = 0, str(error)
            area = _area(plan, threads, caching)
        return DevicePlan(str(lane.device), lane.uses_kernel, batch_size, area, held, reason)

    def _vet(self, lane: lanes.DeviceStream, warn: Warn, few: HeldImages) -> None:
        # On small images, of which a trial has enough to take every branch.
        if few.work.ops and not self._passes(
            lane, Trial.of_streamed(few.work, few.channels_last), "transforming images", warn
        ):
            raise DeclinedError("transforming images there failed the self-check")
        if not self._passes(lane, Trial.of_held(few), "gathering batches", warn):
            raise DeclinedError("gathering batches there failed the self-check")

    def _passes(self, lane: lanes.DeviceStream, trial: Trial, task: str, warn: Warn) -> bool:
        """A failure of the kernel alone, as for want of a C compiler, leaves the other route."""
        if trial not in self._troubles:
            trouble = trial.trouble(lane)
            if trouble and lane.uses_kernel:
                lane.uses_kernel = False
                of_kernel, trouble = trouble, trial.trouble(lane)
                lane.uses_kernel = bool(trouble)
                if not trouble:
                    warn(
                        f"stoker's Triton kernel {printable(of_kernel)} on {lane.device}, so "
                        "torch's operations run in its place. Batches stay right but take longer."
                    )
            self._troubles[trial] = trouble
        if trouble := self._troubles[trial]:
            warn(
                f"{task} on {lane.device} {printable(trouble)} in stoker's self-check, so the CPU "
                "does that work. Batches stay right and arrive on the device, but more slowly."
            )
        return not trouble


def _area(plan: Plan, threads: Threads, caching: CachePolicy) -> float:
    if plan.on_device is None or not plan.program.root.length:
        return 0
    group = drafted(plan.before_device, spread(plan, _MEASURED), threads, caching)
    sizes = [size for size in (group.ends - group.begins).tolist() if size]
    return float(sum(sizes) / max(len(sizes), 1) / plan.on_device.channels)
