"""The pieces of a page. All text goes through `element`, and ElementTree escapes it."""

from collections.abc import Iterable, Sequence
from xml.etree.ElementTree import Element

import numpy as np
from numpy.typing import NDArray

from stoker.errors import printable

Content = Element | str | None


def element(tag: str, *contents: Content, style: str = "", **attributes: str) -> Element:
    """`tag` may end in a class, as in "p.note"."""
    name, _, kind = tag.partition(".")
    given = attributes | {"class": kind, "style": style}
    made = Element(name, {key: value for key, value in given.items() if value or key == "alt"})
    for content in contents:
        if isinstance(content, Element):
            made.append(content)
        elif content and len(made):
            made[-1].tail = (made[-1].tail or "") + printable(content)
        elif content:
            made.text = (made.text or "") + printable(content)
    return made


def name(text: str) -> Element:
    """The user's text. Words that run from right to left reorder nothing around them."""
    return element("bdi", text, dir="ltr")


def more(count: int) -> Element | None:
    return element("p.note", f"And {count:,} more, which --json lists.") if count > 0 else None


def listing(rows: Iterable[Sequence[str]]) -> Element:
    cells = ((element("td", name(cell)) for cell in row) for row in rows)
    return element("table", *(element("tr", *row) for row in cells))


def bars(rows: Sequence[tuple[str, int | None]]) -> Element:
    """A bar chart. A row without a number is a remark."""
    most = max((count or 0 for _, count in rows), default=0) or 1
    cells: list[Element] = []
    for title, count in rows:
        if count is None:
            cells.append(element("span.gap", title))
            continue
        bar = element("i", style=f"width:{100 * count / most:.1f}%") if count else None
        cells += [name(title), element("span.count", f"{count:,}"), element("span.track", bar)]
    return element("div.bars", *cells)


def histogram(values: NDArray[np.number], edges: Sequence[float], titles: Sequence[str]) -> Element:
    """A bin holds the values from its edge on. The empty ones at either end are dropped."""
    counts = np.bincount(np.searchsorted(edges, values, "right") - 1, minlength=len(edges))
    filled = np.flatnonzero(counts)
    span = range(filled[0], filled[-1] + 1) if len(filled) else ()
    return bars([(titles[place], int(counts[place])) for place in span])
