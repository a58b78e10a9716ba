import re
import shutil

import multi_label
import pytest
import torch
from torch.utils.data import DataLoader, Subset

import stoker
from tests.messages import advised_changes, assert_names
from tests.support import REAL_DATA, assert_native, assert_same, needs_real_data

COCO = REAL_DATA / "coco"


def test_the_profile_names_the_collate_fn_and_then_the_dataset(photo_root, tmp_path, run):
    # The photos are small, so the copying takes most of the time on any machine.
    (tmp_path / "images").mkdir()
    rows, photos = ["fname,labels,is_valid"], sorted(photo_root.glob("*/*"))
    for number in range(multi_label.BATCH):
        shutil.copy(photos[number % 20], tmp_path / "images" / f"{number}.jpg")
        rows.append(f"{number}.jpg,{('cat', 'dog', 'cat dog')[number % 3]},False")
    (tmp_path / "labels.csv").write_text("\n".join(rows))

    printed = run(multi_label, tmp_path, "--only=loaders", "--rounds=1")
    first, second = advised_changes(printed)
    assert_names(first, "remove", "collate_fn=cat_in_a_loop")
    assert "stoker.Images" in second
    assert_names(printed, "same batches", "True")
    assert len(re.findall(r"^(torch|stoker), .* s .*x$", printed, re.MULTILINE)) == 5


@needs_real_data
def test_the_table_gives_the_hand_written_batches_of_coco():
    by_hand = multi_label.LabelledPhotos(COCO, multi_label.RESIZE)
    table = multi_label.with_stoker(COCO, multi_label.RESIZE)
    assert (list(table.classes), len(table)) == (by_hand.classes, 128)
    assert_same(table.targets, by_hand.targets)
    rows = range(0, 128, 16)
    loader = stoker.DataLoader(Subset(table, rows), 8)
    (slow,) = DataLoader(Subset(by_hand, rows), 8, collate_fn=multi_label.cat_in_a_loop)
    assert_same(loader.peek(), list(slow))
    assert_native(loader)


def test_mean_average_precision_leaves_out_absent_classes():
    scores = torch.tensor([[0.9, 0.1, 0.5], [0.8, 0.7, 0.4], [0.3, 0.9, 0.3], [0.1, 0.2, 0.2]])
    targets = torch.tensor([[1.0, 0, 0], [0, 1, 0], [1, 0, 0], [0, 0, 0]])
    first, second = (1 / 1 + 2 / 3) / 2, 1 / 2
    expected = 100 * (first + second) / 2
    assert multi_label.mean_average_precision(scores, targets) == pytest.approx(expected)


@needs_real_data
@pytest.mark.slow
def test_a_head_on_the_pretrained_network_beats_random_scores(run, monkeypatch):
    try:
        backbone = multi_label.pretrained_backbone()
    except OSError as error:
        pytest.skip(f"timm/resnet18.a1_in1k cannot be downloaded: {error}")
    monkeypatch.setattr(multi_label, "pretrained_backbone", lambda: backbone)
    printed = run(multi_label, COCO, "--only=head", "--epochs=1", "--seeds=0")
    trained = re.search(r"trained head +(\S+)%", printed)[1]
    luckiest = re.search(r"random scores .* to (\S+)\)", printed)[1]
    assert float(trained) > float(luckiest)
