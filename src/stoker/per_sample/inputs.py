"""Finding the images in a call's arguments, and whatever would have to move with them."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor
from torch.utils import _pytree as pytree
from torchvision import tv_tensors

from stoker.errors import printable
from stoker.frontend.walk import find

_PLACED_NAME = re.compile(r"box|keypoint|landmark|polygon", re.IGNORECASE)
_LABEL_NAME = re.compile(r"label|class|_ids|attention", re.IGNORECASE)
_ARRAYS = Tensor, np.ndarray, Image.Image
_BOX_FIGURES = 4


class Inputs:
    """As in torchvision's v2, the images are the first tv_tensors.Image or else the first batch."""

    def __init__(self, arguments: tuple[Any, ...]) -> None:
        pairs, self._structure = pytree.tree_flatten_with_path(
            arguments[0] if len(arguments) == 1 else arguments
        )
        self._paths = [path for path, _ in pairs]
        self.leaves = [leaf for _, leaf in pairs]
        batches = [place for place, leaf in enumerate(self.leaves) if _is_batch(leaf)]
        if not batches:
            raise _no_batch(self.leaves)
        self.place = min(batches, key=lambda at: not isinstance(self.leaves[at], tv_tensors.Image))
        self.images: Tensor = self.leaves[self.place]
        if 0 in self.images.shape[1:]:
            raise ValueError(f"PerSample got images with no pixels: {list(self.images.shape)}.")

    def rebuild(self, replacements: dict[int, Any]) -> Any:
        leaves = [replacements.get(place, leaf) for place, leaf in enumerate(self.leaves)]
        return pytree.tree_unflatten(leaves, self._structure)

    def companions(self) -> list[int]:
        """The places of the batched masks and further images that are marked as such."""
        return [
            place
            for place, leaf in enumerate(self.leaves)
            if place != self.place
            and isinstance(leaf, tv_tensors.Mask | tv_tensors.Image)
            and leaf.ndim > 2 + isinstance(leaf, tv_tensors.Image)
            and len(leaf) == len(self.images)
            and not self._is_in_own_list(place)
        ]

    def _is_in_own_list(self, place: int) -> bool:
        """Whether a list apart from the images holds it. Such a list has an entry an image."""
        path, of_images = self._paths[place], self._paths[self.place]
        return any(
            isinstance(key, pytree.SequenceKey) and path[:depth] != of_images[:depth]
            for depth, key in enumerate(path)
        )

    def find_placed(self, handled: list[int]) -> Iterator[tuple[str, bool]]:
        """Describes what else seems to lie on the images, and says whether that is sure."""
        roots = [
            (f"inputs{pytree.keystr(path)}", leaf)
            for place, (path, leaf) in enumerate(zip(self._paths, self.leaves, strict=True))
            if place != self.place and place not in handled and type(leaf) is not str
        ]
        for path, item in find(roots, lambda item: isinstance(item, (*_ARRAYS, int, float))):
            shape: tuple[int, ...] = getattr(item, "shape", ())
            is_sure = isinstance(item, tv_tensors.TVTensor | Image.Image) or len(shape) > 2
            is_sure |= bool(_PLACED_NAME.search(path))
            # One image's own mask, boxes or points.
            if len(shape) == 2 and shape[0] != len(self.images):
                is_sure |= shape == self.images.shape[2:] or shape[1] in (2, _BOX_FIGURES)
            if is_sure or (shape[1:] == (_BOX_FIGURES,) and not _LABEL_NAME.search(path)):
                yield f"{printable(path)} ({_describe(item)})", is_sure


def _is_batch(leaf: Any) -> bool:
    is_other = isinstance(leaf, tv_tensors.TVTensor) and not isinstance(leaf, tv_tensors.Image)
    return isinstance(leaf, Tensor) and leaf.ndim == 4 and not is_other


def _describe(item: Any) -> str:
    if isinstance(item, Image.Image):
        return "a PIL image"
    shape = f" of shape {list(item.shape)}" if isinstance(item, Tensor | np.ndarray) else ""
    return printable(type(item).__name__) + shape


def _no_batch(leaves: list[Any]) -> Exception:
    first = next((leaf for leaf in leaves if isinstance(leaf, _ARRAYS)), (*leaves, None)[0])
    got = _describe(first) if leaves else "nothing"
    message = f"PerSample takes a batch of images as a tensor of shape [N, C, H, W], but got {got}."
    if isinstance(first, Image.Image) or (isinstance(first, Tensor) and first.ndim == 3):
        message += "\nOne image needs no PerSample: call the transform itself."
    if isinstance(first, Tensor) and first.ndim == 3:
        message += " For a batch of grey images, pass images[:, None]."
    return (ValueError if isinstance(first, Tensor) else TypeError)(message)
