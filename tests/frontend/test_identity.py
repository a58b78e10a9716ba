"""A state is refused by another fold or split, however the folds were made."""

import shutil

import numpy as np
import pytest
import torch
from torch.utils import data
from torchvision import datasets

import stoker
from tests.order.resuming import loaded, state_after
from tests.support import Noisy, cifar, noise, picture


class Holding(Noisy):
    def __init__(self, **attributes):
        super().__init__(99)
        vars(self).update(attributes)


def frame(rows):
    pandas = pytest.importorskip("pandas")
    return pandas.DataFrame({"file": [f"{row}.jpg" for row in rows], "label": 0})


def hugging_face(rows):
    return pytest.importorskip("datasets").Dataset.from_dict({"id": range(100)}).select(rows)


FOLDS = {
    "subset": lambda rows: {"dataset": data.Subset(Noisy(100), rows)},
    "known subset": lambda rows: {"dataset": data.Subset(cifar(np.array, 100, (2, 2)), rows)},
    "sampler": lambda rows: {"dataset": Noisy(100), "sampler": data.SubsetRandomSampler(rows)},
    "tensors": lambda rows: {"dataset": data.TensorDataset(torch.tensor(rows))},
    "images": lambda rows: {"dataset": stoker.Images(noise(100, 2, 2)[rows])},
    "paths": lambda rows: {"dataset": Holding(paths=[f"a/{row}.jpg" for row in rows])},
    "pairs": lambda rows: {"dataset": Holding(items=[(f"{row}.png", 0) for row in rows])},
    "indices": lambda rows: {"dataset": Holding(train_idx=np.array(rows))},
    "name": lambda rows: {"dataset": Holding(fold=sum(rows))},
    "wrapper": lambda rows: {"dataset": Holding(inner=data.Subset(Noisy(100), rows))},
    "frame": lambda rows: {"dataset": Holding(table=frame(rows))},
    "hugging face": lambda rows: {"dataset": hugging_face(rows)},
}


@pytest.mark.parametrize("kind", FOLDS)
def test_a_state_fits_its_own_fold_and_not_one_that_differs_in_one_sample(kind):
    def make(left_out):
        rows = [row for row in range(100) if row != left_out]
        return stoker.DataLoader(batch_size=33, **FOLDS[kind](rows))

    state = state_after(make(40), 1)
    assert len(list(loaded(make(40), state))) == 2
    with pytest.raises(ValueError, match="another fold"):
        make(41).load_state_dict(state)
    assert len(list(loaded(make(41), state | {"dataset_fingerprint": None}))) == 2


def test_splits_with_the_same_file_names_differ_but_moved_files_do_not(tmp_path):
    for seed, split in enumerate(["train", "val"]):
        (tmp_path / split / "cat").mkdir(parents=True)
        for number in range(3):
            picture(20, 20, 9 * seed + number).save(tmp_path / split / "cat" / f"{number}.jpg")
    shutil.copytree(tmp_path / "train", tmp_path / "moved")
    train, val, moved = (
        stoker.DataLoader(datasets.ImageFolder(tmp_path / name, np.array))
        for name in ("train", "val", "moved")
    )
    state = state_after(train, 1)
    assert len(list(loaded(moved, state))) == 2
    with pytest.raises(ValueError, match="another fold"):
        val.load_state_dict(state)


def test_new_labels_caches_and_a_shuffled_list_make_no_other_dataset():
    paths = [f"{row}.jpg" for row in range(99)]
    before = Holding(paths=paths, label_ids=[0] * 99, cache=np.zeros((99, 2, 2)))
    after = Holding(paths=paths[::-1], label_ids=[1] * 99, cache=np.ones((99, 2, 2)))
    state = state_after(stoker.DataLoader(before, 33), 1)
    assert len(list(loaded(stoker.DataLoader(after, 33), state))) == 2
