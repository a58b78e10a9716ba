"""With a clock that only the code under test moves, every figure is exact."""

import cProfile
import functools
import sys
from types import SimpleNamespace

import pytest
import torch
from torchvision import transforms
from torchvision.transforms import v2

from stoker.tools.profile import timing
from stoker.tools.profile.classifier import CallClassifier, RowKey
from stoker.tools.profile.costs import Phase
from stoker.tools.profile.tracer import Tracer

CLOCK = SimpleNamespace(now=0)


class Takes:
    def __init__(self, seconds, inner=None):
        self.seconds, self.inner = seconds, inner

    def __call__(self, image):
        CLOCK.now += self.seconds
        return image if self.inner is None else self.inner(image)


class Module(torch.nn.Module):
    def forward(self, image):
        CLOCK.now += 7
        return image


@pytest.fixture(autouse=True)
def at_zero(monkeypatch):
    CLOCK.now = 0
    monkeypatch.setattr(timing, "CLOCK", timing.Clock(lambda: CLOCK.now, lambda: CLOCK.now))


def function(image, seconds=3):
    CLOCK.now += seconds
    return image


def times(work):
    tracer = Tracer(CallClassifier())
    tracer.run(work, RowKey(Phase.REST, "rest"))
    tracer.end_turn(1)
    return [(cost.name, cost.seconds) for cost in tracer.take_costs() if cost.seconds]


@pytest.mark.parametrize("compose", [transforms.Compose, v2.Compose])
def test_each_member_of_a_compose_has_its_own_time(compose):
    inner = compose([Takes(2), functools.partial(function, seconds=5)])
    transform = compose(
        [Takes(1), inner, Module(), transforms.Lambda(lambda x: Takes(11)(x))][::-1]
    )

    def getitem():
        CLOCK.now += 100
        transform(None)

    expected = {"rest": 100, "Lambda(<lambda>)": 11, "Module": 7, "function": 5}
    rows = times(getitem)
    assert {name: seconds for name, seconds in rows if name != "Takes"} == expected
    assert [seconds for name, seconds in rows if name == "Takes"] == [2, 1]


def test_a_wrapper_is_charged_without_the_steps_inside_it():
    two_views = Takes(1, transforms.Compose([Module(), function]))
    assert times(lambda: two_views(None)) == [("Takes", 1), ("Module", 7), ("function", 3)]


def test_time_after_a_caught_error_goes_back_to_the_caller():
    def getitem():
        with pytest.raises(TypeError):
            transforms.Compose([Takes(2, len)])(None)
        CLOCK.now += 1

    assert times(getitem) == [("rest", 1), ("Takes", 2)]


@pytest.mark.parametrize(("hooked", "charged"), [(4e-6, 3e-6), (1e-3, 1e-3)])
def test_what_the_hook_adds_is_taken_off_unless_it_is_too_much_to_be_the_hooks(hooked, charged):
    def slower_when_hooked():
        CLOCK.now += hooked if sys.getprofile() else 3e-6

    tracer = Tracer(CallClassifier())
    for _ in range(40):
        tracer.run(slower_when_hooked, RowKey(Phase.REST, "rest"))
        tracer.end_turn(1)
    assert [cost.seconds for cost in tracer.take_costs()] == [pytest.approx(charged)]


def test_another_profiler_goes_on_afterwards():
    with cProfile.Profile() as profiler:
        times(lambda: None)
        function(None)
    assert any(entry.code is function.__code__ for entry in profiler.getstats())
    assert sys.getprofile() is None
