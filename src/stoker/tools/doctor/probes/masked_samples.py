"""Reading a sample's images and masks as the training loop gets them, with draws that repeat."""

import random
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import torch

from stoker.rng import owned
from stoker.rng.generators import RngSnapshot, reseed, seed_sample
from stoker.rng.layouts import TORCH_WORDS, WORDS, torch_is_known
from stoker.runtime.dry_run import preserve_states
from stoker.tools.doctor.hooks import ReadTrace
from stoker.tools.doctor.reader import LoaderReader, ReadError
from stoker.tools.inspect.dataset import generators_in, global_generators
from stoker.tools.inspect.ids import merge_planes
from stoker.tools.inspect.sample import Array, as_array

# A stream is read from its start for each item.
_MOST_STREAM_ITEMS = 6
_FEWEST_SAMPLES, _MOST_WITHOUT_MASKS = 6, 4
_MOST_VIEWS, _MOST_MASKS = 4, 2
_SMALLEST_SIDE = 8
_NAMES_PADDING = re.compile(r"(pixel|pad(ding)?|attention|attn)_?mask", re.IGNORECASE)
# A Mersenne Twister whose state has only this word gives 0x80800000 for its next 227 words. As a
# float that is just over a half, whether it is made of the high bits or of the low ones.
_MIDDLE_WORD = 0x16E01D4D


class MaskedSample(NamedTuple):
    location: str
    # The images are CHW. Each mask is one plane, under its path in the sample.
    views: list[Array]
    masks: dict[str, Array]
    files: list[str]


class MaskedSampleReader:
    """A read that fails gives None. A trial may be its cause, and other probes report the rest."""

    def __init__(self, reader: LoaderReader) -> None:
        self._reader = reader
        self._generators = list(
            filter(owned.is_seedable, generators_in(("", reader.dataset)).values())
        )
        self._key: Any = None
        self._seed = 0
        self._mask_paths: set[str] = set()
        self._states: list[Any] = []

    def samples(self, most: int, pixels: int) -> Iterator[MaskedSample]:
        """Yields samples that have masks, until their images add up to `pixels`.

        Those of a small dataset come twice, with other draws.
        """
        reader, found = self._reader, 0
        keys = list(range(_MOST_STREAM_ITEMS)) if reader.is_stream else reader.keys(most)
        for tried, key in enumerate((2 * keys)[:most], 1):
            self._key = key
            if (sample := self.redraw()) and sample.masks:
                self._mask_paths |= sample.masks.keys()
                yield sample
                found, pixels = found + 1, pixels - sample.views[0][0].size
            if (found >= _FEWEST_SAMPLES and pixels < 0) if found else tried == _MOST_WITHOUT_MASKS:
                return

    def redraw(self, substitutes: dict[str, str] | None = None) -> MaskedSample | None:
        """Reads the current sample with new draws, and with these files in place of its own."""
        self._seed += 1
        self._states = list(map(owned.state_of, self._generators))
        return self.repeat(substitutes)

    def repeat(self, substitutes: dict[str, str] | None = None) -> MaskedSample | None:
        """Like `redraw`, with the same draws as the last time."""
        for generator, state in zip(self._generators, self._states, strict=True):
            owned.set_state(generator, state)
        with RngSnapshot():
            seed_sample(self._seed)
            return self._read(ReadTrace(substitutes=substitutes or {}))

    def read_with_equal_draws(self) -> MaskedSample | None:
        """Every draw gives one number, near the middle of its range, where that can be arranged."""
        with RngSnapshot(), preserve_states(self._generators):
            reseed(self._seed)
            for generator in (*global_generators().values(), *self._generators):
                _make_draws_equal(generator)
            return self._read(ReadTrace())

    def _read(self, trace: ReadTrace) -> MaskedSample | None:
        try:
            contents = self._reader.read_delivered(self._key, self._seed, trace)
        except ReadError:
            return None
        # A trial may change the values by which a mask was told from an image.
        known = [view for view in contents.views[1:] if view.path in self._mask_paths]
        views = [view for view in contents.views if all(view is not mask for mask in known)]
        masks = [mask for mask in contents.masks + known if not _NAMES_PADDING.search(mask.path)]
        planes = {
            mask.path: merge_planes(as_array(mask.images[0]))
            for mask in masks[:_MOST_MASKS]
            if min(mask.images[0].shape[1:]) >= _SMALLEST_SIDE
        }
        images = [as_array(view.images[0]) for view in views[:_MOST_VIEWS]]
        return MaskedSample(self._reader.locate(self._key), images, planes, trace.files)


def _make_draws_equal(generator: Any) -> None:
    """Leaves a generator that is no Mersenne Twister as it is."""
    words = (_MIDDLE_WORD,) * WORDS
    if isinstance(generator, random.Random):
        generator.setstate((generator.VERSION, (*words, WORDS), None))
    elif isinstance(generator, np.random.RandomState):
        with suppress(ValueError):
            generator.set_state(("MT19937", np.array(words, np.uint32), WORDS, 0, 0.0))
    elif isinstance(generator, torch.Generator) and torch_is_known():
        state = generator.manual_seed(generator.initial_seed()).get_state()
        state.numpy().view(np.uint64)[TORCH_WORDS] = _MIDDLE_WORD
        generator.set_state(state)
