"""The dataset under examination, with its samples' names, labels and bytes."""

import enum
import math
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from stoker.datasets.images import Images
from stoker.io.sources.pixels import FilePixels
from stoker.io.sources.targets import IntegerTargets, MultiHotTargets, TextTargets
from stoker.tools.check.missing import MissingRows


class Origin(enum.Enum):
    FOLDER = enum.auto()
    TABLE = enum.auto()
    SHARDS = enum.auto()


@dataclass(frozen=True)
class Subject:
    dataset: Images
    origin: Origin
    # DATA as it was typed, without a URL's secrets.
    title: str
    # The folder that names are shown relative to.
    root: str
    # The warnings that opening it gave.
    remarks: tuple[str, ...] = ()
    missing: MissingRows = field(default_factory=MissingRows)

    def __len__(self) -> int:
        return len(self.dataset)

    @property
    def pixels(self) -> FilePixels:
        assert isinstance(self.dataset._pixels, FilePixels)
        return self.dataset._pixels

    def path(self, index: int) -> str:
        """Or a URL without its secrets, or "shard:member"."""
        return self.pixels.name(index)

    def short(self, path: str) -> str:
        return path.removeprefix(os.path.join(self.root, ""))

    def would_take(self, file: Path) -> bool:
        """Whether an image saved there would be a sample the next time."""
        return self.origin is Origin.FOLDER and file.resolve().is_relative_to(
            Path(self.root).resolve()
        )

    def label(self, index: int) -> Any:
        """A class, a number, a text, a list of one of those, or None: all fit for JSON."""
        labels = self.dataset._labels
        if labels is None:
            return None
        if isinstance(labels, TextTargets):
            return labels.take(np.array([index]))[0]
        if isinstance(labels, IntegerTargets):
            return self._class(int(labels.values[index]))
        if isinstance(labels, MultiHotTargets):
            ids = labels.ids[labels.starts[index] : labels.ends[index]]
            return list(map(self._class, sorted(ids.tolist())))
        # By way of text, so that float32's 0.1 does not become 0.10000000149.
        numbers = [float(str(number)) for number in np.ravel(labels.values[index])]
        finite = [number if math.isfinite(number) else None for number in numbers]
        return finite if labels.values.ndim > 1 else finite[0]

    def _class(self, number: int) -> Any:
        names = self.dataset.classes or ()
        return names[number] if 0 <= number < len(names) else number
