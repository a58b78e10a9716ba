"""The findings as one HTML page, with no script and no request."""

from collections.abc import Iterable, Iterator
from importlib import resources
from itertools import islice
from xml.etree.ElementTree import Element, tostring

import numpy as np

from stoker.tools.check import wording
from stoker.tools.check.duplicates import Duplicate
from stoker.tools.check.findings import Findings
from stoker.tools.check.markup import Content, bars, element, histogram, listing, more, name
from stoker.tools.check.oddities import MEANINGS
from stoker.tools.check.progress import Progress
from stoker.tools.check.thumbnails import thumbnails
from stoker.tools.text import clipped

MARK = b"<!-- Written by stoker check -->"

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_MOST_UNREADABLE, _MOST_LEFT_OUT, _MOST_GROUPS, _MOST_CLASSES = 200, 20, 30, 40
_COPIES, _EXAMPLES, _SAMPLES = 3, 6, 24
_LONGEST_LABEL = 120
_SIDES = [0, *(2**power for power in range(3, 14))]
_SIDE_TITLES = [
    "under 8",
    *(f"{side:,} to {2 * side - 1:,}" for side in _SIDES[1:-1]),
    f"{_SIDES[-1]:,} or more",
]
_RATIOS = [0, 1 / 4, 1 / 2, 0.95, 1.05, 2, 4]
_RATIO_TITLES = [
    "under 1:4",
    "1:4 to 1:2",
    "portrait",
    "square",
    "landscape",
    "2:1 to 4:1",
    "4:1 or more",
]


def render(findings: Findings, progress: Progress) -> bytes:
    page = _Page(findings)
    body = page.body()
    urls = thumbnails(findings.subject, (index for index, _ in page.pictures), progress)
    for index, picture in page.pictures:
        picture.set("src", urls[index] or "data:,")
    style = Element("style")
    style.text = resources.files(__package__).joinpath("page.css").read_text()
    head = element(
        "head",
        element("meta", charset="utf-8"),
        Element("meta", {"http-equiv": "Content-Security-Policy", "content": _POLICY}),
        element("meta", name="viewport", content="width=device-width, initial-scale=1"),
        element("title", f"stoker check {findings.subject.title}"),
        style,
    )
    html = tostring(element("html", head, body, lang="en"), "unicode", method="html")
    return b"<!doctype html>\n" + MARK + b"\n" + html.encode() + b"\n"


class _Page:
    def __init__(self, findings: Findings) -> None:
        self._findings, self._subject = findings, findings.subject
        # Each `img` that waits for its thumbnail, after its sample's index.
        self.pictures: list[tuple[int, Element]] = []

    def body(self) -> Element:
        findings = self._findings
        parts = {
            "unreadable": (findings.unreadable_count, self._unreadable),
            "duplicates": (findings.duplicates.spare_count, self._duplicates),
            "odd": (findings.odd_count, self._odd),
            "left out": (len(findings.left_out), self._left_out),
            "classes": (len(findings.balance.counts), self._classes),
            "readable": (findings.file_count - findings.unreadable_count, self._readable),
        }
        tiles, sections = [], []
        for title, (count, contents) in parts.items():
            anchor = title.replace(" ", "-")
            figure = element("b", f"{count:,}")
            if count:
                tiles.append(element(f"a.{anchor}", figure, title, href=f"#{anchor}"))
                sections.append(element("section", *contents(), id=anchor))
            else:
                tiles.append(element("span", figure, title))
        return element(
            "body",
            element("p.note", "stoker check"),
            element("h1", name(self._subject.title)),
            element("p.bad" if findings.unreadable_count else "p.good", wording.verdict(findings)),
            element("nav", *tiles),
            *(element("p.note", note) for note in wording.notes(self._subject)),
            *sections,
        )

    def _unreadable(self) -> Iterator[Content]:
        yield element("h2", "Unreadable")
        files = islice(self._findings.unreadable(), _MOST_UNREADABLE)
        yield listing((wording.place(self._subject, file), file.reason) for file in files)
        yield more(self._findings.unreadable_count - _MOST_UNREADABLE)

    def _duplicates(self) -> Iterator[Content]:
        duplicates = self._findings.duplicates
        yield element("h2", "Duplicates")
        yield element("p", f"{wording.duplicates_summary(duplicates)}.")
        yield element("div.cards", *map(self._copies, islice(duplicates, _MOST_GROUPS)))
        yield more(len(duplicates) - _MOST_GROUPS)

    def _copies(self, group: Duplicate) -> Element:
        shown = wording.examples(self._subject, group, _COPIES)
        names = (element("p", *self._caption(index)) for index in shown)
        files = element("div", *names, more(len(group.indices) - _COPIES))
        return element(
            "div.card",
            element("h3.bad" if group.labels_differ else "h3", wording.duplicate_title(group)),
            element("div.copies", self._picture(shown[0]), files),
        )

    def _odd(self) -> Iterator[Content]:
        yield element("h2", "Odd files")
        cards = (
            element(
                "div.card",
                element("h3", f"{len(indices):,} {odd.code}"),
                element("p.note", MEANINGS[odd]),
                self._gallery(indices[:_EXAMPLES].tolist()),
                more(len(indices) - _EXAMPLES),
            )
            for odd, indices in self._findings.oddities()
        )
        yield element("div.cards", *cards)

    def _left_out(self) -> Iterator[Content]:
        yield element("h2", "Left out of the dataset")
        for reason, paths in self._findings.left_out.by_reason():
            yield element("h3", f"{len(paths):,} {reason}")
            yield listing([self._subject.short(path)] for path in islice(paths, _MOST_LEFT_OUT))
            yield more(len(paths) - _MOST_LEFT_OUT)

    def _classes(self) -> Iterator[Content]:
        balance = self._findings.balance
        largest, between, smallest = balance.ranked(_MOST_CLASSES)
        gap = [(f"{between:,} more classes", None)] if between else []
        yield element("h2", "Classes")
        yield element("p", balance.summary())
        yield bars([(clipped(text, _LONGEST_LABEL), n) for text, n in (*largest, *gap, *smallest)])

    def _readable(self) -> Iterator[Content]:
        census = self._findings.census
        readable = np.flatnonzero(census.readable)
        sizes = census.sizes[readable]
        charts = {
            "Shorter side, in pixels": histogram(sizes.min(axis=1), _SIDES, _SIDE_TITLES),
            "Width to height": histogram(sizes[:, 1] / sizes[:, 0], _RATIOS, _RATIO_TITLES),
            "Format and mode": bars(census.encodings.most_common()),
        }
        yield element("h2", "Readable files")
        yield element("p", f"Sizes: {wording.size_summary(self._findings)}.")
        cards = (element("div.card", element("h3", title), c) for title, c in charts.items())
        yield element("div.cards", *cards)
        yield element("h3", "From across the dataset")
        spread = np.unique(np.linspace(0, len(readable) - 1, _SAMPLES).astype(int))
        yield self._gallery(readable[spread].tolist())

    def _gallery(self, indices: Iterable[int]) -> Element:
        return element("div.gallery", *map(self._figure, indices))

    def _figure(self, index: int) -> Element:
        size = element("span.note", self._findings.size_text(index))
        caption = element("figcaption", *self._caption(index), size)
        return element("figure", self._picture(index), caption)

    def _picture(self, index: int) -> Element:
        self.pictures.append((index, element("img", alt="")))
        return self.pictures[-1][1]

    def _caption(self, index: int) -> Iterator[Content]:
        if label := wording.label_text(self._subject.label(index)):
            yield element("b", name(clipped(label, _LONGEST_LABEL)))
        yield name(self._subject.short(self._subject.path(index)))
