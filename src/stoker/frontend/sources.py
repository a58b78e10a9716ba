"""Known datasets as sources: where each keeps its pixels and its targets."""

import inspect
import operator
import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
import torchvision
from numpy.typing import NDArray
from PIL import Image
from torchvision import datasets
from torchvision.datasets import folder
from torchvision.datasets.vision import StandardTransform

from stoker.collate import is_plain
from stoker.frontend.patches import find_patches, find_replaced_decoder
from stoker.frontend.pipeline import (
    LeafDataset,
    Lowered,
    PatchedError,
    Source,
    Transform,
    UnsupportedError,
)
from stoker.frontend.torchvision.masks import require_writable
from stoker.frontend.unpatched import has_plain_fields, is_unpatched
from stoker.io.sources.dataset import TO_FLOAT, BaseImages
from stoker.io.sources.masks import MaskArrays, MaskReader, count_id_bytes, workable_dtype
from stoker.io.sources.pixels import ArrayPixels, FilePixels, Pixels
from stoker.io.sources.readers import UnconvertedReader
from stoker.io.sources.targets import IntegerTargets, ObjectTargets, Targets
from stoker.ir.fields import FieldTree, ImageField, Mapped, TargetField
from stoker.ir.semantics import Semantics
from stoker.ir.spec import ImageSpec, ImageType, MaskSpec
from stoker.ops.colour import Grayscale, ToRgb

# A tuple of targets is for a dataset whose target is a tuple.
_Contents = tuple[Pixels, Targets | tuple[Targets, ...] | None]
_Read = Callable[[Any], _Contents]
_MASKS_READ = 4
_READERS: dict[type, tuple[_Read, tuple[str, ...]]] = {}


def lower_source(dataset: Any) -> tuple[FieldTree, Source, Transform | None]:
    """The fields of a sample, where its image comes from, and the image's transform."""
    getitem = getattr(type(dataset), "__getitem__", None)
    for model, (read, fields) in _READERS.items():
        if getitem is vars(model)["__getitem__"]:
            if not is_unpatched(getitem):
                raise PatchedError(f"{model.__name__}.__getitem__ has been replaced")
            if not has_plain_fields(dataset, (*fields, "transform", "target_transform")):
                raise UnsupportedError("one of its fields is computed by the user's code")
            pixels, targets = read(dataset)
            columns = (
                () if targets is None else targets if isinstance(targets, tuple) else (targets,)
            )
            if any(len(column) < len(pixels) for column in columns):
                raise UnsupportedError("it has fewer targets than images")
            reference = partial(_reference, model, dataset)
            masks = dataset._masks if model is BaseImages else None
            images = (pixels,) if masks is None else (pixels, masks)
            replaced = next(filter(None, (_replaced(model, own) for own in images)), None)
            transform, target_transform = _transforms(dataset, model)
            source = Source(pixels, model, reference, _prelude(dataset, pixels), replaced)
            return _field_tree(images, targets, target_transform), source, transform
    raise UnsupportedError("its __getitem__ is unknown code")


def mask_source(tree: FieldTree, images: Source) -> Source | None:
    """Where the tree's second image comes from, if it has one."""
    _, *others = (field.pixels for field in tree.fields if isinstance(field, ImageField))
    if not others:
        return None
    (pixels,) = others
    if isinstance(pixels, FilePixels):
        assert isinstance(pixels.reader, MaskReader)
        id_bytes = pixels.reader.id_bytes
        example: NDArray[Any] = np.empty((1, 0, 0), np.uint8 if id_bytes == 1 else np.int32)
    else:
        pixels = MaskArrays(pixels.images, pixels.chosen)
        # Plans expect what a few of the masks are like, and the dataset makes any others.
        some = [pixels.image(row) for row in range(0, len(pixels), len(pixels) // _MASKS_READ + 1)]
        id_bytes = min(map(count_id_bytes, some), default=0)
        example = some[0] if some else np.empty(0)
    if not id_bytes:
        raise UnsupportedError("the core takes one mask an image, with ids from 0 to 65,535")
    dtype, is_flat = getattr(torch, workable_dtype(example.dtype).name), example.ndim == 2
    require_writable(dtype, id_bytes)
    spec = MaskSpec(ImageType.MASK, 1, dtype, id_bytes=id_bytes, is_flat=is_flat, image=images.spec)
    return replace(images, pixels=pixels, prelude=((), spec))


def _field_tree(
    images: tuple[Pixels, ...],
    targets: Targets | tuple[Targets, ...] | None,
    transform: Transform | None,
) -> FieldTree:
    fields = tuple(map(ImageField, images))
    if targets is None:
        return FieldTree(fields if len(fields) > 1 else fields[0])
    target = (
        tuple(map(TargetField, targets)) if isinstance(targets, tuple) else TargetField(targets)
    )
    return FieldTree((*fields, target if transform is None else Mapped(target, transform)))


def _replaced(model: type, pixels: Pixels) -> str | None:
    """What has been replaced on the way from the stored pixels to the transform, if anything."""
    # The core's pixels reach a Python step through `frombytes`.
    roots: list[tuple[Any, str]] = [(model, "__getitem__"), (Image, "frombytes")]
    if not isinstance(pixels, FilePixels):
        return find_patches(*roots).replaced
    roots.append((type(pixels.reader), "decode"))
    if model is not BaseImages:
        roots.append((folder, "default_loader"))
    return find_patches(*roots).replaced or find_replaced_decoder(pixels)


def _transforms(dataset: Any, model: type) -> tuple[Any, Any]:
    if model is datasets.OxfordIIITPet:
        # It calls the joint transform that was made when it was built.
        dataset = dataset.transforms or StandardTransform()
        if type(dataset) is not StandardTransform:
            raise UnsupportedError("its joint transforms are unknown code")
    transform = dataset.transform
    if transform is None and model is BaseImages:
        transform = TO_FLOAT
    if transform is None and model is datasets.CelebA:
        raise UnsupportedError("without a transform its samples are open files")
    return transform, dataset.target_transform


def _prelude(dataset: Any, pixels: Pixels) -> Lowered:
    mode = None
    if isinstance(dataset, BaseImages):
        mode = getattr(getattr(pixels, "reader", None), "mode", dataset._array_mode)
    if mode not in (None, "L", "RGB"):
        raise UnsupportedError(f"the core works on the modes L and RGB, not {mode}")
    channels = pixels.channels if mode is None else len(mode)
    if channels == pixels.channels:
        return (), ImageSpec(ImageType.PIL, channels)
    op = ToRgb() if channels == 3 else Grayscale(1, Semantics(False, False, pixels.channels))
    return (op,), ImageSpec(ImageType.PIL, channels)


def path_in(leaf: LeafDataset, index: int) -> object | None:
    """The file behind a sample, for messages. Works for ImageFolder's subclasses as well."""
    try:
        if leaf.source is not None and isinstance(leaf.source.pixels, FilePixels):
            return leaf.source.pixels.path(index)
        if isinstance(leaf.dataset, BaseImages) and isinstance(leaf.dataset._pixels, FilePixels):
            return leaf.dataset._pixels.path(index)
        if isinstance(leaf.dataset, datasets.DatasetFolder):
            return _first_of_pair(leaf.dataset.samples[index])  # type: ignore[no-any-return]
    except (AttributeError, LookupError, TypeError, ValueError):
        pass
    return None


def _reference(model: type, dataset: Any, index: int, transform: Transform) -> Any:
    # An instance of torchvision's own class, so that no method of a subclass can run.
    double: Any = object.__new__(model)
    vars(double).update(vars(dataset), transform=transform, target_transform=None)
    double.transforms = StandardTransform(transform)
    return double[index]


def _reads(model: type, *fields: str) -> Callable[[_Read], _Read]:
    def register(read: _Read) -> _Read:
        _READERS[model] = read, fields
        return read

    return register


@_reads(datasets.DatasetFolder, "samples", "loader")
def _folder(dataset: Any) -> _Contents:
    _require_pillow_loader(dataset.loader)
    samples = _sequence(dataset.samples, "samples")
    return FilePixels(samples, _first_of_pair), ObjectTargets(samples, operator.itemgetter(1))


@_reads(datasets.MNIST, "data", "targets")
def _mnist(dataset: Any) -> _Contents:
    return _grey(dataset.data), _integers(dataset.targets)


@_reads(datasets.QMNIST, "data", "targets", "compat")
def _qmnist(dataset: Any) -> _Contents:
    rows = _sequence(dataset.targets, "targets")
    if type(rows).__name__ != "Tensor" or rows.ndim != 2:
        raise UnsupportedError("its targets are not a tensor of rows")
    return _grey(dataset.data), _integers(rows[:, 0]) if dataset.compat else ObjectTargets(rows)


@_reads(datasets.CIFAR10, "data", "targets")
def _cifar(dataset: Any) -> _Contents:
    images = _bytes(dataset.data, np.ndarray, 4).transpose(0, 3, 1, 2)
    return _colour(images), ObjectTargets(_sequence(dataset.targets, "targets"))


@_reads(datasets.SVHN, "data", "labels")
@_reads(datasets.STL10, "data", "labels")
def _planar(dataset: Any) -> _Contents:
    return _colour(_bytes(dataset.data, np.ndarray, 4)), _integers(dataset.labels)


@_reads(datasets.Food101, "_image_files", "_labels", "loader")
@_reads(datasets.Flowers102, "_image_files", "_labels", "loader")
def _listed(dataset: Any) -> _Contents:
    _require_pillow_loader(dataset.loader)
    labels = ObjectTargets(_sequence(dataset._labels, "labels"))
    return FilePixels(_sequence(dataset._image_files, "files")), labels


@_reads(datasets.OxfordIIITPet, "_images", "_labels", "_bin_labels", "_target_types", "transforms")
def _pets(dataset: Any) -> _Contents:
    columns = {"category": dataset._labels, "binary-category": dataset._bin_labels}
    if not dataset._target_types or not all(kind in columns for kind in dataset._target_types):
        raise UnsupportedError("its targets are not class labels")
    chosen = [_sequence(columns[kind], "labels") for kind in dataset._target_types]
    return FilePixels(_sequence(dataset._images, "files")), _side_by_side(chosen)


@_reads(
    datasets.CelebA,
    "root",
    "filename",
    "target_type",
    "attr",
    "identity",
    "bbox",
    "landmarks_align",
)
def _celeba(dataset: Any) -> _Contents:
    fields = {
        "attr": "attr",
        "identity": "identity",
        "bbox": "bbox",
        "landmarks": "landmarks_align",
    }
    if not dataset.target_type or not all(kind in fields for kind in dataset.target_type):
        raise UnsupportedError("it has no targets of a known type")
    if type(inspect.getattr_static(dataset, "base_folder")) is not str:
        raise UnsupportedError("its base_folder is computed by the user's code")
    tables = {kind: _sequence(getattr(dataset, fields[kind]), kind) for kind in dataset.target_type}
    chosen = [tables[k][:, 0] if k == "identity" else tables[k] for k in dataset.target_type]
    path_of = partial(os.path.join, dataset.root, dataset.base_folder, "img_align_celeba")
    pixels = FilePixels(_sequence(dataset.filename, "files"), path_of, UnconvertedReader())
    return pixels, _side_by_side(chosen)


@_reads(BaseImages, "_pixels", "_labels", "_masks", "_array_mode")
def _stored(dataset: Any) -> _Contents:
    pixels = dataset._pixels
    dtype = pixels.images.dtype if isinstance(pixels, ArrayPixels) else np.uint8
    if dtype != np.uint8 or pixels.channels not in (1, 3):
        held = f"{pixels.channels} channels of {dtype}"
        raise UnsupportedError(f"the core works on 1 or 3 channels of uint8, not {held}")
    return pixels, dataset._labels


def _side_by_side(columns: list[Any]) -> Targets | tuple[Targets, ...]:
    """With one column a target is its entry, and with several it is a tuple of theirs."""
    return ObjectTargets(columns[0]) if len(columns) == 1 else tuple(map(ObjectTargets, columns))


def _first_of_pair(sample: Any) -> Any:
    path, _ = sample
    return path


def _require_pillow_loader(loader: object) -> None:
    by_default = loader is folder.default_loader and torchvision.get_image_backend() == "PIL"
    if not (by_default or loader is folder.pil_loader):
        raise UnsupportedError("its loader is unknown code")
    if not (is_unpatched(loader) and is_unpatched(folder.pil_loader)):
        raise PatchedError("torchvision's pil_loader has been replaced")


def _sequence(values: Any, field: str) -> Any:
    if type(values) not in (list, tuple, np.ndarray, np.memmap, torch.Tensor):
        raise UnsupportedError(f"its {field} are a {type(values).__name__}, not a list or an array")
    return values


def _bytes(data: Any, kind: type, dimensions: int) -> NDArray[np.uint8]:
    if type(data) in (kind, np.memmap if kind is np.ndarray else kind):
        array = data.numpy() if kind is torch.Tensor and _is_numpy_ready(data) else data
        is_bytes = isinstance(array, np.ndarray) and array.dtype == np.uint8
        if is_bytes and array.ndim == dimensions and array.size:
            return np.asarray(array)
    raise UnsupportedError(f"its data is no longer a uint8 {kind.__name__} with {dimensions} axes")


def _grey(data: Any) -> Pixels:
    return ArrayPixels(_bytes(data, torch.Tensor, 3)[:, None])


def _colour(images: NDArray[np.uint8]) -> Pixels:
    if images.shape[1] != 3:
        raise UnsupportedError(f"its images have {images.shape[1]} channels instead of 3")
    return ArrayPixels(images)


def _integers(values: Any) -> Targets:
    values = _sequence(values, "targets")
    array = (
        values.numpy() if isinstance(values, torch.Tensor) and _is_numpy_ready(values) else values
    )
    if isinstance(array, np.ndarray) and array.ndim == 1 and np.can_cast(array.dtype, np.int64):
        return IntegerTargets(array)
    return ObjectTargets(values, int)


def _is_numpy_ready(tensor: torch.Tensor) -> bool:
    return is_plain(tensor) and not tensor.is_floating_point()
