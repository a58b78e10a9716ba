import collections
import dataclasses
import types

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import tv_tensors

from stoker.tools.inspect.batch import contents_of, contents_of_sample

Pair = collections.namedtuple("Pair", "image label")


@dataclasses.dataclass(slots=True)
class Example:
    index: torch.Tensor
    pixels: torch.Tensor
    label: torch.Tensor


def rand(*shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(0))


def ids(*shape):
    return (rand(*shape) * 5).long()


def ragged(n):
    return [rand(3, 8 + k, 9) for k in range(n)]


def objects(n):
    return [
        {"boxes": rand(k + 5, 4), "labels": ids(k + 5), "masks": ids(k + 5, 8 + k, 9) > 2}
        for k in range(n)
    ]


# The batch of n samples; then the paths of its views, its masks and its labels.
BATCHES = {
    "bare": (lambda n: rand(n, 3, 8, 9), [""], [], None),
    "pair": (lambda n: [rand(n, 3, 8, 9), ids(n)], ["[0]"], [], "[1]"),
    "label first": (lambda n: [ids(n), rand(n, 3, 8, 9)], ["[1]"], [], "[0]"),
    "named": (lambda n: Pair(rand(n, 1, 8, 9), ids(n)), [".image"], [], ".label"),
    "dataclass": (lambda n: Example(ids(n), rand(n, 3, 8, 9), ids(n)), [".pixels"], [], ".label"),
    "object": (lambda n: types.SimpleNamespace(x=rand(n, 3, 8, 9), y=ids(n)), [".x"], [], ".y"),
    "dict": (
        lambda n: {"id": ids(n), "mask": ids(n, 8, 9), "image": rand(n, 3, 8, 9), "y": rand(n, 7)},
        ["['image']"],
        ["['mask']"],
        "['y']",
    ),
    "paths": (lambda n: [rand(n, 3, 8, 9), ("a.jpg",) * n, ids(n)], ["[0]"], [], "[2]"),
    "captions": (lambda n: [rand(n, 3, 8, 9), ("a cat",) * n], ["[0]"], [], "[1]"),
    "embeddings": (lambda n: [rand(n, 3, 8, 9), rand(n, 7, 16)], ["[0]"], [], None),
    "channels last": (lambda n: [rand(n, 8, 9, 3).numpy()[:, ::-1], ids(n)], ["[0]"], [], "[1]"),
    "no channels": (lambda n: [rand(n, 8, 9), ids(n)], ["[0]"], [], "[1]"),
    "views": (
        lambda n: [[rand(n, 3, 8, 9), rand(n, 3, 6, 6)], ids(n)],
        ["[0][0]", "[0][1]"],
        [],
        "[1]",
    ),
    "stacked views": (lambda n: rand(n, 2, 3, 8, 9), ["[:, 0]", "[:, 1]"], [], None),
    "video": (lambda n: rand(n, 3, 2, 8, 9), ["[:, :, 0]", "[:, :, 1]"], [], None),
    "mask": (lambda n: [rand(n, 3, 8, 9), ids(n, 8, 9)], ["[0]"], ["[1]"], None),
    "grey and mask": (lambda n: [rand(n, 8, 9), ids(n, 8, 9)], ["[0]"], ["[1]"], None),
    "float mask": (lambda n: [rand(n, 1, 8, 9), rand(n, 1, 8, 9).round()], ["[0]"], ["[1]"], None),
    "ragged": (lambda n: (ragged(n), list(range(n))), ["[0]"], [], "[1]"),
    "samples": (lambda n: list(zip(ragged(n), range(n), strict=True)), ["[0]"], [], "[1]"),
    "dicts": (lambda n: [{"x": x, "y": [1, 2]} for x in ragged(n)], ["['x']"], [], "['y']"),
    "detection": (
        lambda n: (tuple(ragged(n)), tuple(objects(n))),
        ["[0]"],
        ["[1]['masks']"],
        "[1]['labels']",
    ),
    "pillow": (
        lambda n: [(Image.new("RGB", (9, 8)), Image.new("P", (9, 8)))] * n,
        ["[0]"],
        ["[1]"],
        None,
    ),
}


@pytest.mark.parametrize(("count", "size"), [(1, 1), (2, 2), (3, 3), (6, 6), (6, None), (6, 8)])
@pytest.mark.parametrize("name", BATCHES)
def test_parts_are_found_in_any_structure(name, count, size):
    make, views, masks, labels = BATCHES[name]
    contents = contents_of(make(count), size)
    assert [pictures.path for pictures in contents.views] == views
    assert [pictures.path for pictures in contents.masks] == masks
    assert (contents.labels and contents.labels.path) == labels
    assert len(contents.views[0].images) == count
    assert contents.views[0].images[0].shape[1:] == (8, 9)


def test_images_are_channels_first_whatever_the_batch_has():
    images = rand(2, 3, 8, 8)
    for batch, layout in [(images.permute(0, 2, 3, 1), "HWC"), (images.flatten(1), "flat")]:
        (pictures,) = contents_of(batch).views
        assert pictures.layout == layout
        assert torch.equal(pictures.images, images)


def test_one_sample_is_read_as_a_batch_of_one():
    mask = tv_tensors.Mask(torch.zeros(8, 9, dtype=torch.uint8))
    contents = contents_of_sample((mask, rand(1, 8, 9), 4))
    assert (contents.views[0].path, contents.masks[0].path) == ("[1]", "[0]")
    assert contents.labels.values == [4]


@pytest.mark.parametrize(
    "batch", [None, [], {}, "text", ["a", "b"], rand(4, 10), rand(0, 3, 8, 8), np.array(["a"])]
)
def test_a_batch_may_have_no_images(batch):
    assert contents_of(batch).views == []
