"""Checks the steps that a device runs against the core, which `leaves` has checked."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from stoker.backends.interface import Output, Rendered, TensorSource
from stoker.backends.render import render
from stoker.backends.torch.passes import passes_of
from stoker.ir.primitives import Size
from stoker.ops.base import Op, build_program
from stoker.plan import DeviceWork
from stoker.rng.draws import BatchDraws
from stoker.rng.streams import RngStreams
from stoker.runtime.device.deferred import DeferredImages
from stoker.runtime.device.resident import HeldImages
from stoker.runtime.device.stream import DeviceStream
from stoker.runtime.selfcheck.compare import is_close, make_images

_MOST_IMAGES, _FEWEST_IMAGES, _PIXELS = 32, 4, 1 << 18


@dataclass(frozen=True)
class DeviceCheck:
    work: DeviceWork
    channels_last: bool
    # The shape of the images that the check begins with.
    shape: tuple[int, ...]
    # The ops that lead to the work, if the device holds the images.
    windows: tuple[Op, ...] | None = None

    @classmethod
    def of_streamed(cls, work: DeviceWork, channels_last: bool) -> "DeviceCheck":
        return cls(work, channels_last, (work.channels, 20, 27))

    @classmethod
    def of_held(cls, held: HeldImages) -> "DeviceCheck":
        shape = held.channels, *held.sizes[:, 0].tolist()
        return cls(held.work, held.channels_last, shape, held.ops)

    def find_failure(self, stream: DeviceStream) -> str:
        """Says what is wrong with the device's result. It returns "" if nothing is."""
        count = min(max(_PIXELS // (self.shape[1] * self.shape[2]), _FEWEST_IMAGES), _MOST_IMAGES)
        levels, seeds = make_images(count, self.shape), np.arange(count, dtype=np.uint32)
        try:
            with stream.working():
                made = self._defer(stream, levels, RngStreams(seeds)).make(stream)
                if made.is_meta:
                    return ""
                ours = made.cpu().numpy()
        except Exception as error:
            return f"failed ({type(error).__name__}: {_last_line(error)})"
        if (by_core := self._render_on_cpu(levels, RngStreams(seeds))) is None:
            # The core declines the contrast of large tensors. Another check covers small ones.
            return ""
        expected, kept = by_core.images.numpy(), ~by_core.refused
        if ours.shape == expected.shape and is_close(ours[kept], expected[kept], self.work.spec):
            return ""
        return "gave other values than the CPU gives"

    def _defer(
        self, stream: DeviceStream, levels: NDArray[np.uint8], streams: RngStreams
    ) -> DeferredImages:
        rows, work, pixels = np.arange(len(levels)), self.work, torch.from_numpy(levels.copy())
        if self.windows is None:
            program = build_program(
                work.ops, len(rows), Size(*self.shape[1:]), BatchDraws.of(streams)
            )
            steps = tuple(passes_of(program))
            return DeferredImages(pixels, None, levels.shape, steps, work.spec, self.channels_last)
        sizes = np.repeat(np.array(self.shape[1:])[:, None], len(rows), axis=1)
        flat, origins = stream.upload(pixels.view(-1)), rows * levels[0].size
        held = HeldImages(
            flat, self.shape[0], origins, sizes, self.windows, work, self.channels_last
        )
        return held.draw(rows, streams)(0, len(rows))

    def _render_on_cpu(self, levels: NDArray[np.uint8], streams: RngStreams) -> Rendered | None:
        ops, size = (*(self.windows or ()), *self.work.ops), Size(*self.shape[1:])
        program = build_program(ops, len(levels), size, BatchDraws.of(streams))
        return render(TensorSource(torch.from_numpy(levels)), program, Output(self.work.spec))


def _last_line(error: Exception) -> str:
    """A compiler's message begins with source code."""
    return (str(error).strip().splitlines() or [""])[-1][:200]
