"""Small datasets to be examined, and ways to run checks on them."""

import functools
import os
import random

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset, IterableDataset
from torchvision import transforms as T
from torchvision.transforms import v2

import stoker
from stoker.tools.doctor.checks.registry import CHECKS
from stoker.tools.doctor.examine import examine
from tests.platforms.needs import require
from tests.support import MEAN_AND_STD, picture

# With this time limit, a test does not depend on how busy the machine is.
AMPLE_SECONDS = 200
NORMALISE = T.Normalize(*MEAN_AND_STD)
PLAIN = T.Compose([T.ToTensor(), NORMALISE])
AUGMENT = T.Compose([T.RandomCrop(16, padding=2), T.RandomHorizontalFlip(), *PLAIN.transforms])
# Floats from 0 to 255, and the Normalize that suits them.
UNSCALED = [v2.ToImage(), v2.ToDtype(torch.float32)]
BY_LEVELS = v2.Normalize(*((255 * np.array(values)).tolist() for values in MEAN_AND_STD))


@functools.cache
def _pictures(count, seed, side):
    """Each picture has its own colour cast. Most are more red than blue, as photos are."""
    casts = np.random.default_rng(seed).uniform((0.8, 0.5, 0.2), (1.5, 1.2, 0.9), (count, 1, 1, 3))
    plain = np.stack([picture(side, side, seed=1000 * seed + n) for n in range(count)])
    return (plain * casts).clip(0, 255).astype(np.uint8)


def pictures(count=16, seed=0, side=16):
    return _pictures(count, seed, side).copy()


def tensors(count=16, seed=0):
    return torch.from_numpy(pictures(count, seed)).permute(0, 3, 1, 2).contiguous() / 255


class HandWritten(Dataset):
    """`make(index)` is the sample."""

    def __init__(self, make, length=16):
        self.make, self.length = make, length

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return self.make(index)


class Arrays(Dataset):
    def __init__(self, transform=PLAIN, images=None, labels=None):
        self.images = pictures() if images is None else images
        self.labels = [n % 4 for n in range(len(self.images))] if labels is None else labels
        self.transform = transform

    def __len__(self):
        return len(self.images)

    def __getitem__(self, index):
        return self.transform(Image.fromarray(self.images[index])), self.labels[index]


class Files(Dataset):
    def __init__(self, paths, read=lambda path: Image.open(path).convert("RGB"), transform=PLAIN):
        self.paths, self.read, self.transform = list(paths), read, transform

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        return {"image": self.transform(self.read(self.paths[index])), "label": index % 2}


class Streamed(IterableDataset):
    def __init__(self, items):
        self.items = items

    def __iter__(self):
        return iter(self.items())


class Stateful(HandWritten):
    """Each read prints, draws from a generator of its own, and changes what is stored."""

    def __init__(self):
        self.images, self.rng, self.length = tensors(), np.random.default_rng(0), 16
        self.transform, self.seen = T.RandomHorizontalFlip(), {}

    def __getitem__(self, index):
        self.seen[index] = True
        print("reading", index)
        os.write(2, b"reading")
        return self.transform(self.images[index].mul_(0.9) + self.rng.random())


def saved(folder, images, ending="png", **options):
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{number:03}.{ending}" for number in range(len(images))]
    for path, image in zip(paths, images, strict=True):
        Image.fromarray(image).save(path, **options)
    return paths


def class_folders(root, names, seed=0):
    for number, name in enumerate(names):
        saved(root / name, pictures(3, seed=seed + number))
    return root


def loader(data, **options):
    """Wraps a dataset in a loader, and returns a loader or None as it is."""
    return DataLoader(data, **{"batch_size": 4} | options) if isinstance(data, Dataset) else data


def checks_for(*wanted):
    found = [check for check in CHECKS if check.code in wanted]
    assert len(found) == len(wanted), wanted
    return found


def doctor(train, val=None, checks=CHECKS):
    return examine(train, val, checks, AMPLE_SECONDS)


def codes(report):
    """Those of its errors and warnings."""
    return {finding.code for finding in report.findings if finding.severity != "note"}


def epochs(make, between):
    """Two epochs and the draws after them, with `between` called in the middle of the first."""
    with stoker.seeded(0):
        train = make()
        batches = iter(train)
        seen = [next(batches)]
        between(train)
        return [*seen, *batches, *train, torch.rand(()), random.random(), np.random.rand()]


def report_on(code, train, val=None):
    if code in ("cloned-rng", "duplicated-stream") and getattr(train, "num_workers", 0):
        require("fork")
    return doctor(loader(train), loader(val), checks_for(code))


def finding(code, train, val=None, severity="error"):
    """Requires exactly one finding, and returns its message."""
    report = report_on(code, train, val)
    assert [(f.code, f.severity) for f in report.findings] == [(code, severity)], report
    assert code not in report.passed
    assert "\n" in report.findings[0].fix, "a fix has lines to change"
    return report.findings[0].message


def run_fix(code, train, val=None, lines=slice(None), **names):
    """Runs the lines of the finding's fix with these variables, and returns the variables."""
    (found,) = report_on(code, train, val).findings
    exec("\n".join(found.fix.splitlines()[1:][lines]), names)
    return names


def assert_passes(code, train, val=None):
    report = report_on(code, train, val)
    assert (report.findings, list(report.passed), report.unchecked) == ([], [code], {}), report


def why_unchecked(code, train, val=None):
    report = report_on(code, train, val)
    assert (report.findings, report.passed) == ([], {}), report
    return report.unchecked[code]
