"""What all remedies share."""

from dataclasses import dataclass

from stoker.tools.profile.model import Model


@dataclass(frozen=True)
class Advice:
    code: str
    change: str
    basis: str
    lines: tuple[str, ...] = ()


# With the model of the loader after the change.
Remedy = tuple[Advice, Model]


def loader_line(arguments: str) -> str:
    return f"stoker.DataLoader(..., {arguments})"
