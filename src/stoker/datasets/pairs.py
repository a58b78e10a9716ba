"""Recognising a folder of images with their masks, which are not two classes, and pairing them."""

import functools
import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from stoker.datasets.layout import is_generic, name_words, split_kind
from stoker.datasets.masks import match_masks
from stoker.system.paths import with_slashes

# These match a folder's words, without those such as "train" and "data".
_MASK_FOLDER = re.compile(
    r"(semantic|binary|instance|gt)?"
    r"(masks?|labels?|ann(o|ot|otations?)?|gts?|groundtruths?|segmentations?|segs?|trimaps?|gtfine)"
    r"(class|object)?(aug|dir|maps?|masks?)?|(train|val|test)annot"
)
_IMAGE_WORD = re.compile(r"(jpe?g|png|left)?(image|img|photo|picture|frame|input|original|rgb)s?")
_MASK_FILE = re.compile(r"[._-](masks?|seg|segmentation|gt)\.\w+$", re.IGNORECASE)
# Public datasets keep such files beside the masks of classes.
_SECOND_CHOICE = re.compile(r"object|instance|colou?r|panoptic", re.IGNORECASE)
# Where the images are in further folders, which may be classes, a few equal names prove nothing.
_FEWEST_AMONG_OTHERS = 16


@dataclass(frozen=True)
class FolderPairs:
    images: list[str]
    # For each image its mask, or "".
    masks: list[str]
    masks_without_image: list[str]


def find_pairs(list_files: Callable[[], Iterable[str]], root: str) -> FolderPairs | None:
    """Pairs the image files below `root`, or returns None unless some are the masks of others.

    Masks are in a folder such as "masks" or "SegmentationClass", or have an ending such as "_mask".
    The files are listed twice, so that those of other datasets are never held in a list.
    """
    is_mask_folder = functools.cache(lambda folder: any(map(names_masks, folder.split("/"))))

    def is_mask(path: str) -> bool:
        folder, _, name = with_slashes(path.removeprefix(root)).rpartition("/")
        return is_mask_folder(folder) or bool(_MASK_FILE.search(name))

    if not (masks := list(filter(is_mask, list_files()))):
        return None
    images = [path for path in list_files() if not is_mask(path)]
    masks = [path for path in masks if not _SECOND_CHOICE.search(path.removeprefix(root))] or masks
    matches = match_masks(images, masks)
    chosen = [min(own, key=lambda mask: not mask.endswith(".png"), default="") for own in matches]
    used = {mask for found in matches for mask in found}
    image_folders, mask_folders = ({*_folders(paths, root)} for paths in (images, masks))
    own = {name for name in image_folders - mask_folders if name and not split_kind(name)}
    is_matched = 2 * len(used) > len(masks) and 3 * len(used) > len(images)
    if any(map(names_images, own)) and any(map(names_masks, mask_folders)):
        is_paired = is_matched or all(map(names_images, own)) or len(used) > _FEWEST_AMONG_OTHERS
    else:
        # A "mask" beside a "no_mask" is a class, even if the files in both are numbered alike.
        is_paired = is_matched and not own
    if not is_paired:
        return None
    return FolderPairs(images, chosen, [mask for mask in masks if mask not in used])


def names_masks(folder: str) -> bool:
    words = name_words(folder)
    own = [word for word in words if not split_kind(word) and not is_generic(word)]
    return bool(_MASK_FOLDER.fullmatch("".join(own)) or _MASK_FOLDER.fullmatch("".join(words)))


def names_images(folder: str) -> bool:
    return any(map(_IMAGE_WORD.fullmatch, name_words(folder))) and not names_masks(folder)


def _folders(paths: Iterable[str], root: str) -> Iterator[str]:
    for folder in {os.path.dirname(path.removeprefix(root)) for path in paths}:
        yield from with_slashes(folder).split("/")
