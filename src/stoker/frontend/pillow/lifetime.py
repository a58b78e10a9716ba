"""Rules for how an image comes to be deferred, and for how it stops."""

import io
import math
import os
import struct
import weakref
from operator import call
from typing import Any

import numpy as np
import PIL
from PIL import Image, ImageFile, _imaging
from PIL.JpegImagePlugin import JpegImageFile

from stoker import _core
from stoker.frontend.pillow.arguments import levels_of, size_of
from stoker.frontend.pillow.callers import describe_caller
from stoker.frontend.pillow.calls import records
from stoker.frontend.pillow.hooks import DEFAULT_RULES
from stoker.frontend.pillow.nodes import CHANNELS, Node
from stoker.frontend.pillow.recorder import BLANK, FEWEST_PIXELS, MOST_PIXELS, Recorder
from stoker.rng.generators import has_drawn

# Beyond twice its pixels and this much metadata, a stream holds more than the picture.
_MOST_METADATA_BYTES = 4 << 20
# Pillow 11.3 warns of any mode that `fromarray` is given.
_ARRAY_MODES = (None,) if PIL.__version__.startswith("11.3") else (None, "RGB")
_ARRAYS, _LEVELS = (np.ndarray, np.memmap), np.dtype(np.uint8)
# With the second, `draft` has found nothing to leave out, as it often does for `thumbnail`.
_FULL_SIZE = (), (1, 0)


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
def _load(recorder: Recorder, self: Image.Image) -> Any:
    node: Any = self._im
    if type(node) is not Node or self.palette or self.readonly:
        return NotImplemented
    return _LazyPixelAccess(self, node)


@records("getpalette", (Image.Image, "getpalette"))
def _getpalette(recorder: Recorder, self: Image.Image, rawmode: Any) -> Any:
    """Pickles, deep copies and comparisons ask for it."""
    if recorder.node_of(self) is None:
        return NotImplemented
    recorder.recorded["getpalette"] += 1
    return None


@records(
    "open",
    (ImageFile.ImageFile, "load"),
    *((JpegImageFile, name) for name in ("load_read", "load_prepare", "load_end")),
    (Image, "_getdecoder"),
    (_imaging, "jpeg_decoder"),
)
def _load_file(recorder: Recorder, self: Any) -> Any:
    """Takes the file's bytes where Pillow would decode them, and closes what Pillow would."""
    if not self.tile or self.fp is None:
        return NotImplemented
    kind: type = type(self)
    if kind is not JpegImageFile:
        return _leave_to_pillow(recorder, f"a {self.format} file")
    if self.mode not in CHANNELS or not _is_untouched(self):
        return _leave_to_pillow(recorder, "a JPEG in another mode or as a draft")
    root = recorder.root(self.mode, self.size)
    try:
        root.file = _core.Encoded(_read(self, 2 * root.byte_count + _MOST_METADATA_BYTES))
    except (ValueError, IndexError, struct.error):
        # Pillow has an error of its own for a file that was closed or that ends too soon.
        return NotImplemented
    if root.file.shape != root.shape or not recorder.renderer.accept(root):
        return _leave_to_pillow(recorder, "an irregular JPEG")
    # Bytes without a name may have been encoded at random just now, as an augmentation.
    has_name = hasattr(self.fp, "name")
    root.precedes_draws = recorder.renderer.has_cache and (has_name or not has_drawn())
    recorder.watch(self)
    self.map, self._im, self.tile, self.readonly = None, root, [], 0
    if self._exclusive_fp and self._close_exclusive_fp_after_loading:
        self.fp.close()
    self.fp = None
    recorder.recorded["open"] += 1
    return Image.Image.load(self)


def _leave_to_pillow(recorder: Recorder, what: str) -> Any:
    recorder.forced[describe_caller(f"decoding {what}")] += 1
    return NotImplemented


def _is_untouched(file: Any) -> bool:
    """Whether Pillow would decode the whole picture in its usual way."""
    if file._im is not None or file.decoderconfig not in _FULL_SIZE or "jpeg" in Image.DECODERS:
        return False
    if math.prod(file.size) > MOST_PIXELS:
        return False
    is_whole: bool = file.tile == [("jpeg", (0, 0, *file.size), 0, (file.mode, ""))]
    return is_whole and vars(file).keys().isdisjoint(("load_read", "load_prepare", "load_end"))


def _read(file: Any, most: int) -> bytes:
    """Returns nothing if there is more than `most`."""
    stream, blocks = file.fp, []
    # These tell their size at no cost, which spares joining blocks.
    size = 0
    if type(stream) is io.BytesIO:
        size = stream.seek(0, io.SEEK_END)
    elif type(stream) is io.BufferedReader and type(stream.raw) is io.FileIO:
        size = os.fstat(stream.fileno()).st_size
    stream.seek(0)
    if size:
        return bytes(stream.read(size)) if size <= most else b""
    while block := stream.read(file.decodermaxblock):
        if (most := most - len(block)) < 0:
            return b""
        blocks.append(block)
    return b"".join(blocks)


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
    if mode not in ("L", "RGB") or (size := size_of(size, FEWEST_PIXELS)) is None:
        return NotImplemented
    root = recorder.root(mode, size)
    root.levels = levels_of(mode, color)
    return recorder.defer("new", BLANK, root)


@records("copy", (Image.Image, "copy"))
def _copy(recorder: Recorder, self: Image.Image) -> Any:
    node = recorder.node_of(self)
    return NotImplemented if node is None else recorder.defer("copy", self, node)
