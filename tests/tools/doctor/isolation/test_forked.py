"""Probes in forked processes outlast crashes and hangs, and end with the examination."""

import ctypes
import multiprocessing
import os
import re
import signal
import sys
import time

import numpy as np
import psutil
import pytest
import torch

from stoker.tools.doctor.checks.registry import CHECKS
from stoker.tools.doctor.examine import examine
from tests.ctrl_c import ctrl_c
from tests.messages import assert_names
from tests.tools.doctor.helpers import (
    AMPLE_SECONDS,
    HandWritten,
    checks_for,
    codes,
    doctor,
    loader,
    tensors,
    why_unchecked,
)

pytestmark = pytest.mark.usefixtures("no_process_left")

READING = checks_for("unreadable-file", "unscaled-input")
UNIT = tensors()


def failing_at(index, fail):
    return loader(HandWritten(lambda i: fail() if i == index else UNIT[i] * 255))


def hang_in_c():
    """Sleeps while it holds the GIL, with every signal blocked."""
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    ctypes.PyDLL(None).sleep(1000)


def is_running(process):
    try:
        return psutil.Process(process).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.needs("fork")
def test_files_and_memory_that_a_fork_shares_are_left_alone(tmp_path):
    mapped = np.memmap(tmp_path / "pixels", np.float32, "w+", shape=tuple(UNIT.shape))
    shared, counter = UNIT.clone().share_memory_(), multiprocessing.Value("i")
    receiver, sender = multiprocessing.Pipe()
    (tmp_path / "lines").write_bytes(bytes(range(256)))

    def read(index):
        mapped[index] += 1
        counter.value += 1
        log.write(lines.read(1))
        assert not receiver.poll() or not os.read(receiver.fileno(), 1)
        return shared[index].add_(1)

    with open(tmp_path / "lines", "rb", 0) as lines, open(tmp_path / "log", "wb", 0) as log:
        sender.send("kept")
        assert len(doctor(loader(HandWritten(read)), checks=READING).passed) == 2
        assert (lines.tell(), log.tell(), counter.value, receiver.recv()) == (0, 0, 0, "kept")
    assert not any((tmp_path / "pixels").read_bytes())
    assert torch.equal(shared, UNIT)


def test_torchs_threads_in_the_caller_do_not_hang_the_probes():
    large = torch.rand(3, 512, 512)
    assert (large @ large).sum() > 0
    report = examine(
        loader(HandWritten(lambda _: large @ large / 512, 4)), checks=READING, seconds=60
    )
    assert len(report.passed) == 2


@pytest.mark.needs("fork")
@pytest.mark.parametrize(
    ("fail", "evidence"),
    [
        (lambda: sys.exit(3), "SystemExit: 3"),
        (lambda: os._exit(3), "exit status 3"),
        (lambda: ctypes.string_at(0), "Segmentation fault"),
    ],
    ids=["exit", "_exit", "segmentation fault"],
)
def test_a_sample_that_ends_its_process_is_named_and_the_rest_is_examined(fail, evidence):
    report = doctor(failing_at(15, fail), checks=READING)
    assert codes(report) == {"unreadable-file", "unscaled-input"}
    assert_names(report.findings[1].message, "train_loader.dataset[15]", evidence)


@pytest.mark.needs("fork")
def test_a_workers_error_is_told_without_its_traceback():
    train = loader(HandWritten(lambda _: {}["label"]), num_workers=1)
    reason = why_unchecked("cloned-rng", train)
    assert_names(reason, "train_loader", "KeyError: 'label'")
    assert not re.search(r"Traceback|File |worker process|\n", reason)


@pytest.mark.needs("fork")
def test_a_sample_that_hangs_is_left_out_and_the_rest_is_examined(monkeypatch):
    monkeypatch.setattr("stoker.tools.doctor.isolation.forked._STALL_SHARE", 1 / AMPLE_SECONDS)
    report = doctor(failing_at(5, hang_in_c), checks=READING)
    assert codes(report) == {"unscaled-input"}
    assert_names(report.unchecked["unreadable-file"], "not return", "1 s")
    assert "train_loader.dataset[5]" in report.caveats[0]


@pytest.mark.needs("fork")
def test_a_dataset_that_always_hangs_ends_at_the_deadline_with_its_workers(tmp_path):
    def hang(_):
        (tmp_path / str(os.getpid())).touch()
        hang_in_c()

    started = time.monotonic()
    report = examine(loader(HandWritten(hang), num_workers=2), seconds=2)
    assert time.monotonic() - started < 60
    assert not report.findings
    assert {"unscaled-input", "cloned-rng", "unreadable-file"} <= report.unchecked.keys()
    assert_names(report.caveats[0], "train_loader.dataset[15]", "not return")
    for process in (int(path.name) for path in tmp_path.iterdir()):
        while is_running(process):
            time.sleep(0.01)


@pytest.mark.needs("fork")
def test_ctrl_c_ends_the_probes():
    def interrupt(_):
        press()
        hang_in_c()

    with ctrl_c() as press, pytest.raises(KeyboardInterrupt):
        doctor(loader(HandWritten(interrupt)), checks=CHECKS[:1])


@pytest.mark.needs("fork")
def test_ctrl_c_while_a_probe_is_forked_leaves_no_process(monkeypatch):
    fork, children = os.fork, []

    def fork_and_interrupt():
        if child := fork():
            children.append(child)
            signal.raise_signal(signal.SIGINT)
        return child

    monkeypatch.setattr(os, "fork", fork_and_interrupt)
    with ctrl_c(), pytest.raises(KeyboardInterrupt):
        doctor(loader(HandWritten(lambda _: hang_in_c())), checks=CHECKS[:1])
    assert list(map(is_running, children)) == [False]
