"""The rows of a profile."""

import enum
from collections.abc import Iterable
from dataclasses import dataclass, replace


class Kind(enum.IntEnum):
    """In the order in which they are listed."""

    SAMPLER = enum.auto()
    # Of a Stream without files. Like a sampler, it runs on the loop's own thread.
    SOURCE = enum.auto()
    READ = enum.auto()
    DECODE = enum.auto()
    LOOKUP = enum.auto()
    NATIVE_STEP = enum.auto()
    HAND_OVER = enum.auto()
    # An image function that a dataset calls by itself, such as `Image.resize`.
    INLINE = enum.auto()
    STEP = enum.auto()
    REST = enum.auto()
    # What stand-ins take off the rows above.
    SAVING = enum.auto()
    COLLATE = enum.auto()
    TRANSFER = enum.auto()
    DEVICE_STEPS = enum.auto()
    BATCH_TRANSFORM = enum.auto()


class Lane(enum.Enum):
    """Who does the work: the core's threads, any workers, the loop's own thread, or a device."""

    # Threads that wait for remote storage.
    FETCH = "fetch"
    NATIVE = "native"
    PYTHON = "python"
    LOOP = "loop"
    DEVICE = "device"


@dataclass(frozen=True)
class Cost:
    kind: Kind
    name: str
    lane: Lane
    # Of one thread, for the average image.
    seconds: float
    # Tells two members of a Compose with one name apart.
    position: int = 0


def total(costs: Iterable[Cost]) -> float:
    return sum(cost.seconds for cost in costs)


def scaled(costs: Iterable[Cost], factor: float) -> list[Cost]:
    return [replace(cost, seconds=cost.seconds * factor) for cost in costs]


def merged(costs: Iterable[Cost]) -> list[Cost]:
    sums: dict[Cost, float] = {}
    for cost in costs:
        row = replace(cost, seconds=0)
        sums[row] = sums.get(row, 0) + cost.seconds
    rows = (replace(row, seconds=seconds) for row, seconds in sums.items())
    return sorted(rows, key=lambda row: row.kind)


def time_text(seconds: float) -> str:
    for unit, size in (("s", 1), ("ms", 1e-3)):
        if seconds >= size:
            return f"{seconds / size:,.{int(seconds < 100 * size)}f} {unit}"
    return f"{microseconds(seconds)} us"


def microseconds(seconds: float) -> str:
    return f"{seconds * 1e6:,.{int(abs(seconds) < 1e-5)}f}"
