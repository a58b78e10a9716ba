"""Probes in the caller's process, on a copy of the data, for where a fork cannot run them."""

import contextlib
import copy
import io
import time
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from stoker.rng.generators import Snapshot
from stoker.runtime.dry_run import states_restored
from stoker.tools.doctor.patient import LoaderProbe, describe
from stoker.tools.doctor.probing.guard import Guard, WriteRefused
from stoker.tools.doctor.probing.reach import hazard_in
from stoker.tools.doctor.probing.tasks import OUT_OF_TIME, Outcome, Task
from stoker.tools.inspect.meaning import generators_in, global_generators, objects_in

_MOST_BYTES = 1 << 30
_READ_FROM_A_LOADER = ("dataset", "sampler", "batch_sampler", "collate_fn", "batch_transform")


class _OutOfTime(BaseException):
    pass


def run_inline(tasks: list[Task], seconds: float) -> dict[Task, Outcome]:
    # Copying is guarded too, since a dataset's __setstate__ may map its files again.
    with Guard().installed(is_sealed=False):
        return _run_on_copies(tasks, time.monotonic() + seconds)


def _run_on_copies(tasks: list[Task], deadline: float) -> dict[Task, Outcome]:
    patients = list(dict.fromkeys(patient for task in tasks for patient in task.patients))
    roots = [
        (name, getattr(p.loader, name, None)) for p in patients for name in _READ_FROM_A_LOADER
    ]
    arrays = [x for _, x in objects_in(*roots) if isinstance(x, np.ndarray | torch.Tensor)]
    # One memo, so that what the loaders share their copies share.
    memo: dict[int, Any] = {id(x): x for x in global_generators().values()}
    try:
        if (size := sum(array.nbytes for array in arrays)) > _MOST_BYTES:
            raise MemoryError(f"it holds {size / 1e9:.1f} GB of arrays")
        doubles = {patient: _double(patient, memo) for patient in patients}
        # A copy's functions still refer to the arrays and generators of their module or closure.
        used = [getattr(d.loader, n, None) for d in doubles.values() for n in _READ_FROM_A_LOADER]
        if hazard := hazard_in(*used):
            reason = f"its code reaches {hazard}, which only a forked process can protect"
            return {task: Outcome(trouble=reason) for task in tasks}
        backups = [(array, copy.deepcopy(array)) for array in arrays if id(array) not in memo]
    except (Exception, WriteRefused) as error:
        reason = f"the data could not be copied ({describe(error)})"
        return {task: Outcome(trouble=reason) for task in tasks}
    outcomes = {}
    with _quiet_and_undone(list(generators_in(*roots).values()), backups):
        for number, task in enumerate(tasks):
            # Most probes need far less than an even share.
            share = (deadline - time.monotonic()) * min(1, 3 / (len(tasks) - number))
            copies = tuple(doubles[patient] for patient in task.patients)
            outcomes[task] = _run(Task(task.probe, copies), share)
    return outcomes


def _double(patient: LoaderProbe, memo: dict[int, Any]) -> LoaderProbe:
    loader = object.__new__(type(patient.loader))
    vars(loader).update(vars(patient.loader))
    for name in vars(loader).keys() & set(_READ_FROM_A_LOADER):
        vars(loader)[name] = copy.deepcopy(vars(loader)[name], memo)
    double = LoaderProbe(patient.name, loader)
    double.is_forked = False
    return double


@contextlib.contextmanager
def _quiet_and_undone(generators: list[Any], backups: list[tuple[Any, Any]]) -> Iterator[None]:
    devices = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    with (
        Snapshot(),
        states_restored(generators),
        torch.random.fork_rng(devices),
        contextlib.redirect_stdout(io.StringIO()),
        contextlib.redirect_stderr(io.StringIO()),
        warnings.catch_warnings(action="ignore"),
    ):
        try:
            yield
        finally:
            for array, backup in backups:
                # What refuses to be compared or written was not changed in place either.
                with contextlib.suppress(ValueError, RuntimeError):
                    if (array != backup).any():
                        array[...] = backup


def _run(task: Task, seconds: float) -> Outcome:
    deadline, outcome = time.monotonic() + seconds, Outcome()

    def watch_the_clock(_: str | None = None) -> None:
        if time.monotonic() > deadline:
            raise _OutOfTime

    for patient in task.patients:
        patient.announce = lambda spot: watch_the_clock() if spot else None
    try:
        with contextlib.closing(task.notes()) as notes:
            for note in notes:
                outcome.add(note)
                watch_the_clock()
    except _OutOfTime:
        outcome.trouble = OUT_OF_TIME
    except WriteRefused:
        outcome.trouble = "its code writes to an open file, which only a forked process can protect"
    return outcome
