"""The lines that end a run under `stoker run`.

The process that the command started prints them. Its loaders may run in others, as under
`mp.spawn` or Ray, which can be killed at any time. So those keep a file up to date for it.
"""

import atexit
import contextlib
import json
import os
import sys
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

    def __init__(self) -> None:
        self.batches = 0
        # The seconds that the loop has waited, and those that it has run in all.
        self.waited = self.elapsed = 0.0
        # The names of the steps and of the recorded calls that ran natively, and of the rest.
        self.native: list[str] = []
        self.recorded: dict[str, int] = {}
        self.python: list[str] = []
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


def usage_of(loader: Any) -> Usage | None:
    """Loaders with one name share a record, since frameworks rebuild them for each epoch."""
    global _pid, _rank
    if not is_wanted() or sys.modules["torch.utils.data"].get_worker_info() is not None:
        return None
    if _pid != os.getpid():
        from multiprocessing.util import Finalize

        _pid = os.getpid()
        _usages.clear()
        # Unlike atexit, this also runs at the end of a forked process.
        Finalize(None, save, exitpriority=0)
    distributed = sys.modules["torch.distributed"]
    if distributed.is_available() and distributed.is_initialized():
        _rank = distributed.get_rank()
    return _usages.setdefault(_name_of(loader), Usage())


def note_unswitched(loader: Any, reason: str) -> None:
    if (usage := usage_of(loader)) is not None:
        usage.why_unswitched = f"{type(loader).__name__} stayed torch's: {reason}"
        save()


def save() -> None:
    """Writes this process's part, unless it prints the summary itself. Other ranks' is empty."""
    if _settings.summary_folder is None or _pid != os.getpid() or _pid == _settings.summary_pid:
        return
    part = {name: vars(usage) for name, usage in _usages.items()} if _is_first_rank() else {}
    path = os.path.join(_settings.summary_folder, str(_pid))
    # Another thread may change a record meanwhile, which is a RuntimeError.
    with contextlib.suppress(OSError, RuntimeError):
        os.makedirs(_settings.summary_folder, mode=0o700, exist_ok=True)
        with open(f"{path}.new", "w") as file:
            file.write(json.dumps(part))
        os.replace(f"{path}.new", f"{path}.json")


def _name_of(loader: Any) -> str:
    data, dataset = sys.modules["torch.utils.data"], loader.dataset
    name = type(dataset).__name__
    if not isinstance(dataset, data.IterableDataset):
        with contextlib.suppress(Exception):
            name += f" of {len(dataset):,}"
    size = getattr(loader.batch_sampler, "batch_size", None)
    return f"{name} in batches of {size:,}" if isinstance(size, int) else name


def _is_first_rank() -> bool:
    launched = (os.environ[name] for name in _RANK_VARIABLES if name in os.environ)
    return next(launched, "0") in ("0", "-1", "") if _rank is None else _rank == 0


def _take_parts(folder: str) -> list[dict[str, Any]]:
    parts = []
    with contextlib.suppress(OSError):
        for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
            if entry.name.endswith(".json"):
                with open(entry) as file:
                    parts.append(json.load(file))
            os.unlink(entry)
        os.rmdir(folder)
    return parts


def _print_summary() -> None:
    if os.getpid() != _settings.summary_pid or _settings.summary_folder is None:
        return
    parts = _take_parts(_settings.summary_folder)
    for name, fields in (item for part in parts for item in part.items()):
        usage = _usages.setdefault(name, Usage())
        sums = {key: fields[key] + vars(usage)[key] for key in ("batches", "waited", "elapsed")}
        vars(usage).update(fields | sums)
    has_only_other_ranks = bool(parts) and not _usages
    if _is_first_rank() and not has_only_other_ranks and sys.__stderr__ is not None:
        lines = "".join(f"stoker: {printable(line)}\n" for line in _describe_all(_usages))
        with contextlib.suppress(OSError, ValueError):
            print(lines, end="", file=sys.__stderr__, flush=True)


def _describe_all(usages: dict[str, Usage]) -> list[str]:
    used = {name: own for name, own in usages.items() if own.batches or own.why_unswitched}
    if not used:
        return ["Nothing got faster, because the program took no batch from a torch DataLoader."]
    longest = sorted(used, key=lambda name: -used[name].elapsed)[:_MOST_LOADERS]
    lines = [f"{name}: {_describe(used[name])}" for name in used if name in longest]
    if len(used) > len(longest):
        lines.append(f"{len(used) - len(longest):,} more loaders took less time.")
    if not any(usage.native or usage.recorded for usage in used.values()):
        lines.append(
            "Nothing got faster, because stoker ran no step or call that it knows. It speeds up "
            "the decoding and transforming of images, and TensorDataset."
        )
    return lines


def _describe(usage: Usage) -> str:
    sentences = [usage.why_unswitched] if usage.why_unswitched else []
    if usage.batches:
        batches = f"{usage.batches:,} {'batch' if usage.batches == 1 else 'batches'}"
        share = usage.waited / usage.elapsed if usage.elapsed else 1
        sentences.append(f"{batches}, and the loop waited {share:.0%} of its time")
        calls = [f"recorded calls ({list_some(usage.recorded, _MOST_STEPS)})"] * bool(
            usage.recorded
        )
        native = [list_some(usage.native, _MOST_STEPS)] * bool(usage.native)
        sentences.append(f"Native: {', '.join(native + calls) or 'nothing'}")
        if usage.python:
            sentences.append(f"Python: {list_some(usage.python)} ({usage.why_python})")
    return ". ".join(sentences) + "."
