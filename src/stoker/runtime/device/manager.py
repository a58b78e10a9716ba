"""What a loader keeps of its device from pass to pass: the stream, the checks, the dataset."""

from collections.abc import Callable, Hashable
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import torch

from stoker.backends.native.threads import Threads
from stoker.cache.allocator import DeclinedError
from stoker.cache.policy import CachePolicy
from stoker.errors import printable
from stoker.order.ordering import Warn
from stoker.plan import ExecutorKind, Plan
from stoker.runtime.device import stream as streams
from stoker.runtime.device.resident import Held, HeldImages
from stoker.runtime.device.upload import DatasetUpload, Stamps, render_positions, spread_positions
from stoker.runtime.selfcheck.device import DeviceCheck

# This many samples are measured to estimate the size of all.
_MEASURED = 8


@dataclass
class DeviceCache:
    """Keeps a loader's dataset on the device for as long as the dataset stays the same."""

    held: Held | None = None
    _identity: Hashable = None
    _stamps: Stamps = field(default_factory=lambda: np.zeros(0, np.uint64))
    # If the dataset with that identity and those stamps could not be uploaded, this says why.
    _why_not_held: str = ""

    def size_for(self, upload: DatasetUpload, check: Callable[[HeldImages], None]) -> int:
        """Returns the bytes that are held, or would be. Like `check`, it may decline."""
        if upload.identity() == self._identity:
            if self.held is None:
                raise DeclinedError(self._why_not_held)
            return self.held.nbytes
        size, sample = upload.estimate()
        if sample is not None:
            check(sample)
        return size

    def update(self, upload: DatasetUpload, check: Callable[[HeldImages], None]) -> Held | None:
        """Uploads the dataset unless the copy is current. A running pass keeps its own copy."""
        try:
            identity = upload.identity()
            if identity == self._identity and self._is_unchanged(upload):
                return self.held
            self.clear()
            size = self.size_for(upload, check)
            # Stamps are taken before the pixels are read, so a change in between shows next time.
            stamps = upload.stamps()
        except DeclinedError:
            self.clear()
            return None
        try:
            self.held = upload.run(size)
        except DeclinedError as reason:
            self._why_not_held = str(reason)
        except torch.OutOfMemoryError:
            self._why_not_held = "there was no room for it after all"
        self._identity, self._stamps = identity, stamps
        return self.held

    def clear(self) -> None:
        self.held = self._identity = None

    def _is_unchanged(self, upload: DatasetUpload) -> bool:
        return bool(self._stamps.all()) and np.array_equal(upload.stamps(), self._stamps)


@dataclass(frozen=True)
class DevicePlan:
    """What the next pass will do with the device."""

    device: str
    uses_kernel: bool
    batch_size: int | None
    # The pixels in a sample, if a device finishes it and they could be counted.
    area: float
    # The bytes that the device holds and, if that is none, the reason.
    held: int
    why_not_held: str


@dataclass
class DeviceManager:
    _device: torch.device | None = None
    _stream: streams.DeviceStream | None = None
    dataset_cache: DeviceCache = field(default_factory=DeviceCache)
    _failures: dict[DeviceCheck, str] = field(default_factory=dict)

    def stream_for(self, plan: Plan) -> streams.DeviceStream | None:
        """Returns None without `device=`. A change of device discards all that was kept."""
        destination = plan.options.destination
        if destination is None or destination.device is None:
            self.dataset_cache.clear()
            return None
        device = streams.resolve_device(destination.device)
        if self._stream is None or self._device != device:
            self._stream, self._device = streams.open_stream(device), device
            self.dataset_cache, self._failures = DeviceCache(), {}
        return self._stream

    def passes_self_check(self, plan: Plan, warn: Warn) -> bool:
        """Whether the device gives the right results for the steps that the plan leaves to it."""
        if (stream := self.stream_for(plan)) is None or plan.on_device is None:
            return True
        check = DeviceCheck.of_streamed(plan.on_device, plan.options.channels_last)
        return self._passes(stream, check, "finishing batches", warn)

    def wants_pinned(self, plan: Plan) -> bool:
        """Whether batches should be pinned for the transfer, whatever `pin_memory` says."""
        stream = self.stream_for(plan)
        # An iterable in this process may give tensors that are on a device already.
        is_iterable_here = plan.executor is ExecutorKind.ITERABLE and not plan.workers
        return stream is not None and stream.overlaps and not is_iterable_here

    def hold(self, plan: Plan, cache: CachePolicy, timeout: float, warn: Warn) -> Held | None:
        """Returns the device's copy of the dataset as it is now, if the device may hold one."""
        if (stream := self.stream_for(plan)) is None:
            return None
        with closing(Threads(plan.options.threads, timeout)) as threads:
            upload = DatasetUpload(plan, stream, threads, cache)
            return self.dataset_cache.update(upload, partial(self._check_held, stream, warn))

    def predict(
        self, plan: Plan, cache: CachePolicy, batch_size: int | None, warn: Warn
    ) -> DevicePlan | None:
        """Says what the next pass will do with the device, and uploads nothing."""
        if (stream := self.stream_for(plan)) is None or self._device == torch.device("cpu"):
            return None
        with closing(Threads(plan.options.threads)) as threads:
            try:
                upload, reason = DatasetUpload(plan, stream, threads, cache), ""
                held = self.dataset_cache.size_for(upload, partial(self._check_held, stream, warn))
            except DeclinedError as error:
                held, reason = 0, str(error)
            area = _measure_area(plan, threads, cache)
        return DevicePlan(str(stream.device), stream.uses_kernel, batch_size, area, held, reason)

    def _check_held(self, stream: streams.DeviceStream, warn: Warn, sample: HeldImages) -> None:
        # The steps are checked on many small images, because the sample is too small to take every
        # branch.
        if sample.work.ops and not self._passes(
            stream,
            DeviceCheck.of_streamed(sample.work, sample.channels_last),
            "transforming images",
            warn,
        ):
            raise DeclinedError("transforming images there failed the self-check")
        if not self._passes(stream, DeviceCheck.of_held(sample), "gathering batches", warn):
            raise DeclinedError("gathering batches there failed the self-check")

    def _passes(
        self, stream: streams.DeviceStream, check: DeviceCheck, task: str, warn: Warn
    ) -> bool:
        """If only the Triton kernel fails, say for want of a compiler, torch takes over."""
        if check not in self._failures:
            failure = check.find_failure(stream)
            if failure and stream.uses_kernel:
                stream.uses_kernel = False
                of_kernel, failure = failure, check.find_failure(stream)
                stream.uses_kernel = bool(failure)
                if not failure:
                    warn(
                        f"stoker's Triton kernel {printable(of_kernel)} on {stream.device}, so "
                        "torch's operations run in its place. Batches stay right but take longer."
                    )
            self._failures[check] = failure
        if failure := self._failures[check]:
            warn(
                f"{task} on {stream.device} {printable(failure)} in stoker's self-check, so the "
                "CPU does that work. Batches stay right and arrive on the device, but more slowly."
            )
        return not failure


def _measure_area(plan: Plan, threads: Threads, cache: CachePolicy) -> float:
    if plan.on_device is None or not plan.pipeline.root.length:
        return 0
    job = render_positions(plan.before_device, spread_positions(plan, _MEASURED), threads, cache)
    sizes = [size for size in (job.ends - job.begins).tolist() if size]
    return float(sum(sizes) / max(len(sizes), 1) / plan.on_device.channels)
