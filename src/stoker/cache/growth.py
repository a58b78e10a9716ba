"""Keeps automatic caches from growing into the last of the memory, whoever has taken the rest."""

from stoker import _core, system

# Memory is looked at again after this much growth, or a part of a smaller cache.
_LONGEST_STEP, _FEWEST_STEPS = 32 << 20, 32
# Until then, a cache may take this part of what is spare, which other jobs are counting on too.
# Where that would not hold the batches under way, it may take up to a half.
_PART, _AMPLE = 1 / 8, 64 << 20


class MemoryWatch:
    """Every process that fills a cache has one. The core enforces the ceilings that it sets."""

    def __init__(self, floors: dict[_core.Store, int], size: int) -> None:
        """A store stops growing when the available memory is down to its floor."""
        self._floors = floors
        self._step = min(size // _FEWEST_STEPS, _LONGEST_STEP)
        self._next_look = 0
        self.check()

    def check(self) -> None:
        """For each batch. It makes no system call unless the caches have grown."""
        size = sum([store.end for store in self._floors])
        if size < self._next_look or not self._floors:
            return
        available, step = system.available_memory(), self._step
        for store, floor in self._floors.items():
            spare = max(available - floor, 0)
            growth = max(int(spare * _PART), min(spare // 2, _AMPLE))
            store.ceiling = store.end + growth
            step = min(step, growth // 4)
        self._next_look = size + max(step, 1)
