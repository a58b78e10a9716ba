"""What reading a folder, a table or shards gives."""

from dataclasses import dataclass, field
from typing import Any

from stoker.datasets.columns import Columns
from stoker.io.sources.pixels import FilePixels
from stoker.io.sources.strings import PackedStrings
from stoker.io.sources.targets import Labels


@dataclass(frozen=True)
class Listing:
    paths: PackedStrings | FilePixels
    labels: Labels | None
    # The name behind each class id or multi-hot position; None if the targets are not classes.
    classes: list[Any] | None
    columns: Columns = field(default_factory=Columns)
    # What was inferred, a phrase each. `repr` shows them.
    notes: tuple[str, ...] = ()
