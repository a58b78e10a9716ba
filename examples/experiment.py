"""What the scripts that show a mistake share: training, comparing and timing."""

import argparse
import hashlib
import statistics
import time
from collections import defaultdict

import torch
from torch.nn import functional as F

import stoker


def parser_for(description):
    layout = argparse.RawDescriptionHelpFormatter
    return argparse.ArgumentParser(description=description, formatter_class=layout)


def add_count(parser, flag, default, meaning):
    def count(text):
        if int(text) < 1:
            raise argparse.ArgumentTypeError(f"{text} is too few: give 1 or more")
        return int(text)

    parser.add_argument(flag, type=count, default=default, help=f"{meaning} (default: {default})")


def add_seeds(parser):
    meaning = "one training for each (default: 0 1 2)"
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2], help=meaning)


def heading(text):
    print(f"\n== {text}", flush=True)


def examine(name, train_loader, val_loader=None):
    heading(f"The doctor on {name}")
    report = stoker.doctor(train_loader, val_loader)
    print(str(report).partition("\nPassed\n")[0].rstrip())  # The rest lists the other checks.


def fit(model, loader, optimizer, epochs, loss=F.cross_entropy):
    """The rate falls in a straight line from one epoch to the next."""
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda epoch: 1 - epoch / epochs)
    for _ in range(epochs):
        for inputs, targets in loader:
            optimizer.zero_grad()
            loss(model(inputs), targets).backward()
            optimizer.step()
        schedule.step()
    return model


@torch.no_grad()
def predict(model, dataset, batch_size=256):
    """The model's scores for every sample, and the targets."""
    model.eval()
    pairs = [(model(x), y) for x, y in stoker.DataLoader(dataset, batch_size)]
    return tuple(torch.cat(column) for column in zip(*pairs, strict=True))


def accuracy(model, dataset):
    scores, labels = predict(model, dataset)
    return 100 * (scores.argmax(1) == labels).double().mean().item()


def fingerprint(model):
    """Changes with any bit of the weights."""
    weights = b"".join(tensor.numpy().tobytes() for tensor in model.state_dict().values())
    return hashlib.sha256(weights).hexdigest()[:12]


def same_batches(ours, theirs):
    return all(
        x.dtype == y.dtype and torch.equal(x, y)
        for batches in zip(ours, theirs, strict=True)
        for x, y in zip(*batches, strict=True)
    )


def print_scores(scores):
    """`scores` maps a name to its percentages, one for each seed."""
    for name, values in scores.items():
        print(
            f"{name:<24}{statistics.mean(values):6.2f}%  ({min(values):.2f} to {max(values):.2f})"
        )


def print_times(make_loaders, rounds, scale=1):
    """Times an epoch of each named loader in turn, so that a slow moment hits all of them alike.

    `make_loaders()` yields names and loaders. One that comes again is timed on its next epoch.
    """
    times = defaultdict(list)
    for _ in range(rounds):
        for name, loader in make_loaders():
            start = time.perf_counter()
            for _batch in loader:
                pass
            if torch.accelerator.is_available():
                torch.accelerator.synchronize()
            times[name].append(scale * (time.perf_counter() - start))
    baseline = statistics.median(next(iter(times.values())))
    for name, values in times.items():
        middle, spread = statistics.median(values), f"({min(values):.3f} to {max(values):.3f})"
        print(f"{name:<40}{middle:7.3f} s  {spread}{baseline / middle:7.1f}x")
