"""The recorder: defers images while a batch is made, and gives real pixels to whoever asks."""

import weakref
from collections import defaultdict
from collections.abc import Callable, Container, Mapping, Sequence
from functools import partial
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, _imaging

from stoker import _core
from stoker.frontend.recording import hooks
from stoker.frontend.recording.callers import describe_caller
from stoker.frontend.recording.calls import BoundCall
from stoker.frontend.recording.nodes import CHANNELS, Node
from stoker.ir.primitives import Layout, Primitive
from stoker.ir.semantics import Conversion
from stoker.ir.spec import Scaling
from stoker.rng.draws import GlobalDraws
from stoker.rng.generators import has_drawn

# For a smaller image, Pillow's own call takes less time than recording it.
FEWEST_PIXELS = 64 * 64
# The core's limit on a side is twice this, which leaves room for offsets.
LONGEST_SIDE = 1 << 23
# Pillow may find no memory for a larger image, and that error belongs on the line that makes it.
MOST_PIXELS = 1 << 28
# A copy of a larger picture could take more memory than the process has to spare.
_MOST_PIXELS_COPIED = 1 << 26
# Each primitive of a program needs memory until the last has run.
_DEEPEST = 32
# Loading a file of any other format may change its size or mode.
_SETTLED_FORMATS = frozenset((None, "JPEG", "MPO", "PNG", "WEBP", "BMP"))
# A result that has no metadata copies its attributes from this image.
BLANK = Image.Image()
# A C image in the mode P has a palette from the start.
_NEW_PALETTE = _imaging.new("P", (1, 1))
_OUTLIVED = "an image that outlived its batch's making"

# One for each channel.
Moments = tuple[float, ...]


class Renderer(Protocol):
    """What the recorder needs of a back end."""

    has_cache: bool

    def end_batch(self) -> None: ...

    def accept(self, root: Node) -> bool:
        """Whether the root's file is certain to decode."""

    def decode(
        self, file: _core.Encoded, steps: list[Primitive], mode: str, address: int, has_name: bool
    ) -> bool:
        """Writes the whole picture, interleaved, for another library. False if it is irregular."""

    def borrow(self, image: Image.Image) -> _core.Planes:
        """A real image's pixels, which last only until it is changed."""

    def planes(self, node: Node) -> _core.Planes:
        """Its pixels, which the node keeps."""

    def copy(self, node: Node) -> _core.Planes: ...

    def packed(self, node: Node) -> bytes: ...

    def tensor(
        self, nodes: Sequence[Node], shape: Sequence[int], layout: Layout, conversion: Conversion
    ) -> torch.Tensor:
        """The nodes' planes, one after another. Only one node can be interleaved."""

    def to_float(self, levels: torch.Tensor, scaling: Scaling) -> torch.Tensor: ...

    def look_up(self, levels: NDArray[np.uint8], table: bytes) -> NDArray[np.float32]:
        """The array's three channels come last, and the table has 256 floats for each."""

    def normalize(
        self,
        image: torch.Tensor,
        means: Moments,
        deviations: Moments,
        inplace: bool,
    ) -> torch.Tensor: ...


class Recorder:
    """Between `begin` and `end`, this thread's calls go to their rules.

    A deferred image is an ordinary instance of Pillow's class that holds a node in place of its C
    image. Pillow reaches that only through the property `im`, whose hook puts real pixels there. So
    a call that has no rule is slow, and never wrong.
    """

    def __init__(
        self, calls: Sequence[BoundCall], fused: Mapping[str, bool], renderer: Renderer
    ) -> None:
        self.renderer = renderer
        # By call, whether Pillow fuses multiply-adds in it.
        self.fused = fused
        self.draws = GlobalDraws()
        # How often each call was recorded, and how often each line needed real pixels.
        self.recorded: defaultdict[str, int] = defaultdict(int)
        self.forced: defaultdict[str, int] = defaultdict(int)
        self._hooks = [bound.hook for bound in calls if not bound.call.can_wait]
        self._later_hooks = [bound.hook for bound in calls if bound.call.can_wait]
        # Through a proxy, the rules do not form a cycle that would keep the renderer's memory.
        own = weakref.proxy(self)
        rules = {bound.call.name: _bind_rule(bound, own) for bound in calls}
        self._rules = hooks.DEFAULT_RULES | rules
        self._outer_rules: hooks.Rules = hooks.DEFAULT_RULES
        # Nearly every rule skips a call of this.
        self.load = Image.Image.load
        self._deferred: list[weakref.ref[Image.Image]] = []

    def begin(self) -> None:
        self._outer_rules = hooks.thread.rules
        try:
            hooks.install(self._hooks, self)
            hooks.thread.rules = self._rules
        except BaseException:
            self._end()
            raise

    def end(self) -> None:
        """Images that are still alive get their pixels, since nothing watches them afterwards."""
        try:
            self._end()
        except BaseException:
            self._end()  # Ctrl-C can come at any point, and each step may be repeated.
            raise

    def _end(self) -> None:
        hooks.thread.rules = self._outer_rules
        hooks.remove(self._hooks, self)
        for reference in self._deferred:
            if (image := reference()) is not None:
                self.force(image, _OUTLIVED)
        # If an image cannot be given its pixels these stay, and try again when they are read.
        hooks.remove(self._later_hooks, self)
        self._deferred.clear()
        self.renderer.end_batch()

    def watch(self, image: Image.Image) -> None:
        """Call it before the image gets a node."""
        if not self._deferred:
            hooks.install(self._later_hooks, self)
        self._deferred.append(weakref.ref(image))

    def defer(self, name: str, like: Image.Image, node: Node) -> Image.Image:
        """The result of the call `name`: a new image with the metadata of `like`."""
        self.recorded[name] += 1
        image = like._new(node)  # type: ignore[arg-type]
        self.watch(image)
        return image

    def root(self, mode: str, size: tuple[int, int]) -> Node:
        root = Node(mode, size, self.force)
        if mode == "P":
            root.palette = _NEW_PALETTE
        return root

    def apply(
        self,
        parent: Node,
        primitive: Primitive,
        size: tuple[int, int] | None = None,
        mode: str = "",
    ) -> Node:
        if parent.depth >= _DEEPEST:
            self.renderer.planes(parent)
        node = Node(mode or parent.mode, size or parent.size, self.force)
        node.parent, node.primitive, node.depth = parent, primitive, parent.depth + 1
        if node.mode == "P":
            node.palette = parent.palette
        if parent.precedes_draws:
            node.precedes_draws = not has_drawn()
        return node

    def node_of(self, image: Image.Image, modes: Container[str] = CHANNELS) -> Node | None:
        """Returns None unless the image is deferred and has one of these modes.

        As Pillow's calls do, it loads a file and a new palette.
        """
        if (mode := image.mode) not in modes:
            return None
        node: Any = image._im
        is_unloaded = node is None and image.format in ("JPEG", "PNG")
        if is_unloaded or (type(node) is Node and mode == "P" and _is_dirty(image.palette)):
            image.load()
            node = image._im
        if type(node) is not Node or node.mode != mode or node.size != image.size:
            return None
        return (
            None if (image.palette and mode != "P") or Image.Image.load is not self.load else node
        )

    def adopt(self, image: Image.Image, result_pixels: int = 0) -> Node | None:
        """Like `node_of`, for costly calls, which are worth a copy of a real image's pixels."""
        if (node := self.node_of(image)) is not None:
            return node
        pixels = image.size[0] * image.size[1]
        if max(pixels, result_pixels) < FEWEST_PIXELS or (node := self.borrow(image)) is None:
            return None
        if node.mode == "L" and _has_palette(image):
            return None
        node.pixels = self.renderer.copy(node)
        return node

    def borrow(self, image: Image.Image) -> Node | None:
        """A node over a real image's own pixels, to be rendered at once."""
        width, height = size = image.size
        if image.mode not in CHANNELS or image.palette or image.format not in _SETTLED_FORMATS:
            return None
        if not 0 < width * height <= _MOST_PIXELS_COPIED or max(size) > LONGEST_SIDE:
            return None
        node = self.root(image.mode, size)
        node.pixels = self.renderer.borrow(image)
        return node

    def force(self, image: Image.Image, cause: str = "") -> None:
        """Gives a deferred image its real pixels. Any thread may call it."""
        node: Any = image._im
        if type(node) is not Node:
            return
        if node.levels is not None:
            real = _make_plain(node, node.levels)
        else:
            self.forced[cause or describe_caller()] += 1
            real = make_real(node.mode, node.size, self.renderer.packed(node), node.palette)
        # Another thread may have come first, and drawn on its pixels already.
        if image._im is node:
            image._im = real
            for reference in node.accesses:
                if (access := reference()) is not None:
                    access.follow(image, real)


def _is_dirty(palette: Any) -> bool:
    return bool(palette and palette.dirty)


def _has_palette(image: Image.Image) -> bool:
    """A grey image that `point` made of a palette image has one, which its results inherit."""
    try:
        image.im.getpalettemode()
    except ValueError:
        return False
    return True


def _make_plain(node: Node, levels: tuple[int, ...]) -> Any:
    colour = levels if node.mode == "RGB" else int.from_bytes(levels, "little")
    if node.palette is None:
        return _imaging.fill(node.mode, node.size, colour)
    real = node.palette.crop(box := (0, 0, *node.size))
    real.paste(colour, box)
    return real


def make_real(mode: str, size: tuple[int, int], packed: bytes, palette: Any = None) -> Any:
    """Pillow's C image of these pixels, made without any function that may have been replaced.

    `palette` is another C image. A crop of it has a full copy of its palette.
    """
    real = _imaging.new(mode, size) if palette is None else palette.crop((0, 0, *size))
    decoder = _imaging.raw_decoder(mode, mode)
    decoder.setimage(real, (0, 0, *size))
    decoder.decode(packed)
    return real


def pack(real: Any) -> bytes:
    """The pixels of one of Pillow's C images, in the mode L or RGB."""
    (width, height), encoder = real.size, _imaging.raw_encoder(real.mode, real.mode)
    encoder.setimage(real, (0, 0, width, height))
    packed: bytes = encoder.encode(real.bands * width * height)[2]
    return packed


def make_stand_in(image: Image.Image, real: Any) -> Image.Image:
    """A small real image with the very metadata of `image`, for Pillow's own code to work on."""
    stand_in = BLANK._new(real)
    stand_in.palette, stand_in.info = image.palette, image.info
    return stand_in


def _bind_rule(bound: BoundCall, recorder: Recorder) -> Callable[..., Any]:
    rule, skipped = bound.call.rule, bound.skipped
    if not skipped:
        return partial(rule, recorder)
    owners, names = zip(*bound.skips, strict=True)

    def guarded(*arguments: Any, **keywords: Any) -> Any:
        # A dataset can replace a part of a library between any two calls.
        is_intact = [*map(getattr, owners, names)] == skipped
        return rule(recorder, *arguments, **keywords) if is_intact else NotImplemented

    return guarded
