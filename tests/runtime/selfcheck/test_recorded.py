"""A recorded call that the installed libraries disagree with is left off, and no other."""

import dataclasses
import io
from types import FunctionType

import pytest
import torch
from PIL import Image, ImageEnhance, ImageFilter

import stoker
from stoker.errors import StokerWarning
from stoker.frontend.recording.calls import CALLS
from stoker.runtime.selfcheck.recorded import check_calls
from tests.frontend.pillow.recording import USUAL_CALLS
from tests.internals import forget_checked_calls
from tests.messages import naming
from tests.support import as_shipped, assert_obeys_rule, jpeg_bytes, picture, run_script

JPEG = jpeg_bytes(picture(90, 120))
TRANSPOSE, FILTER = Image.Image.transpose, Image.Image.filter


def calls_left_off():
    return set(USUAL_CALLS) - {bound.call.name for bound in check_calls().calls}


def replace_rule(monkeypatch, name, change):
    """The call gets a rule with the same parameters, which passes its result through `change`."""
    call = CALLS[name]
    code = call.rule.__code__
    names = ", ".join(code.co_varnames[: code.co_argcount])
    names += ", *args" * ("args" in code.co_varnames)
    space = {"rule": call.rule, "change": change, "__name__": call.rule.__module__}
    rule = eval(f"lambda {names}: change(lambda: rule({names}))", space)
    monkeypatch.setitem(CALLS, name, dataclasses.replace(call, rule=rule))


@pytest.mark.parametrize("fault", ["never reached", "wrong"])
def test_each_calls_trial_notices_a_rule_that_fails_it(monkeypatch, fault):
    def spoil(run):
        if fault == "never reached":
            return NotImplemented
        return NotImplemented if run() is NotImplemented else 0

    # The second group's trials use the first group's calls, so they are spoiled in turn.
    helpers = {"new", "convert", "filter", "blend"}
    for names in (helpers, set(USUAL_CALLS) - helpers - {"im", "load"}):
        with monkeypatch.context() as patches:
            forget_checked_calls(patches)
            for name in names:
                replace_rule(patches, name, spoil)
            assert calls_left_off() == names | {"paste"}


@pytest.mark.parametrize("name", ["im", "load"])
def test_nothing_is_recorded_without_the_basic_calls(monkeypatch, name):
    forget_checked_calls(monkeypatch)
    replace_rule(monkeypatch, name, lambda run: None)
    checked = check_calls()
    assert (checked.calls, len(checked.complaints)) == ([], 1)


def transpose(self, method):
    return TRANSPOSE(TRANSPOSE(self, method), Image.Transpose.FLIP_TOP_BOTTOM)


def filter(self, filter):
    return FILTER(self, ImageFilter.SMOOTH_MORE if filter is ImageFilter.SMOOTH else filter)


class Photos(torch.utils.data.Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, index):
        image = Image.open(io.BytesIO(JPEG)).resize((80, 70 + index))
        return ImageEnhance.Sharpness(image.transpose(index)).enhance(1.5).tobytes()


@pytest.mark.parametrize("function", [transpose, filter], ids=["transpose", "filter"])
def test_a_pillow_that_disagrees_turns_one_call_off_with_one_warning(monkeypatch, function):
    name = function.__name__
    shipped = as_shipped(FunctionType(function.__code__, dict(globals())), Image)
    monkeypatch.setattr(Image.Image, name, shipped)
    assert calls_left_off() == {name}
    loader = stoker.DataLoader(Photos(), 2)
    with pytest.warns(StokerWarning, match=naming("Pillow", Image.__version__, name)) as caught:
        _, counters = assert_obeys_rule(loader), assert_obeys_rule(loader)
    assert len(caught) == 1
    assert name not in counters.recorded
    assert counters.recorded["resize"] == counters.recorded["blend"] == 4


def test_a_function_with_other_parameters_is_not_recorded(monkeypatch):
    def transpose(self, method, inplace=False):
        return TRANSPOSE(self, method)

    monkeypatch.setattr(Image.Image, "transpose", as_shipped(transpose, Image))
    assert calls_left_off() == {"transpose"}


@pytest.mark.parametrize("setting", ["dtype", "device", "limit"])
def test_a_call_that_cannot_be_tried_yet_waits_without_a_warning(monkeypatch, setting):
    forget_checked_calls(monkeypatch)
    with monkeypatch.context() as patches:
        if setting == "limit":
            patches.setattr(Image, "MAX_IMAGE_PIXELS", 100)
        try:
            torch.set_default_dtype(torch.float64 if setting == "dtype" else torch.float32)
            torch.set_default_device("meta" if setting == "device" else None)
            complaints, off = check_calls().complaints, calls_left_off()
        finally:
            torch.set_default_dtype(torch.float32)
            torch.set_default_device(None)
    assert complaints == []
    assert ("crop" if setting == "limit" else "to_tensor") in off
    assert "resize" not in off
    assert calls_left_off() == set()


def test_the_check_draws_nothing_from_the_global_generator(monkeypatch):
    forget_checked_calls(monkeypatch)
    before = torch.get_rng_state()
    with torch.inference_mode():
        assert calls_left_off() == set()
    assert torch.equal(torch.get_rng_state(), before)


def test_a_torch_without_vector_code_is_no_cause_for_a_complaint():
    """Like some builds for other systems, it fuses no multiply-adds and resizes in floats."""
    script = """
        from stoker.runtime.selfcheck.recorded import check_calls
        checked = check_calls()
        print(checked.complaints, "v2.resized_crop" in checked.fused)
    """
    assert run_script(script, ATEN_CPU_CAPABILITY="default") == "[] True\n"
