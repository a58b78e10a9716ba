"""The self-check of the device stage: made-up images go through both the device and the core."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from stoker.backends.interface import Output, Rendered, TensorSource
from stoker.backends.render import render
from stoker.backends.torch.passes import passes_of
from stoker.ir.primitives import Size
from stoker.ir.spec import ImageSpec
from stoker.ops.base import Op, build_program
from stoker.plan import DeviceWork
from stoker.rng.draws import BatchDraws
from stoker.rng.streams import RngStreams
from stoker.runtime.device.deferred import DeferredImages
from stoker.runtime.device.resident import HeldImages
from stoker.runtime.device.stream import DeviceStream

_MOST_IMAGES, _FEWEST_IMAGES, _PIXELS = 32, 4, 1 << 18
# This share of the values may be one level off.
_RARE = 0.01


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
        levels, seeds = _make_images(count, self.shape), np.arange(count, dtype=np.uint32)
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


def is_close(ours: NDArray[np.generic], expected: NDArray[np.generic], spec: ImageSpec) -> bool:
    """Allows one level of difference on rare pixels. The lookup table itself must be exact."""
    level = np.abs(np.diff(spec.values().astype(np.float64))).max(axis=1)[:, None, None]
    differences = np.abs(ours.astype(np.float64) - expected.astype(np.float64))
    is_equal = ours == expected
    return bool(
        (is_equal | (differences <= level)).all() and (~is_equal).sum() <= _RARE * ours.size
    )


def _make_images(count: int, shape: tuple[int, ...]) -> NDArray[np.uint8]:
    """Makes noise whose range differs from image to image, so that every step has an effect."""
    random = np.random.default_rng(0)
    below, above = random.integers(96, size=(2, count, shape[0], 1, 1))
    return random.integers(below, 256 - above, (count, *shape)).astype(np.uint8)


def _last_line(error: Exception) -> str:
    """A compiler's message begins with source code."""
    return (str(error).strip().splitlines() or [""])[-1][:200]
