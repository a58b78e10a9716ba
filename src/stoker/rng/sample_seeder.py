"""Seeds the samples of a batch one after another, by copying states that the core has computed.

The public calls compute a state word by word, which takes longer than a cheap sample does. The core
computes those of many seeds side by side. This gives the same states, and so changes no draw.
"""

import random
import struct
import sys
from collections.abc import Iterator, Sequence
from typing import TypeVar

import numpy as np
import torch

from stoker import _core
from stoker.rng import layouts, numpy_state, python_state, unseeded
from stoker.rng.generators import detect_contention, reseed, seed_sample

# With fewer seeds than this, `seed_sample` is faster.
FEWEST_SEEDS = 4
# This many Albumentations pipelines are seeded for every sample. Others wait until they draw.
_MOST_STREAMS = 4
# It is never open, and so the first sample of a batch opens one.
_NO_SCOPE = unseeded.SeedScope(0)

T = TypeVar("T")


class SampleSeeder:
    """Does `seed_sample` without owned generators, for one batch at a time."""

    def __init__(self) -> None:
        self._writer: _core.StateWriter | None = None
        # The bit generator that was NumPy's global one when the writer was made.
        self._bits: object = None
        # The generators of Albumentations' pipelines that the writer seeds too, by their numbers.
        self._streams: dict[int, unseeded.StepStream] = {}

    def each(self, items: Sequence[T], seeds: list[int]) -> Iterator[T]:
        """Yields each item once its 32-bit seed is set. Use it inside a `RngSnapshot`."""
        if (writer := self._current_writer()) is None:
            for item, seed in zip(items, seeds, strict=True):
                seed_sample(seed)
                yield item
            return
        writer.assign(seeds)
        write, modules, module_count = writer.write, sys.modules, 0
        scope = _NO_SCOPE
        for row, seed in enumerate(seeds):
            # Between samples, each further call would cost about as much as all the copying. A new
            # module may be Albumentations, which opening a scope hooks.
            is_unchanged = unseeded.current is scope and len(modules) == module_count
            if is_unchanged and scope.is_blank and write(row):
                scope.seed = seed
            else:
                module_count = len(modules)
                scope = self._open_scope(writer, row, seed, scope)
            yield items[row]

    def _open_scope(
        self, writer: _core.StateWriter, row: int, seed: int, last: unseeded.SeedScope
    ) -> unseeded.SeedScope:
        # A pipeline that the last sample drew from is likely to be used by the next ones too.
        for name, number in list(last.numbered or ()):
            if name == "py_random" and number not in self._streams:
                self._add_stream(writer, number)
        detect_contention()
        if writer.write(row):
            return unseeded.open_scope(seed, self._streams)
        reseed(seed)
        scope = unseeded.open_scope(seed)
        # The next sample needs a scope that has the streams.
        scope.is_blank = False
        return scope

    def _add_stream(self, writer: _core.StateWriter, number: int) -> None:
        offset = layouts.python_offset()
        if offset is not None and len(self._streams) < _MOST_STREAMS:
            generator = random.Random(0)
            # The key is the 32-bit words of `number << 64 | seed`, without leading zeros.
            writer.add_python((generator, offset), [0, number] if number else [])
            self._streams[number] = unseeded.StepStream(
                generator, python_state.memory_of(generator)
            )

    def _current_writer(self) -> _core.StateWriter | None:
        bits = np.random.mtrand.get_bit_generator()
        if bits is not self._bits:
            self._writer, self._bits, self._streams = _make_writer(bits), bits, {}
        return self._writer


def _make_writer(bits: np.random.BitGenerator) -> _core.StateWriter | None:
    """Returns None unless the layouts of all three global generators are known."""
    python, numpy = layouts.python_offset(), layouts.numpy_offsets()
    sampler = np.random.mtrand._rand
    if python is None or numpy is None or (in_torch := layouts.torch_offsets()) is None:
        return None
    if not numpy_state.has_known_types(sampler, bits):
        return None
    fresh = layouts.torch_memory(torch.Generator().manual_seed(0), in_torch.seed, in_torch.end)
    writer = _core.StateWriter(
        # This bypasses torch's lock. A thread that draws meanwhile gets other numbers than it would
        # have, as it does from any seeding, and no mix of two positions leads outside the words.
        torch=layouts.torch_memory(torch.default_generator, in_torch.seed, in_torch.end),
        fresh_torch=fresh.tobytes(),
        torch_words=in_torch.words - in_torch.seed,
        python=(python_state.GLOBAL, python),
        numpy=(bits, numpy.twister),
        spare=(sampler, numpy.spare),
        no_spare=layouts.SPARE.pack(0, 0.0),
    )
    # A sample may replace NumPy's bit generator, and another thread may be drawing without the GIL.
    writer.add_guard((sampler, numpy.bits), struct.pack("P", id(bits)))
    writer.add_guard((bits.lock, numpy.lock.start), bytes(len(numpy.lock)))
    return writer
