"""The public function: run every check's probes, then have each check judge."""

import multiprocessing
import time
from collections.abc import Sequence
from typing import Any

from stoker.tools.doctor.checks.registry import CHECKS
from stoker.tools.doctor.exam import Check, ProbeResults, Problem, UndecidedError
from stoker.tools.doctor.findings import SEVERITIES, Finding, Report
from stoker.tools.doctor.patient import LoaderProbe, describe
from stoker.tools.doctor.probing.forked import run_forked
from stoker.tools.doctor.probing.inline import run_inline
from stoker.tools.doctor.probing.tasks import OUT_OF_TIME, Outcome, Task
from stoker.tools.text import counted, some

_SECONDS = 9.0
_NEEDS_THE_CALLERS_PROCESS = ("forked subprocess", "fork-safe", "cuda error", "same device")

Outcomes = dict[Task, Outcome]


def doctor(train_loader: Any, val_loader: Any = None) -> Report:
    """Look for data bugs that raise no error, in any torch DataLoader.

    It reads a sample of the data in forked processes, for about 10 s at most, and changes nothing:
    no generator, no dataset and no epoch. Print the report, or read its `findings`, `passed` and
    `unchecked`.
    """
    return examine(train_loader, val_loader)


def examine(
    train_loader: Any,
    val_loader: Any = None,
    checks: Sequence[Check] = CHECKS,
    seconds: float | None = None,
) -> Report:
    patients = {"train_loader": LoaderProbe("train_loader", train_loader)}
    if val_loader is not None:
        patients["val_loader"] = LoaderProbe("val_loader", val_loader)
    cases = {
        check: [
            tuple(patients[name] for name in names)
            for names in check.scope
            if patients.keys() >= set(names)
        ]
        for check in checks
    }
    tasks = [task for check in checks for case in cases[check] for task in check.tasks(case)]
    needed = [task for task in dict.fromkeys(tasks) if task.applies]
    outcomes, caveats = _run(needed, seconds or _SECONDS)
    exam = ProbeResults(outcomes)
    loaders = {name: _description(exam, patient) for name, patient in patients.items()}
    report = Report([], {}, {}, loaders, caveats + _shortfalls(outcomes))
    for check in checks:
        _enter(report, check, cases[check], exam)
    report.findings.sort(key=lambda finding: SEVERITIES.index(finding.severity))
    return report


def _run(tasks: list[Task], seconds: float) -> tuple[Outcomes, list[str]]:
    started = time.monotonic()
    try:
        if "fork" not in multiprocessing.get_all_start_methods():
            raise OSError("this system has no fork")
        if multiprocessing.current_process().daemon:
            raise OSError("a daemonic process may not start others")
        outcomes = run_forked(tasks, seconds)
    except OSError as error:
        outcomes, why = {}, describe(error)
    else:
        excuses = (outcome.excuse or "" for outcome in outcomes.values())
        why = next(
            (e for e in excuses if any(x in e.lower() for x in _NEEDS_THE_CALLERS_PROCESS)), ""
        )
        if not why:
            return outcomes, []
    left = max(seconds - (time.monotonic() - started), seconds / 3)
    inline = run_inline(tasks, left)
    for task, outcome in inline.items():
        if task not in outcomes or (outcomes[task].excuse and outcome.notes):
            outcomes[task] = outcome
    if inline and all(outcome.trouble and not outcome.notes for outcome in inline.values()):
        trouble = next(iter(inline.values())).trouble
        return outcomes, [f"Neither a forked process ({why}) nor this one ({trouble}) could do it."]
    caveat = (
        f"A forked process could not do the work ({why}), so a copy of the data was read in this "
        "one, without workers and unguarded against a hang or a crash."
    )
    return outcomes, [caveat]


def _shortfalls(outcomes: Outcomes) -> list[str]:
    failures = {spot: f for outcome in outcomes.values() for spot, f in outcome.failures.items()}
    doubtful = [failure for _, failure in sorted(failures.items()) if failure.is_doubtful]
    caveats = [f"Left out: {some(doubtful, 2, '; ')}."] if doubtful else []
    if any(outcome.trouble == OUT_OF_TIME for outcome in outcomes.values()):
        caveats.append("The time ran out, so some checks rest on fewer samples than usual.")
    return caveats


def _enter(
    report: Report, check: Check, cases: list[tuple[LoaderProbe, ...]], exam: ProbeResults
) -> None:
    passed: dict[str, str] = {}
    reasons = [] if cases else ["no val_loader was given"]
    for case in cases:
        try:
            verdict = check.judge(exam, *case)
        except UndecidedError as reason:
            reasons.append(str(reason))
            continue
        except Exception as error:
            # Data of a kind that one check did not foresee must not cost the whole report.
            reasons.append(f"the check failed with {describe(error)}")
            continue
        if isinstance(verdict, Problem):
            report.findings.append(Finding(check.code, *verdict))
        else:
            passed[case[0].name.removesuffix("_loader")] = verdict
    if reasons:
        report.unchecked[check.code] = "; ".join(dict.fromkeys(reasons))
    elif len(passed) == len(cases):
        agree = len(set(passed.values())) == 1
        texts = set(passed.values()) if agree else (f"{who}: {x}" for who, x in passed.items())
        report.passed[check.code] = "; ".join(texts)


def _description(exam: ProbeResults, patient: LoaderProbe) -> str:
    loader = patient.loader
    parts = [type(patient.dataset).__name__]
    sizes = {outcome.sizes.get(patient.name) for outcome in exam.outcomes.values()}
    parts += [counted(size, "sample") for size in sizes if size is not None][:1]
    parts += [f"batches of {loader.batch_size}"] if loader.batch_size else []
    parts.append(counted(loader.num_workers, "worker"))
    if patient.given is not loader:
        parts.append(f"without what the {type(patient.given).__name__} around it adds")
    return ", ".join(parts)
