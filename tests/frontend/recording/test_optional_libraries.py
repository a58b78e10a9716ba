"""A rule for a library that stoker does not import is bound once the program has imported it."""

import importlib
import inspect
import sys

import pytest
import torch

import stoker
from stoker.frontend.recording.calls import CALLS, Call
from stoker.runtime.selfcheck.recorded import check_calls
from stoker.runtime.selfcheck.trial import TRIALS, Trial
from tests.frontend.pillow.recording import recording
from tests.internals import counters_of

LIBRARY = """
__version__ = "7.1"
def helper(): pass
class Base:
    def scale(self, value): return 2 * value
class Scaler(Base):
    def scale(self, value, *more, shift=1, **options):
        return super().scale(value) + shift + len(more) + len(options)
"""


def rule(recorder, self, value, *more, shift, **options):
    if value < 0:
        return NotImplemented
    recorder.recorded["scale"] += 1
    return 2 * value + shift + len(more) + len(options)


def scale(*arguments, **keywords):
    return importlib.import_module("scaling").Scaler().scale(*arguments, **keywords)


@pytest.fixture(autouse=True)
def _library(tmp_path, monkeypatch):
    (tmp_path / "scaling").mkdir()
    (tmp_path / "scaling" / "__init__.py").write_text(LIBRARY)
    monkeypatch.syspath_prepend(tmp_path)
    call = Call("scale", ("scaling:Scaler", "scale"), rule, (("scaling", "helper"),), bool, False)
    monkeypatch.setitem(CALLS, "scale", call)
    monkeypatch.setitem(TRIALS, "scale", Trial(lambda image: [scale(3, 0, shift=2, other=0)]))
    yield
    sys.modules.pop("scaling", None)


class Scaled(torch.utils.data.Dataset):
    def __len__(self):
        return 6

    def __getitem__(self, index):
        return scale(index)


def test_a_library_that_a_sample_imports_is_recorded_from_the_next_batch():
    assert check_calls().complaints == []
    assert "scaling" not in sys.modules
    loader = stoker.DataLoader(Scaled(), 2)
    assert torch.cat(list(loader)).tolist() == [1, 3, 5, 7, 9, 11]
    assert counters_of(loader).recorded == {"scale": 4}


def test_a_hook_passes_on_every_kind_of_parameter_and_keeps_free_variables():
    method = importlib.import_module("scaling").Scaler.scale
    signature = inspect.signature(method)
    with recording() as counters:
        assert [scale(value, 0, 0, shift=5, other=0) for value in (10, -10)] == [28, -12]
        assert [scale(value=value) for value in (10, -10)] == [21, -19]
        assert inspect.signature(method) == signature
    assert counters.recorded == {"scale": 2}


def test_a_replacement_in_such_a_library_turns_the_rule_off():
    importlib.import_module("scaling").helper = lambda: None
    (complaint,) = check_calls().complaints
    assert "scaling.helper" in complaint


def test_a_version_without_the_function_is_passed_over():
    del importlib.import_module("scaling").Scaler
    checked = check_calls()
    assert checked.complaints == []
    assert "scale" not in checked.fused
