import re
import tarfile
from pathlib import Path

import frozen_augmentation
import pytest
import torch
from torch.utils.data import ConcatDataset

import stoker
from tests.support import REAL_DATA, assert_native, needs_real_data

pytestmark = needs_real_data


@pytest.fixture(scope="module")
def cifar(tmp_path_factory):
    """Twenty images a class for each set, all from the test images at the archive's start."""
    root = tmp_path_factory.mktemp("cifar")
    with tarfile.open(REAL_DATA / "cifar10-jpeg.tar.xz", "r|xz") as archive:
        for member in archive:
            path = Path(member.name)
            if path.parts[0] != "test":
                break
            if member.isfile() and (number := int(path.stem)) < 40:
                folder = root / ("train", "test")[number % 2] / path.parent.name
                folder.mkdir(parents=True, exist_ok=True)
                (folder / path.name).write_bytes(archive.extractfile(member).read())
    return root


@pytest.mark.slow
def test_the_doctor_finds_the_frozen_augmentation(cifar, run, diagnoses):
    printed = run(frozen_augmentation, cifar, "--images=130", "--epochs=8", "--seeds=0")
    assert diagnoses == [["frozen-augmentation"], []]
    frozen, live = map(float, re.findall(r"(\S+)% on its training", printed))
    assert frozen > live > 20, "samples that never change are learnt by heart sooner"


@pytest.mark.parametrize(("form", "is_live"), [("frozen", False), ("split_by_class", True)])
def test_both_forms_give_a_dataset_a_class_but_only_one_stays_augmented(cifar, form, is_live):
    whole = stoker.Images.from_folder(cifar / "train", transform=frozen_augmentation.AUGMENT)
    parts = frozen_augmentation.FORMS[form](whole)
    assert list(parts) == list(whole.classes)
    loader = stoker.DataLoader(ConcatDataset(parts.values()), batch_size=200, seed=0)
    ((first, labels),), ((second, _),) = loader, loader
    assert torch.equal(labels, torch.arange(10).repeat_interleave(20))
    changed = (first != second).flatten(1).any(1).sum()
    assert changed > 190 if is_live else changed == 0
    assert_native(loader)
