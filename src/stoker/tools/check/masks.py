"""Reading every mask of a folder of images and masks: sizes, ids, and files without a partner."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stoker.backends.native.threads import Threads
from stoker.tools.check.dataset import OpenedDataset
from stoker.tools.check.decoding import Advance, describe_failure
from stoker.tools.check.scan import FileScan
from stoker.tools.inspect.ids import is_whole
from stoker.tools.text import counted

_MASKS_AT_ONCE = 256


class MaskFault(NamedTuple):
    """The files that have one kind of fault, each with a remark or ""."""

    title: str
    files: list[tuple[str, str]]
    # Whether `Images` would raise because of them.
    is_error: bool = True


@dataclass(eq=False)
class MaskScan:
    data: OpenedDataset
    pair_count: int = 0
    # These hold or are keyed by the index of an image. Sizes are heights and widths.
    without_mask: list[int] = field(default_factory=list)
    unreadable: dict[int, str] = field(default_factory=dict)
    other_sizes: dict[int, tuple[tuple[int, ...], tuple[int, ...]]] = field(default_factory=dict)
    # Masks with one id all over, and those with fractions, which have no ids.
    blank: list[int] = field(default_factory=list)
    fractional: list[int] = field(default_factory=list)
    # For each id, how many masks and how many pixels have it.
    masks_by_id: Counter[int] = field(default_factory=Counter)
    pixels_by_id: Counter[int] = field(default_factory=Counter)

    @property
    def error_count(self) -> int:
        return len(self.without_mask) + len(self.unreadable) + len(self.other_sizes)

    @property
    def summary(self) -> str:
        ids = sorted(self.masks_by_id)
        span = f", from {ids[0]} to {ids[-1]}" if len(ids) > 1 else ""
        return f"{counted(self.pair_count, 'pair')}, with {counted(len(ids), 'id')} in use{span}."

    @property
    def verdict(self) -> str:
        if not self.error_count:
            return "Each image has a mask of its size."
        return f"{counted(self.error_count, 'image has', 'images have')} no mask that can be used."

    def ids(self) -> list[tuple[int, int, float]]:
        """Each id, how many masks have it, and its share of all pixels."""
        total = self.pixels_by_id.total()
        return [
            (n, count, self.pixels_by_id[n] / total)
            for n, count in sorted(self.masks_by_id.items())
        ]

    def faults(self) -> Iterator[MaskFault]:
        data, mask = self.data, self.data.mask_path
        sizes = [
            (
                mask(index),
                f"{own[1]}x{own[0]}, but {data.short_name(index)} is {image[1]}x{image[0]}",
            )
            for index, (own, image) in self.other_sizes.items()
        ]
        faults = (
            MaskFault("Masks with one id all over", [(mask(i), "") for i in self.blank], False),
            MaskFault("Masks with fractions", [(mask(i), "") for i in self.fractional], False),
            MaskFault("Masks without an image", [(p, "") for p in data.masks_without_image], False),
            MaskFault("Images without a mask", [(data.path(i), "") for i in self.without_mask]),
            MaskFault("Masks of another size than their image", sizes),
            MaskFault("Unreadable masks", [(mask(i), why) for i, why in self.unreadable.items()]),
        )
        return (fault for fault in faults if fault.files)

    def as_json(self) -> dict[str, Any]:
        image, mask = self.data.path, self.data.mask_path
        return {
            "pairs": self.pair_count,
            "images_without_mask": map(image, self.without_mask),
            "masks_without_image": self.data.masks_without_image,
            "size_mismatches": (
                {
                    "image": image(i),
                    "mask": mask(i),
                    "image_size": size[::-1],
                    "mask_size": own[::-1],
                }
                for i, (own, size) in self.other_sizes.items()
            ),
            "unreadable": ({"path": mask(i), "reason": why} for i, why in self.unreadable.items()),
            "blank": map(mask, self.blank),
            "fractional": map(mask, self.fractional),
            "ids": (
                {"id": number, "masks": count, "pixels": self.pixels_by_id[number]}
                for number, count, _ in self.ids()
            ),
        }


class _MaskContent(NamedTuple):
    size: tuple[int, ...]
    # It is empty if the values are not whole numbers.
    pixels_by_id: dict[int, int]


def scan_masks(
    data: OpenedDataset, images: FileScan, threads: Threads, advance: Advance
) -> MaskScan:
    scan = MaskScan(data)
    for start in range(0, len(data), _MASKS_AT_ONCE):
        indices = range(start, min(start + _MASKS_AT_ONCE, len(data)))
        futures = {i: threads.submit(_read, data, i) for i in indices if data.mask_path(i)}
        scan.without_mask += [index for index in indices if index not in futures]
        for index, future in futures.items():
            scan.pair_count += 1
            if isinstance(content := future.result(), str):
                scan.unreadable[index] = content
                continue
            size = tuple(images.sizes[index].tolist())
            if not images.failures[index] and content.size != size:
                scan.other_sizes[index] = content.size, size
            if len(content.pixels_by_id) < 2:
                (scan.blank if content.pixels_by_id else scan.fractional).append(index)
            scan.masks_by_id.update(content.pixels_by_id.keys())
            scan.pixels_by_id.update(content.pixels_by_id)
        advance(len(indices))
    return scan


def _read(data: OpenedDataset, index: int) -> _MaskContent | str:
    """What the mask holds, or the reason why `Images` cannot read it."""
    try:
        ids = data.read_mask(index)
    except Exception as error:
        return describe_failure(error, data.mask_file(index))
    is_ids = is_whole(ids) and np.isfinite(ids).all()
    return _MaskContent(ids.shape, _count_pixels(ids) if is_ids else {})


def _count_pixels(ids: NDArray[Any]) -> dict[int, int]:
    """Masks are mostly long runs of one id, and counting those is far quicker than sorting."""
    flat = ids.ravel()
    starts = np.flatnonzero(np.concatenate([[True], flat[1:] != flat[:-1]]))
    values, places = np.unique(flat[starts].round().astype(np.int64), return_inverse=True)
    counts = np.bincount(places, np.diff(starts, append=len(flat))).astype(np.int64)
    return dict(zip(values.tolist(), counts.tolist(), strict=True))
