"""Where a Stream's lanes are, as a state holds it."""

from collections.abc import Sequence

from stoker.order.state import damaged_state_error
from stoker.order.stream.lanes import LANES_PER_RANK, Place

_WIDTH = 3


class Cursor:
    """Each lane has three numbers: its `Place`, and 1 if it gave its rank's latest item."""

    def __init__(self, saved: Sequence[int], files: int, readers: int) -> None:
        """A new pass gets enough lanes for `readers` ranks. A resumed one keeps those it had."""
        lanes = len(saved) // _WIDTH or min(files, LANES_PER_RANK * readers)
        if len(saved) % _WIDTH or lanes > files:
            raise damaged_state_error(f"its 'cursor' has {len(saved)} numbers, for {files} file(s)")
        self._files = files
        self._numbers = list(saved) or [0] * (lanes * _WIDTH)

    def __len__(self) -> int:
        return len(self._numbers) // _WIDTH

    @property
    def places(self) -> list[Place]:
        return list(zip(self._numbers[::_WIDTH], self._numbers[1::_WIDTH], strict=True))

    @property
    def unfinished_files(self) -> int:
        return self._files - sum(self._numbers[::_WIDTH])

    def turns(self, lanes: range) -> list[int]:
        """Returns those lanes, starting with the one whose turn it is."""
        flags = [self._numbers[lane * _WIDTH + 2] for lane in lanes]
        first = flags.index(1) + 1 if 1 in flags else 0
        return [*lanes[first:], *lanes[:first]]

    def saved(self, places: dict[int, Place], latest: int) -> list[int]:
        """Only the lanes in `places` are filled in, so the cursors of all ranks add up."""
        numbers = [0] * len(self._numbers)
        for lane, place in places.items():
            numbers[lane * _WIDTH : (lane + 1) * _WIDTH] = *place, int(lane == latest)
        return numbers
