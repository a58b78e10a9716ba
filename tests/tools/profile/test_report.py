"""The text that a profile prints as."""

import re

from torchvision import transforms

import stoker
from stoker.tools.profile.costs import Phase
from stoker.tools.profile.report import Profile
from tests.internals import measurements_of
from tests.messages import advised_changes, assert_names
from tests.support import Noisy, cifar
from tests.tools.profile.helpers import SMALL, made_up, python


def test_it_prints_as_a_table_with_one_change():
    costs = python(Phase.DECODE, "decode", 1.5), python(Phase.STEP, "blur", 0.5)
    lines = repr(Profile(made_up(stoker.DataLoader(Noisy()), *costs))).splitlines()
    assert "waiting" not in lines[0]
    assert_names(lines[1], "decode", "python", 1500, "75%")
    assert_names(lines[2], "blur", "python", 500, "25%")
    assert_names(lines[3], "total", 2000)
    assert lines[1].count("#") == 3 * lines[2].count("#") > 0
    assert_names("\n".join(lines), "500 images", "second")
    (change,) = advised_changes("\n".join(lines))
    assert "workers" in change
    assert "num_workers=4" in lines[-2]
    assert "docs/reference.md#dataloader" in lines[-1]


def test_waiting_has_a_column_if_there_is_any():
    costs = python(Phase.READ, "read", 1.5, waiting=1.4), python(Phase.STEP, "blur", 0.5)
    lines = repr(Profile(made_up(stoker.DataLoader(Noisy()), *costs))).splitlines()
    assert "waiting" in lines[0]
    figures = [re.findall(r"\d[\d,]*%?", line) for line in lines[1:4]]
    assert figures == [["1,500", "1,400", "75%"], ["500", "25%"], ["2,000", "1,400"]]


def test_the_loops_waits_are_measured_apart_from_the_first_batch(monkeypatch):
    now = [0]

    class Timed(Noisy):
        def __getitem__(self, index):
            now[0] += 1 if index else 50
            return index

    monkeypatch.setattr("stoker.runtime.iterator.perf_counter", lambda: now[0])
    loader = stoker.DataLoader(Timed(5))
    assert measurements_of(loader.profile()).waits is None
    assert "after training" in repr(loader.profile())
    for _ in loader:
        now[0] += 3
    next(iter(loader)), loader.peek()
    text = " ".join(repr(loader.profile()).split())
    assert_names(text, "waited", "25%", "4.0 s", "16.0 s", "50.0 s", "first")


def test_control_characters_in_a_name_are_escaped():
    def step(image):
        return image

    step.__name__ = "\x1b[2J"
    text = repr(stoker.DataLoader(cifar(transforms.Compose([step, SMALL])), 2).profile())
    assert "\\x1b[2J" in text
    assert text.replace("\n", "").isprintable()
