"""Parts of a batch that are made only once it is on the device."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import torch
from torch import Tensor

from stoker.backends.buffers import pinned_copy
from stoker.backends.torch.passes import OutputPass, PrimitivePass
from stoker.backends.torch.windows import Windows
from stoker.ir.spec import ImageSpec, ImageType
from stoker.rng.draws import Ints
from stoker.runtime.device.stream import DeviceStream
from stoker.trees import Opaque

# CUDA cannot index these, though the CPU can.
_SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}


class Deferred(Opaque, ABC):
    @abstractmethod
    def make(self, stream: DeviceStream) -> Tensor:
        """Call it once, inside `stream.working()`. It reads nothing back from the device."""


@dataclass(eq=False)
class DeferredRows(Deferred):
    """Rows of a tensor that the device holds."""

    tensor: Tensor
    indices: Ints

    def make(self, stream: DeviceStream) -> Tensor:
        dtype, (indices,) = self.tensor.dtype, stream.upload_together([self.indices])
        # Unlike index_select, this keeps the memory format.
        return self.tensor.view(_SIGNED.get(dtype, dtype))[indices].view(dtype)


@dataclass(eq=False)
class DeferredMasks(Deferred):
    """Ids that cross in the narrowest type that holds them."""

    ids: Tensor
    dtype: torch.dtype

    def pin_memory(self) -> "DeferredMasks":
        return self if self.ids.is_pinned() else replace(self, ids=pinned_copy(self.ids))

    def make(self, stream: DeviceStream) -> Tensor:
        return stream.upload(self.ids).to(self.dtype)


@dataclass(eq=False)
class DeferredImages(Deferred):
    # An 8-bit batch on the CPU or, if there are windows, flat pixels that the device holds.
    pixels: Tensor
    windows: Windows | None
    # The shape of the 8-bit batch that the steps begin with.
    shape: tuple[int, ...]
    steps: tuple[PrimitivePass, ...]
    spec: ImageSpec
    channels_last: bool

    def pin_memory(self) -> "DeferredImages":
        if self.windows is not None or self.pixels.is_pinned():
            return self
        return replace(self, pixels=pinned_copy(self.pixels))

    def make(self, stream: DeviceStream) -> Tensor:
        passes = self._passes(stream.uses_kernel)
        groups = [own.arrays for own in passes]
        uploaded = iter(stream.upload_together([array for arrays in groups for array in arrays]))
        images = stream.upload(self.pixels) if self.windows is None else self.pixels
        for own, arrays in zip(passes, groups, strict=True):
            images = own.run(images, *islice(uploaded, len(arrays)))
        return images

    def _passes(self, uses_kernel: bool) -> list[PrimitivePass | OutputPass]:
        writing = partial(OutputPass, self.shape, uses_kernel)
        on_levels = [step for step in self.steps if not step.comes_last]
        on_values = self.steps[len(on_levels) :]
        if self.windows is None or not on_levels:
            return [*on_levels, writing(self.windows, self.spec, self.channels_last), *on_values]
        gathering = writing(self.windows, ImageSpec(ImageType.TENSOR, self.shape[1]), False)
        return [gathering, *on_levels, writing(None, self.spec, self.channels_last), *on_values]
