"""Recording leaves no trace: on other threads, after a batch, or in kept images."""

import gc
import inspect
import itertools
import os
import pickle
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pytest
import torch
from PIL import Image, ImageDraw

import stoker
from stoker.frontend.patches import unwrap
from stoker.frontend.recording import hooks
from tests.frontend.pillow.outcomes import assert_invisible, describe
from tests.frontend.pillow.recording import USUAL_CALLS, make_recorder, recording
from tests.frontend.recording.helpers import (
    OWN_CODES,
    TAIL,
    codes,
    is_deferred,
    make_image,
    on_a_thread,
)
from tests.internals import counters_of
from tests.support import assert_same


class Keeping(torch.utils.data.Dataset):
    def __init__(self, error=None):
        self.kept, self.calls, self.error = [], [], error

    def __len__(self):
        return 4

    def __getitem__(self, index):
        self.calls.append(index)
        self.kept.append(image := make_image())
        if self.error:
            raise self.error
        return TAIL(image)


def test_between_batches_there_are_no_hooks_and_only_real_images():
    loader = stoker.DataLoader(dataset := Keeping(), 2)
    for _ in loader:
        assert codes() == OWN_CODES
        assert not any(map(is_deferred, dataset.kept))
    assert dataset.calls == [0, 1, 2, 3]
    assert counters_of(loader).recorded["resize"] == 4
    assert_same(dataset.kept, [make_image()] * 4)


@pytest.mark.parametrize("error", [KeyError, KeyboardInterrupt])
def test_an_error_in_a_sample_leaves_real_images(error):
    with pytest.raises(error):
        list(stoker.DataLoader(dataset := Keeping(error), 2))
    assert not is_deferred(dataset.kept[0])
    assert_same(dataset.kept[0], make_image())


@contextmanager
def interrupt_at(line_count):
    """Raises KeyboardInterrupt once that many lines of hooking and forcing have run."""
    lines = itertools.count()

    def trace(frame, event, argument):
        if frame.f_code.co_name not in ("install", "remove", "force", "_end"):
            return None
        if event == "line" and not _is_at_with(frame) and next(lines) == line_count:
            raise KeyboardInterrupt
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        yield
    finally:
        sys.settrace(before)


def _is_at_with(frame):
    """A signal is not handled between a block's end and the release of its lock."""
    return "with " in inspect.getframeinfo(frame).code_context[0]


def test_an_interrupt_while_hooks_come_or_go_leaves_none():
    recorder, expected = make_recorder(), make_image()
    for line_count in itertools.count(0, 7):
        kept = []
        with suppress(KeyboardInterrupt), interrupt_at(line_count):
            recorder.begin()
            try:
                kept += make_image(), make_image()
            finally:
                recorder.end()
            break
        assert codes() == OWN_CODES
        assert hooks.thread.rules is hooks.DEFAULT_RULES
        assert_same(kept, [expected] * len(kept))
    assert line_count > 200


def test_drawing_on_an_image_changes_neither_its_parent_nor_its_children():
    def run():
        child = (image := (parent := make_image()).copy()).crop((0, 0, 40, 40))
        ImageDraw.Draw(image).line((0, 0, 50, 50), "red")
        return parent, image, child, image.crop((0, 0, 40, 40))

    assert assert_invisible(run).recorded["crop"] == 1


@pytest.mark.parametrize(
    "change",
    [
        Image.Image.close,
        lambda image: image.thumbnail((30, 30)),
        lambda image: image.paste(make_image(), (-3, -3)),
        lambda image: (image.putpixel((1, 1), 9), image.close()),
        lambda image: (image.putpixel((1, 1), 9), image.thumbnail((30, 30))),
    ],
)
@pytest.mark.parametrize("make", [make_image, lambda: Image.new("RGB", (80, 70), "teal")])
def test_what_load_returned_stays_with_the_pixels_that_it_was_made_for(make, change):
    def run():
        access = (image := make()).load()
        change(image)
        seen = access[1, 1], access[70, 60]
        access[2, 2] = 1, 2, 3
        return seen, image, access[2, 2]

    assert assert_invisible(run).recorded


def test_another_thread_records_nothing_and_can_use_a_deferred_image():
    expected = describe(make_image())
    with recording() as counters:
        assert not is_deferred(on_a_thread(make_image))
        assert counters.recorded == {}
        for use in (Image.Image.copy, lambda own: pickle.loads(pickle.dumps(own))):
            assert is_deferred(image := make_image())
            assert describe(on_a_thread(lambda use=use, image=image: use(image))) == expected


def test_threads_that_record_at_once_can_share_images():
    expected, barrier = TAIL(make_image().rotate(9)), threading.Barrier(3, timeout=60)

    def work(shared):
        barrier.wait()
        for _ in range(20):
            with recording() as counters:
                assert torch.equal(TAIL(make_image().rotate(9)), expected)
                assert torch.equal(TAIL(shared.rotate(9)), expected)
            assert counters.recorded["transform"] == 2

    with ThreadPoolExecutor(2) as pool:
        with recording():
            shared = make_image()
            tasks = [pool.submit(work, shared) for _ in range(2)]
            barrier.wait()
        assert [task.result() for task in tasks] == [None, None]


def test_a_recording_inside_another_leaves_the_outer_one_running():
    with recording() as outer:
        first = make_image()
        with recording() as inner:
            second = first.rotate(9)
        assert is_deferred(first)
        assert not is_deferred(second)
        third = first.rotate(9)
    assert inner.recorded == {"transform": 1}
    assert outer.recorded["transform"] == 1
    assert_same([second, third], [make_image().rotate(9)] * 2)


@pytest.mark.needs("fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_forked_inside_a_sample_records_nothing_and_can_use_its_images():
    expected = make_image().tobytes()
    with recording():
        image = make_image()
        if not (child := os.fork()):
            status = 1
            try:
                status = is_deferred(make_image()) or image.tobytes() != expected
            finally:
                os._exit(status)
        assert os.waitpid(child, 0)[1] == 0
        assert is_deferred(image)


def test_a_recorder_and_its_images_are_freed_without_the_collector():
    gc.disable()
    try:
        (recorder := make_recorder()).begin()
        for _ in range(3):
            (image := make_image()).load()
            views = [TAIL(image.crop((0, 0, side, side))) for side in (9, 20)]
        recorder.end()
        references = [*map(weakref.ref, (recorder, recorder.renderer, image, *views))]
        del recorder, image, views
        assert [reference() for reference in references] == [None] * 5
    finally:
        gc.enable()


def test_a_hooked_function_keeps_its_signature_and_source():
    functions = [unwrap(getattr(*call.place)) for call in USUAL_CALLS.values()]

    def looks():
        return [(inspect.signature(own), inspect.getsourcelines(own)) for own in functions]

    before = looks()
    with recording():
        make_image()
        assert not set(codes()) & set(OWN_CODES)
        assert looks() == before
