"""Times stoker's rows against those of another checkout, in turns: python -m benchmarks.compare"""

import argparse
import os
import statistics
import tempfile
from pathlib import Path

from benchmarks import pipeline_table, shards
from benchmarks.feed import Entry
from benchmarks.inputs import Inputs
from benchmarks.ours import remove_disk_caches
from benchmarks.pipelines import PIPELINES
from benchmarks.process import ROOT, Contender, start_checkout, take_turns
from benchmarks.workloads import WORKLOADS

_HEADER = (
    "| Workload | Loader | Other, images/s | This | Ratio | Range |\n|---|---|--:|--:|--:|--:|"
)
# Many short turns tell a few percent apart on a noisy machine, where a few long ones do not.
_WINDOW_SECONDS = 0.25
_ALL = *WORKLOADS, "shards", pipeline_table.GROUP
_CHOICES = *_ALL, *PIPELINES


def main() -> None:
    options = _parse()
    with tempfile.TemporaryDirectory(prefix="stoker-benchmarks-") as name:
        scratch = Path(name)
        inputs = Inputs(options.photos, options.table, scratch)
        print(_HEADER, flush=True)
        for workload in options.workload or _ALL:
            if workload == "shards":
                _compare_shards(inputs.folder("photos", options.paths), scratch, options)
                continue
            if workload not in WORKLOADS:
                _compare_pipelines(workload, inputs, scratch, options)
                continue
            spec = WORKLOADS[workload]
            if spec.reads == "table" and options.table is None:
                continue
            folder = inputs.folder(spec.reads, spec.paths(options.paths))
            for loader in spec.contenders:
                if loader.startswith(tuple(options.only or ["stoker"])):
                    entry = Entry(loader, workload, folder, scratch, options.workers)
                    print(_compare(entry, options.other, options.rounds), flush=True)
                remove_disk_caches(scratch)


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.compare", description=__doc__)
    parser.add_argument("other", type=Path, help="a checkout with its built core in src/stoker")
    parser.add_argument("--photos", type=Path, help="a folder of JPEGs (default: generated ones)")
    parser.add_argument("--table", type=Path, help="a folder with images/ and labels.csv")
    parser.add_argument("--paths", type=int, default=1280, help="distinct paths to link them under")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--workload", action="append", choices=_CHOICES, help="default: all")
    parser.add_argument("--only", action="append", help="only loaders whose name starts so")
    parser.add_argument("--workers", type=int, default=2)
    return parser.parse_args()


def _compare_shards(photos: Path, scratch: Path, options: argparse.Namespace) -> None:
    os.environ["XDG_CACHE_HOME"] = str(scratch)
    shards.pack(photos, scratch / "tars")
    for source in filter(shards.SOURCES.get, shards.SOURCES):
        for state in shards.STATES:
            entry = Entry(f"shards, {source}, {state}", "imagenet-train", photos, scratch)
            print(_compare(entry, options.other, options.rounds), flush=True)


def _compare_pipelines(
    workload: str, inputs: Inputs, scratch: Path, options: argparse.Namespace
) -> None:
    for pipeline in pipeline_table.chosen([workload]):
        for entry in pipeline_table.entries(pipeline, inputs, options.paths, scratch):
            if entry.name.startswith(tuple(options.only or [""])):
                remark = f" ({entry.workers} workers)"
                print(_compare(entry, options.other, options.rounds, remark), flush=True)


def _compare(entry: Entry, checkout: Path, rounds: int, remark: str = "") -> str:
    """The ratio is the median of each round's, which a slow spell of the machine disturbs least."""
    processes = start_checkout(checkout.resolve()), start_checkout(ROOT)
    other, this = pair = [Contender(entry, process) for process in processes]
    take_turns(pair, rounds, _WINDOW_SECONDS)
    ratios = [ours / theirs for ours, theirs in zip(this.speeds, other.speeds, strict=True)]
    speeds = " | ".join(f"{statistics.median(contender.speeds):,.0f}" for contender in pair)
    return (
        f"| {entry.workload} | {entry.name}{remark} | {speeds} | {statistics.median(ratios):.2f} "
        f"| {min(ratios):.2f} to {max(ratios):.2f} |"
    )


if __name__ == "__main__":
    main()
