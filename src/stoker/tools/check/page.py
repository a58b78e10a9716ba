"""A check's results as one HTML page, with no script and no request.

This chooses the examples and makes their thumbnails. All the markup is in page.html.jinja.
"""

import base64
import io
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from itertools import chain, islice

import jinja2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from stoker.backends.native.threads import Threads
from stoker.system.resources import cpu_share
from stoker.tools.check.anomalies import MEANINGS
from stoker.tools.check.dataset import OpenedDataset
from stoker.tools.check.decoding import Progress, decode_within_budget
from stoker.tools.check.preview import draw_mask
from stoker.tools.check.results import CheckResults
from stoker.tools.show.rendering import id_colour
from stoker.tools.templates import make_environment
from stoker.tools.text import clipped

# By this line the command knows its own pages, which are the only files that it replaces.
MARK = b"<!-- Written by stoker check -->"

_MOST_UNREADABLE, _MOST_LEFT_OUT, _MOST_GROUPS, _MOST_CLASSES = 200, 20, 30, 40
_MOST_IDS = 256
_COPIES, _EXAMPLES, _SAMPLES = 3, 6, 24
_LONGEST_LABEL = 120
_THUMBNAIL_SIDE = 160
# Each bin of a histogram has its lower edge and its title.
_SIDE_BINS = [
    (0, "under 8"),
    *((2**power, f"{2**power:,} to {2 ** (power + 1) - 1:,}") for power in range(3, 13)),
    (2**13, f"{2**13:,} or more"),
]
_RATIO_BINS = [
    (0, "under 1:4"),
    (1 / 4, "1:4 to 1:2"),
    (1 / 2, "portrait"),
    (0.95, "square"),
    (1.05, "landscape"),
    (2, "2:1 to 4:1"),
    (4, "4:1 or more"),
]


def render(results: CheckResults, progress: Progress) -> bytes:
    data, scan, masks = results.data, results.scan, results.masks
    readable = np.flatnonzero(scan.readable)
    sizes = scan.sizes[readable]
    places = np.linspace(0, len(readable) - 1, _SAMPLES if len(readable) else 0).astype(int)
    samples = readable[np.unique(places)].tolist()
    groups = [(g, g.examples(data, _COPIES)) for g in islice(results.duplicates, _MOST_GROUPS)]
    odd = [
        (anomaly.code, MEANINGS[anomaly], len(indices), indices[:_EXAMPLES].tolist())
        for anomaly, indices in results.odd_files()
    ]
    pictured = chain(samples, (shown[0] for _, shown in groups), *(shown for *_, shown in odd))
    html = _load_template().render(
        mark=MARK.decode(),
        results=results,
        data=data,
        unreadable=list(islice(results.unreadable_files(), _MOST_UNREADABLE)),
        groups=groups,
        odd=odd,
        left_out=[
            (reason, len(paths), list(islice(paths, _MOST_LEFT_OUT)))
            for reason, paths in results.left_out.by_reason()
        ],
        classes=results.balance.extremes(_MOST_CLASSES),
        charts={
            "Shorter side, in pixels": _histogram(sizes.min(axis=1), _SIDE_BINS),
            "Width to height": _histogram(sizes[:, 1] / sizes[:, 0], _RATIO_BINS),
            "Format and mode": scan.encodings.most_common(),
        },
        mask_faults=[
            (fault, fault.files[:_MOST_LEFT_OUT]) for fault in (masks.faults() if masks else ())
        ],
        ids=[(*row, id_colour(row[0])) for row in masks.ids()[:_MOST_IDS]] if masks else [],
        samples=samples,
        thumbnails=_make_thumbnails(data, pictured, progress),
    )
    return html.encode()


def _load_template() -> jinja2.Template:
    environment = make_environment("stoker.tools.check")
    environment.keep_trailing_newline = True
    environment.filters["number"] = "{:,}".format
    environment.filters["clipped"] = lambda text: clipped(text, _LONGEST_LABEL)
    return environment.get_template("page.html.jinja")


def _histogram(
    values: NDArray[np.number], bins: Sequence[tuple[float, str]]
) -> list[tuple[str, int]]:
    """Each bin's title and count, without the empty bins at either end."""
    places = np.searchsorted([edge for edge, _ in bins], values, "right") - 1
    counts = np.bincount(places, minlength=len(bins))
    filled = np.flatnonzero(counts)
    span = range(filled[0], filled[-1] + 1) if len(filled) else ()
    return [(bins[place][1], int(counts[place])) for place in span]


def _make_thumbnails(
    data: OpenedDataset, indices: Iterable[int], progress: Progress
) -> dict[int, str]:
    """A data URL for each sample. It holds nothing if the file has gone since it was checked."""
    urls = {}
    with closing(Threads(cpu_share())) as threads:
        futures = {i: threads.submit(_make_thumbnail, data, i, threads) for i in set(indices)}
        with progress("thumbnails", len(futures)) as advance:
            for index, future in futures.items():
                urls[index] = threads.result(future) or "data:,"
                advance(1)
    return urls


def _make_thumbnail(data: OpenedDataset, index: int, threads: Threads) -> str:
    """The picture is encoded anew, so that none of the user's bytes reach the browser."""
    with decode_within_budget(data.pixels, index, threads) as image:
        size = image.size
        image.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
    is_small = max(image.size) < _THUMBNAIL_SIDE
    # The page lists the masks that cannot be read or do not fit.
    with suppress(Exception):
        if data.mask_path(index) and (ids := data.read_mask(index)).shape == size[::-1]:
            pictures = image, *draw_mask(ids, image).pictures
            image = Image.fromarray(np.vstack(list(map(np.asarray, pictures))))
    image.info, file = {}, io.BytesIO()
    image.save(file, "JPEG", quality=95 if is_small else 80)
    return "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()
