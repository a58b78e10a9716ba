"""`stoker show`: some of a dataset's images as a sheet, with their labels and names."""

from contextlib import closing
from dataclasses import dataclass

from PIL import Image

from stoker.backends.native.threads import Threads
from stoker.loader import DataLoader
from stoker.system import resources
from stoker.tools.check.dataset import OpenedDataset
from stoker.tools.check.decoding import Advance, decode_within_budget, describe_failure
from stoker.tools.show.grid import Cell, Sheet
from stoker.tools.text import clipped, counted

_SIDE = 224
_LONGEST_LABEL, _LONGEST_NAME = 56, 34


@dataclass(frozen=True)
class Preview:
    index: int
    picture: Image.Image | None = None
    # Why there is no picture.
    reason: str | None = None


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
    title = f"{data.title}: {len(shown):,} of {counted(len(data), 'file')}"
    sheet = Sheet(title, [])
    for each in shown:
        name = data.short_name(each.index)
        label = clipped(data.label_text(each.index), _LONGEST_LABEL)
        own_name = clipped(name.rpartition("/")[2], _LONGEST_NAME)
        caption = f"{label} ({own_name})" if label else own_name
        if each.picture is None:
            sheet.warnings.append(f"Cannot read {name}: {each.reason}")
        sheet.cells.append(Cell([each.picture] if each.picture else [], caption))
    return sheet


def _load_preview(data: OpenedDataset, index: int, threads: Threads) -> Preview:
    try:
        with decode_within_budget(data.pixels, index, threads) as picture:
            picture.thumbnail((_SIDE, _SIDE))
    except Exception as error:
        return Preview(index, reason=describe_failure(error, data.pixels.path(index)))
    return Preview(index, picture)
