"""Time and memory of `Images.from_table` on large tables: python -m benchmarks.tables"""

import argparse
import csv
import itertools
import json
import multiprocessing
import random
import re
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest import mock

CLASSES = [f"class_{number}" for number in range(1000)]
WORDS = [name.replace("_", "") for name in CLASSES]


def single(number, draw):
    return {"path": f"train/{number:012}.jpg", "label": draw.choice(CLASSES)}


def several(number, draw):
    labels = " ".join(draw.sample(CLASSES, draw.randint(0, 6)))
    return {"fname": f"{number:012}.jpg", "labels": labels, "is_valid": number % 4 == 0}


def lists(number, draw):
    return {"file_name": f"{number:012}.jpg", "labels": draw.sample(CLASSES, draw.randint(0, 6))}


def flags(number, draw):
    cells = {name: 1 if draw.random() < 0.2 else -1 for name in CLASSES[:40]}
    return {"path": f"{number:012}.jpg"} | cells


def truths(number, draw):
    return flags(number, draw) | {name: draw.random() < 0.2 for name in CLASSES[:40]}


def measurements(number, draw):
    return {"path": f"{number:012}.jpg", "angle": round(draw.gauss(0, 1), 7)}


def spaced(number, draw):
    label = draw.choice(CLASSES).replace("_", " no")
    return {"path": f"my photos/{number:012}.jpg", "label": label}


def captions(number, draw):
    caption = f"A {' on the '.join(draw.sample(WORDS, 3))}, near a {draw.choice(WORDS)}."
    return {"image": f"{number:012}.jpg", "caption": caption}


def merged(number, draw):
    return {"path": f"{number // 3:012}.jpg", "label": draw.choice(CLASSES)}


SHAPES = {
    "single.csv": single,
    "several.csv": several,
    "flags.csv": flags,
    "measurements.csv": measurements,
    "merged.csv": merged,
    "captions.csv": captions,
    "single.txt": single,
    "spaced.txt": spaced,
    "flags.txt": flags,
    "captions.txt": captions,
    "lists.jsonl": lists,
    "flags.jsonl": flags,
    "truths.jsonl": truths,
    "lists.json": lists,
    "flags.json": flags,
    "mapping.json": single,
    "lists.parquet": lists,
    "single.xlsx": single,
}


def write(path, count):
    draw, make_row = random.Random(0), SHAPES[path.name]
    rows = (make_row(number, draw) for number in range(count))
    if path.suffix in (".parquet", ".xlsx"):
        import pandas

        frame = pandas.DataFrame(rows)
        (frame.to_parquet if path.suffix == ".parquet" else frame.to_excel)(path, index=False)
        return
    with path.open("w", newline="") as file:
        if path.suffix == ".jsonl":
            file.writelines(json.dumps(row) + "\n" for row in rows)
        elif path.name == "mapping.json":
            json.dump(dict(row.values() for row in rows), file, indent=1)
        elif path.suffix == ".json":
            json.dump(list(rows), file)
        elif path.suffix == ".txt":
            if path.stem == "flags":
                file.write(" ".join(make_row(0, random.Random(0))) + "\n")
            file.writelines(" ".join(map(str, row.values())) + "\n" for row in rows)
        else:
            writer = csv.writer(file)
            writer.writerow(make_row(0, random.Random(0)))
            writer.writerows(row.values() for row in rows)


def megabytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 976.5625


def measure(path):
    from stoker import Images

    # Resets the peak, which the imports have raised.
    Path("/proc/self/clear_refs").write_text("5")
    before, start = megabytes("VmRSS"), time.perf_counter()
    # The images do not exist. Everything but the system call that checks for each is timed.
    with mock.patch("os.path.isfile", lambda name: name.endswith(".jpg")):
        dataset = Images.from_table(path)
    seconds = time.perf_counter() - start
    return len(dataset), seconds, megabytes("VmHWM") - before, megabytes("VmRSS") - before


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
    quick = [shape for shape in SHAPES if not shape.endswith(".xlsx")]
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=quick)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["stoker"])
    runs = {table: [] for table in itertools.product(arguments.shapes, arguments.rows)}
    with tempfile.TemporaryDirectory() as folder:
        for shape, count in runs:
            for inner in ("train", "my photos"):
                Path(folder, str(count), inner).mkdir(parents=True, exist_ok=True)
            write(Path(folder, str(count), shape), count)
        for _, (shape, count) in itertools.product(range(arguments.rounds), runs):
            with ProcessPoolExecutor(1, context) as fresh:
                run = fresh.submit(measure, Path(folder, str(count), shape))
                runs[shape, count].append(run.result())
    print(f"{'table':18}{'rows':>11}{'samples':>11} median s   least    most  peak MB  kept MB")
    for (shape, count), results in runs.items():
        samples, times, peaks, kept = zip(*results, strict=True)
        seconds = f"{statistics.median(times):9.2f}{min(times):8.2f}{max(times):8.2f}"
        print(f"{shape:18}{count:11,}{samples[0]:11,}{seconds}{max(peaks):9.0f}{max(kept):9.0f}")


if __name__ == "__main__":
    main()
