"""The lines that end a run under `stoker run`.

The process that the command started prints them. Its loaders may run in others, as under
`mp.spawn` or Ray, which can be killed at any time. So those keep a file up to date for it.
"""

import atexit
import contextlib
import json
import os
import sys
from collections.abc import Iterable
from typing import Any

from stoker.errors import list_some, printable
from stoker.system.run_settings import RunSettings

_MOST_LOADERS = 6
_MOST_STEPS = 6
_SECONDS_BETWEEN_SAVES = 1.0
# A launcher's number for this process. The first that is set counts.
_RANK_VARIABLES = "RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID", "LOCAL_RANK"


class Usage:
    """What the loaders that look alike have done. It refers to none of the user's objects."""

    def __init__(self, name: str, native: list[str], python: list[str]) -> None:
        # The last two name the steps that run there.
        self.name, self.native, self.python = name, native, python
        self.batches = 0
        # The seconds that the loop has waited, and those that it has run in all.
        self.waited = self.elapsed = 0.0
        # The calls of the steps in Python that ran natively.
        self.recorded: dict[str, int] = {}
        self.why_python = ""
        self.why_unswitched = ""

    def add(self, batches: int, waited: float, elapsed: float) -> None:
        before, self.elapsed = self.elapsed, self.elapsed + elapsed
        self.batches += batches
        self.waited += waited
        if before // _SECONDS_BETWEEN_SAVES != self.elapsed // _SECONDS_BETWEEN_SAVES:
            save()


_settings = RunSettings()
_usages: dict[str, Usage] = {}
# The process that `_usages` are of, and its rank when it last began a pass.
_pid = 0
_rank: int | None = None


def start() -> None:
    global _settings
    _settings = RunSettings.read()
    if is_wanted() and _settings.summary_pid in (None, os.getpid()):
        _settings = _settings._replace(summary_pid=os.getpid())
        _settings.write()
        atexit.register(_print_summary)


def is_wanted() -> bool:
    return _settings.summary_folder is not None


def name_of(loader: Any) -> str | None:
    """The loader's name in the summary, or None if it is not to be in one."""
    data, dataset = sys.modules["torch.utils.data"], loader.dataset
    if not is_wanted() or data.get_worker_info() is not None:
        return None
    name = type(dataset).__name__
    if not isinstance(dataset, data.IterableDataset):
        with contextlib.suppress(Exception):
            name += f" of {len(dataset):,}"
    size = getattr(loader.batch_sampler, "batch_size", None)
    name += f" in batches of {size:,}" if isinstance(size, int) else ""
    sampler = getattr(loader.batch_sampler, "sampler", None)
    is_random = isinstance(sampler, data.RandomSampler) or getattr(sampler, "shuffle", 0) is True
    return f"{name}, shuffled" if is_random else name


def usage_of(name: str, native: list[str], python: list[str]) -> Usage:
    """Loaders that look alike share a record, since frameworks rebuild them for each epoch."""
    global _pid, _rank
    if _pid != os.getpid():
        from multiprocessing.util import Finalize

        _pid = os.getpid()
        _usages.clear()
        # Unlike atexit, this also runs at the end of a forked process.
        Finalize(None, save, exitpriority=0)
    distributed = sys.modules["torch.distributed"]
    if distributed.is_available() and distributed.is_initialized():
        _rank = distributed.get_rank()
    return _usages.setdefault(repr((name, native, python)), Usage(name, native, python))


def note_unswitched(loader: Any, reason: str) -> None:
    if (name := name_of(loader)) is not None:
        usage = usage_of(name, [], [])
        usage.why_unswitched = f"{type(loader).__name__} stayed torch's: {reason}"
        save()


def save() -> None:
    """Writes this process's part, unless it prints the summary itself. Other ranks' is empty."""
    if _settings.summary_folder is None or _pid != os.getpid() or _pid == _settings.summary_pid:
        return
    part = {key: vars(usage) for key, usage in _usages.items()} if _is_first_rank() else {}
    path = os.path.join(_settings.summary_folder, str(_pid))
    # Another thread may change a record meanwhile, which is a RuntimeError.
    with contextlib.suppress(OSError, RuntimeError):
        os.makedirs(_settings.summary_folder, mode=0o700, exist_ok=True)
        with open(f"{path}.new", "w", encoding="utf-8") as file:
            file.write(json.dumps(part))
        os.replace(f"{path}.new", f"{path}.json")


def _is_first_rank() -> bool:
    launched = (os.environ[name] for name in _RANK_VARIABLES if name in os.environ)
    return next(launched, "0") in ("0", "-1", "") if _rank is None else _rank == 0


def _take_parts(folder: str) -> list[dict[str, Any]]:
    parts = []
    with contextlib.suppress(OSError):
        for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
            if entry.name.endswith(".json"):
                with open(entry, encoding="utf-8") as file:
                    parts.append(json.load(file))
            os.unlink(entry)
        os.rmdir(folder)
    return parts


def _print_summary() -> None:
    if os.getpid() != _settings.summary_pid or _settings.summary_folder is None:
        return
    parts = _take_parts(_settings.summary_folder)
    for key, fields in (item for part in parts for item in part.items()):
        usage = _usages.setdefault(key, Usage("", [], []))
        sums = {name: fields[name] + vars(usage)[name] for name in ("batches", "waited", "elapsed")}
        vars(usage).update(fields | sums)
    has_only_other_ranks = bool(parts) and not _usages
    if _is_first_rank() and not has_only_other_ranks and sys.__stderr__ is not None:
        lines = "".join(f"stoker: {printable(line)}\n" for line in _describe_all(_usages.values()))
        with contextlib.suppress(OSError, ValueError):
            print(lines, end="", file=sys.__stderr__, flush=True)


def _describe_all(usages: Iterable[Usage]) -> list[str]:
    used = [usage for usage in usages if usage.batches or usage.why_unswitched]
    if not used:
        return ["Nothing got faster, because the program took no batch from a torch DataLoader."]
    # A loader that stayed torch's is not timed, and must not go unmentioned for that.
    shown = sorted(used, key=lambda own: (not own.why_unswitched, -own.elapsed))[:_MOST_LOADERS]
    lines = [f"{usage.name}: {_describe(usage)}." for usage in used if usage in shown]
    if len(used) > len(shown):
        lines.append(f"Loaders that are not listed: {len(used) - len(shown):,}.")
    if not any(usage.batches for usage in used):
        lines.append("Nothing got faster, because every loader stayed torch's.")
    elif not any(usage.native or usage.recorded for usage in used):
        lines.append(
            "Nothing got faster, because no step or call ran that stoker knows. It speeds up the "
            "decoding and transforming of images, and TensorDataset."
        )
    return lines


def _describe(usage: Usage) -> str:
    if usage.why_unswitched:
        return usage.why_unswitched
    batches = f"{usage.batches:,} {'batch' if usage.batches == 1 else 'batches'}"
    share = usage.waited / usage.elapsed if usage.elapsed else 1
    native = [list_some(usage.native, _MOST_STEPS)] if usage.native else []
    if usage.recorded:
        native.append(f"recorded calls ({list_some(usage.recorded, _MOST_STEPS)})")
    text = f"{batches}, the loop waited {share:.0%} of the time. Native: "
    text += ", ".join(native) or "nothing"
    if usage.python:
        first = f"{usage.python[0]} ({usage.why_python})"
        text += f". Python: {list_some([first, *usage.python[1:]])}"
    return text
