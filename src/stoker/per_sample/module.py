"""The public class: its arguments, its seeds and its warnings."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils import _pytree as pytree

from stoker.backends.buffers import BufferPool
from stoker.errors import printable, warn
from stoker.frontend.torchvision.registry import is_v2
from stoker.frontend.torchvision.transforms import may_move_pixels
from stoker.per_sample.inputs import Inputs
from stoker.per_sample.run import TransformCall, run_step
from stoker.per_sample.segments import LoweredTransform
from stoker.per_sample.stack import Results, plain
from stoker.rng.generators import seeded

_buffers = BufferPool()


class PerSample(torch.nn.Module):
    """Applies `transform` to each image of an [N, C, H, W] batch, with its own random draws.

    Image i is `transform(batch[i])` under `stoker.seeded(seeds[i])`, where `seeds =
    torch.randint(2**32, (N,))`: exactly on the CPU, and up to rounding elsewhere. Gradients flow
    through floats, and autocast is off inside. Labels come back unchanged. Under v2, a
    `tv_tensors.Mask` moves with its image, but boxes cannot.
    """

    def __init__(self, transform: Callable[..., Any]) -> None:
        super().__init__()
        if isinstance(transform, type) or not callable(transform):
            raise TypeError(
                f"PerSample takes one transform, but got {printable(repr(transform))}. "
                "Pass an instance, and put several in a Compose."
            )
        self.transform = transform
        # Pickled modules have this attribute, so it must keep its name.
        self._recipe: LoweredTransform | None = None
        self._warnings: set[str] = set()

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_recipe": None}  # type: ignore[no-untyped-call]

    def extra_repr(self) -> str:
        return "" if isinstance(self.transform, torch.nn.Module) else repr(self.transform)

    # The draws are made on the host and differ from call to call, so there is no graph to record.
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def forward(self, *arguments: Any) -> Any:
        inputs, lowered = Inputs(arguments), self._recipe
        if lowered is None or not lowered.describes(self.transform):
            lowered = self._recipe = LoweredTransform(self.transform)
        companions = inputs.companions() if all(map(is_v2, lowered.steps)) else []
        self._guard_alignment(inputs, companions)
        batches = {place: inputs.leaves[place] for place in (inputs.place, *companions)}
        count = len(inputs.images)
        with _plain_arithmetic(inputs.images.device):
            seeds = torch.randint(2**32, (count,)).numpy().astype(np.uint32)
            if count:
                return inputs.rebuild(self._transform(batches, lowered, seeds))
            # Only an image can tell what shape and dtype the transform gives.
            blanks = {place: _make_blank(batch) for place, batch in batches.items()}
            results = self._transform(blanks, lowered, np.zeros(1, np.uint32))
            return inputs.rebuild(pytree.tree_map_only(torch.Tensor, _drop_images, results))

    def _transform(
        self, batches: dict[int, torch.Tensor], lowered: LoweredTransform, seeds: NDArray[np.uint32]
    ) -> dict[int, Any]:
        if len(batches) > 1:
            results = _transform_together(list(batches.values()), lowered.steps, seeds)
            self._warn_once(
                "PerSample keeps masks and further images aligned by running its transform image "
                "by image, which is slower than on images alone."
            )
            return dict(zip(batches, results, strict=True))
        ((place, images),) = batches.items()
        call = TransformCall(lowered, images, _buffers.allocate)
        result = call.run(seeds)
        if news := {n: why for n, why in call.obstacles.items() if n not in self._warnings}:
            self._warnings.update(news)
            listed = ", ".join(f"{name} ({why})" for name, why in news.items())
            warn(
                f"PerSample runs {printable(listed)} image by image. "
                "The result is right, but comes more slowly."
            )
        return {place: result}

    def _guard_alignment(self, inputs: Inputs, companions: list[int]) -> None:
        placed = list(inputs.find_placed(companions))
        if not placed or not may_move_pixels(self.transform):
            return
        what, is_sure = max(placed, key=lambda entry: entry[1])
        if is_sure:
            raise TypeError(
                f"PerSample's transform may move pixels, and {what} would not move with them.\n"
                "With v2 transforms, wrap batched masks in tv_tensors.Mask and further images in "
                "tv_tensors.Image. Transform boxes and keypoints in the dataset. If it does not "
                "lie on the images, leave it out of the call."
            )
        self._warn_once(
            "PerSample passes on a tensor of four figures an image as labels, unchanged. If those "
            "are boxes, they no longer fit the images: transform them in the dataset."
        )

    def _warn_once(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings.add(message)
            warn(message)


@contextmanager
def _plain_arithmetic(device: torch.device) -> Iterator[None]:
    """Autocast would compute a warp's grid in halves, and a default device would do the draws."""
    with ExitStack() as stack:
        for kind in {"cpu", device.type}:
            if torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind):
                stack.enter_context(torch.autocast(kind, enabled=False))
        if torch.get_default_device().type != "cpu":
            stack.enter_context(torch.device("cpu"))
        yield


def _transform_together(
    batches: list[torch.Tensor], steps: list[Any], seeds: NDArray[np.uint32]
) -> list[Any]:
    results = [Results(plain(batch)) for batch in batches]
    samples = zip(*(plain(batch).unbind() for batch in batches), strict=True)
    for position, sample in enumerate(samples):
        values = [
            part.clone().as_subclass(type(batch))
            for part, batch in zip(sample, batches, strict=True)
        ]
        with seeded(int(seeds[position])):
            for step in steps:
                values = run_step(step, position, *values)
        for result, value in zip(results, values, strict=True):
            result.add(position, value)
    return [result.batch() for result in results]


def _make_blank(batch: torch.Tensor) -> torch.Tensor:
    return plain(batch).new_zeros((1, *batch.shape[1:])).as_subclass(type(batch))


def _drop_images(batch: torch.Tensor) -> torch.Tensor:
    return plain(batch)[:0].as_subclass(type(batch))
