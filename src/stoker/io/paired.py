"""Calls a transform on an image and its mask, and explains it if the transform does not fit."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from torchvision.transforms import v2


def check_takes_pair(transform: Any) -> None:
    """Raises if the transform, or a step in it, cannot be called with an image and a mask."""
    for step in _steps_in(transform):
        try:
            signature = inspect.signature(getattr(step, "forward", step))
        except (TypeError, ValueError):
            continue
        try:
            signature.bind(None, None)
        except TypeError:
            name = getattr(step, "__name__", type(step).__name__)
            raise TypeError(
                f"with masks= the transform is called with an image and its mask, but {name} does "
                "not take these two arguments. Use the classes of torchvision.transforms.v2, or a "
                "function that takes both and returns both."
            ) from None


def _steps_in(transform: Any) -> Iterator[Callable[..., Any]]:
    yield transform
    if type(transform) in (v2.Compose, v2.RandomApply, v2.RandomChoice, v2.RandomOrder):
        for step in transform.transforms:
            yield from _steps_in(step)


def run_steps(steps: Iterable[Callable[..., Any]], parts: Any) -> Sequence[Any]:
    """Takes an image, or an image and its mask, through the steps as `Compose` would."""
    is_pair = len(parts) == 2
    for step in steps:
        parts = step(*parts) if is_pair else (step(*parts),)
    return _check_pair(parts) if is_pair else parts


def transform_pair(transform: Callable[..., Any], image: Any, mask: Any) -> tuple[Any, Any]:
    try:
        return _check_pair(transform(image, mask))
    except TypeError:
        # The transform may have been set or edited since the dataset was made.
        check_takes_pair(transform)
        raise


def _check_pair(result: Any) -> tuple[Any, Any]:
    if not isinstance(result, tuple | list) or len(result) != 2:
        count = f" of {len(result)}" if isinstance(result, tuple | list) else ""
        raise TypeError(
            f"with masks= the transform must return the image and its mask, but it returned a "
            f"{type(result).__name__}{count}. Make it end with `return image, mask`."
        )
    return result[0], result[1]
