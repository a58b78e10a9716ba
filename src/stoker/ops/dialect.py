"""Whose arithmetic an op must follow."""

from dataclasses import dataclass, field
from typing import Any

from torchvision.transforms import functional as v1_functions
from torchvision.transforms.v2 import functional as v2_functions

from stoker.rng.draws import torch_fuses


@dataclass(frozen=True)
class Dialect:
    """Pillow's, or on uint8 tensors that of torchvision's v1 or v2 functions."""

    on_tensor: bool
    v2: bool
    channels: int
    # Whether Pillow's blends round a * b + c once. Set only for the steps that blend.
    fused: bool = field(default=False, kw_only=True)

    @property
    def functions(self) -> Any:
        return v2_functions if self.v2 else v1_functions

    @property
    def on_floats(self) -> bool:
        return False

    @property
    def core_blends(self) -> bool:
        """Whether the core has this dialect's arithmetic for colours."""
        return not self.on_tensor or (self.v2 and torch_fuses())

    @property
    def rounding(self) -> tuple[bool, ...]:
        """What follows the amount in an adjustment of a PIL image. Each column takes time."""
        return (False, True) if self.fused else ()
