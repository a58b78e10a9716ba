"""Training code of the kinds that repositories have, which both loaders get unchanged.

Each function goes from a folder of class folders to a dataset and the loader's arguments.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks.pipelines import classification, decoders, dense, in_memory
from benchmarks.pipelines.common import TRAINING, Loading


@dataclass(frozen=True)
class Setting:
    """How the loaders are made for one row of the table."""

    workers: int = 2
    # Whether stoker has its default cache, or cache=False.
    caches: bool = False


@dataclass(frozen=True)
class Pipeline:
    make: Callable[[Path], Loading]
    settings: tuple[Setting, ...] = (Setting(),)
    # Its share of --paths. Those that read no files have none.
    share: float = 1 / 5
    # The kind of folder that inputs.py makes for it.
    reads: str = "distinct"

    def paths(self, asked: int) -> int:
        return max(int(asked * self.share), 2 * TRAINING["batch_size"]) if self.share else 0


_CACHED = Setting(caches=True)
_in_memory = partial(Pipeline, settings=(Setting(0, caches=True), _CACHED), share=0)
_with_masks = partial(Pipeline, share=1 / 10, reads="masked")

PIPELINES = {
    "split_then_transform": Pipeline(classification.split_then_transform),
    "folder_returning_index": Pipeline(classification.folder_returning_index),
    "hf_with_transform": Pipeline(classification.hf_with_transform),
    "clip_captions": Pipeline(classification.clip_captions),
    "diffusion_centre_crop": Pipeline(classification.diffusion_centre_crop, (Setting(), _CACHED)),
    "timm_train": Pipeline(classification.timm_train),
    "timm_val": Pipeline(classification.timm_val),
    "deit_finetune": Pipeline(classification.deit_finetune),
    "timm_transform_val": Pipeline(classification.timm_transform_val),
    "dino_multicrop": Pipeline(classification.dino_multicrop, share=1 / 20),
    "hand_written": Pipeline(classification.hand_written, (Setting(0), Setting(), _CACHED)),
    "imagenet_train_png": Pipeline(classification.imagenet_train, share=1 / 10, reads="png"),
    "segmentation_v2": _with_masks(dense.segmentation_v2),
    "images_with_masks": _with_masks(dense.images_with_masks),
    "segmentation_paired": _with_masks(dense.segmentation_paired),
    "detection_ragged": Pipeline(dense.detection_ragged, share=1 / 20),
    "detection_padded": Pipeline(dense.detection_padded, share=1 / 20),
    "decode_image_v2": Pipeline(decoders.decode_image_v2),
    "hf_image_processor": Pipeline(classification.hf_image_processor),
    "kaggle_albumentations_val": Pipeline(decoders.kaggle_albumentations_val),
    "kaggle_albumentations": Pipeline(decoders.kaggle_albumentations, (Setting(), _CACHED)),
    "cifar_fromarray": _in_memory(in_memory.cifar_fromarray),
    "digits_to_tensor": _in_memory(in_memory.digits_to_tensor),
    "cifar_albumentations": _in_memory(in_memory.cifar_albumentations),
    "cifar_albumentations_uint8": _in_memory(
        partial(in_memory.cifar_albumentations, normalises=False)
    ),
    "tensor_indexing": _in_memory(in_memory.tensor_indexing),
}
