"""What a deferred image holds in place of pixels: a source, and the primitives applied since."""

from collections.abc import Callable
from copy import copy
from typing import Any

from stoker import _core
from stoker.ir.primitives import Primitive

CHANNELS = {"L": 1, "RGB": 3}
# Masks have two more modes, whose bytes are only moved. Those of a 16-bit value lie in two planes.
MOVABLE = CHANNELS | {"P": 1, "I;16": 2}
# A file with alpha stays deferred only until it is converted.
PLANES = MOVABLE | {"RGBA": 4}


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
    # In the mode P: a C image of one pixel, with the palette that the real one would have.
    palette: Any = None
    # In the mode RGBA: the source that `convert` has made of the same file.
    colours: "Node | None" = None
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

    def with_palette(self, palette: Any) -> "Node":
        """The same pixels. Other images that hold this node keep their palette."""
        if palette is self.palette:
            return self
        node = copy(self)
        node.palette, node.accesses = palette, ()
        return node

    def keep(self, pixels: _core.Planes) -> None:
        """Makes the node a source. The order matters to another thread that is walking the path."""
        self.pixels = pixels
        self.parent, self.depth = None, 0
