"""However the user's code reaches a file or shared memory, the doctor leaves it as it was."""

import builtins
import contextlib
import mmap
import multiprocessing
import os
import sqlite3

import numpy as np
import pytest
import torch

from stoker.system import sandbox
from stoker.system.mappings import SharedMapping
from tests.platforms.needs import require
from tests.tools.doctor.helpers import (
    HandWritten,
    checks_for,
    doctor,
    loader,
    tensors,
)

UNIT, ZEROS = tensors(), bytes(8192)
GLOBAL = {}


@pytest.fixture(params=["fork", "fork without /proc", "no fork", "neither"])
def forks(request, monkeypatch):
    def hiding(real):
        def call(path, *arguments, **options):
            is_hidden = str(path).startswith(("/proc/self/", "/dev/fd"))
            return real("/nowhere" if is_hidden else path, *arguments, **options)

        return call

    if request.param in ("fork without /proc", "neither"):
        for owner, name in ((builtins, "open"), (os, "open"), (os, "listdir"), (os, "readlink")):
            monkeypatch.setattr(owner, name, hiding(getattr(owner, name)))
    if request.param.startswith("fork"):
        require("fork")
    else:
        monkeypatch.setattr(multiprocessing, "get_all_start_methods", lambda: ["spawn"])
    return request.param.startswith("fork")


def report_on(write, code="unreadable-file"):
    return doctor(loader(HandWritten(lambda i: (write(), UNIT[i])[1])), checks=checks_for(code))


def write_to_the_global():
    GLOBAL["array"][0] += 1


def writers(stack, new_file):
    """Functions that each write to something that was opened before the doctor ran."""

    def mapped(path):
        with open(path, "r+b") as file:
            return mmap.mmap(file.fileno(), 0)

    array, raw, GLOBAL["array"] = np.memmap(new_file()), mapped(new_file()), np.memmap(new_file())
    viewed = torch.from_numpy(np.memmap(new_file()))
    tensor = torch.from_file(new_file(), True, len(ZEROS), dtype=torch.uint8)
    storage = torch.UntypedStorage.from_file(new_file(), True, len(ZEROS))
    part = torch.empty(0, dtype=torch.uint8).set_(storage[100:5000])
    file = stack.enter_context(open(new_file(), "r+b", 0))  # noqa: SIM115
    descriptor = os.open(new_file(), os.O_RDWR)
    stack.callback(os.close, descriptor)
    stack.callback(GLOBAL.clear)
    return [
        lambda: array.fill(1),
        lambda: raw.__setitem__(0, 1),
        lambda: write_to_the_global(),
        lambda: viewed.add_(1),
        lambda: tensor.add_(1),
        lambda: part.add_(1),
        lambda: file.write(b"1"),
        lambda: os.write(descriptor, b"1"),
    ]


@pytest.fixture
def new_file(tmp_path):
    paths = []

    def make():
        paths.append(tmp_path / f"{len(paths)}.bin")
        paths[-1].write_bytes(ZEROS)
        os.utime(paths[-1], (0, 0))
        return str(paths[-1])

    yield make
    # The date would show a write that was undone.
    changed = [p.name for p in paths if (p.read_bytes(), p.stat().st_mtime) != (ZEROS, 0)]
    assert not changed


def test_what_was_opened_earlier_is_copied_or_the_check_is_not_run(forks, new_file):
    shared = torch.zeros(4).share_memory_()
    with contextlib.ExitStack() as stack:
        every = [*writers(stack, new_file), lambda: shared.add_(1)]
        if forks:
            assert report_on(lambda: [write() for write in every]).passed
        for write in () if forks else every:
            assert "forked process" in report_on(write).unchecked["unreadable-file"]
    assert not shared.any()


def test_what_a_sample_maps_by_itself_is_private(forks, new_file):
    paths = [new_file() for _ in range(3)]

    def write():
        np.memmap(paths[0]).fill(1)
        torch.from_file(paths[1], shared=True, size=8).add_(1)
        with open(paths[2], "r+b") as file:
            mmap.mmap(file.fileno(), 0)[0] = 1

    assert report_on(write).passed


@pytest.mark.parametrize("forks", ["fork", "no fork"], indirect=True)
def test_a_file_that_a_sample_makes_is_not_left_half_written(forks, tmp_path):
    path = tmp_path / "lazy.npy"
    # This check has one probe. Two would truncate the file under each other, as two workers would.
    code = "wasteful-dtype"
    report = report_on(lambda: np.lib.format.open_memmap(path, "w+", "u1", (3,)).fill(7), code)
    assert report.passed
    assert np.load(path).tolist() == [7, 7, 7]


@pytest.mark.parametrize("forks", ["fork", "fork without /proc"], indirect=True)
def test_what_is_too_large_to_copy_is_read_but_not_written(forks, tmp_path):
    with mmap.mmap(-1, 257 << 20) as memory, open(tmp_path / "large", "w+b", 0) as file:
        file.truncate(33 << 20)
        os.utime(file.fileno(), (0, 0))
        assert report_on(lambda: (memory[0], file.read(1)[0])).passed
        for write in (lambda: memory.write(b"1"), lambda: file.write(b"1")):
            report = report_on(write)
            assert not report.findings
            assert "copy" in report.unchecked["unreadable-file"]
        assert (memory[0], file.tell(), os.fstat(file.fileno()).st_mtime) == (0, 0, 0)
        assert not any(file.read(len(ZEROS)))


@pytest.mark.parametrize(
    ("forks", "journal"),
    [("fork", "wal"), ("fork", "delete"), ("fork without /proc", "delete"), ("no fork", "wal")],
    indirect=["forks"],
)
def test_an_open_database_is_not_written_to(forks, journal, tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "db", isolation_level=None)) as database:
        database.executescript(f"pragma journal_mode={journal}; create table seen (n)")
        report = report_on(lambda: database.execute("insert into seen values (1)"))
        assert (report.findings, list(report.unchecked)) == ([], ["unreadable-file"])
        assert database.execute("select count(*) from seen").fetchall() == [(0,)]


@pytest.mark.parametrize("forks", ["fork"], indirect=True)
def test_no_sample_is_read_if_the_sandbox_fails(forks, tmp_path, monkeypatch):
    monkeypatch.setattr(sandbox, "find_shared_mappings", lambda _: [SharedMapping(4096, 1 << 40)])
    report = report_on((tmp_path / "ran").touch)
    assert "be protected" in report.unchecked["unreadable-file"]
    assert not (tmp_path / "ran").exists()
