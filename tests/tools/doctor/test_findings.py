"""The report of a whole examination: its codes, its JSON, its text and its page."""

import html.parser
import itertools
import json
import re

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils import data
from torchvision import transforms as T
from torchvision.datasets import ImageFolder

import stoker
from stoker.tools.doctor.checks.registry import CHECKS
from stoker.tools.doctor.findings import Finding, Report
from tests.messages import assert_names
from tests.platforms.needs import require
from tests.support import ROOT, exif_with
from tests.tools.doctor.helpers import (
    PLAIN,
    Arrays,
    HandWritten,
    Stateful,
    Streamed,
    class_folders,
    codes,
    doctor,
    loader,
    pictures,
    tensors,
)

pytestmark = pytest.mark.usefixtures("no_process_left")

CODES = [check.code for check in CHECKS]
UNIT = tensors()
HOSTILE = "<img src=x onerror=alert(1)>\x1b[2J\n$x$"


@pytest.fixture(scope="module")
def faulty_report(tmp_path_factory):
    root = tmp_path_factory.mktemp("faulty")
    require("file names of any bytes")
    train = class_folders(root / "train", [".ipynb_checkpoints", HOSTILE, "cat", "dog"])
    val = class_folders(root / "val", [HOSTILE, "cat"], seed=1)
    Image.fromarray(pictures(seed=7)[0]).save(train / HOSTILE / "turned.jpg", exif=exif_with(8))
    Image.fromarray(pictures()[0, ..., 0].astype(np.uint16) * 257).save(train / "dog" / "deep.png")
    (train / "dog" / "empty.jpg").touch()
    unscaled = T.Compose([T.RandomCrop(8), T.PILToTensor(), torch.Tensor.double])
    val_loader = loader(ImageFolder(val, unscaled), drop_last=True)
    return doctor(loader(ImageFolder(train, PLAIN)), val_loader)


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
