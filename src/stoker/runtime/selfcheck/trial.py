"""The table of trials, with one for each recorded call."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from stoker.frontend.recording.observers import are_draws_usual, is_observed

# It is given an image, which is deferred when the rule is on, and yields the results to compare.
Run = Callable[[Any], Iterable[Any]]


class Trial(NamedTuple):
    run: Run
    # The other calls that are recorded during it.
    helpers: tuple[str, ...] = ()
    # Under some settings a rule stands aside, so that its trial would prove nothing.
    can_try: Callable[[], bool] = lambda: True
    # Whether it draws from torch's generator.
    draws: bool = False
    # It runs once for an image of each of these modes.
    modes: tuple[str, ...] = ("L", "RGB")


TRIALS: dict[str, Trial] = {}


def add_trials(runs: Mapping[str, Run], **settings: Any) -> None:
    """Registers trials by their calls' names. `settings` are the other fields of each `Trial`."""
    TRIALS.update({name: Trial(run, **settings) for name, run in runs.items()})


def is_torch_plain() -> bool:
    """Whether torch is in its usual state. Only then can rules for tensors and draws be tried."""
    return are_draws_usual() and not is_observed()
