"""A program that uses each part of stoker that depends on the system. `stoker run` starts it."""

import multiprocessing
import sys
import warnings
from itertools import islice
from pathlib import Path

import torch
from PIL import Image
from torchvision import datasets, transforms

import stoker
from tests.support import assert_native, assert_obeys_rule, assert_same, hits

STEPS = transforms.Compose(
    [transforms.Resize(100), transforms.RandomCrop(96), transforms.ToTensor()]
)


class Photos(torch.utils.data.Dataset):
    def __init__(self, root):
        self.paths = sorted(Path(root).glob("*/*.jpg"))

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        return STEPS(Image.open(self.paths[index]).convert("RGB")), index


def load(dataset, **options):
    return stoker.DataLoader(dataset, 4, shuffle=True, seed=1, **options)


def main(root, cache_dir):
    warnings.simplefilter("error", stoker.StokerWarning)
    known = datasets.ImageFolder(root, STEPS)
    assert_native(load(known, cache=False))
    for dataset in (known, Photos(root)):
        for folder in (None, cache_dir):
            loader = load(dataset, cache="64MB", cache_dir=folder)
            assert [hits(loader) for _ in range(3)][::2] == [0, len(dataset)]
        assert hits(load(dataset, cache="64MB", cache_dir=cache_dir)) == len(dataset)

    # One worker runs native steps for the first half, and records the calls of the second.
    both = torch.utils.data.ConcatDataset([known, Photos(root)])
    loader = load(both, cache="64MB", num_workers=1, persistent_workers=True)
    *_, counters = (assert_obeys_rule(loader) for _ in range(3))
    assert len(multiprocessing.active_children()) == 1
    assert (counters.core, counters.cache_hits) == (len(known), len(both)), counters
    assert counters.recorded["open"] == len(known)
    print(loader.explain())

    batches = iter(loader)
    list(islice(batches, 2))
    resumed = load(both)
    resumed.load_state_dict(loader.state_dict())
    assert_same(list(resumed), list(batches))

    report = stoker.doctor(load(Photos(root)))
    assert "unreadable-file" not in report.unchecked, report
    print(report)
    assert len(list(torch.utils.data.DataLoader(known, 4))) == 5
    print("workers start by", multiprocessing.get_start_method())


if __name__ == "__main__":
    main(*sys.argv[1:])
    sys.exit(7)
