"""The rows of a profile."""

import enum
from collections.abc import Iterable
from dataclasses import dataclass, replace

# How the row of the user's own collate_fn begins.
OWN_COLLATE = "collate_fn="
# How a row of `Phase.FORCED` begins. The name of the step's own row follows.
REAL_PIXELS = "real pixels for "


class Phase(enum.IntEnum):
    """The part of loading that a row belongs to. Rows are listed in this order."""

    SAMPLER = enum.auto()
    # The source of a Stream without files. Like a sampler, it runs on the loop's own thread.
    SOURCE = enum.auto()
    READ = enum.auto()
    # Pillow reading a file's header, and handing its bytes to the core.
    OPEN = enum.auto()
    DECODE = enum.auto()
    # Finding a sample in an array or in the cache.
    LOOKUP = enum.auto()
    NATIVE_STEP = enum.auto()
    HAND_OVER = enum.auto()
    # An image function that a dataset calls by itself, such as `Image.resize`.
    INLINE = enum.auto()
    STEP = enum.auto()
    # Whatever else the dataset's own code does.
    REST = enum.auto()
    # The core making a deferred image's pixels for a call that is not recorded.
    FORCED = enum.auto()
    # The core's other work for recorded calls. Like the above, it is done on the calling thread.
    RECORDED = enum.auto()
    COLLATE = enum.auto()
    TRANSFER = enum.auto()
    DEVICE_STEPS = enum.auto()
    BATCH_TRANSFORM = enum.auto()


class Resource(enum.Enum):
    """What does a row's work. The value is printed in the table's `runs` column."""

    # The threads that wait for remote storage.
    FETCH = "fetch"
    # The core's threads.
    NATIVE = "native"
    # The workers, or the loop's thread if there are none.
    PYTHON = "python"
    LOOP = "loop"
    DEVICE = "device"


@dataclass(frozen=True)
class Cost:
    phase: Phase
    name: str
    resource: Resource
    # One thread's time for the average image, and the part of it in which that thread was blocked.
    seconds: float
    waiting: float = 0
    # Tells apart two members of a Compose that have the same name.
    position: int = 0
    # Whether the step leaves its pixels to the core, so that this is only the time of its calls.
    is_recorded: bool = False

    def scaled(self, factor: float) -> "Cost":
        return replace(self, seconds=self.seconds * factor, waiting=self.waiting * factor)


def total(costs: Iterable[Cost]) -> float:
    return sum(cost.seconds for cost in costs)


def processor_total(costs: Iterable[Cost]) -> float:
    return sum(cost.seconds - cost.waiting for cost in costs)


def scale(costs: Iterable[Cost], factor: float) -> list[Cost]:
    return [cost.scaled(factor) for cost in costs]


def merge(costs: Iterable[Cost]) -> list[Cost]:
    """Adds up the costs of the same row, and sorts the rows by phase."""
    rows: dict[Cost, Cost] = {}
    for cost in costs:
        key = replace(cost, seconds=0, waiting=0)
        row = rows.get(key, key)
        rows[key] = replace(
            row, seconds=row.seconds + cost.seconds, waiting=row.waiting + cost.waiting
        )
    return sorted(rows.values(), key=lambda row: row.phase)


def time_text(seconds: float) -> str:
    for unit, size in (("s", 1), ("ms", 1e-3)):
        if seconds >= size:
            return f"{seconds / size:,.{int(seconds < 100 * size)}f} {unit}"
    return f"{microseconds(seconds)} us"


def microseconds(seconds: float) -> str:
    return f"{seconds * 1e6:,.{int(seconds < 1e-5)}f}"
