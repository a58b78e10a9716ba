"""What a deferred image holds in place of pixels: a source, and the primitives applied since."""

from collections.abc import Callable
from typing import Any

from stoker import _core
from stoker.ir.primitives import Primitive

CHANNELS = {"L": 1, "RGB": 3}
# The core only moves the bytes of the other modes. It keeps the two of a 16-bit value apart.
PLANES = CHANNELS | {"P": 1, "I;16": 2, "RGBA": 4}


class Node:
    """An image's pixels as a recipe. Images that were made from one another share their nodes.

    It lies where Pillow keeps its C image, and has those attributes of one that Pillow reads
    without asking for pixels: `mode`, `size` (width first) and `readonly`.
    """

    readonly = 0
    # A root has no parent, but a file, a plain colour or pixels.
    parent: "Node | None" = None
    primitive: Primitive | None = None
    file: _core.Encoded | None = None
    levels: tuple[int, ...] | None = None
    # Any node gets these once they are worth keeping.
    pixels: _core.Planes | None = None
    # How many primitives lie between it and a source.
    depth = 0
    # How many rendered results have depended on it.
    uses = 0
    # Whether the sample had yet to draw anything, so that the next epoch is likely to repeat it.
    precedes_draws = False
    # Weak references to what `load` has returned for the images that hold it.
    accesses: tuple[Callable[[], Any], ...] = ()

    def __init__(self, mode: str, size: tuple[int, int], force: Callable[[Any], None]) -> None:
        """`force` gives real pixels to an image that holds the node."""
        self.mode, self.size, self.force = mode, size, force

    @property
    def shape(self) -> tuple[int, int, int]:
        return PLANES[self.mode], self.size[1], self.size[0]

    @property
    def byte_count(self) -> int:
        return PLANES[self.mode] * self.size[0] * self.size[1]

    def path(self) -> list["Node"]:
        """The nodes from the nearest source down to this one."""
        path = [node := self]
        while (parent := node.parent) is not None:
            path.append(node := parent)
        path.reverse()
        return path

    def keep(self, pixels: _core.Planes) -> None:
        """Makes it a source. The order matters to another thread that is walking the path."""
        self.pixels = pixels
        self.parent, self.depth = None, 0
