import numpy as np
import pytest
import torch
from PIL import Image

from stoker.tools.inspect.sample import (
    digest,
    have_equal_tensors,
    image_in,
    images_in,
    input_digest,
    label_in,
)
from tests.support import noise

HWC = noise(8, 9, 3)
CHW = HWC.transpose(2, 0, 1)
TENSOR = torch.from_numpy(CHW)
MASK = torch.zeros(8, 9, dtype=torch.long)


@pytest.mark.parametrize("image", [HWC, TENSOR, Image.fromarray(HWC)], ids=["array", "CHW", "PIL"])
@pytest.mark.parametrize(
    "wrap",
    [lambda x: x, lambda x: (x, 1), lambda x: [7, x, 1], lambda x: {"mask": MASK, "image": x}],
    ids=["bare", "pair", "indexed", "dict"],
)
def test_the_image_is_channels_first_in_any_structure(image, wrap):
    (found,) = images_in(wrap(image))
    np.testing.assert_array_equal(found, CHW)


def test_only_rows_of_usual_image_sizes_are_taken_for_flattened_images():
    assert image_in((torch.rand(784), 1)).shape == (1, 28, 28)
    assert image_in((torch.rand(1024), 1)) is None


@pytest.mark.parametrize(
    ("sample", "label"),
    [
        ((TENSOR, 3), 3),
        ((17, TENSOR, torch.tensor(3.0)), 3),
        ((TENSOR, torch.eye(4)[2]), 2),
        ({"index": 17, "image": TENSOR, "label": "cat"}, "cat"),
        ({"index": 17, "image": TENSOR}, None),
        ((TENSOR, 0.5), None),
        ((TENSOR, torch.tensor([1, 0, 1])), None),
    ],
)
def test_a_label_is_one_class(sample, label):
    assert label_in(sample) == label


def test_only_the_full_digest_sees_what_is_beside_the_image():
    assert digest((TENSOR, 1)) == digest((TENSOR.clone(), 1)) != digest((TENSOR, 2))
    assert input_digest((TENSOR, 1)) == input_digest((HWC, 2)) != input_digest((TENSOR + 1, 1))
    assert digest(object()) == b""


def test_batches_are_compared_by_their_tensors():
    assert have_equal_tensors((TENSOR, MASK), {"x": TENSOR.clone(), "y": MASK})
    for other in [TENSOR], [TENSOR, MASK.int()], [TENSOR, MASK + 1], [CHW, MASK]:
        assert not have_equal_tensors((TENSOR, MASK), other)
    assert not have_equal_tensors([], [])
