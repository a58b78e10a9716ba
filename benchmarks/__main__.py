"""Runs the workloads, all contenders in turns, and prints Markdown tables."""

import importlib.util
import os
import statistics
import sys
import tempfile
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from benchmarks import pipeline_table
from benchmarks.feed import Entry
from benchmarks.figures import figure, span
from benchmarks.inputs import Inputs
from benchmarks.ours import remove_disk_caches
from benchmarks.pipelines import PIPELINES
from benchmarks.process import FFCV_PYTHON, PILLOW_SIMD, Contender
from benchmarks.workloads import WORKLOADS

_HEADER = (
    "| Workload | Loader | Images/s | Range | vs stock | First batch, s | Memory, MB |\n"
    "|---|---|--:|--:|--:|--:|--:|"
)
# Those whose best number of workers is searched for.
_USE_WORKERS = ("stock", "torchvision v2", "torchcodec", "Pillow-SIMD", "stoker, workers")
_OPTIONAL_MODULES = {
    "DALI": "nvidia.dali",
    "mlx-data": "mlx.data",
    "TurboLoader": "turboloader",
    "torchcodec": "torchcodec",
}
_OPTIONAL_FOLDERS = {
    "FFCV": (FFCV_PYTHON, "sh scripts/ffcv.sh"),
    "Pillow-SIMD": (PILLOW_SIMD, "sh scripts/pillow-simd.sh"),
}


def main() -> None:
    options = _parse()
    with tempfile.TemporaryDirectory(prefix="stoker-benchmarks-") as name:
        scratch = Path(name)
        inputs = Inputs(options.photos, options.table, scratch)
        # A pipeline's row needs both loaders, so --only leaves out those that are not named.
        asked = options.workload or [*WORKLOADS, *([] if options.only else PIPELINES)]
        if workloads := [workload for workload in asked if workload in WORKLOADS]:
            print(_HEADER, flush=True)
            _run_each(workloads, partial(_run_workload, inputs, scratch, options))
        if pipelines := pipeline_table.chosen(asked):
            print(f"\n{pipeline_table.HEADER}" if workloads else pipeline_table.HEADER, flush=True)
            _run_each(pipelines, partial(_run_pipeline, inputs, scratch, options))


def _run_each(names: list[str], run: Callable[[str], None]) -> None:
    for name in names:
        started = time.perf_counter()
        run(name)
        print(f"{name} took {time.perf_counter() - started:.0f} s.", file=sys.stderr)


def _run_workload(inputs: Inputs, scratch: Path, options: Namespace, workload: str) -> None:
    spec = WORKLOADS[workload]
    if spec.reads == "table" and options.table is None:
        print("No --table given: that workload is left out.", file=sys.stderr)
        return
    only, skipped = tuple(options.only or [""]), tuple(options.skip or ())
    wanted = (n for n in spec.contenders if n.startswith(only) and not n.startswith(skipped))
    if not (names := [n for n in wanted if _is_installed(n.partition(",")[0])]):
        return
    folder = inputs.folder(spec.reads, spec.paths(options.paths))
    entries = [Entry(n, workload, folder, scratch) for n in names]
    print("\n".join(_rows(_measure(entries, options.rounds, options.workers))), flush=True)
    remove_disk_caches(scratch)


def _run_pipeline(inputs: Inputs, scratch: Path, options: Namespace, pipeline: str) -> None:
    for entry in pipeline_table.entries(pipeline, inputs, options.paths, scratch):
        print(pipeline_table.measure(entry, options.rounds), flush=True)


def _parse() -> Namespace:
    parser = ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--photos", type=Path, help="a folder of JPEGs (default: generated ones)")
    parser.add_argument(
        "--table", type=Path, help="a folder with images/ and labels.csv (fname,labels)"
    )
    parser.add_argument("--paths", type=int, default=5120, help="distinct paths to link them under")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--workload",
        action="append",
        choices=[*WORKLOADS, pipeline_table.GROUP, *PIPELINES],
        help=f"default: all. '{pipeline_table.GROUP}' is all that follow it, the second table",
    )
    parser.add_argument("--only", action="append", help="only loaders whose name starts so")
    parser.add_argument("--skip", action="append", help="no loaders whose name starts so")
    parser.add_argument("--workers", type=int, help="skip the search for the best worker count")
    return parser.parse_args()


@cache
def _is_installed(family: str) -> bool:
    if family in _OPTIONAL_FOLDERS:
        path, remedy = _OPTIONAL_FOLDERS[family]
        found = path.exists()
    elif module := _OPTIONAL_MODULES.get(family):
        found = all(map(importlib.util.find_spec, (module.partition(".")[0], module)))
        remedy = "pip install -r benchmarks/requirements.txt"
    else:
        return True
    if not found:
        print(f"{family} is not installed, and is left out. To add it: {remedy}", file=sys.stderr)
    return bool(found)


def _measure(entries: list[Entry], rounds: int, workers: int | None) -> list[Contender]:
    # The default cache depends on the free memory, which it must see before the others take it.
    # Those that search come last: the search is their first round, and should be near the others'.
    order = sorted(entries, key=lambda e: (e.name != "stoker, defaults", e.name in _USE_WORKERS))
    started = {entry: _start_with_best_workers(entry, workers) for entry in order}
    contenders = [started[entry] for entry in entries]
    for finished in range(rounds):
        for contender in contenders:
            if len(contender.speeds) == finished:
                contender.time()
    for contender in contenders:
        contender.close()
    return contenders


def _start_with_best_workers(entry: Entry, workers: int | None) -> Contender:
    if entry.name not in _USE_WORKERS:
        return Contender(entry)
    if workers is not None:
        return Contender(replace(entry, workers=workers))
    cpus = len(os.sched_getaffinity(0))
    counts = (0, cpus, 2 * cpus) if entry.workload == "fashion" else (cpus, 2 * cpus)
    candidates = [Contender(replace(entry, workers=count)) for count in counts]
    best = max(candidates, key=Contender.time)
    for candidate in candidates:
        if candidate is not best:
            candidate.close()
    # The best of several timings is biased upwards, so only peers keep it as their first round.
    if entry.name.startswith("stoker"):
        best.speeds.clear()
    return best


def _rows(contenders: list[Contender]) -> list[str]:
    """Without stock, as --only allows, there is nothing to give a ratio to."""
    stock = [statistics.median(c.speeds) for c in contenders if c.entry.name.startswith("stock")]
    rows = []
    for contender in contenders:
        entry, speeds = contender.entry, contender.speeds
        median = statistics.median(speeds)
        ratio = f"{figure(median / stock[0])}x" if stock else ""
        remark = f"{entry.workers} workers" if entry.name in _USE_WORKERS else contender.remark
        rows.append(
            f"| {entry.workload} | {entry.name}{remark and f' ({remark})'} | {figure(median)} "
            f"| {span(speeds)} | {ratio} "
            f"| {contender.first_batch_seconds:.2f} | {contender.peak_bytes / 1e6:,.0f} |"
        )
    return rows


if __name__ == "__main__":
    main()
