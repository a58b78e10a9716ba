"""imagenet-train from files, from shards and from slow storage, and with the webdataset package."""

import argparse
import contextlib
import os
import secrets
import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path

import fsspec
import webdataset

from benchmarks.feed import Entry
from benchmarks.inputs import Inputs
from benchmarks.process import Contender
from benchmarks.shard_feeds import REMOTE_VARIABLE
from stoker import Images

_SHARDS = 16
STATES = "first epoch", "later epochs"
_PEER = "webdataset, one worker a core"
# Each source, and the one that it is compared with.
SOURCES = {
    "files": None,
    "local shards": "files",
    "delayed shards": "local shards",
    "delayed shards on threads": "local shards",
    "delayed files": "files",
}


def main() -> None:
    options = _parse()
    bases = {_PEER: None}
    for state in STATES:
        bases |= {f"{own}, {state}": base and f"{base}, {state}" for own, base in SOURCES.items()}
    for state in ("later epochs", "kept in cache_dir") if options.remote else ():
        bases[f"remote shards, {state}"] = "local shards, later epochs"
    names = [name for name in bases if any(part in name for part in options.only or [""])]
    with tempfile.TemporaryDirectory(prefix="stoker-benchmarks-") as name:
        scratch = Path(name)
        os.environ["XDG_CACHE_HOME"] = name
        folder = Inputs(options.photos, None, scratch).folder("photos", options.paths)
        pack(folder, scratch / "tars")
        cpus = len(os.sched_getaffinity(0))
        entries = [Entry(f"shards, {n}", "imagenet-train", folder, scratch, cpus) for n in names]
        with _uploaded(scratch / "tars", options.remote):
            speeds = dict(zip(names, _measure(entries, options.rounds), strict=True))
    print("| Loader | Images/s | Range | vs webdataset | Ratio | To |\n|---|--:|--:|--:|--:|---|")
    for name, own in speeds.items():
        base = bases[name] if bases[name] in speeds else ""
        print(
            f"| {name} | {statistics.median(own):,.0f} | {min(own):,.0f} to {max(own):,.0f} "
            f"| {_ratio(own, speeds.get(_PEER))} | {_ratio(own, speeds.get(base))} | {base} |"
        )


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.shards", description=__doc__)
    parser.add_argument("--photos", type=Path, help="a folder of JPEGs (default: generated ones)")
    parser.add_argument("--paths", type=int, default=5120, help="how many samples to make of them")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", action="append", help="only loaders whose name has this")
    parser.add_argument("--remote", help="a URL under which shards may be put for the run")
    return parser.parse_args()


def pack(folder: Path, tars: Path) -> None:
    tars.mkdir()
    images = Images.from_folder(folder)
    each = -(-len(images) // _SHARDS)
    with webdataset.ShardWriter(f"{tars}/%03d.tar", maxcount=each, verbose=0) as writer:
        for index, label in enumerate(images.targets.tolist()):
            writer.write({"__key__": str(index), "jpg": images._pixels.read(index), "cls": label})
    # Writing back later would slow whoever is being timed then.
    os.sync()


@contextlib.contextmanager
def _uploaded(tars: Path, under: str | None) -> Iterator[None]:
    if under is None:
        yield
        return
    os.environ[REMOTE_VARIABLE] = url = f"{under.rstrip('/')}/stoker-{secrets.token_hex(4)}"
    system, path = fsspec.url_to_fs(url)
    system.put(f"{tars}/", path, recursive=True)
    try:
        yield
    finally:
        system.rm(path, recursive=True)


def _measure(entries: list[Entry], rounds: int) -> list[list[float]]:
    contenders = list(map(Contender, entries))
    for contender in contenders * rounds:
        contender.time()
    for contender in contenders:
        contender.close()
    return [contender.speeds for contender in contenders]


def _ratio(own: list[float], base: list[float] | None) -> str:
    return f"{statistics.median(own) / statistics.median(base):.2f}x" if base else ""


if __name__ == "__main__":
    main()
