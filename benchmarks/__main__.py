"""Runs the workloads, all contenders in turns, and prints a Markdown table."""

import argparse
import csv
import importlib.util
import itertools
import os
import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks.contenders import USE_WORKERS
from benchmarks.process import Contender
from benchmarks.workloads import WORKLOADS
from stoker.bench.photos import AnyFolder, generate

_HEADER = (
    "| Workload | Loader | Images/s | Range | vs stock | First batch, s | Memory, MB |\n"
    "|---|---|--:|--:|--:|--:|--:|"
)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--photos", type=Path, help="a folder of JPEGs (default: generated ones)")
    parser.add_argument(
        "--table", type=Path, help="a folder with images/ and labels.csv (fname,labels)"
    )
    parser.add_argument("--paths", type=int, default=5120, help="distinct paths to link them under")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--workload", action="append", choices=WORKLOADS, help="default: all")
    parser.add_argument("--only", action="append", help="only loaders whose name starts so")
    parser.add_argument("--workers", type=int, help="skip the search for the best worker count")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="stoker-benchmarks-") as scratch:
        photos = _link(options.photos or _generated(Path(scratch)), Path(scratch), options.paths)
        print(_HEADER, flush=True)
        for workload in options.workload or WORKLOADS:
            if workload == "table" and options.table is None:
                print("No --table given: that workload is left out.", file=sys.stderr)
                continue
            folder = _link_table(options, Path(scratch)) if workload == "table" else photos
            print("\n".join(_measure(workload, folder, options)), flush=True)


def _generated(scratch: Path) -> Path:
    print("No --photos given: using generated JPEGs.", file=sys.stderr)
    (scratch / "generated").mkdir()
    generate(scratch / "generated", 256)
    return scratch / "generated"


def _link(source: Path, scratch: Path, count: int) -> Path:
    files = itertools.cycle(Path(path).resolve() for path, _ in AnyFolder(source).samples)
    for number, file in zip(range(count), files, strict=False):
        link = scratch / "photos" / str(number % 10) / f"{number}{file.suffix}"
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(file)
    return scratch / "photos"


def _link_table(options: argparse.Namespace, scratch: Path) -> Path:
    folder = scratch / "table"
    (folder / "images").mkdir(parents=True)
    with open(options.table / "labels.csv") as old, open(folder / "labels.csv", "w") as new:
        writer = csv.writer(new)
        writer.writerow(["fname", "labels"])
        for number, row in zip(range(options.paths), itertools.cycle(csv.DictReader(old))):
            name = f"{number}-{row['fname']}"
            (folder / "images" / name).symlink_to(
                (options.table / "images" / row["fname"]).resolve()
            )
            writer.writerow([name, row["labels"]])
    return folder


def _measure(workload: str, photos: Path, options: argparse.Namespace) -> list[str]:
    names = [n for n in WORKLOADS[workload].contenders if n.startswith(tuple(options.only or [""]))]
    if "DALI" in names and importlib.util.find_spec("nvidia.dali") is None:
        print("DALI is not installed, and is left out.", file=sys.stderr)
        names.remove("DALI")
    contenders = [_at_its_best(name, workload, photos, options.workers) for name in names]
    rounds = [[contender.speed() for contender in contenders] for _ in range(options.rounds)]
    rows = []
    for contender, speeds in zip(contenders, zip(*rounds, strict=True), strict=True):
        contender.close()
        median = statistics.median(speeds)
        ratio = median / statistics.median(speeds[0] for speeds in rounds)
        workers = f" ({contender.workers} workers)" if contender.name in USE_WORKERS else ""
        rows.append(
            f"| {workload} | {contender.name}{workers} | {median:,.0f} "
            f"| {min(speeds):,.0f} to {max(speeds):,.0f} | {ratio:,.{2 if ratio < 10 else 0}f}x "
            f"| {contender.first_batch_seconds:.2f} | {contender.peak_bytes / 1e6:,.0f} |"
        )
    return rows


def _at_its_best(name: str, workload: str, photos: Path, workers: int | None) -> Contender:
    if name not in USE_WORKERS or workers is not None:
        return Contender(name, workload, photos, workers or 0)
    cpus = len(os.sched_getaffinity(0))
    counts = (0, cpus, 2 * cpus) if workload == "fashion" else (cpus, 2 * cpus)
    candidates = [Contender(name, workload, photos, count) for count in counts]
    best = max(candidates, key=Contender.speed)
    for candidate in candidates:
        if candidate is not best:
            candidate.close()
    return best


if __name__ == "__main__":
    main()
