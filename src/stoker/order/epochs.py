"""Which epoch the next pass is, and its seed."""

from dataclasses import dataclass

import torch

from stoker.order.sampled import layers
from stoker.rng import seeds


@dataclass
class EpochCounter:
    """Counts started passes, and follows a sampler whose epoch somebody else has set."""

    next_epoch: int = 0
    sampler_epoch: int | None = None

    def upcoming(self, sampler: object) -> int:
        told = _epoch_of(sampler)
        return told if told is not None and told != self.sampler_epoch else self.next_epoch

    def set(self, epoch: int, sampler: object) -> None:
        for layer in layers(sampler):
            if callable(getattr(layer, "set_epoch", None)):
                layer.set_epoch(epoch)
                break
        self.next_epoch, self.sampler_epoch = epoch, _epoch_of(sampler)

    def start_pass(self, sampler: object) -> int:
        epoch = self.upcoming(sampler)
        self.next_epoch, self.sampler_epoch = epoch + 1, _epoch_of(sampler)
        return epoch


def seed_of_pass(seed: int | None, epoch: int, generator: torch.Generator) -> int:
    """Takes one draw from `generator` if there is no seed, as torch's loader does."""
    if seed is not None:
        return seeds.pass_seed(seed, epoch)
    draw = torch.empty((), dtype=torch.int64, device=generator.device).random_(generator=generator)
    return seeds.drawn_pass_seed(int(draw))


def _epoch_of(sampler: object) -> int | None:
    epochs = (getattr(layer, "epoch", None) for layer in layers(sampler))
    return next((epoch for epoch in epochs if isinstance(epoch, int)), None)
