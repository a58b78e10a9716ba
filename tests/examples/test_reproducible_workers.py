import re

import pytest
import reproducible_workers
import torch

import stoker
from tests.support import ROOT


@pytest.fixture
def texts(tmp_path):
    """Three files with a line for each run of eight words of the licence."""
    words = (ROOT / "LICENSE").read_text().split()
    lines = [" ".join(words[start : start + 8]) + "\n" for start in range(120)]
    for part in range(3):
        (tmp_path / f"{part}.txt").write_text("".join(lines[40 * part : 40 * part + 40]))
    return sorted(tmp_path.iterdir())


@pytest.mark.needs("fork")
def test_only_stokers_weights_are_the_same_for_any_workers(photo_root, texts, run, diagnoses):
    options = "--batch-size=4", "--seeds=0", "--workers", 0, 2
    printed = run(reproducible_workers, photo_root, *texts, *options)
    assert "unspecified shuffle" in printed
    assert diagnoses == [["duplicated-stream"], [], ["cloned-rng"], []]
    rows = re.findall(r"^(\w+, \w+): +(\w{12}) (\w{12}) ", printed, re.MULTILINE)
    assert {name: alone == shared for name, alone, shared in rows} == {
        "text, torch": False,
        "text, stoker": True,
        "photos, torch": False,
        "photos, stoker": True,
    }


def test_the_photos_really_go_through_workers(photo_root):
    dataset = reproducible_workers.grainy_photos(photo_root)
    dataset.target_transform = lambda _: torch.utils.data.get_worker_info().id
    assert {int(ids[0]) for _, ids in stoker.DataLoader(dataset, 4, num_workers=2)} == {0, 1}


def test_the_stream_gives_each_line_once_in_a_new_order(texts, monkeypatch):
    monkeypatch.setattr(reproducible_workers, "excerpt", bytes.decode)
    loader = stoker.DataLoader(reproducible_workers.text_with_stoker(texts), None, seed=0)
    written = [line for path in texts for line in path.read_text().splitlines()]
    first, second = list(loader), list(loader)
    assert sorted(first) == sorted(second) == sorted(written)
    assert written != first != second
