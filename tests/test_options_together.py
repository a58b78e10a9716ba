"""Features that have tests of their own, in random combinations."""

import json
import random
import tarfile
from itertools import islice

import pytest
import torch
from PIL import Image
from torch.utils import data
from torchvision import transforms as T

import stoker
from tests import support
from tests.soak.workloads import HandWritten, augment, pictures

COUNT = 31
CASES = support.count_examples(16)


@pytest.fixture(scope="module")
def datasets(tmp_path_factory):
    folder = tmp_path_factory.mktemp("together")
    paths = pictures(folder, COUNT)
    with tarfile.open(folder / "photos.tar", "w") as shard:
        shard.add(folder / "photos", "photos")
    files = stoker.Images.from_folder(folder / "photos", transform=augment(16))
    noisy = files.with_transform(T.Compose([augment(16), T.Lambda(add_noise)]))
    arrays = support.cifar(augment(16), COUNT)
    return {
        "files": files,
        "urls": stoker.Images.from_tar(f"file://{folder}/photos.tar", transform=augment(16)),
        "shards": stoker.Images.from_tar(folder / "photos.tar", transform=augment(16)),
        "arrays": arrays,
        "python after the core": noisy,
        "hand-written": HandWritten(paths, size=16),
        "joined": data.ConcatDataset([stoker.split(files, [0.7, 0.3])[0], arrays, noisy]),
        "stream": stoker.Stream(paths, read=frames, shuffle_buffer=4, transform=augment(16)),
    }


def add_noise(image):
    return image + torch.rand(image.shape)


def frames(path):
    with Image.open(path) as image:
        yield from (image.convert("RGB"), image.convert("RGB").rotate(90))


def dim(batch):
    images = batch if isinstance(batch, torch.Tensor) else batch[0]
    return images * torch.rand(len(images), 1, 1, 1)


def deciding_options(chance, is_stream):
    """Options that decide the batches."""
    options = {
        "batch_size": chance.randint(2, 5),
        "seed": chance.randrange(100),
        "drop_last": chance.random() < 0.3,
        "batch_transform": chance.choice([None, dim]),
        "memory_format": chance.choice([torch.contiguous_format, torch.channels_last]),
    }
    if not is_stream:
        options["shuffle"] = chance.random() < 0.8
        options["on_error"] = chance.choice(["raise", "skip"])
        options["shard"] = chance.choice([False, (0, 2), (2, 3)])
    return options


def neutral_options(chance, folder):
    """Options that must change nothing."""
    workers = chance.choice([0, 0, 1, 2])
    return {
        "num_workers": workers,
        "persistent_workers": workers > 0 and chance.random() < 0.5,
        "threads": chance.choice([1, 3]),
        "device": chance.choice([None, "cpu"]),
        **chance.choice([{"cache": False}, {}, {"cache": "200kB"}, {"cache_dir": folder}]),
    }


@pytest.mark.parametrize("case", range(CASES))
def test_a_run_that_is_inspected_and_resumed_otherwise_gives_the_plain_runs_batches(
    datasets, tmp_path, case
):
    chance, name = random.Random(case), [*datasets][case % len(datasets)]
    dataset, options = datasets[name], deciding_options(chance, name == "stream")
    plain = stoker.DataLoader(dataset, threads=1, cache=False, **options)
    epochs = [list(plain) for _ in range(3)]

    first = stoker.DataLoader(dataset, **options, **neutral_options(chance, tmp_path))
    support.assert_same(first.peek(), epochs[0][0])
    support.assert_same(list(first), epochs[0])
    step, batches = chance.randrange(1, len(epochs[1])), iter(first)
    support.assert_same(list(islice(batches, step)), epochs[1][:step])
    state = json.dumps(first.state_dict())
    first.show(tmp_path / "batch.png")
    str(first.explain())
    assert json.dumps(first.state_dict()) == state
    support.assert_same(list(batches), epochs[1][step:])

    second = stoker.DataLoader(dataset, **options, **neutral_options(chance, tmp_path))
    second.load_state_dict(json.loads(state))
    support.assert_same(second.peek(), epochs[1][step])
    support.assert_same([list(second), list(second)], [epochs[1][step:], epochs[2]])
