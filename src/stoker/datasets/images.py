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
    """Images from paths or an array. A sample is `(image, target)`, or the image if there are none.

    With masks, a sample is `(image, mask)` or `(image, mask, target)`.

    Args:
        images: Paths, URLs, or an array or tensor of shape NHW, NHWC or NCHW. An array holds
            uint8, uint16 or floats, and is not copied; one of HDF5 or Zarr is read whole.
        targets: For each image a class id, a class name, a list of names, a number or a row.
        masks: For each image a path, a URL or an array of ids, or a folder in which each image has
            a mask of its own name. The transform then gets the image and a `tv_tensors.Mask`, and
            returns both. A file's mask has the shape [1, H, W], and an array keeps its shape.
            It must fit the upright image, so pass `exif=False` if it was drawn on a sideways one.
        classes: The class names, in the order of their ids. By default they are sorted, by value
            if all are whole numbers.
        transform: Gets a PIL image, or a CHW tensor from an array of floats or of more than four
            channels. Without one, samples are float32 in [0, 1], and floats stay as they are.
        target_transform: Gets the target.
        mode: A Pillow mode. By default files become RGB, and arrays keep their channels. "I" and
            "F" keep a deep grey image's values.
        layout: "NHWC" or "NCHW", where the shape leaves it open.
        exif: Whether files are turned upright by their EXIF orientation.
        bits: How many bits of a 16-bit image are used, such as 10 where white is 1023. Without
            it, a few images are looked at, and it is an error if they would be almost black.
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
        """One class for each folder in `root`, a path or URL; no targets if it has just images.

        Folders such as train and test are splits, which `where(split=...)` tells apart. The classes
        are then the folders in them. `classes=[]` gives all the images without targets. Samples
        are ordered by class, folder and name on every file system. Links are followed. `same` are
        the other keywords of `Images`.
        """
        return cls(list_folder(root, classes), **same)

    @classmethod
    def from_tar(cls, shards: Any, *, classes: Sequence[Any] | None = None, **same: Any) -> Self:
        """The images in uncompressed tars, which are read in place.

        Tars inside a tar are read too, as in ImageNet's. Targets come from the first of these: .cls
        members; .json members, or their field such as "label" or "class"; members such as
        .label.npy; .txt members; class folders; the tars' names; .npy, .npz, .id or .index members.
        Nothing is unpickled. `where` and `split` know the columns `shard` and `split`, and the
        fields of the .json members.

        Args:
            shards: A path or URL, a pattern such as "train-{000..127}.tar" or "train-*.tar", a
                folder of tars, or a list of these.
            classes: As for `Images`, as are all further arguments. `[]` says that there are no
                classes: texts stay texts, and other labels are not read.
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
        """The images that a table file or a DataFrame lists. `repr` shows what was inferred.

        No image is opened, and missing ones are reported together. A name may lack its extension,
        or be a path from another machine. Pictures that the table itself holds are copied once into
        `~/.cache/stoker/tables`. A table can have 25,000 columns and 250,000 classes.

        Args:
            table: CSV, TSV, whitespace-separated text, JSON, Parquet, xlsx or a DataFrame.
            root: The folder that the images are in, by default the table's. Both can be URLs.
            image: The column that names the files, or holds the pictures themselves.
            labels: The column or columns that hold the targets; `[]` for none.
            separator: What stands between several labels in one cell; "" keeps cells whole. Give it
                to keep a second table multi-hot even if each of its rows has one label.
            values: What cells mean, such as `{"-1": 0, "": 0}`.
            encoding: That of a text file, such as "cp1251". It is detected by default.
            classes: As for `Images`, as are all further arguments. `masks` can name a column too.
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
        """The samples whose table row has these values, or one of them where a list is given.

        Names match despite case, spaces and underscores. False matches "no" and 0 too, and None
        an empty cell. A value that no row has is an error.
        """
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
