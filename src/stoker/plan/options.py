"""The loader's options and the facts about the machine that a plan depends on."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import torch

from stoker.frontend.torchvision.transforms import name_of


@dataclass(frozen=True)
class Destination:
    """What becomes of a batch once it has been collated."""

    device: torch.device | None = None
    memory_format: torch.memory_format = torch.contiguous_format
    transform: Callable[[Any], Any] | None = field(default=None, compare=False)
    # Whether the device may hold the whole dataset.
    may_keep: bool = False
    # This is False once the device's arithmetic has failed the self-check.
    is_trusted: bool = True

    @classmethod
    def of(
        cls, device: Any, memory_format: Any, transform: Any, may_keep: bool = False
    ) -> "Destination | None":
        """Checks the loader's arguments. Returns None if they leave batches as they are."""
        if not isinstance(memory_format, torch.memory_format):
            raise TypeError(
                "memory_format must be one of torch's, such as torch.channels_last, but got "
                f"{memory_format!r}."
            )
        if transform is not None and not callable(transform):
            raise TypeError(
                f"batch_transform must be callable, but got a {type(transform).__name__}. Join "
                "several transforms with v2.Compose."
            )
        destination = cls(
            _check_device(device), memory_format, transform, may_keep and device is not None
        )
        return None if destination == cls() and transform is None else destination

    @property
    def computes(self) -> bool:
        """Whether steps may run on the device. On the CPU the core is faster, and exact."""
        return self.is_trusted and self.device is not None and self.device.type != "cpu"

    @property
    def transform_name(self) -> str:
        return name_of(self.transform)

    def __getstate__(self) -> dict[str, Any]:
        """The transform runs in the loop's process, so workers need not be able to unpickle it."""
        return vars(replace(self, transform=None))


@dataclass(frozen=True)
class PlanOptions:
    collate_fn: Callable[[Any], Any]
    # This is False with batch_size=None.
    batched: bool
    threads: int
    num_workers: int
    skips_errors: bool = False
    destination: Destination | None = None
    # The name of a worker_init_fn that may change the dataset, which then needs real workers.
    worker_init: str | None = None

    @cached_property
    def channels_last(self) -> bool:
        destination = self.destination
        return destination is not None and destination.memory_format == torch.channels_last


@dataclass(frozen=True)
class Machine:
    has_libjpeg: bool
    decodes_png: bool
    # Whether torch.stack turns tv_tensors into plain tensors, as it does unless told otherwise.
    stack_unwraps: bool


def _check_device(name: Any) -> torch.device | None:
    """It only counts devices: opening one here would break processes that are forked later."""
    if name is None:
        return None
    if isinstance(name, bool) or not isinstance(name, str | int | torch.device):
        raise TypeError(f'device must be a torch.device or a name such as "cuda", not {name!r}.')
    try:
        device = torch.device("cuda", name) if isinstance(name, int) else torch.device(name)
    except RuntimeError as error:
        raise ValueError(
            f'device={name!r} names no device ({error}). Use one such as "cuda", "cuda:1" or "mps".'
        ) from None
    if device.type in ("cpu", "meta"):
        return torch.device(device.type)
    count = getattr(getattr(torch, device.type, None), "device_count", int)()
    if count <= (device.index or 0):
        found = f"only {count}, numbered from 0" if count else "none"
        raise RuntimeError(
            f"device={name!r} is not there: of {device.type} devices, torch {torch.__version__} "
            f"finds {found}. Check the driver, the build of torch and which devices this process "
            "may see, or leave device= out to get batches on the CPU."
        )
    return device
