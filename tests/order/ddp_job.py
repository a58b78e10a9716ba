"""Run by torchrun on two ranks. One is killed in mid-epoch, and torchrun starts both again."""

import json
import os
import signal
import sys
import warnings
from pathlib import Path

import torch
from torch import distributed, nn
from torchvision import datasets, transforms

import stoker
from stoker.errors import StokerWarning
from tests.internals import counters_of

EPOCHS, FATAL_STEP = 3, 5
CROP = transforms.Compose([transforms.RandomResizedCrop(8), transforms.ToTensor()])


def train(photos, checkpoint=None, fatal_step=None):
    torch.manual_seed(0)
    model = nn.parallel.DistributedDataParallel(nn.Sequential(nn.Flatten(), nn.Linear(192, 2)))
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
    torch.manual_seed(distributed.get_rank())
    # Seventeen samples leave one for the last step, which is therefore evened out.
    dataset = torch.utils.data.Subset(datasets.ImageFolder(photos, CROP), range(17))
    loader = stoker.DataLoader(dataset, 4, shuffle=True, shard=True, threads=1)
    parts, first, seen = {"model": model, "optimizer": optimizer, "loader": loader}, 0, []
    if checkpoint and checkpoint.exists():
        saved = torch.load(checkpoint, weights_only=True)
        for name, part in parts.items():
            part.load_state_dict(saved[name])
        first = saved["loader"]["epoch"]
    for epoch in range(first, EPOCHS):
        loader.set_epoch(epoch)
        for (images, labels), draws in zip(loader, list(loader.schedule()), strict=True):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images), labels).backward()
            optimizer.step()
            seen.append([index for index, _ in draws])
            if checkpoint and distributed.get_rank() == 0:
                torch.save({name: part.state_dict() for name, part in parts.items()}, checkpoint)
            if len(seen) == fatal_step:
                die()
    weights = torch.cat([weight.flatten() for weight in model.parameters()]).tolist()
    return {"weights": weights, "seen": seen, "native": counters_of(loader).core}


def die():
    distributed.barrier()
    if distributed.get_rank() == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    signal.pause()


def share_a_cache(folder, name, first_step, **options):
    """Each rank reads its half, and then the other's."""
    rank, counts = distributed.get_rank(), []
    dataset = datasets.ImageFolder(folder / "large", transforms.Compose([first_step, CROP]))
    loader = stoker.DataLoader(dataset, 3, shard=True, cache_dir=folder / name, **options)
    for _ in range(2):
        batches = list(loader)
        counts.append([counters_of(loader).cache_hits, counters_of(loader).sought])
        loader.shard = (1 - rank, 2)
        distributed.barrier()
    uncached = stoker.DataLoader(dataset, 3, shard=loader.shard, cache=False)
    uncached.set_epoch(1)
    return counts, all(torch.equal(a[0], b[0]) for a, b in zip(batches, uncached, strict=True))


def main(photos, folder):
    warnings.simplefilter("error", StokerWarning)
    attempt, rank = int(os.environ["TORCHELASTIC_RESTART_COUNT"]), int(os.environ["RANK"])
    meeting = (folder / f"meeting-{attempt}").as_uri()
    distributed.init_process_group("gloo", meeting, rank=rank, world_size=2)
    if attempt == 0:
        train(photos, folder / "checkpoint.pt", FATAL_STEP)
    report = {
        "resumed": train(photos, folder / "checkpoint.pt"),
        "whole": train(photos),
        "pixels": share_a_cache(folder, "pixels", transforms.Resize(32)),
        "seek": share_a_cache(folder, "seek", transforms.CenterCrop(40), cache=False),
    }
    (folder / f"report-{rank}.json").write_text(json.dumps(report))
    distributed.destroy_process_group()


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
