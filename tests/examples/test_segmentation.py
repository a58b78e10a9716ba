import re

import pytest
import segmentation
import torch
from torch.utils.data import Subset

import stoker
from tests.support import REAL_DATA, assert_obeys_rule, needs_real_data

COCO = REAL_DATA / "coco"


@needs_real_data
def test_the_network_learns_to_segment_unseen_photos(run):
    printed = run(segmentation, COCO, "--epochs=16", "--seeds=0")
    trained, baseline = (float(own) for own in re.findall(r"(\S+)%  \(", printed))
    assert trained > baseline + 5


@needs_real_data
def test_real_photos_and_masks_are_native():
    for dataset in segmentation.training_and_validation(COCO):
        loader = stoker.DataLoader(Subset(dataset, range(8)), 4, seed=0)
        assert loader.explain().native
        assert assert_obeys_rule(loader).python == 0


def test_mean_iou_leaves_out_unlabelled_pixels_and_absent_classes():
    truth = segmentation.classes_in(torch.tensor([[[[0, 187, 187, 5]]]]))
    assert segmentation.mean_iou(torch.tensor([[[2, 1, 0, 0]]]), truth) == pytest.approx(50)
