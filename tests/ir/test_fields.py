"""Trees of fields: samples and batches have the structure that a dataset and torch give them."""

import numpy as np
import pytest
import torch
from torch.utils.data import default_collate

from stoker.io.sources.pixels import ArrayPixels
from stoker.io.sources.targets import IntegerTargets, ObjectTargets
from stoker.ir.fields import FieldTree, ImageField, Mapped, TargetField, merge_columns
from tests.support import assert_same, noise

IMAGE = ImageField(ArrayPixels(noise(4, 3, 2, 2)))
NUMBER = TargetField(IntegerTargets(np.array([10, 11, 12, 13])))
NAME = TargetField(ObjectTargets(["a", "b", "c", "d"]))
IMAGES = torch.from_numpy(noise(2, 3, 2, 2))
INDICES = np.array([3, 1])

# Each tree, and its sample for an image, a number and a name.
TREES = {
    "an image alone": (IMAGE, lambda image, number, name: image),
    "a pair": ((IMAGE, NUMBER), lambda image, number, name: (image, number)),
    "two targets": ((IMAGE, (NUMBER, NAME)), lambda image, number, name: (image, (number, name))),
    "a nested image": (
        (NAME, ((NUMBER,), IMAGE)),
        lambda image, number, name: (name, ((number,), image)),
    ),
}
each_tree = pytest.mark.parametrize(("root", "make"), TREES.values(), ids=TREES)


def expected_samples(make):
    return [make(IMAGES[0], 13, "d"), make(IMAGES[1], 11, "b")]


def samples_of(tree, images):
    columns = [
        [None] * len(INDICES) if column is None else np.array(column).tolist()
        for column in tree.take_targets(INDICES)
    ]
    rows = zip(*columns, strict=True)
    return [tree.sample([image], row) for image, row in zip(images, rows, strict=True)]


@each_tree
def test_a_sample_has_the_structure_of_its_tree(root, make):
    assert_same(samples_of(FieldTree(root), IMAGES), expected_samples(make))


@each_tree
def test_a_batch_of_collated_fields_is_what_torch_makes_of_the_samples(root, make):
    tree = FieldTree(root)
    collated = {IMAGE: IMAGES, NUMBER: torch.tensor([13, 11]), NAME: ("d", "b")}
    batch = tree.batch([collated[field] for field in tree.fields])
    assert_same(batch, default_collate(expected_samples(make)))


@each_tree
def test_samples_are_collated_around_a_finished_batch_of_images(root, make):
    tree = FieldTree(root)
    batch = tree.collate_around([IMAGES], samples_of(tree, [object()] * 2), default_collate)
    assert_same(batch, default_collate(expected_samples(make)))


def test_a_function_gets_its_whole_part_and_may_change_its_structure():
    tree = FieldTree((IMAGE, Mapped((NUMBER, NAME), lambda pair: {pair[1]: pair[0]})))
    assert tree.sample(["image"], [None, 1, "a"]) == ("image", {"a": 1})
    assert tree.sample(["image"], [None, 1, "a"], calls_functions=False) == ("image", (1, "a"))
    samples = [tree.sample([None], [None, number, "a"]) for number in (1, 2)]
    batch = tree.collate_around([IMAGES], samples, default_collate)
    assert_same(batch, [IMAGES, {"a": torch.tensor([1, 2])}])


def test_outlines_ignore_functions_and_contents_but_not_nesting():
    def outline(root):
        return FieldTree(root).outline

    assert outline((IMAGE, NUMBER)) == outline((IMAGE, Mapped(NAME, str)))
    roots = [IMAGE, (IMAGE,), (IMAGE, NUMBER), (NUMBER, IMAGE), (IMAGE, (NUMBER,))]
    assert len(set(map(outline, roots))) == len(roots)


def test_each_tree_finds_its_own_targets_among_merged_columns():
    trees = [FieldTree(TREES[name][0]) for name in ("an image alone", "two targets", "a pair")]
    parts = [
        (np.array([row]), tree.take_targets(np.array([row]))) for row, tree in enumerate(trees)
    ]
    _, numbers, names = merge_columns(3, parts)
    samples = [
        tree.sample(["x"], [None, numbers[row], names[row]]) for row, tree in enumerate(trees)
    ]
    assert samples == ["x", ("x", (11, "b")), ("x", 12)]
