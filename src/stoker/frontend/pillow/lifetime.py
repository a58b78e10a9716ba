"""Rules for how an image comes to be deferred, and for how it stops."""

import weakref
from operator import call
from typing import Any

import numpy as np
import PIL
from PIL import Image

from stoker import _core
from stoker.frontend.pillow.arguments import adds_to_palette, levels_of, size_of
from stoker.frontend.recording.calls import records
from stoker.frontend.recording.hooks import DEFAULT_RULES
from stoker.frontend.recording.nodes import MOVABLE, PLANES, Node
from stoker.frontend.recording.recorder import BLANK, FEWEST_PIXELS, Recorder, make_stand_in

# Pillow 11.3 warns of any mode that `fromarray` is given.
_ARRAY_MODES = (None,) if PIL.__version__.startswith("11.3") else (None, "RGB")
_ARRAYS, _LEVELS = (np.ndarray, np.memmap), np.dtype(np.uint8)


def _give_pixels(image: Image.Image) -> Any:
    node: Any = image._im
    if type(node) is Node:
        node.force(image)
    return NotImplemented


# Any thread may be handed a deferred image.
DEFAULT_RULES["im"] = _give_pixels


@records("im", (Image.Image, "im"), can_wait=True)
def _im(recorder: Recorder, self: Image.Image) -> Any:
    return _give_pixels(self)


class _LazyPixelAccess:
    """What `load` returns. Few callers look at it, so only that forces the pixels."""

    __slots__ = ("__weakref__", "_access", "_image", "_node")

    def __init__(self, image: Image.Image, node: Node) -> None:
        self._image, self._node, self._access = image, node, None
        node.accesses = *filter(call, node.accesses), weakref.ref(self)

    def __getitem__(self, xy: Any) -> Any:
        return (self._access or self._open())[xy]

    def __setitem__(self, xy: Any, colour: Any) -> None:
        (self._access or self._open())[xy] = colour

    def follow(self, image: Image.Image, real: Any) -> None:
        """Pillow's object keeps these pixels, even if the image is closed or given others."""
        if image is self._image:
            self._access = real.pixel_access(0)

    def _open(self) -> Any:
        held: object = self._image._im
        if held is not self._node:
            self._image = Image.Image()._new(self._node)  # type: ignore[arg-type]
        self._node.force(self._image)
        return self._access or self._image.im.pixel_access(0)


@records("load", (Image.Image, "load"), can_wait=True)
def _load(recorder: Recorder, self: Any) -> Any:
    node: Any = self._im
    if type(node) is not Node or self.readonly or (self.palette and node.mode != "P"):
        return NotImplemented
    if self.palette and self.palette.dirty:
        # What `load` has returned must go on showing this image.
        if any(map(call, node.accesses)):
            return NotImplemented
        recorder.load(stand_in := make_stand_in(self, node.palette.copy()))
        self._im = node = node.with_palette(stand_in.im)
    return _LazyPixelAccess(self, node)


@records("getpalette", (Image.Image, "getpalette"))
def _getpalette(recorder: Recorder, self: Image.Image, rawmode: Any) -> Any:
    """Pickles, deep copies and comparisons ask for it, and so does padding."""
    if (node := recorder.node_of(self, PLANES)) is None:
        return NotImplemented
    recorder.recorded["getpalette"] += 1
    if node.palette is None:
        return None
    mode = node.palette.getpalettemode()
    return list(node.palette.getpalette(mode, mode if rawmode is None else rawmode))


@records("copy", (Image.Image, "copy"))
def _copy(recorder: Recorder, self: Image.Image) -> Any:
    node = recorder.node_of(self, PLANES)
    return NotImplemented if node is None else recorder.defer("copy", self, node)


def _defer_packed(
    recorder: Recorder, name: str, size: tuple[int, int], packed: bytes
) -> Image.Image:
    root = recorder.root("RGB", size)
    root.pixels = _core.Planes.packed(packed, root.shape)
    return recorder.defer(name, BLANK, root)


_UNPACKING = (Image, "new"), (Image.Image, "frombytes"), (Image, "_getdecoder")


@records(
    "fromarray", (Image, "fromarray"), (Image, "frombuffer"), (Image, "frombytes"), *_UNPACKING
)
def _fromarray(recorder: Recorder, obj: Any, mode: Any) -> Any:
    """Pillow copies a colour array. A grey one shares its memory, so that stays real."""
    if type(obj) not in _ARRAYS or obj.shape[2:] != (3,) or obj.dtype != _LEVELS:
        return NotImplemented
    if mode not in _ARRAY_MODES or (size := size_of(obj.shape[1::-1])) is None:
        return NotImplemented
    return _defer_packed(recorder, "fromarray", size, obj.tobytes())


@records("frombytes", (Image, "frombytes"), *_UNPACKING)
def _frombytes(
    recorder: Recorder, mode: Any, size: Any, data: Any, decoder_name: Any, *args: Any
) -> Any:
    """The core hands its own pixels to a Python step this way."""
    if mode != "RGB" or decoder_name != "raw" or args or (size := size_of(size)) is None:
        return NotImplemented
    if type(data) not in (bytes, bytearray, memoryview) or not memoryview(data).c_contiguous:
        return NotImplemented
    if len(packed := bytes(data)) != 3 * size[0] * size[1]:
        return NotImplemented
    return _defer_packed(recorder, "frombytes", size, packed)


# The rule calls `new` itself, which must not run a replacement a second time.
@records("new", (Image, "new"), (Image, "new"))
def _new(recorder: Recorder, mode: Any, size: Any, color: Any) -> Any:
    if type(mode) is not str or mode not in MOVABLE or adds_to_palette(mode, color):
        return NotImplemented
    if (size := size_of(size, FEWEST_PIXELS)) is None:
        return NotImplemented
    root = recorder.root(mode, size)
    root.levels = levels_of(mode, color)
    return recorder.defer("new", BLANK, root)
