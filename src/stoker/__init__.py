"""A drop-in PyTorch DataLoader for images: the same bytes, several times faster.

The names in `__all__` are the public API. The submodules are private.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = [
    "DataLoader",
    "Images",
    "PerSample",
    "StokerWarning",
    "Stream",
    "accelerate",
    "doctor",
    "install",
    "seeded",
    "split",
    "split_by_class",
    "stats",
]

if TYPE_CHECKING:
    from stoker import accelerate
    from stoker.datasets.images import Images
    from stoker.datasets.splitting.split import split, split_by_class
    from stoker.datasets.stats import stats
    from stoker.datasets.stream import Stream
    from stoker.errors import StokerWarning
    from stoker.loader import DataLoader
    from stoker.per_sample import PerSample
    from stoker.rng.generators import seeded
    from stoker.switch import install
    from stoker.tools.doctor.examine import doctor
else:
    _MODULES = {
        "DataLoader": "loader",
        "Images": "datasets.images",
        "PerSample": "per_sample",
        "StokerWarning": "errors",
        "Stream": "datasets.stream",
        "doctor": "tools.doctor.examine",
        "install": "switch",
        "seeded": "rng.generators",
        "split": "datasets.splitting.split",
        "split_by_class": "datasets.splitting.split",
        "stats": "datasets.stats",
    }

    def __getattr__(name: str) -> object:
        """Each name is imported on first use, so that the program decides when torch is."""
        if name == "accelerate":
            return import_module("stoker.accelerate")
        if name not in _MODULES:
            raise AttributeError(f"module 'stoker' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"stoker.{_MODULES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
