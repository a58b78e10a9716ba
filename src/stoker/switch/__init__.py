"""The switch, which has stoker run the passes of torch's own loaders.

Nothing here imports torch. The rest of stoker is imported when the first loader is iterated.
"""

import os
from typing import Literal

from stoker.runtime import summary
from stoker.switch.imports import when_imported
from stoker.switch.patches import patch_torch
from stoker.system.run_settings import VARIABLE, RunSettings

_STARTUP_FOLDER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "startup")

_has_started = False


def install(
    *,
    threads: int | None = None,
    cache: str | float | Literal[False] | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
) -> None:
    """Have stoker run every torch DataLoader, here and in the processes started from now on.

    The loaders gain `explain`, `schedule`, `peek`, `show` and `profile`, but no `state_dict`. The
    arguments are defaults for `DataLoader`'s. This cannot be undone.
    """
    export(with_defaults(RunSettings.read(), threads, cache, cache_dir))
    start()


def with_defaults(
    settings: RunSettings, threads: int | None, cache: str | float | None, cache_dir: object
) -> RunSettings:
    """Checks the three defaults, and returns the settings with those that are not None."""
    from stoker.cache.settings import CacheSettings
    from stoker.errors import check_integer

    checked = CacheSettings.of("auto" if cache is None else cache, cache_dir)
    if checked.folder is not None and checked.folder.is_file():
        raise ValueError(f"cache_dir={str(checked.folder)!r} is a file. Name a folder.")
    if threads is not None:
        settings = settings._replace(threads=check_integer("threads", threads, lowest=1))
    if cache is not None:
        settings = settings._replace(cache="auto" if checked.budget is None else checked.budget)
    if checked.folder is not None:
        settings = settings._replace(cache_dir=str(checked.folder))
    return settings


def export(settings: RunSettings) -> None:
    """Turns the switch on for every Python that this process starts without -E, -I or -S."""
    settings.write()
    others = os.environ.get("PYTHONPATH", "")
    entries = others.split(os.pathsep) if others else []
    os.environ["PYTHONPATH"] = os.pathsep.join(dict.fromkeys([_STARTUP_FOLDER, *entries]))


def start() -> None:
    """Turns the switch on in this process, if the environment asks for it."""
    global _has_started
    if os.environ.get(VARIABLE) and not _has_started:
        _has_started = True
        summary.start()
        when_imported("torch.utils.data.dataloader", patch_torch)
