"""The shapes that public label tables have."""

import csv

import pytest
import torch

from stoker import Images
from tests.internals import column_codes_of
from tests.messages import assert_names, naming
from tests.support import REAL_DATA, needs_real_data

pytestmark = needs_real_data
IMAGES = REAL_DATA / "coco" / "images"


def load(name, **options):
    return Images.from_table(REAL_DATA / "tables" / name, IMAGES, **options)


def rows_of(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def names_of(dataset):
    return [{dataset.classes[i] for i in row.nonzero()} for row in dataset.targets]


@pytest.fixture(scope="module")
def clean():
    rows = rows_of(REAL_DATA / "tables" / "clean.csv")
    pixels = Images([IMAGES / row["fname"] for row in rows])
    return [pixels[i] for i in range(8)], [set(row["labels"].split()) for row in rows]


@pytest.mark.parametrize(
    "name",
    [
        "clean.csv",
        "no-extension.csv",
        "list-strings.csv",
        "column-per-class.csv",
        "plus-minus-one.txt",
        "excel.csv",
        "row-per-label.csv",
        "metadata.jsonl",
        "pipes.csv",
    ],
)
def test_each_multi_label_shape_gives_the_same_samples(name, clean):
    pixels, labels = clean
    if name == "pipes.csv":
        labels = [{label.replace("_", " ") for label in row} for row in labels]
    dataset = load(name)
    assert dataset.classes == sorted(set().union(*labels))
    assert (dataset.targets.shape, dataset.targets.dtype) == ((8, 12), torch.float32)
    assert names_of(dataset) == labels
    assert all(torch.equal(dataset[i][0], pixels[i]) for i in range(8))


def test_the_summary_says_that_rows_were_merged():
    assert_names(repr(load("row-per-label.csv")), 15, "merged", 8)


def test_a_column_of_ids_can_group_a_split():
    codes = column_codes_of(load("pipes.csv"), "Patient ID")
    assert codes.tolist() == [0, 0, 1, 1, 2, 2, 3, 3]


def test_class_ids_stay_as_written():
    dataset = load("class-ids.csv")
    assert dataset.targets.tolist() == [16, 1, 38, 2, 10, 1, 0, 16]
    assert (dataset[0][1], len(dataset.classes)) == (16, 39)


def test_a_driving_log_has_no_header_and_float_targets(clean):
    dataset = load("windows-paths.csv")
    expected = torch.tensor([0.25, -0.1, 7.8e-5, 0, 1, 0.5, -0.75, 0.125])
    assert torch.equal(dataset.targets, expected)
    assert torch.equal(dataset[0][0], clean[0][0])
    assert "re-rooted" in repr(dataset)


def test_uncertain_labels_need_values(clean):
    with pytest.raises(ValueError, match=naming("-1", "blank", "values=")):
        load("uncertain.csv")
    assert names_of(load("uncertain.csv", values={"-1": 0, "": 0})) == clean[1]
    soft = load("uncertain.csv", values={-1: 0.5, "": 0})
    assert soft[0][1].tolist() == [1, 1, 0, 0.5, 0, 0, 1, 0, 0.5, 0, 0, 0]


def test_two_candidates_need_labels():
    with pytest.raises(ValueError, match=r"'label_a', 'label_b'.*labels="):
        load("two-candidates.csv")
    dataset = load("two-candidates.csv", labels="label_b")
    assert dataset.classes[dataset[0][1]] == "orange"


def test_coco_has_empty_rows_and_a_validation_flag():
    path = REAL_DATA / "coco" / "labels.csv"
    dataset, rows = Images.from_table(path, IMAGES), rows_of(path)
    assert names_of(dataset) == [set(row["labels"].split()) for row in rows]
    assert (dataset.targets.sum(1) == 0).sum() == 2
    assert [len(dataset.where(is_valid=flag)) for flag in (False, True)] == [96, 32]
