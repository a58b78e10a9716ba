"""The draws that seed the passes of a loader without `seed=`.

A resumed script seeds torch as it did the first time, so unless it restores the generator, its
passes would draw what the first epochs drew. A state therefore lists those draws.
"""

from dataclasses import dataclass, field, replace

import torch

from stoker.order.ranks import process_rank
from stoker.order.state import State
from stoker.rng.seeds import apart, drawn_pass_seed

_DIGITS = 8
_MOST_DRAWS = 2048


def take_draw(generator: torch.Generator) -> int:
    """As torch's loader does for each pass."""
    draw = torch.empty((), dtype=torch.int64, device=generator.device).random_(generator=generator)
    return int(draw)


@dataclass(frozen=True)
class DrawHistory:
    draws: tuple[str, ...] = ()
    drawn_from: int | None = None
    salt: int = 0
    # Those of a loaded state. One that came twice is not among them: the script reseeds on purpose.
    _used: frozenset[str] = field(default_factory=frozenset)
    # Whether the loaded state lists the draws of a rank that is seeded differently.
    _is_blind: bool = False

    @classmethod
    def of(cls, state: State, generator: torch.Generator) -> "DrawHistory":
        draws = [state.draws[at : at + _DIGITS] for at in range(0, len(state.draws), _DIGITS)]
        used = frozenset(draw for draw in draws if draws.count(draw) == 1)
        is_others = state.rank != process_rank()[0] and bool(draws)
        is_blind = is_others and state.drawn_from != generator.initial_seed()
        return cls(tuple(draws), state.drawn_from, state.salt, used, is_blind)

    def stamped(self, state: State) -> State:
        return replace(state, draws="".join(self.draws), drawn_from=self.drawn_from, salt=self.salt)

    def extended(
        self, draw: int, generator: torch.Generator, epoch: int
    ) -> tuple[int, "DrawHistory"]:
        """The seed for a pass that has drawn `draw`, and the history with it."""
        is_replay = _name(draw) in self._used
        while _name(draw) in self._used:
            draw = take_draw(generator)
        salt = epoch if is_replay or self._is_blind else self.salt
        draws = (*self.draws, _name(draw))[:_MOST_DRAWS]
        history = replace(self, draws=draws, drawn_from=generator.initial_seed(), salt=salt)
        return apart(drawn_pass_seed(draw), epoch * self._is_blind), history


def _name(draw: int) -> str:
    return f"{draw:016x}"[-_DIGITS:]
