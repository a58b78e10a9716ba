"""Some of a dataset's images as a sheet, with their labels and names."""

from contextlib import closing
from dataclasses import dataclass

from PIL import Image

from stoker import system
from stoker.backends.native.threads import Threads
from stoker.loader import DataLoader
from stoker.tools.check.decoding import decoded
from stoker.tools.check.progress import Advance
from stoker.tools.check.reasons import reason_for
from stoker.tools.check.subject import Subject
from stoker.tools.check.wording import label_text
from stoker.tools.show.grid import Cell, Sheet
from stoker.tools.text import clipped, counted

_SIDE = 224
_LONGEST_LABEL, _LONGEST_NAME = 56, 34


@dataclass(frozen=True)
class Glimpse:
    index: int
    picture: Image.Image | None = None
    # Why there is none.
    reason: str | None = None


def glimpses(subject: Subject, count: int, seed: int, advance: Advance) -> list[Glimpse]:
    """Of the first batch that a shuffling loader with this seed would give."""
    loader = DataLoader(subject.dataset, count, shuffle=True, seed=seed, cache=False)
    draws, found = next(iter(loader.schedule())), []
    with closing(Threads(system.cpu_share())) as threads:
        for future in [threads.submit(_glimpse, subject, index, threads) for index, _ in draws]:
            found.append(future.result())
            advance(1)
    return found


def sheet_of(subject: Subject, shown: list[Glimpse]) -> Sheet:
    title = f"{subject.title}: {len(shown):,} of {counted(len(subject), 'file')}"
    sheet = Sheet(title, [])
    for each in shown:
        name = subject.short(subject.path(each.index))
        label = clipped(label_text(subject.label(each.index)), _LONGEST_LABEL)
        own_name = clipped(name.rpartition("/")[2], _LONGEST_NAME)
        caption = f"{label} ({own_name})" if label else own_name
        if each.picture is None:
            sheet.warnings.append(f"Cannot read {name}: {each.reason}")
        sheet.cells.append(Cell([each.picture] if each.picture else [], caption))
    return sheet


def _glimpse(subject: Subject, index: int, threads: Threads) -> Glimpse:
    try:
        with decoded(subject.pixels, index, threads) as picture:
            picture.thumbnail((_SIDE, _SIDE))
    except Exception as error:
        return Glimpse(index, reason=reason_for(error, subject.pixels.path(index)))
    return Glimpse(index, picture)
