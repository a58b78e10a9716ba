"""Prints digests of what a built `_core` makes of a folder of images: module.py BUILD FOLDER.

It needs only the standard library, so that any system's bare Python can run it.
"""

import errno
import hashlib
import importlib
import os
import sys
import tempfile
import time
from array import array
from pathlib import Path

sys.path.insert(0, sys.argv[1])
_core = importlib.import_module("_core")


def decode(contents: bytes) -> bytes | None:
    file = _core.Encoded(contents)
    if file.mode not in ("L", "RGB"):
        return None
    planes, height, width = file.shape
    pixels = array("B", bytes(planes * height * width))
    output = _core.Output.of_bytes(planes, False, array("B"))
    return pixels.tobytes() if _core.render(file, [], output, *pixels.buffer_info()) else None


def check_decoding(name: str, files: list[bytes]) -> None:
    decoded = [pixels for pixels in map(decode, files) if pixels]
    assert decoded, name
    # libjpeg gives up on a progressive one by a long jump out of its own code.
    assert not any(decode(file[: len(file) * 3 // 4]) for file in files), name
    print(f"module, {name}: {len(decoded)} files", hashlib.sha256(b"".join(decoded)).hexdigest())


def check_paths(jpeg: bytes, folder: Path) -> None:
    paths = [folder / name for name in ("plain.jpg", "кот 猫 🐈.jpg")]
    for path in paths:
        path.write_bytes(jpeg)
    job = _core.Job(3)
    job.set_files(array("q", range(3)), [*paths, folder / "missing.jpg"])
    pool = _core.Pool(2)
    assert pool.probe(job).wait(60)
    buffer = array("B", bytes(len(decode(jpeg) or b"")))
    output = _core.Output.of_bytes(3, False, array("B"))
    job.place(array("q", [1]), output, array("q", [0]), array("q", [len(buffer)]))
    assert pool.render(job, 1, 2, buffer, 0).wait(60)
    assert job.unfinished(0, 3) == [0, 2]
    assert buffer.tobytes() == decode(jpeg)
    # A file has no stamp just after it has changed.
    time.sleep(2.1)
    assert len({0, *map(_core.stamp, paths)}) == 3


def open_store(descriptor: int) -> object:
    sizes = {"offset": 0, "slots": 16, "length": 1 << 30, "limit": 1 << 30}
    options = {"salt": 0, "is_writable": True, "is_on_disk": True, "rewrites": False}
    return _core.Store(sizes, descriptor, descriptor, b"", **sizes, **options)


def check_descriptors(folder: Path) -> None:
    """Python's descriptors mean something to the core only if both use one C runtime."""
    table_end = 4096 + 16 * 16
    with (folder / "store").open("w+b", buffering=0) as file:
        file.write((bytes(64) + 2 * table_end.to_bytes(8, "little")).ljust(table_end, b"\0"))
        store, payload = open_store(file.fileno()), os.urandom(100_000)
        store.put(1, 2, payload)
        assert store.get(1, 2) == payload
        file.seek(0)
        assert payload in file.read(store.end)
        del store
    try:
        open_store(999)
    except OSError as error:
        if error.errno != errno.EBADF:
            raise
    else:
        raise AssertionError("a closed descriptor was mapped")


def main() -> None:
    files = [path.read_bytes() for path in sorted(Path(sys.argv[2]).iterdir(), key=str)]
    jpegs = [file for file in files if file.startswith(b"\xff\xd8")]
    check_decoding("baseline JPEG", [file for file in jpegs if b"\xff\xc2" not in file])
    check_decoding("progressive JPEG", [file for file in jpegs if b"\xff\xc2" in file])
    check_decoding("PNG", [file for file in files if file not in jpegs])
    colour = next(file for file in jpegs if _core.Encoded(file).mode == "RGB" and decode(file))
    with tempfile.TemporaryDirectory() as folder:
        check_paths(colour, Path(folder))
        check_descriptors(Path(folder))


main()
