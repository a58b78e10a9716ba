"""Counts of how the samples were really made, for `explain()`. No decision depends on them."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from stoker.backends.native.pending import PendingRows


@dataclass
class Counters:
    core: int = 0
    # Samples that Pillow decoded and the core finished.
    pillow: int = 0
    # Samples that were made by calling `dataset[index]`.
    python: int = 0
    # How often each call was recorded, and how often each line needed real pixels.
    recorded: dict[str, int] = field(default_factory=dict, compare=False)
    forced: dict[str, int] = field(default_factory=dict, compare=False)

    # The remaining counts start again with each pass.
    # Samples that the cache had, and samples that it lacked.
    cache_hits: int = field(default=0, compare=False)
    cache_misses: int = field(default=0, compare=False)
    # JPEGs that stoker's own decoder made, and those of them that seek points shortened.
    own_decoder: int = field(default=0, compare=False)
    sought: int = field(default=0, compare=False)
    # Samples whose resize and conversion to float were one kernel.
    resized_to_float: int = field(default=0, compare=False)
    # What was sent to a device, and the images that the device finished.
    batches_sent: int = field(default=0, compare=False)
    bytes_sent: int = field(default=0, compare=False)
    on_device: int = field(default=0, compare=False)

    def begin_pass(self) -> None:
        self.cache_hits = self.cache_misses = self.own_decoder = self.sought = 0
        self.resized_to_float = self.batches_sent = self.bytes_sent = self.on_device = 0

    def count_rendered(self, work: PendingRows, rows: range) -> None:
        """Counts these finished rows, and what the job's threads have counted meanwhile."""
        by_core, by_pillow = work.count_makers(rows)
        hits, misses, own_decoder, sought, resized_to_float = work.job.source.core.take_counts()
        self.core += by_core
        self.pillow += by_pillow
        self.cache_hits += hits
        self.cache_misses += misses
        self.own_decoder += own_decoder
        self.sought += sought
        self.resized_to_float += resized_to_float

    def add(self, other: "Counters") -> None:
        for name, value in vars(other).items():
            if type(value) is int:
                setattr(self, name, getattr(self, name) + value)
        self.add_calls(other.recorded, other.forced)

    def add_calls(self, recorded: Mapping[str, int], forced: Mapping[str, int]) -> None:
        for own, more in ((self.recorded, recorded), (self.forced, forced)):
            for name, count in more.items():
                own[name] = own.get(name, 0) + count

    def take(self) -> "Counters":
        """Returns what has been counted so far, and starts again from zero."""
        taken = Counters(**vars(self))
        vars(self).update(vars(Counters()))
        return taken
