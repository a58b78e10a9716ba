"""Counts of who really made the samples. The plan says who is meant to."""

from dataclasses import dataclass, field

from stoker.execute.skips import Skipped


@dataclass
class Tally:
    core: int = 0
    # Decoded by Pillow, and finished by the core.
    pillow: int = 0
    # Made by calling `dataset[index]`.
    python: int = 0
    # Calls in which a stand-in ran the core's kernels.
    fused: int = 0
    # Not yet passed on to `loader.skipped`.
    skipped: list[Skipped] = field(default_factory=list, compare=False)

    @property
    def read(self) -> int:
        return self.core + self.pillow + self.python

    def add(self, other: "Tally") -> None:
        for name, value in vars(other).items():
            setattr(self, name, getattr(self, name) + value)

    def take(self) -> "Tally":
        """What has been counted so far. This one starts again from nothing."""
        taken = Tally(**vars(self))
        vars(self).update(vars(Tally()))
        return taken
