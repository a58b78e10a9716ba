"""`stoker show`: some of a dataset's images as a sheet, with their labels and names."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import torch
from numpy.typing import NDArray
from PIL import Image

from stoker.backends.native.threads import Threads
from stoker.loader import DataLoader
from stoker.system import resources
from stoker.tools.check.dataset import OpenedDataset
from stoker.tools.check.decoding import Advance, decode_within_budget, describe_failure
from stoker.tools.inspect.sample import on_grid
from stoker.tools.show.cells import make_key
from stoker.tools.show.grid import Cell, Sheet
from stoker.tools.show.rendering import RenderedField, render_masks
from stoker.tools.text import clipped, counted

_SIDE = 224
_LONGEST_LABEL, _LONGEST_NAME = 56, 34


@dataclass(frozen=True)
class Preview:
    index: int
    picture: Image.Image | None = None
    # Why there is no picture, or no mask that fits it.
    reason: str | None = None
    mask: Image.Image | None = None
    ids: Sequence[int] = ()


def load_previews(data: OpenedDataset, count: int, seed: int, advance: Advance) -> list[Preview]:
    """Loads the first batch that a shuffling loader with this seed would give."""
    loader = DataLoader(data.dataset, count, shuffle=True, seed=seed, cache=False)
    draws, found = next(iter(loader.schedule())), []
    with closing(Threads(resources.cpu_share())) as threads:
        for future in [threads.submit(_load_preview, data, index, threads) for index, _ in draws]:
            found.append(future.result())
            advance(1)
    return found


def make_sheet(data: OpenedDataset, shown: list[Preview]) -> Sheet:
    title = (
        f"{data.title}: {len(shown):,} of {counted(len(data), 'image' if data.pairs else 'file')}"
    )
    sheet = Sheet(title, [], key=make_key(sorted({n for each in shown for n in each.ids}), None))
    for each in shown:
        name = data.short_name(each.index)
        label = clipped(data.label_text(each.index), _LONGEST_LABEL)
        own_name = clipped(name.rpartition("/")[2], _LONGEST_NAME)
        caption = f"{label} ({own_name})" if label else own_name
        if data.pairs and not data.mask_path(each.index):
            caption += ", without a mask"
        if each.reason:
            sheet.warnings.append(
                f"Cannot {'use' if each.picture else 'read'} {name}: {each.reason}"
            )
        sheet.cells.append(Cell(list(filter(None, (each.picture, each.mask))), caption))
    return sheet


def draw_mask(ids: NDArray[Any], picture: Image.Image) -> RenderedField:
    """The mask over its image's thumbnail."""
    small = on_grid(ids, (picture.height, picture.width))
    return render_masks([torch.from_numpy(small[None])], [picture])


def _load_preview(data: OpenedDataset, index: int, threads: Threads) -> Preview:
    try:
        with decode_within_budget(data.pixels, index, threads) as picture:
            size = picture.size
            picture.thumbnail((_SIDE, _SIDE))
    except Exception as error:
        return Preview(index, reason=describe_failure(error, data.pixels.path(index)))
    if not (name := data.relative(data.mask_path(index))):
        return Preview(index, picture)
    try:
        ids = data.read_mask(index)
    except Exception as error:
        return Preview(index, picture, f"{name}: {describe_failure(error, data.mask_file(index))}")
    if ids.shape != size[::-1]:
        sizes = f"{ids.shape[1]}x{ids.shape[0]}, not {size[0]}x{size[1]}"
        return Preview(index, picture, f"its mask {name} is {sizes}")
    drawn = draw_mask(ids, picture)
    return Preview(index, picture, mask=drawn.pictures[0], ids=drawn.ids)
