"""The probe that finds out whether images and their masks are moved alike."""

import tempfile
from collections.abc import Iterator
from typing import NamedTuple

from stoker.tools.doctor.placement import IN_PLACE, best_place, have_one_frame
from stoker.tools.doctor.probes.mask_patterns import PatternTrial, try_patterns
from stoker.tools.doctor.probes.masked_samples import MaskedSample, MaskedSampleReader
from stoker.tools.doctor.reader import LoaderReader
from stoker.tools.inspect.ids import MOSTLY_FLAT, flat_share

_MOST_SAMPLES, _MOST_PIXELS = 48, 12_000_000
# How many samples may give no result before patterns are given up, and how many results suffice.
_MOST_FAILED_TRIALS, _ENOUGH_TRIALS = 4, 8


class EdgeTrial(NamedTuple):
    """Where a real mask fits its image best, as `best_place` names it."""

    location: str
    path: str
    place: str
    # The same when all draws are equal, so that separate random steps agree with each other.
    place_with_equal_draws: str


def compare_masks(reader: LoaderReader) -> Iterator[PatternTrial | EdgeTrial | None]:
    """Yields None for a sample whose masks gave no result."""
    samples, tried, failed = MaskedSampleReader(reader), 0, 0
    with tempfile.TemporaryDirectory(prefix="stoker-") as folder:
        for sample in samples.samples(_MOST_SAMPLES, _MOST_PIXELS):
            may_work = tried or failed < _MOST_FAILED_TRIALS
            if may_work and (trials := try_patterns(samples, sample, folder)):
                yield from trials
                if (tried := tried + 1) == _ENOUGH_TRIALS:
                    return
            else:
                failed += 1
                edges = _compare_edges(samples, sample)
                yield from edges if edges else [None]


def _compare_edges(samples: MaskedSampleReader, sample: MaskedSample) -> list[EdgeTrial]:
    places = _best_places(sample)
    equal = samples.read_with_equal_draws() if places else None
    control = _best_places(equal) if equal else {}
    return [
        EdgeTrial(sample.location, path, place, control.get(path, place))
        for path, place in places.items()
    ]


def _best_places(sample: MaskedSample) -> dict[str, str]:
    """By the mask's path. It is in place if it is so on any of the images."""
    places = {}
    for path, mask in sample.masks.items():
        has_edges = flat_share(mask) >= MOSTLY_FLAT
        views = [view for view in sample.views if has_edges and have_one_frame(view, mask)]
        if found := list(filter(None, (best_place(view, mask) for view in views))):
            places[path] = IN_PLACE if IN_PLACE in found else found[0]
    return places
