"""Datasets to be profiled, and ways to read or make up a profile's measurements."""

import time

from PIL import Image
from torch.utils import data
from torchvision import transforms

from stoker.tools.profile.costs import Cost, Resource
from stoker.tools.profile.measure import Breakdown, Measurements
from tests.internals import dry_run_of, measurements_of

# No test depends on speed, except that a sleep lasts at least this long.
NAP = 0.004
RECORDED = "pixels of recorded calls"
SMALL = transforms.Compose([transforms.Resize((16, 16)), transforms.ToTensor()])


def nap(value):
    time.sleep(NAP)
    return value


def breakdown_of(loader):
    return measurements_of(loader.profile()).steps


def rows_of(loader):
    costs = breakdown_of(loader).costs
    assert all(cost.seconds >= 0 for cost in costs)
    return {cost.name: cost for cost in costs}


def assert_napped(cost, count=1):
    assert cost.seconds >= 0.9 * NAP / count
    assert cost.waiting <= cost.seconds


def steps_in(rows, resource):
    """Noise decides which native steps share a row."""
    return [
        n for cost in rows.values() if cost.resource is resource for n in cost.name.split(" + ")
    ]


class SlowPhotos(data.Dataset):
    def __init__(self, root):
        self.paths = sorted(root.glob("*/*"))
        self.transform = transforms.Compose([nap, transforms.ColorJitter(0.4), *SMALL.transforms])

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        time.sleep(NAP)
        return self.transform(Image.open(self.paths[index]).resize((90, 90))), index


class Mapped(data.Dataset):
    """Each sample is what `load` makes of one of `paths`."""

    def __init__(self, paths, load):
        self.paths, self.load = paths, load

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        return self.load(self.paths[index])


def small(path):
    return SMALL(Image.open(path).convert("RGB"))


def jpegs(root, load):
    return Mapped(sorted(root.glob("*/*")), load)


def python(phase, name, milliseconds, waiting=0):
    return Cost(phase, name, Resource.PYTHON, milliseconds / 1000, waiting / 1000)


def made_up(loader, *costs, cached=None, waits=None, **more):
    """The measurements of a real loader, with `costs` in the place of its own."""
    dry_run = dry_run_of(loader)
    dry_run.prepare_stores()
    steps = Breakdown(list(costs), cached or list(costs), 10, **more)
    cache = dry_run.cache, dry_run.cache_settings
    return Measurements(dry_run.plan, steps, None, waits, 4, *cache, loader.persistent_workers)
