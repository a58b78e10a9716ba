"""The public dataset for images of the user's own."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch

from stoker.datasets.arrays import make_pixels
from stoker.datasets.bits import check_array, check_bits, fit_reader
from stoker.datasets.columns import Columns, Listing
from stoker.datasets.copies import Transform, check_transform, copy_transform
from stoker.datasets.folder import list_folder
from stoker.datasets.labels import class_list, encode
from stoker.datasets.masks import make_masks
from stoker.datasets.shards.read import read_shards
from stoker.datasets.table.cells import Options
from stoker.datasets.table.read import read_table
from stoker.errors import printable
from stoker.frontend.torchvision.transforms import name_of
from stoker.io.paired import check_takes_pair
from stoker.io.sources.dataset import BaseImages
from stoker.io.sources.pixels import FilePixels, Pixels, wrap_if_remote
from stoker.io.sources.readers import StrPath
from stoker.io.sources.targets import IntegerTargets, MultiHotTargets, TextTargets
from stoker.rng.draws import Ints


class Images(BaseImages):
    """Images from paths or an array. A sample is `(image, target)`, or else the image alone.

    With masks, the mask comes after the image.

    Args:
        images: Paths, URLs, or an array of uint8, uint16 or floats. Arrays are not copied, but one
            of HDF5 or Zarr is read whole.
        targets: For each image a class id, a class name, a list of names, a number or a row.
        masks: For each image a path or an array of ids, or a folder of masks named as the images
            are. The transform gets each as a `tv_tensors.Mask`.
        classes: The class names, in the order of their ids. By default they are sorted. `[]` says
            that there are none.
        transform: Gets a PIL image, or a CHW tensor for floats or more than four channels. Without
            one, samples are float32 in [0, 1], and floats stay as they are.
        target_transform: Gets the target.
        mode: A Pillow mode. By default files become RGB, and arrays keep their channels.
        layout: "NHWC" or "NCHW", where an array's shape leaves it open.
        exif: Whether files are turned upright by their EXIF orientation.
        bits: How many bits of a 16-bit image are used, such as 10, 12 or 14.
    """

    def __init__(
        self,
        images: Any,
        targets: Any = None,
        *,
        masks: Any = None,
        classes: Sequence[Any] | None = None,
        transform: Transform | None = None,
        target_transform: Transform | None = None,
        mode: str | None = None,
        layout: str | None = None,
        exif: bool = True,
        bits: int | None = None,
    ) -> None:
        listing = images if isinstance(images, Listing) else None
        bits = check_bits(bits, mode)
        self._pixels = _open_pixels(listing.paths if listing else images, mode, layout, exif, bits)
        self._array_mode, self._array_bits = mode, bits
        masks = masks if listing is None or listing.masks is None else listing.masks
        self._masks = None if masks is None else make_masks(masks, self._pixels, exif)
        self._labels = listing.labels if listing else None
        self.classes = listing.classes if listing else class_list(classes)
        self._columns = listing.columns if listing else Columns()
        self._notes = listing.notes if listing else ()
        if targets is not None:
            self._labels, self.classes = encode(targets, self.classes)
            if len(self._labels) != len(self):
                raise ValueError(
                    f"there are {len(self):,} images but {len(self._labels):,} targets. Give one "
                    "target for each image."
                )
        self.transform = self._check_transform(transform)
        self.target_transform = check_transform("target_transform", target_transform)

    @classmethod
    def from_folder(
        cls, root: StrPath, *, classes: Sequence[Any] | None = None, **same: Any
    ) -> Self:
        """One class for each folder in `root`, with its images at any depth.

        Samples are ordered by class, folder and name. Links are followed, and hidden files ignored.
        `same` are the other keywords of `Images`.
        """
        return cls(list_folder(root, classes), **same)

    @classmethod
    def from_tar(cls, shards: Any, *, classes: Sequence[Any] | None = None, **same: Any) -> Self:
        """The images in uncompressed tars, or in tars inside those, as in ImageNet's.

        Targets come from a member beside each image, such as `7.cls`, `7.json` or `7.txt` for
        `7.jpg`, or else from class folders or the tars' names. Nothing is unpickled. `where` knows
        the columns `shard` and `split`, and the fields of .json members.

        Args:
            shards: A tar, a pattern such as "train-*.tar", a folder of tars, or a list of these.
        """
        return cls(read_shards(shards, classes), **same)

    @classmethod
    def from_table(
        cls,
        table: Any,
        root: StrPath | None = None,
        *,
        image: str | int | None = None,
        labels: str | int | Sequence[str | int] | None = None,
        separator: str | None = None,
        values: Mapping[Any, float] | None = None,
        encoding: str | None = None,
        classes: Sequence[Any] | None = None,
        **same: Any,
    ) -> Self:
        """The images that a table lists.

        A name may lack its extension, or be a path from another machine.

        Args:
            table: CSV or other delimited text, JSON, JSON Lines, Parquet, xlsx or a DataFrame.
            root: The folder that the images are in, by default the table's.
            image: The column that names the files, or holds the pictures. Those are copied once
                into `~/.cache/stoker/tables`. `masks` can name a column too.
            labels: The column or columns that hold the targets; `[]` for none.
            separator: What stands between several labels in one cell; "" keeps cells whole. Give it
                to keep a table multi-hot even if each row has one label.
            values: What cells mean, such as `{"-1": 0, "": 0}`.
            encoding: That of a text file, such as "cp1251". It is detected by default.
        """
        column = masks if isinstance(masks := same.get("masks"), str) else None
        options = Options(image, labels, separator, values, encoding, class_list(classes), column)
        return cls(read_table(table, root, options), **same)

    @property
    def targets(self) -> torch.Tensor | list[Any] | None:
        """A copy of all targets before `target_transform`: one tensor, or a list of texts."""
        if self._labels is None:
            return None
        targets = self._labels.take(np.arange(len(self)))
        return targets if isinstance(targets, list) else torch.as_tensor(targets)

    def with_transform(self, transform: Transform | None) -> Self:
        """The same samples with another transform. This dataset keeps its own."""
        clone = copy.copy(self)
        clone.transform = self._check_transform(transform)
        clone.target_transform = copy_transform(self.target_transform)
        return clone

    def where(self, **columns: Any) -> Self:
        """The samples whose row has these values, or one of a list. None matches an empty cell."""
        return self._select(self._columns.matching(columns))

    def _check_transform(self, transform: Transform | None) -> Transform | None:
        if check_transform("transform", transform) is not None and self._masks is not None:
            check_takes_pair(transform)
        return transform

    def _select(self, rows: Ints) -> Self:
        part = self.with_transform(copy_transform(self.transform))
        part._pixels = self._pixels.select(rows)
        part._masks = None if self._masks is None else self._masks.select(rows)
        part._labels = None if self._labels is None else self._labels.select(rows)
        part._columns = self._columns.select(rows)
        return part

    def __repr__(self) -> str:
        pixels = self._pixels
        if isinstance(pixels, FilePixels):
            what = f"{len(self):,} files"
        else:
            size = "x".join(map(str, pixels.images.shape[1:]))
            what = f"{len(self):,} images of {size} {pixels.images.dtype}"
        what += "" if self._masks is None else " with masks"
        lines = [f"Images: {what}, {self._describe_targets()}", *self._notes]
        if self.transform is not None:
            lines.append(f"transform: {name_of(self.transform)}")
        return "\n  ".join(map(printable, lines))

    def _describe_targets(self) -> str:
        if self._labels is None:
            return "no targets"
        kind = {
            IntegerTargets: "class ids",
            MultiHotTargets: "multi-hot targets",
            TextTargets: "text targets",
        }
        described = kind.get(type(self._labels), "numeric targets")
        if not self.classes:
            return described
        shown = ", ".join(map(str, self.classes[:5])) + (", ..." if len(self.classes) > 5 else "")
        return f"{described} for {len(self.classes):,} classes ({shown})"


def _open_pixels(
    images: Any, mode: str | None, layout: str | None, exif: bool, bits: int | None
) -> Pixels:
    is_listed = isinstance(images, FilePixels)
    pixels = make_pixels(images.entries if is_listed else images, mode, layout, exif, bits)
    if not isinstance(pixels, FilePixels):
        check_array(pixels, bits)
        return pixels
    return fit_reader(
        replace(images, reader=pixels.reader) if is_listed else wrap_if_remote(pixels)
    )
