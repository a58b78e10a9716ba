"""The seeds and images that the self-check uses, and what it takes for results to agree."""

import random
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from stoker import _core
from stoker.backends.native.handoff import strips_of
from stoker.frontend.pipeline import Transform
from stoker.io.paired import run_steps
from stoker.ir.spec import ImageSpec
from stoker.rng.private import RedirectTorchDraws, redirect_python_draws
from stoker.rng.seeds import python_generator

# Their first draws fall on both sides of a fair coin.
SEEDS = np.array([0, 1, 3, 7, 10, 14, 15, 23], np.uint32)
_ROWS_AT_ONCE = 256
# On a device, this share of the values may be one level off.
_RARE = 0.01


class Outcome(NamedTuple):
    """A sample's digest, so that two photos are never in memory together, and the next draws."""

    digest: tuple[Any, ...]
    torch_words: tuple[int, ...]
    python_state: object

    @classmethod
    def of(cls, sample: Any, generator: torch.Generator, python: Any) -> "Outcome":
        """The generators are as the sample has left them. It moves the first."""
        words = torch.empty(2, dtype=torch.int32, device="cpu").random_(generator=generator)
        return cls(_digest(sample), tuple(words.tolist()), python.getstate())


def run_real_steps(
    steps: Sequence[Transform], load: Callable[[int, Transform], Any], rows: Iterable[int]
) -> dict[int, Outcome] | None:
    """Returns each row's outcome under `SEEDS[row]`, or None if one fails.

    `load(row, transform)` makes a sample, and calls `transform` to have the steps applied.
    """
    outcomes = {}
    for row in rows:
        # The global generators are avoided, because other threads may be drawing from them.
        generator = torch.Generator().manual_seed(seed := int(SEEDS[row]))
        python = python_generator(seed)
        with RedirectTorchDraws(generator):
            try:
                sample = load(row, partial(_apply_steps, steps, python))
            except Exception:
                return None
        outcomes[row] = Outcome.of(sample, generator, python)
        del sample
    return outcomes


def _apply_steps(steps: Sequence[Transform], python: random.Random, *images: Any) -> Any:
    # Forks and other loaders' checks wait for the redirection to end, so it must not span a read.
    with redirect_python_draws(python):
        results = run_steps(steps, images)
    return results if len(images) > 1 else results[0]


def is_close(ours: NDArray[np.generic], expected: NDArray[np.generic], spec: ImageSpec) -> bool:
    """Allows one level of difference on rare pixels. The lookup table itself must be exact."""
    level = np.abs(np.diff(spec.values().astype(np.float64))).max(axis=1)[:, None, None]
    differences = np.abs(ours.astype(np.float64) - expected.astype(np.float64))
    is_equal = ours == expected
    return bool(
        (is_equal | (differences <= level)).all() and (~is_equal).sum() <= _RARE * ours.size
    )


def make_images(count: int, shape: tuple[int, ...]) -> NDArray[np.uint8]:
    """Makes noise whose range differs from image to image, so that every step has an effect."""
    noise = np.random.default_rng(0)
    below, above = noise.integers(96, size=(2, count, shape[0], 1, 1))
    return noise.integers(below, 256 - above, (count, *shape)).astype(np.uint8)


def _digest(value: Any) -> tuple[Any, ...]:
    """Digests the type and the contents, which are read a part at a time."""
    if isinstance(value, Image.Image):
        return value.mode, value.size, *(_core.digest(part.tobytes()) for part in strips_of(value))
    kind = type(value)
    if kind is tuple:
        return kind, *map(_digest, value)
    if isinstance(value, torch.Tensor):
        tensor = torch.atleast_2d(value.detach().cpu().as_subclass(torch.Tensor))
        parts = (part.double().numpy().tobytes() for part in tensor.split(_ROWS_AT_ONCE, -2))
        return kind, value.dtype, value.shape, *map(_core.digest, parts)
    if isinstance(value, np.ndarray | np.generic):
        return kind, value.dtype, value.shape, _core.digest(value.tobytes())
    # Comparing any other target would call the user's __eq__.
    return kind, value if kind is int else None
