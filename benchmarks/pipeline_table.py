"""Times each pipeline under torch's loader and under stoker's, in turns, a row at a time."""

import statistics
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from benchmarks import pipeline_feeds
from benchmarks.feed import Entry
from benchmarks.figures import figure, span
from benchmarks.inputs import Inputs
from benchmarks.pipelines import PIPELINES
from benchmarks.process import Contender, start_module, take_turns

# As a --workload, it stands for all of them.
GROUP = "pipelines"
HEADER = (
    "| Pipeline | Workers | Cache | torch, samples/s | stoker, samples/s | Ratio "
    "| torch, MB | stoker, MB | Change |\n|---|--:|---|--:|--:|--:|--:|--:|--:|"
)
_WINDOW_SECONDS = 1.0


def chosen(workloads: list[str]) -> list[str]:
    return [name for name in PIPELINES if name in workloads or GROUP in workloads]


def entries(pipeline: str, inputs: Inputs, paths: int, scratch: Path) -> Iterator[Entry]:
    """stoker's entry for each of the pipeline's rows."""
    spec = PIPELINES[pipeline]
    folder = inputs.folder(spec.reads, count) if (count := spec.paths(paths)) else scratch
    for setting in spec.settings:
        name = pipeline_feeds.DEFAULTS if setting.caches else pipeline_feeds.UNCACHED
        yield Entry(name, pipeline, folder, scratch, setting.workers)


def measure(entry: Entry, rounds: int) -> str:
    # A forked contender would share memory with its parent, which has imported stoker.
    processes = [
        start_module(pipeline_feeds.__name__) if _shows_memory(entry) else None for _ in range(2)
    ]
    stock = Contender(replace(entry, name=pipeline_feeds.STOCK), processes[0])
    ours = Contender(entry, processes[1])
    take_turns([stock, ours], rounds, _WINDOW_SECONDS)
    return row(stock, ours)


def row(stock: Contender, ours: Contender) -> str:
    entry = ours.entry
    ratios = [own / theirs for own, theirs in zip(ours.speeds, stock.speeds, strict=True)]
    cache = "off" if entry.name == pipeline_feeds.UNCACHED else ours.remark or "default"
    cells = [entry.workload, str(entry.workers), cache]
    cells += [f"{figure(statistics.median(c.speeds))} ({span(c.speeds)})" for c in (stock, ours)]
    cells.append(f"{figure(statistics.median(ratios))}x ({span(ratios)})")
    memory = [f"{contender.peak_bytes / 1e6:,.0f}" for contender in (stock, ours)]
    memory.append(f"{ours.peak_bytes / stock.peak_bytes - 1:+.0%}")
    cells += memory if _shows_memory(entry) else [""] * len(memory)
    return f"| {' | '.join(cells)} |"


def _shows_memory(entry: Entry) -> bool:
    return entry.name == pipeline_feeds.UNCACHED and entry.workers > 0
