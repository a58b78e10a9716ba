"""`stoker.stats`: the mean and standard deviation to normalise with, and the classes' sizes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch.utils.data import IterableDataset
from tqdm.auto import tqdm

from stoker.datasets.channel_stats import measure
from stoker.datasets.splitting.strata import find_labels, memberships
from stoker.frontend.datasets import lower
from stoker.rng.generators import seeded
from stoker.system import resources

_QUIET_SECONDS = 2


@dataclass(frozen=True)
class Stats:
    mean: tuple[float, ...]
    std: tuple[float, ...]
    # By the class's name, or its id if it has none. Empty if the targets are not classes.
    class_counts: dict[Any, int]


def stats(dataset: Any) -> Stats:
    """Each channel's `mean` and `std` before `transform`, from 0 to 1, and the `class_counts`.

    It also prints the `Normalize` line to paste.
    """
    if isinstance(dataset, IterableDataset) or not hasattr(type(dataset), "__getitem__"):
        raise TypeError(
            f"stats needs a dataset with indices, but got a {type(dataset).__name__}. For a "
            "loader, pass loader.dataset."
        )
    if not len(dataset):
        raise ValueError("the dataset is empty, so it has no statistics.")
    progress = tqdm(
        total=len(dataset), desc="stats", unit="image", delay=_QUIET_SECONDS, leave=False
    )
    with progress:
        result = compute_stats(dataset, progress.update)
    print(normalize_line(result))
    return result


def compute_stats(dataset: Any, advance: Callable[[int], Any]) -> Stats:
    """Prints nothing. `advance` is told of the images as they are done."""
    with seeded(0):
        mean, std = measure(lower(dataset), len(dataset), resources.cpu_share(), advance)
    return Stats(mean, std, class_counts(dataset))


def normalize_line(result: Stats) -> str:
    return f"Normalize(mean={_format_values(result.mean)}, std={_format_values(result.std)})"


def _format_values(values: tuple[float, ...]) -> str:
    return "[" + ", ".join(f"{value:.4f}" for value in values) + "]"


def class_counts(dataset: Any) -> dict[Any, int]:
    labels, names = find_labels(dataset)
    members = None if labels is None else memberships(labels)
    if members is None:
        return {}
    counts = {number: len(samples) for number, samples in members.by_class().items()}
    named = {name: counts.pop(number, 0) for number, name in enumerate(names or ())}
    return named | counts
