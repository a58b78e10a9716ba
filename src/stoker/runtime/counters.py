"""Counts of who really made the samples. The plan says who is meant to."""

from dataclasses import dataclass, field

from stoker.runtime.skips import Skipped


@dataclass
class Counters:
    core: int = 0
    # Decoded by Pillow, and finished by the core.
    pillow: int = 0
    # Made by calling `dataset[index]`.
    python: int = 0
    # Calls in which a stand-in ran the core's kernels.
    fused: int = 0
    # Since the latest pass began: samples that the cache had and lacked, JPEGs that stoker's own
    # entropy stage decoded, and those among them that seek points shortened.
    recalled: int = field(default=0, compare=False)
    missed: int = field(default=0, compare=False)
    own_entropy: int = field(default=0, compare=False)
    sought: int = field(default=0, compare=False)
    # Since then too: what was sent to a device, and the images that it finished.
    batches_sent: int = field(default=0, compare=False)
    bytes_sent: int = field(default=0, compare=False)
    on_device: int = field(default=0, compare=False)
    # Warnings about the cache, not yet given.
    troubles: list[str] = field(default_factory=list, compare=False)
    # Other warnings from workers, not yet given.
    notices: list[str] = field(default_factory=list, compare=False)
    # Not yet passed on to `loader.skipped`.
    skipped: list[Skipped] = field(default_factory=list, compare=False)

    @property
    def read(self) -> int:
        return self.core + self.pillow + self.python

    def begin_pass(self) -> None:
        self.recalled = self.missed = self.own_entropy = self.sought = 0
        self.batches_sent = self.bytes_sent = self.on_device = 0

    def count_events(self, recalled: int, missed: int, own_entropy: int, sought: int) -> None:
        self.recalled += recalled
        self.missed += missed
        self.own_entropy += own_entropy
        self.sought += sought

    def add(self, other: "Counters") -> None:
        for name, value in vars(other).items():
            setattr(self, name, getattr(self, name) + value)

    def take(self) -> "Counters":
        """What has been counted so far. This one starts again from nothing."""
        taken = Counters(**vars(self))
        vars(self).update(vars(Counters()))
        return taken
