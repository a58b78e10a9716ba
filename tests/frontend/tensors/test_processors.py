"""Hugging Face's image processors give what they always give, with their pixels made natively."""

import io

import numpy as np
import pytest
from PIL import Image

from tests.frontend.tensors.outcomes import assert_invisible
from tests.support import jpeg_bytes, picture

transformers = pytest.importorskip("transformers")
FILES = jpeg_bytes(picture(90, 120)), jpeg_bytes(picture(131, 77, 1).convert("L"))
SQUARE = {"size": {"height": 70, "width": 70}}
CROPPED = {"size": {"shortest_edge": 72}, "crop_size": {"height": 66, "width": 66}}
AT_ONCE = ("transformers.preprocess",)
ON_TENSORS = "transformers.process_image", "v2.resize", "transformers.rescale_and_normalize"
ON_ARRAYS = "resize", "transformers.rescale", "transformers.normalize"


def photos():
    return [Image.open(io.BytesIO(file)) for file in FILES]


@pytest.mark.parametrize("tensors", ["pt", None])
@pytest.mark.parametrize(
    ("name", "settings", "calls"),
    [
        ("ViTImageProcessor", SQUARE, AT_ONCE),
        ("CLIPImageProcessor", CROPPED, AT_ONCE),
        ("SiglipImageProcessor", SQUARE, AT_ONCE),
        ("ConvNextImageProcessor", {"size": {"shortest_edge": 64}}, ON_TENSORS),
        ("SegformerImageProcessor", SQUARE, ON_TENSORS),
        ("DetrImageProcessor", {"size": {"shortest_edge": 70, "longest_edge": 200}}, ON_TENSORS),
        ("ViTImageProcessorPil", SQUARE, ON_ARRAYS),
        ("CLIPImageProcessorPil", CROPPED, ON_ARRAYS),
    ],
)
def test_each_processor_is_recorded_and_forces_nothing(name, settings, calls, tensors):
    processor = getattr(transformers, name)(**settings, do_convert_rgb=True)
    counters = assert_invisible(lambda: dict(processor(photos(), return_tensors=tensors)))
    assert [counters.recorded.get(call) for call in calls] == [2] * len(calls)
    assert not counters.forced


@pytest.mark.parametrize("name", ["ViTImageProcessor", "ViTImageProcessorPil"])
@pytest.mark.parametrize(
    "settings",
    [
        {"do_normalize": False},
        {"do_rescale": False},
        {"rescale_factor": 1 / 127.5},
        {"image_mean": 0.3, "image_std": 0.2},
        {"do_resize": False},
        {"resample": 1},
        {"do_center_crop": True, "crop_size": {"height": 75, "width": 33}},
        {"do_pad": True, "pad_size": {"height": 75, "width": 80}},
    ],
)
def test_other_settings_and_inputs_give_the_librarys_results(name, settings):
    processor = getattr(transformers, name)(**SQUARE, **settings)

    def run():
        photo = photos()[0]
        return [dict(processor(own)) for own in (photo, np.array(photo), photo.convert("RGB"))]

    assert assert_invisible(run).recorded["open"] == 1


def test_the_shorter_side_and_the_crop_are_rounded_as_the_library_does():
    sizes = np.random.default_rng(0).integers(64, 140, (25, 2)).tolist()
    images = [picture(*size) for size in sizes]
    processor = transformers.CLIPImageProcessor(size=61, crop_size=50)
    counters = assert_invisible(lambda: dict(processor(images, return_tensors="pt")))
    assert counters.recorded["transformers.preprocess"] == len(images)


def test_a_subclass_keeps_its_own_step():
    class Darker(transformers.ViTImageProcessor):
        def resize(self, image, **settings):
            return super().resize(image, **settings) // 2

    counters = assert_invisible(lambda: dict(Darker(**SQUARE)(photos()[0])))
    assert [counters.recorded.get(call) for call in (*AT_ONCE, *ON_TENSORS)] == [None, 1, 1, 1]
