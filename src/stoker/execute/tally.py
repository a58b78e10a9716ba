"""Counts of who really made the samples. The plan says who is meant to."""

from dataclasses import dataclass


@dataclass
class Tally:
    core: int = 0
    # Decoded by Pillow, and finished by the core.
    pillow: int = 0
    # Made by calling `dataset[index]`.
    python: int = 0

    def add(self, other: "Tally") -> None:
        self.core += other.core
        self.pillow += other.pillow
        self.python += other.python
