"""The whole examination: its report, and that it changes nothing and survives anything."""

import ctypes
import functools
import html.parser
import itertools
import json
import multiprocessing
import os
import random
import re
import signal
import sys
import threading
import time

import numpy as np
import psutil
import pytest
import torch
from PIL import Image
from torch.utils import data
from torchvision import transforms as T
from torchvision.datasets import ImageFolder

import stoker
from stoker.tools.doctor.checks.registry import CHECKS
from stoker.tools.doctor.examine import examine
from stoker.tools.doctor.findings import Finding, Report
from tests.ctrl_c import ctrl_c
from tests.messages import assert_names, naming
from tests.platforms.needs import require
from tests.support import ROOT, assert_same
from tests.tools.doctor.helpers import (
    AMPLE_SECONDS,
    AUGMENT,
    PLAIN,
    Arrays,
    HandWritten,
    Streamed,
    class_folders,
    loader,
    pictures,
    tensors,
    why_unchecked,
)

CODES = [check.code for check in CHECKS]
READING = [check for check in CHECKS if check.code in ("unreadable-file", "unscaled-input")]
UNIT = tensors()
doctor = functools.partial(examine, seconds=AMPLE_SECONDS)
HOSTILE = "<img src=x onerror=alert(1)>\x1b[2J\n$x$"


@pytest.fixture(autouse=True)
def no_process_left():
    before = set(psutil.Process().children(recursive=True))
    yield
    assert set(psutil.Process().children(recursive=True)) <= before


def codes(report):
    return {finding.code for finding in report.findings if finding.severity != "note"}


@pytest.fixture(scope="module")
def faulty_report(tmp_path_factory):
    root = tmp_path_factory.mktemp("faulty")
    require("file names of any bytes")
    train = class_folders(root / "train", [".ipynb_checkpoints", HOSTILE, "cat", "dog"])
    val = class_folders(root / "val", [HOSTILE, "cat"], seed=1)
    exif = Image.Exif()
    exif[0x0112] = 8
    Image.fromarray(pictures(seed=7)[0]).save(train / HOSTILE / "turned.jpg", exif=exif)
    Image.fromarray(pictures()[0, ..., 0].astype(np.uint16) * 257).save(train / "dog" / "deep.png")
    (train / "dog" / "empty.jpg").touch()
    unscaled = T.Compose([T.RandomCrop(8), T.PILToTensor(), torch.Tensor.double])
    val_loader = loader(ImageFolder(val, unscaled), drop_last=True)
    return examine(loader(ImageFolder(train, PLAIN)), val_loader, seconds=AMPLE_SECONDS)


class Stateful(HandWritten):
    def __init__(self):
        self.images, self.rng, self.length = tensors(), np.random.default_rng(0), 16
        self.transform, self.seen = T.RandomHorizontalFlip(), {}

    def __getitem__(self, index):
        self.seen[index] = True
        print("reading", index)
        os.write(2, b"reading")
        return self.transform(self.images[index].mul_(0.9) + self.rng.random())


@pytest.mark.needs("fork")
def test_every_code_is_found_in_a_whole_examination(faulty_report):
    dataset, crop = Stateful(), T.RandomCrop(16, padding=2)
    sampler = data.WeightedRandomSampler([1, 2], 16)
    batched = {"collate_fn": lambda samples: crop(torch.stack(samples))}
    first = doctor(loader(dataset, sampler=sampler, num_workers=1, **batched), loader(dataset))
    with stoker.seeded(0):
        crops = [crop(image) for image in UNIT]
    second = doctor(loader(Streamed(lambda: crops), num_workers=2))
    parts = [
        Arrays(
            T.Compose([PLAIN, T.ColorJitter(0.4), lambda x: x.permute(1, 2, 0).reshape(x.shape)])
        )
        for _ in range(2)
    ]
    parts[0].classes, parts[1].classes = list("abcd"), list("dcba")
    val = HandWritten(lambda index: (UNIT[index] / 0, 0))
    val.classes = ["e"]
    third = doctor(loader(data.ConcatDataset(parts)), loader(val))
    masks = [
        Image.fromarray(image[::4, ::4, 0] // 32 * 9).resize((64, 64), 0) for image in pictures()
    ]
    steps = T.Compose([T.Resize(48), T.RandomCrop(32), T.ToTensor()])
    fourth = doctor(
        loader(HandWritten(lambda n: (steps(masks[n].convert("RGB")), steps(masks[n]))))
    )
    assert set().union(*map(codes, (faulty_report, first, second, third, fourth))) == set(CODES)
    assert "no val_loader" in second.unchecked["split-leak"]


def test_the_public_function_examines_both_loaders():
    report = stoker.doctor(loader(Arrays(labels=sorted([0, 1] * 8))), loader(Arrays(AUGMENT)))
    assert {"unshuffled", "random-eval"} <= codes(report)


def test_each_code_is_found_passed_or_unchecked_and_errors_come_first(faulty_report):
    found = {finding.code for finding in faulty_report.findings}
    assert sorted([*found, *faulty_report.passed, *faulty_report.unchecked]) == sorted(CODES)
    severities = [finding.severity for finding in faulty_report.findings]
    assert [name for name, _ in itertools.groupby(severities)] == ["error", "warning", "note"]


def test_the_manual_lists_every_code_in_order():
    page = (ROOT / "docs" / "reference.md").read_text()
    assert re.findall(r"^\| `([a-z0-9-]+)` \| (?:error|warning)", page, re.MULTILINE) == CODES


def test_json_holds_the_whole_report(faulty_report):
    parsed = json.loads(faulty_report.to_json())
    assert parsed["findings"] == [vars(finding) for finding in faulty_report.findings]
    assert (parsed["passed"], parsed["version"]) == (faulty_report.passed, 1)
    assert_names(parsed["loaders"]["val_loader"], "ImageFolder", "6 samples", 4, "0 workers")


def test_names_stay_text_in_a_terminal_and_in_a_page(faulty_report):
    text = str(faulty_report)
    assert text.replace("\n", "").isprintable()
    assert "\\x1b[2J\\n$x$/turned.jpg" in text
    tags, words = set(), []
    parser = html.parser.HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), words.append
    parser.feed(faulty_report._repr_html_())
    assert "img" not in tags
    assert "<img src=x onerror=alert(1)>\\x1b" in "".join(words)


def test_every_text_of_a_report_is_escaped_in_the_page():
    finding = Finding(HOSTILE, "error", HOSTILE, "Do this.\nif a < b:\n    <img>")
    rows = {HOSTILE: HOSTILE}
    page = Report([finding], rows, dict(rows), rows, [HOSTILE])._repr_html_()
    assert "<img" not in page
    assert "\x1b" not in page
    assert page.count("&lt;img src=x") == 9
    assert re.findall(r"<pre.*?>(.*)</pre>", page, re.DOTALL) == ["if a &lt; b:\n    &lt;img&gt;"]
    assert re.findall(r"<details( open)?", page) == ["", " open"]


@pytest.mark.parametrize("given", [Arrays(), [1, 2], None], ids=["dataset", "list", "None"])
def test_what_is_no_loader_is_refused(given):
    with pytest.raises(TypeError, match=naming("train_loader", type(given).__name__)):
        stoker.doctor(given)


def test_an_empty_dataset_is_not_said_to_be_sound():
    report = doctor(loader(HandWritten(None, 0)), checks=READING)
    (reason,) = set(report.unchecked.values())
    assert_names(reason, "train_loader", "no samples")


def epochs(make, between):
    """Two epochs and the draws after them, with `between` called in the middle of the first."""
    with stoker.seeded(0):
        train = make()
        batches = iter(train)
        seen = [next(batches)]
        between(train)
        return [*seen, *batches, *train, torch.rand(()), random.random(), np.random.rand()]


@pytest.mark.parametrize(
    "make",
    [
        lambda: loader(Stateful(), shuffle=True, generator=torch.Generator().manual_seed(1)),
        pytest.param(
            lambda: loader(Arrays(AUGMENT), shuffle=True, num_workers=1, persistent_workers=True),
            marks=pytest.mark.needs("fork"),
        ),
        lambda: stoker.DataLoader(stoker.Images(pictures(), transform=AUGMENT), 4, True, seed=1),
    ],
    ids=["stateful", "persistent workers", "stoker"],
)
def test_training_goes_on_as_if_nothing_had_happened(make):
    assert_same(epochs(make, doctor), epochs(make, id))


@pytest.mark.needs("fork")
def test_it_prints_nothing_fills_no_cache_and_says_the_same_each_time(capfd):
    dataset = Stateful()
    reports = [doctor(loader(dataset)).to_json() for _ in range(2)]
    assert reports[0] == reports[1]
    assert (dataset.seen, capfd.readouterr()) == ({}, ("", ""))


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


def failing_at(index, fail):
    return loader(HandWritten(lambda i: fail() if i == index else UNIT[i] * 255))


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


def hang_in_c():
    """Holding the GIL, and deaf to signals."""
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    ctypes.PyDLL(None).sleep(1000)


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


def is_running(process):
    try:
        return psutil.Process(process).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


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


@pytest.mark.needs("fork")
def test_the_work_does_not_grow_with_the_data():
    report = doctor(loader(HandWritten(lambda i: (UNIT[i % 16], i % 7), 10**10), shuffle=True))
    assert "10,000,000,000 samples" in report.loaders["train_loader"]
    endless = doctor(loader(Streamed(lambda: zip(itertools.cycle(UNIT), itertools.count()))))
    assert (report.caveats, endless.caveats, codes(report), codes(endless)) == (
        [],
        [],
        set(),
        set(),
    )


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
