"""The public function: it runs every check's probes, and then evaluates the checks."""

import time
from collections.abc import Sequence
from typing import Any

from stoker.errors import list_some
from stoker.tools.doctor.checks.definition import Check, Problem
from stoker.tools.doctor.checks.registry import CHECKS
from stoker.tools.doctor.findings import SEVERITIES, Finding, Report
from stoker.tools.doctor.isolation.forked import run_forked
from stoker.tools.doctor.isolation.inline import run_inline
from stoker.tools.doctor.reader import LoaderReader, describe_error
from stoker.tools.doctor.tasks import (
    OUT_OF_TIME,
    ProbeResults,
    ProbeTask,
    TaskResult,
    UndecidedError,
)
from stoker.tools.text import counted

_SECONDS = 9.0
# Errors with these words mean that the user's code cannot run in a forked process.
_NEEDS_THE_CALLERS_PROCESS = ("forked subprocess", "fork-safe", "cuda error", "same device")

TaskResults = dict[ProbeTask, TaskResult]


def doctor(train_loader: Any, val_loader: Any = None) -> Report:
    """Look for data bugs that raise no error, in any torch DataLoader.

    It moves no generator and no epoch. Weak evidence lowers a finding's severity.

    | Code | Severity | What it finds |
    |---|---|---|
    | `unscaled-input` | error | floats up to 255, or scaled twice |
    | `non-finite` | error | NaN or infinity |
    | `after-normalize` | error | a colour step or a second Normalize after Normalize |
    | `scrambled-image` | error | `reshape` in place of `permute` |
    | `misaligned-mask` | error | an image and its mask that are moved apart |
    | `blended-ids` | error | a mask's ids under a smooth resize or warp |
    | `scaled-ids` | error | a mask's ids divided by 255 |
    | `frozen-augmentation` | error | samples that were augmented once, and stored |
    | `shared-batch-randomness` | warning | one random draw for a whole batch |
    | `cloned-rng` | error | a generator with the same state in every worker |
    | `duplicated-stream` | error | an iterable that each worker reads whole |
    | `label-shift` | error | a class with different ids in the two loaders |
    | `conflicting-ids` | error | the same in the parts of a `ConcatDataset` |
    | `disjoint-classes` | warning | validation that shares no class with training |
    | `hidden-class` | error | a class made of a folder such as `__MACOSX` or `masks` |
    | `split-leak` | error | the same index, file or pixels in both loaders |
    | `shared-transform` | error | splits that share one transform |
    | `train-val-mismatch` | error | another scale, normalisation or channel order |
    | `random-eval` | warning | validation samples that change between reads |
    | `eval-truncated` | warning | validation samples that are dropped or repeated |
    | `unshuffled` | error | training data in class order |
    | `in-place-mutation` | error | a read that changes the stored sample |
    | `sampler-weights` | error | a `WeightedRandomSampler` without a weight for each sample |
    | `clipped-16-bit` | error | deep files that `convert` turns white or black |
    | `exif-ignored` | warning | photos that are left sideways |
    | `unreadable-file` | error | a sample that raises or crashes |
    | `wasteful-dtype` | warning | float64 images |
    """
    return examine(train_loader, val_loader)


def examine(
    train_loader: Any,
    val_loader: Any = None,
    checks: Sequence[Check] = CHECKS,
    seconds: float = _SECONDS,
) -> Report:
    """`doctor`, with a choice of checks and of the time limit."""
    readers = {"train_loader": LoaderReader("train_loader", train_loader)}
    if val_loader is not None:
        readers["val_loader"] = LoaderReader("val_loader", val_loader)
    cases = {
        check: [
            tuple(readers[name] for name in names)
            for names in check.scope
            if readers.keys() >= set(names)
        ]
        for check in checks
    }
    tasks = [task for check in checks for case in cases[check] for task in check.tasks(case)]
    needed = [task for task in dict.fromkeys(tasks) if task.applies]
    by_task, caveats = _run_tasks(needed, seconds)
    results = ProbeResults(by_task)
    loaders = {name: _describe_loader(results, reader) for name, reader in readers.items()}
    report = Report([], {}, {}, loaders, caveats + _list_caveats(by_task))
    for check in checks:
        _evaluate(report, check, cases[check], results)
    report.findings.sort(key=lambda finding: SEVERITIES.index(finding.severity))
    return report


def _run_tasks(tasks: list[ProbeTask], seconds: float) -> tuple[TaskResults, list[str]]:
    """Runs the tasks in forked processes, or else in this one. Also returns caveats about that."""
    started = time.monotonic()
    try:
        by_task = run_forked(tasks, seconds)
    except OSError as error:
        by_task, why = {}, describe_error(error)
    else:
        why = _why_forking_failed(by_task)
        if not why:
            return by_task, []
    left = max(seconds - (time.monotonic() - started), seconds / 3)
    inline = run_inline(tasks, left)
    for task, result in inline.items():
        if task not in by_task or (by_task[task].why_incomplete and result.records):
            by_task[task] = result
    if inline and all(result.stop_reason and not result.records for result in inline.values()):
        stop_reason = next(iter(inline.values())).stop_reason
        return by_task, [
            f"Neither a forked process ({why}) nor this one ({stop_reason}) could do it."
        ]
    caveat = (
        f"A forked process could not do the work ({why}), so a copy of the data was read in this "
        "one, without workers and unguarded against a hang or a crash."
    )
    return by_task, [caveat]


def _why_forking_failed(by_task: TaskResults) -> str:
    for result in by_task.values():
        reason = result.why_incomplete or ""
        if any(words in reason.lower() for words in _NEEDS_THE_CALLERS_PROCESS):
            return reason
    return ""


def _list_caveats(by_task: TaskResults) -> list[str]:
    failures = {
        location: f for result in by_task.values() for location, f in result.failures.items()
    }
    doubtful = [failure for _, failure in sorted(failures.items()) if failure.is_doubtful]
    caveats = [f"Left out: {list_some(doubtful, 2, '; ')}."] if doubtful else []
    if any(result.stop_reason == OUT_OF_TIME for result in by_task.values()):
        caveats.append("The time ran out, so some checks rest on fewer samples than usual.")
    return caveats


def _evaluate(
    report: Report, check: Check, cases: list[tuple[LoaderReader, ...]], results: ProbeResults
) -> None:
    """Evaluates a check for each of its loaders, and enters the conclusion in the report."""
    passed: dict[str, str] = {}
    reasons = [] if cases else ["no val_loader was given"]
    for case in cases:
        try:
            conclusion = check.evaluate(results, *case)
        except UndecidedError as reason:
            reasons.append(str(reason))
            continue
        except Exception as error:
            # Data of a kind that one check did not foresee must not cost the whole report.
            reasons.append(f"the check failed with {describe_error(error)}")
            continue
        if isinstance(conclusion, Problem):
            report.findings.append(Finding(check.code, *conclusion))
        else:
            passed[case[0].name.removesuffix("_loader")] = conclusion
    if reasons:
        report.unchecked[check.code] = "; ".join(dict.fromkeys(reasons))
    elif len(passed) == len(cases):
        agree = len(set(passed.values())) == 1
        texts = set(passed.values()) if agree else (f"{who}: {x}" for who, x in passed.items())
        report.passed[check.code] = "; ".join(texts)


def _describe_loader(results: ProbeResults, reader: LoaderReader) -> str:
    loader = reader.loader
    parts = [type(reader.dataset).__name__]
    sizes = {result.sizes.get(reader.name) for result in results.by_task.values()}
    parts += [counted(size, "sample") for size in sizes if size is not None][:1]
    parts += [f"batches of {loader.batch_size}"] if loader.batch_size else []
    parts.append(counted(loader.num_workers, "worker"))
    if reader.given is not loader:
        parts.append(f"without what the {type(reader.given).__name__} around it adds")
    return ", ".join(parts)
