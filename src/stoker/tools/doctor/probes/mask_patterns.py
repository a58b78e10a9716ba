"""Following a test pattern through a dataset's code, in place of a sample's image and mask files.

A sample is read with the pattern in its files, and again with the pattern's negative and the same
draws. The difference shows where the code moved the pattern. Colour steps, noise, padding and any
mask that is not made from the files cancel out.
"""

import os
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image

from stoker.tools.doctor.placement import TURNS, have_one_frame
from stoker.tools.doctor.probes.masked_samples import MaskedSample, MaskedSampleReader
from stoker.tools.inspect.ids import is_id_map
from stoker.tools.inspect.sample import Array, on_grid

# A sample with more files is mixed from several, whose patterns would overlap.
_MOST_FILES = 3
_DRAWS = 3
# A cell should be this wide in the sample. A small crop of a large file needs a finer pattern.
_CELL, _SMALLEST_CELL, _FEWEST_CELLS, _MOST_CELLS, _FINER = 8, 4, 4, 20, 4
_GRID = 160
_MOST_MASK_COLOURS = 64
# Shares of the picture: how much of it must show the pattern, and each of its two values.
_SMALLEST_OVERLAP, _SMALLEST_PART = 0.05, 0.15
# Unrelated patterns disagree in about half of their pixels. A smooth map, such as one of depth, may
# have been blurred, which mixes neighbouring cells.
_MOST_DISAGREEMENT, _MOST_IF_SMOOTH = 0.1, 0.3


class PatternTrial(NamedTuple):
    """How a sample's image and one of its masks showed the pattern, over several draws."""

    location: str
    path: str
    reads: int
    # For each read in which they were apart, the turn of the mask that mends it, or "".
    faults: list[str]
    # Whether the pattern came out differently from one draw to the next.
    image_moves: bool
    mask_moves: bool


class _Signs(NamedTuple):
    """Where a read shows the pattern's two values, as 1 and -1. The rest is 0."""

    views: list[Array]
    mask: Array


def try_patterns(
    reader: MaskedSampleReader, sample: MaskedSample, folder: str
) -> list[PatternTrial]:
    """A trial for each mask that is made from the sample's files. `folder` gets the patterns."""
    sources = _open_sources(sample.files)
    if not sources or not (again := reader.repeat()):
        return []
    # A mask that changes under the same draws would seem to come from the pattern.
    paths = [p for p, mask in again.masks.items() if np.array_equal(mask, sample.masks.get(p, ()))]
    cells = int(np.clip(min(sample.views[0].shape[1:]) // _CELL, _FEWEST_CELLS, _MOST_CELLS))
    finest = min(min(source.size) for source in sources.values()) // _SMALLEST_CELL
    while True:
        substitutes = _write_patterns(sources, min(cells, finest), folder)
        reads = [dict(_read_signs(reader, sample, *substitutes)) for _ in range(_DRAWS)]
        by_path = {path: [read[path] for read in reads if path in read] for path in paths}
        trials = [_compare(sample, *item) for item in by_path.items()]
        if any(trial.reads for trial in trials) or not any(reads) or cells >= finest:
            return [trial for trial in trials if trial.reads]
        cells *= _FINER


def _open_sources(files: list[str]) -> dict[str, Image.Image]:
    """The files by path, or none unless one pattern can stand in for all of them."""
    sources: dict[str, Image.Image] = {}
    try:
        for path in files if len(files) <= _MOST_FILES else ():
            with Image.open(path) as source:
                source.load()
                is_turned = source.getexif().get(ExifTags.Base.Orientation, 1) != 1
                if is_turned or getattr(source, "is_animated", False):
                    return {}
            sources[path] = source
    except Exception:
        return {}
    sizes = [source.size for source in sources.values()]
    is_one_shape = all(abs(w * sizes[0][1] / (h * sizes[0][0]) - 1) < 0.01 for w, h in sizes)
    is_large = all(min(size) >= _FEWEST_CELLS * _SMALLEST_CELL for size in sizes)
    return sources if is_one_shape and is_large else {}


def _write_patterns(
    sources: dict[str, Image.Image], cells: int, folder: str
) -> tuple[dict[str, str], dict[str, str]]:
    """Writes the pattern and its negative for each file, and returns their paths by the file's."""
    # One file may hold an image and its mask side by side, so its halves are made alike.
    repeats = 2 if len(sources) == 1 else 1
    side = -(-cells // repeats)
    bits = np.random.default_rng(1).permutation(side * side).reshape(side, side) % 2
    pattern = Image.fromarray(np.tile(bits == 1, (repeats, repeats)))
    substitutes: tuple[dict[str, str], dict[str, str]] = {}, {}
    for number, (path, source) in enumerate(sources.items()):
        stencil, values = pattern.resize(source.size, Image.Resampling.NEAREST), _two_values(source)
        for negative, paths in enumerate(substitutes):
            picture = source.copy()
            picture.paste(values[negative], (0, 0, *source.size))
            picture.paste(values[1 - negative], mask=stencil)
            paths[path] = os.path.join(folder, f"{number}-{negative}{os.path.splitext(path)[1]}")
            kind = "JPEG" if source.format == "MPO" else source.format
            picture.save(paths[path], kind, quality=95, lossless=True, compress_level=1)
    return substitutes


def _two_values(source: Image.Image) -> list[Any]:
    """A mask's most common ids, which its dataset is sure to know, or a dark and a light pixel."""
    small = source.resize((32, 32), Image.Resampling.NEAREST)
    pixels: list[Any] = [small.getpixel(divmod(place, 32)) for place in range(32 * 32)]
    counts = Counter(pixels)
    if 1 < len(counts) <= _MOST_MASK_COLOURS and source.format != "JPEG":
        return [value for value, _ in counts.most_common(2)]
    pixels.sort(key=lambda pixel: sum(pixel) if isinstance(pixel, tuple) else pixel)
    return [pixels[len(pixels) // 20], pixels[-len(pixels) // 20]]


def _read_signs(
    reader: MaskedSampleReader,
    sample: MaskedSample,
    positive: dict[str, str],
    negative: dict[str, str],
) -> Iterator[tuple[str, _Signs]]:
    """Yields the signs of one draw, for each mask that the pattern reaches."""
    first = reader.redraw(positive)
    second = reader.repeat(negative)
    # A file that is chosen at random, such as a mask for inpainting, is not about this image.
    if not first or not second or not first.files == second.files == sample.files:
        return
    for path in first.masks.keys() & second.masks.keys():
        mask = first.masks[path]
        grid = min(mask.shape[0], _GRID), min(mask.shape[1], _GRID)
        signs = _signs_of(mask[None], second.masks[path][None], grid)
        views = [
            _signs_of(view, other, grid)
            for view, other in zip(first.views, second.views, strict=False)
            if have_one_frame(view, mask)
        ]
        if signs.any() and any(view.any() for view in views):
            yield path, _Signs(views, signs)


def _signs_of(first: Array, second: Array, grid: tuple[int, int]) -> Array:
    """Pixels at the pattern's edges are left out, since filters and rounding move those."""
    if first.shape != second.shape:
        return np.zeros(grid, np.int8)
    changes = np.nan_to_num(on_grid(first, grid) - on_grid(second, grid), posinf=0, neginf=0)
    change = max(changes, key=lambda plane: float(np.abs(plane).sum()))
    size = np.abs(change)
    full = np.quantile(size, 0.97)
    # A strong blur mixes the cells, so that the pattern's signs are lost.
    if (size > 0.7 * full).sum() < 0.5 * (size > 0.1 * full).sum():
        return np.zeros(grid, np.int8)
    signs = np.sign(change) * (size > full / 2)
    padded = np.pad(signs.astype(np.int8), 1)
    around = padded[:-2, 1:-1] + padded[2:, 1:-1] + padded[1:-1, :-2] + padded[1:-1, 2:]
    return np.asarray(padded[1:-1, 1:-1] * (around == 4 * signs))


def _disagreement(image: Array, mask: Array) -> float | None:
    """None if too little of the pattern is in both. Either may be the other's negative."""
    if image.shape != mask.shape or (both := (image * mask) != 0).mean() < _SMALLEST_OVERLAP:
        return None
    if max(abs(signs[both].mean()) for signs in (image, mask)) > 1 - 2 * _SMALLEST_PART:
        return None
    return float(1 - abs((image * mask)[both].mean())) / 2


def _compare(sample: MaskedSample, path: str, reads: list[_Signs]) -> PatternTrial:
    compared, faults = 0, []
    most = _MOST_DISAGREEMENT if is_id_map(sample.masks[path]) else _MOST_IF_SMOOTH
    for views, mask in reads:
        shares = [share for view in views if (share := _disagreement(view, mask)) is not None]
        compared += bool(shares)
        if shares and min(shares) > most:
            turned = {name: _disagreement(views[0], turn(mask)) for name, turn in TURNS.items()}
            faults.append(next((name for name, share in turned.items() if share == 0), ""))
    image_moves = _moves([read.views[0] for read in reads])
    return PatternTrial(
        sample.location, path, compared, faults, image_moves, _moves([read.mask for read in reads])
    )


def _moves(reads: list[Array]) -> bool:
    return any((_disagreement(reads[0], other) or 0) > _MOST_DISAGREEMENT for other in reads[1:])
