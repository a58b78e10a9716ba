"""Long runs, in which nothing may grow."""

import time

import numpy as np
from torchvision import transforms as T

import stoker
from tests import support
from tests.soak.usage import Usage
from tests.soak.workloads import HandWritten, augment, pictures


def _flat_over(loader, epochs):
    """Compares the middle of the last epoch with that of the second, and spot-checks each."""
    usages = []
    for _ in range(epochs):
        draws = next(loader.schedule())
        for number, batch in enumerate(loader):
            if number == 0:
                support.assert_same(batch, support.expected_batch(loader, draws))
            if number == len(loader) // 2:
                usage = Usage.at_rest()
        # How many files are open ahead of their decoding depends on which come next.
        usages.append(usage._replace(descriptors=Usage.at_rest().descriptors))
    change = usages[-1].require_flat_since(usages[1], megabytes=25, slack=2)
    return f"{epochs * len(loader.dataset):,} samples: {change}"


def million_files(folder, scale):
    paths = (pictures(folder) * 1000)[: int(100_000 * scale)]
    dataset = support.files(paths, augment())
    return _flat_over(stoker.DataLoader(dataset, 64, shuffle=True, seed=0, cache=False), 10)


def million_from_workers(folder, scale):
    dataset = HandWritten([p for p in pictures(folder) if p.suffix != ".bmp"], int(100_000 * scale))
    options = {"num_workers": 2, "persistent_workers": True}
    return _flat_over(stoker.DataLoader(dataset, 64, shuffle=True, seed=0, **options), 10)


def ten_million(folder, scale):
    """One epoch of arrays, whose labels show that each came once, and the start of one of files."""
    count = int(10_000_000 * scale)
    steps = T.Compose([T.RandomHorizontalFlip(), T.ToTensor()])
    arrays = stoker.Images(support.noise(count, 6, 6), np.arange(count), transform=steps)
    seen = np.zeros(count, np.uint8)
    for _, labels in stoker.DataLoader(arrays, 1024, shuffle=True, seed=0):
        np.add.at(seen, labels.numpy(), 1)
    assert (seen == 1).all()
    del arrays

    paths = list(map(str, pictures(folder, 100))) * (count // 100)
    files = stoker.Images(paths, np.arange(count), transform=augment())
    del paths
    loader = stoker.DataLoader(files, 256, shuffle=True, seed=0)
    before, started = Usage.at_rest(), time.perf_counter()
    batches = iter(loader)
    first = next(batches)
    seconds = time.perf_counter() - started
    for _ in range(int(200 * scale)):
        next(batches)
    grown = Usage.at_rest().megabytes - before.megabytes
    support.assert_same(first, support.expected_batch(loader, next(loader.schedule(0))))
    return (
        f"{count:,} arrays, each seen once; of as many files, the first batch after "
        f"{seconds:.1f} s, and {grown:,.0f} MB for the pass"
    )


SCENARIOS = million_files, million_from_workers, ten_million
