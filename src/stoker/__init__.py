"""A drop-in PyTorch DataLoader for images: the same bytes, several times faster.

The names in `__all__` are the public API. The submodules are private.
"""

from typing import TYPE_CHECKING

from stoker import accelerate
from stoker.datasets.images import Images
from stoker.datasets.splitting.split import split, split_by_class
from stoker.datasets.stats import stats
from stoker.datasets.stream import Stream
from stoker.errors import StokerWarning
from stoker.loader import DataLoader
from stoker.per_sample import PerSample
from stoker.rng.generators import seeded

__all__ = [
    "DataLoader",
    "Images",
    "PerSample",
    "StokerWarning",
    "Stream",
    "accelerate",
    "doctor",
    "seeded",
    "split",
    "split_by_class",
    "stats",
]


if TYPE_CHECKING:
    from stoker.tools.doctor.examine import doctor
else:

    def __getattr__(name: str) -> object:
        """The doctor is imported on first use, so that training does not wait for it."""
        if name == "doctor":
            from stoker.tools.doctor.examine import doctor

            return doctor
        raise AttributeError(f"module 'stoker' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
