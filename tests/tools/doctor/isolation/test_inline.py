"""Where a fork cannot work, a copy of the data is examined in the caller's process."""

import multiprocessing
import os
import threading

import pytest
import torch
from torchvision import transforms as T

from tests.support import assert_same
from tests.tools.doctor.helpers import (
    AUGMENT,
    Arrays,
    HandWritten,
    Stateful,
    checks_for,
    codes,
    doctor,
    epochs,
    loader,
    tensors,
)

pytestmark = pytest.mark.usefixtures("no_process_left")

READING = checks_for("unreadable-file", "unscaled-input")
UNIT = tensors()


def test_without_fork_a_copy_is_examined_and_the_report_says_so(monkeypatch):
    monkeypatch.setattr(multiprocessing, "get_all_start_methods", lambda: ["spawn"])
    reports = []

    def make():
        return loader(Stateful(), shuffle=True)

    assert_same(epochs(make, lambda train: reports.append(doctor(train))), epochs(make, id))
    assert "in-place-mutation" in codes(reports[0])
    assert "no fork" in str(reports[0])
    assert "workers" in doctor(loader(Arrays(), num_workers=1)).unchecked["cloned-rng"]
    locked, images = Arrays(), tensors()
    locked.lock = threading.Lock()
    assert "be copied" in doctor(loader(locked)).unchecked["unscaled-input"]
    assert "in-place-mutation" in codes(doctor(loader(HandWritten(lambda i: images[i].mul_(2)))))
    assert torch.equal(images, UNIT)


@pytest.mark.needs("fork")
def test_a_daemonic_process_which_may_not_fork_examines_a_copy(monkeypatch):
    monkeypatch.setattr(multiprocessing.current_process(), "daemon", True)
    report = doctor(loader(Arrays(AUGMENT), shuffle=True), loader(Arrays(T.ToTensor())))
    assert codes(report) == {"split-leak", "train-val-mismatch"}
    assert "daemonic" in report.caveats[0]


@pytest.mark.needs("fork")
def test_a_dataset_that_needs_cuda_is_examined_in_the_callers_process():
    caller = os.getpid()

    def read(index):
        if os.getpid() != caller:
            raise RuntimeError("Cannot re-initialize CUDA in forked subprocess.")
        return UNIT[index] * 255

    report = doctor(loader(HandWritten(read)), checks=READING)
    assert (codes(report), list(report.passed)) == ({"unscaled-input"}, ["unreadable-file"])
    assert "re-initialize CUDA" in report.caveats[0]
