"""The rule for v2's `Compose`, inside which tensors can be pending as Pillow's images are.

Only torchvision's own steps run while one is pending. Each makes its draws and handles boxes with
its own code, and is shown a tensor without data in place of a pending one. Before any other step,
and at the end, every tensor is made real.
"""

from collections.abc import Callable
from functools import lru_cache, partial
from operator import attrgetter
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils._pytree import TreeSpec, tree_flatten, tree_unflatten
from torchvision import tv_tensors
from torchvision.transforms import v2
from torchvision.transforms.v2 import _transform, _utils
from torchvision.transforms.v2.functional import _type_conversion
from torchvision.transforms.v2.functional._utils import _KERNEL_REGISTRY

from stoker.frontend.pillow.draws import as_float32, is_probability
from stoker.frontend.pillow.tail import THROUGH_NUMPY, node_of_picture
from stoker.frontend.recording import hooks
from stoker.frontend.recording.calls import records
from stoker.frontend.recording.observers import are_draws_usual
from stoker.frontend.recording.recorder import Recorder
from stoker.frontend.tensors.kernels import KERNELS, VIEWS
from stoker.frontend.tensors.pending import TENSOR_CLASSES, PendingTensor, is_ordinary
from stoker.frontend.unpatched import has_hooks, is_unpatched


def _classes(names: str) -> frozenset[type]:
    return frozenset(getattr(v2, name) for name in names.split() if hasattr(v2, name))


# These read only the shapes of images and masks, and change them only through `_call_kernel`.
_KERNEL_STEPS = _classes("""
    RandomHorizontalFlip RandomVerticalFlip Resize CenterCrop RandomResizedCrop Pad RandomZoomOut
    RandomCrop RandomIoUCrop ScaleJitter RandomShortestSize RandomResize RandomRotation RandomAffine
    Grayscale RandomGrayscale RGB ColorJitter RandomChannelPermutation RandomPhotometricDistort
    RandomEqualize RandomInvert RandomPosterize RandomSolarize RandomAutocontrast
    RandomAdjustSharpness GaussianBlur ToDtype ConvertImageDtype Normalize Identity
    ClampBoundingBoxes ConvertBoundingBoxFormat ClampKeyPoints SetClampingMode
""")
# By step, the class that it turns an image into.
_CONVERSIONS: dict[type, type[torch.Tensor]] = {
    v2.ToImage: tv_tensors.Image,
    v2.PILToTensor: torch.Tensor,
    v2.ToPureTensor: torch.Tensor,
}
_COMPOSE, _SANITIZE = v2.Compose, v2.SanitizeBoundingBoxes
_CHOOSERS = _classes("RandomApply RandomChoice RandomOrder")
_KNOWN = _KERNEL_STEPS | _CHOOSERS | {_COMPOSE, _SANITIZE, *_CONVERSIONS}
_METHODS = "__call__", "forward", "check_inputs", "make_params", "transform", "_call_kernel"
_methods_of = attrgetter(*_METHODS)


@records(
    "v2.Compose",
    (_COMPOSE, "forward"),
    (v2.functional, "to_image"),
    (v2.functional, "pil_to_tensor"),
    (_type_conversion, "pil_to_tensor"),
    (torch, "rand"),
    *THROUGH_NUMPY,
)
def _compose(recorder: Recorder, self: Any, *inputs: Any) -> Any:
    if not inputs or not _has_steps(self) or not are_draws_usual():
        return NotImplemented
    recorder.recorded["v2.Compose"] += 1
    sample = _Sample(recorder, inputs)
    for step in self.transforms:
        sample.run(step)
    return sample.render()


def _has_steps(container: Any) -> bool:
    steps = container.transforms
    return type(steps) in (list, tuple, torch.nn.ModuleList) and len(steps) > 0


def _is_known(step: Any) -> bool:
    if type(step) not in _KNOWN or has_hooks(step) or not vars(step).keys().isdisjoint(_METHODS):
        return False
    return _are_unpatched(_methods_of(type(step)))


@lru_cache(maxsize=256)
def _are_unpatched(methods: tuple[Any, ...]) -> bool:
    return all(map(is_unpatched, methods))


class _StepProxy:
    """A step's attributes with another `_call_kernel`, so that its own code says what to run."""

    __slots__ = ("__dict__", "_call_kernel")

    def __init__(self, step: Any, call_kernel: Callable[..., Any]) -> None:
        self.__dict__, self._call_kernel = vars(step), call_kernel


class _Sample:
    """What goes from step to step: a tree, which is flattened once for a run of known steps."""

    def __init__(self, recorder: Recorder, inputs: tuple[Any, ...]) -> None:
        self._recorder = recorder
        # Several inputs travel as a tuple, which is unpacked for each step.
        self._unpacks = len(inputs) > 1
        self._tree = inputs if self._unpacks else inputs[0]
        self._spec: TreeSpec | None = None
        self._leaves: list[Any] = []
        # The pending tensors by their places in `_leaves`, where tensors without data stand in.
        self._pending: dict[int, PendingTensor] = {}
        # A step that is skipped returns the very containers that it got.
        self._is_changed = False

    def run(self, step: Any, _: Any = None) -> None:
        kind = type(step)
        if not (_is_known(step) and self._is_regular()):
            self._call(step)
        elif kind is _SANITIZE:
            self._sanitize(step)
        elif kind is not _COMPOSE and kind not in _CHOOSERS:
            self._transform(step)
        elif not _has_steps(step):
            self._call(step)
        elif kind is _COMPOSE:
            for inner in step.transforms:
                self.run(inner)
        else:
            # Its own code chooses, among steps that come back here.
            steps = [partial(self.run, inner) for inner in step.transforms]
            kind.forward(SimpleNamespace(transforms=steps, p=getattr(step, "p", None)), None)

    def render(self) -> Any:
        for place in [*self._pending]:
            self._render(place)
        if self._spec is not None and self._is_changed:
            self._tree = tree_unflatten(self._leaves, self._spec)
        self._spec, self._is_changed = None, False
        return self._tree

    def _is_regular(self) -> bool:
        """An unknown step may have returned something that the next would not get as one tuple."""
        return not self._unpacks or (type(self._tree) is tuple and len(self._tree) > 1)

    def _call(self, step: Any) -> None:
        tree = self.render()
        self._tree = step(*tree) if self._unpacks else step(tree)

    def _flatten(self) -> list[Any]:
        if self._spec is None:
            self._leaves, self._spec = tree_flatten(self._tree)
        return self._leaves

    def _transform(self, step: Any) -> None:
        leaves = self._flatten()
        is_random = isinstance(step, _transform._RandomApplyTransform)
        if is_random and not is_probability(step.p):
            return self._call(step)
        step.check_inputs(leaves)
        if is_random and self._recorder.draws.rand() >= as_float32(step.p):
            return None
        places = [n for n, is_taken in enumerate(step._needs_transform_list(leaves)) if is_taken]
        parameters = step.make_params([leaves[place] for place in places])
        self._is_changed, kind = True, _CONVERSIONS.get(type(step))
        for place in places:
            if kind is not None:
                self._convert(step, place, kind)
            elif type(leaves[place]) in TENSOR_CLASSES:
                proxy = _StepProxy(step, partial(self._call_kernel, step, place))
                type(step).transform(proxy, leaves[place], parameters)
            else:
                leaves[place] = step.transform(leaves[place], parameters)
        return None

    def _convert(self, step: Any, place: int, kind: type[torch.Tensor]) -> None:
        leaf, pending = self._leaves[place], self._pending.get(place)
        if pending is not None and (pending.leading or kind is torch.Tensor):
            self._put(place, pending._replace(kind=kind))
        elif (pending := self._defer_picture(leaf, kind)) is not None:
            self._recorder.recorded["pil_to_tensor"] += 1
            self._put(place, pending)
        else:
            self._leaves[place] = step.transform(self._render(place), {})

    def _defer_picture(self, leaf: Any, kind: type[torch.Tensor]) -> PendingTensor | None:
        if not isinstance(leaf, Image.Image | np.ndarray):
            return None
        if (node := node_of_picture(self._recorder, leaf)) is None:
            return None
        pending = PendingTensor.of_pillow(node, kind)
        # An array whose channels lie apart already would not be copied.
        if isinstance(leaf, np.ndarray):
            is_copied = leaf.ndim == 3 and leaf.strides[2] == 1
            return pending.as_planar() if is_copied and is_ordinary(pending.size) else None
        return pending if is_ordinary(pending.size) else None

    def _call_kernel(
        self, step: Any, place: int, function: Any, _: Any, /, *arguments: Any, **keywords: Any
    ) -> Any:
        leaf, pending = self._leaves[place], self._pending.get(place)
        rule = hooks.thread.rules.get(KERNELS.get(function, ""))
        # Colour steps pass masks by.
        if type(leaf) not in _KERNEL_REGISTRY.get(function, TENSOR_CLASSES):
            return leaf
        if rule is not None and pending is None and function not in VIEWS:
            pending = PendingTensor.adopt(self._recorder, leaf)
        result = NotImplemented
        if rule is not None and pending is not None:
            result = rule(pending, *arguments, **keywords)
        if result is NotImplemented:
            real = self._render(place)
            self._leaves[place] = step._call_kernel(function, real, *arguments, **keywords)
        elif result is not pending:
            self._put(place, result)
        return self._leaves[place]

    def _sanitize(self, step: Any) -> None:
        """It drops boxes with their labels and masks, and passes images by."""
        getter = step._labels_getter
        if step.labels_getter is not None and getter is not _utils._find_labels_default_heuristic:
            return self._call(step)
        self._flatten()
        assert self._spec is not None
        for place, pending in [*self._pending.items()]:
            if pending.kind is tv_tensors.Mask:
                self._render(place)
        tree = tree_unflatten(self._leaves, self._spec)
        try:
            labels = tree_flatten(getter(tree))[0] if self._pending else []
        except ValueError:
            labels = self._leaves  # The message shows the sample.
        if any(label is self._leaves[place] for label in labels for place in self._pending):
            return self._call(step)
        self._leaves, self._is_changed = self._spec.flatten_up_to(step.forward(tree)), True
        return None

    def _put(self, place: int, pending: PendingTensor) -> None:
        self._pending[place] = pending
        self._leaves[place] = _without_data(pending.shape, pending.kind)

    def _render(self, place: int) -> Any:
        if (pending := self._pending.pop(place, None)) is not None:
            self._leaves[place] = pending.render(self._recorder)
        return self._leaves[place]


@lru_cache(maxsize=64)
def _without_data(shape: tuple[int, ...], kind: type[torch.Tensor]) -> torch.Tensor:
    return torch.empty(shape, dtype=torch.uint8, device="meta").as_subclass(kind)
