"""Hugging Face's image processors give what they always give, with their pixels made natively."""

import io

import numpy as np
import pytest
from PIL import Image

from tests.frontend.tensors.samples import assert_same
from tests.support import jpeg_bytes, picture

transformers = pytest.importorskip("transformers")
FILES = jpeg_bytes(picture(90, 120)), jpeg_bytes(picture(131, 77, 1).convert("L"))
SQUARE = {"size": {"height": 70, "width": 70}}
CROPPED = {"size": {"shortest_edge": 72}, "crop_size": {"height": 66, "width": 66}}
ON_TENSORS = "transformers.process_image", "v2.resize", "transformers.rescale_and_normalize"
ON_ARRAYS = "resize", "transformers.rescale", "transformers.normalize"


def photos():
    return [Image.open(io.BytesIO(file)) for file in FILES]


@pytest.mark.parametrize("tensors", ["pt", None])
@pytest.mark.parametrize(
    ("name", "settings", "calls"),
    [
        ("ViTImageProcessor", SQUARE, ON_TENSORS),
        ("CLIPImageProcessor", CROPPED, ON_TENSORS),
        ("ConvNextImageProcessor", {"size": {"shortest_edge": 64}}, ON_TENSORS),
        ("SegformerImageProcessor", SQUARE, ON_TENSORS),
        ("DetrImageProcessor", {"size": {"shortest_edge": 70, "longest_edge": 200}}, ON_TENSORS),
        ("ViTImageProcessorPil", SQUARE, ON_ARRAYS),
        ("CLIPImageProcessorPil", CROPPED, ON_ARRAYS),
    ],
)
def test_a_processor(name, settings, calls, tensors):
    processor = getattr(transformers, name)(**settings, do_convert_rgb=True)
    counters = assert_same(lambda: dict(processor(photos(), return_tensors=tensors)))
    assert [counters.recorded.get(call) for call in calls] == [2] * 3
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
    ],
)
def test_other_settings_and_inputs(name, settings):
    processor = getattr(transformers, name)(**SQUARE, **settings)

    def run():
        photo = photos()[0]
        return [dict(processor(own)) for own in (photo, np.array(photo), photo.convert("RGB"))]

    assert assert_same(run).recorded["open"] == 1
