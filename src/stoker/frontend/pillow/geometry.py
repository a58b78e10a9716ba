"""Rules for the calls that move pixels."""

import math
from functools import cache, lru_cache
from typing import Any

import numpy as np
from PIL import Image, ImageOps
from torchvision.transforms import _functional_pil

from stoker._core import Border
from stoker.frontend.pillow import rounding
from stoker.frontend.pillow.arguments import (
    INTEGERS,
    SEQUENCES,
    adds_to_palette,
    integers,
    is_pillows,
    is_unreadable,
    levels_of,
    reals,
    size_of,
)
from stoker.frontend.pipeline import PatchedError
from stoker.frontend.recording.calls import records
from stoker.frontend.recording.nodes import CHANNELS, MOVABLE, Node
from stoker.frontend.recording.recorder import (
    BLANK,
    FEWEST_PIXELS,
    LONGEST_SIDE,
    MOST_PIXELS,
    Recorder,
)
from stoker.ir.primitives import (
    AddBorder,
    Crop,
    Flip,
    Primitive,
    Resample,
    ResampleBox,
    Transpose,
    Warp,
)
from stoker.ir.semantics import BORDERS, WARP_ORDERS, Padding, Resampling, Semantics, Warping

_FILTERS = {int(member): name.lower() for name, member in Image.Resampling.__members__.items()}
_KNOWN_FILTERS = "nearest", "box", "bilinear", "hamming", "bicubic", "lanczos", "mks2013", "mks2021"
_MIRROR, _FLIP, _SWAP = Flip(left_right=True), Flip(left_right=False), Transpose()
_TRANSPOSES: dict[int, tuple[Primitive, ...]] = {
    Image.Transpose.FLIP_LEFT_RIGHT: (_MIRROR,),
    Image.Transpose.FLIP_TOP_BOTTOM: (_FLIP,),
    Image.Transpose.ROTATE_90: (_SWAP, _FLIP),
    Image.Transpose.ROTATE_180: (_MIRROR, _FLIP),
    Image.Transpose.ROTATE_270: (_SWAP, _MIRROR),
    Image.Transpose.TRANSPOSE: (_SWAP,),
    Image.Transpose.TRANSVERSE: (_SWAP, _MIRROR, _FLIP),
}
# It is looked up once, because a replacement must not run a second time.
_TRANSFORM = Image.Image.transform
# The core's nearest-neighbour warp has only Pillow's fixed-point form, which reaches this far.
_FIXED_POINT_RANGE = 31000
# No two corners within this reach are too far apart for the core.
_FARTHEST = LONGEST_SIDE // 2
# A call that may read little of a real picture is not worth a copy this many times its result.
_MOST_COPIED_PER_PIXEL = 16


def _window(
    recorder: Recorder,
    node: Node,
    left: int,
    top: int,
    size: tuple[int, int],
    fill: tuple[int, ...],
) -> Node:
    """The box of that size and corner. Where it leaves the image, it shows `fill`."""
    right, bottom = left + size[0] - node.size[0], top + size[1] - node.size[1]
    if min(left, top) >= 0 and max(right, bottom) <= 0:
        return (
            node if size == node.size else recorder.apply(node, Crop(top, left, *size[::-1]), size)
        )
    padding = Padding(Border.CONSTANT, fill, on_tensor=False)
    return recorder.apply(node, AddBorder(-left, -top, right, bottom, padding), size)


@records("crop", (Image.Image, "crop"), (Image.Image, "_crop"))
def _crop(recorder: Recorder, self: Image.Image, box: Any) -> Any:
    held: object = self._im
    if held is not None and type(held) is not Node:
        return NotImplemented
    try:
        left, top, right, bottom = map(int, map(round, box if isinstance(box, SEQUENCES) else ()))
    except (TypeError, ValueError, OverflowError):
        return NotImplemented
    if not (-_FARTHEST < left < right < _FARTHEST and -_FARTHEST < top < bottom < _FARTHEST):
        return NotImplemented
    size, most = (right - left, bottom - top), Image.MAX_IMAGE_PIXELS
    if (pixels := size[0] * size[1]) > MOST_PIXELS or (most is not None and pixels > most):
        return NotImplemented
    if (node := recorder.node_of(self, MOVABLE)) is None:
        return NotImplemented
    return recorder.defer("crop", self, _window(recorder, node, left, top, size, ()))


@records("paste", (Image.Image, "paste"))
def _paste(recorder: Recorder, self: Any, im: Any, box: Any, mask: Any) -> Any:
    """Only pasting onto one colour is recorded. `ImageOps` and most letterboxes pad that way."""
    if type(self._im) is not Node or mask is not None or not isinstance(im, Image.Image):
        return NotImplemented
    canvas = recorder.node_of(self, MOVABLE)
    if canvas is None or canvas.levels is None or im.mode != self.mode or self.readonly:
        return NotImplemented
    # What `load` has returned must show the paste.
    if any(reference() for reference in canvas.accesses):
        return NotImplemented
    box = (0, 0) if box is None else box
    if type(box) is not tuple or (box := integers(box, 2) or integers(box, 4)) is None:
        return NotImplemented
    if box[2:] not in ((), (box[0] + im.width, box[1] + im.height)):
        return NotImplemented
    node = recorder.node_of(im, MOVABLE) or recorder.adopt(im, math.prod(self.size))
    if node is None:
        return NotImplemented
    recorder.watch(self)  # Another thread's recorder may have made the canvas.
    pasted = _window(recorder, node, -box[0], -box[1], self.size, canvas.levels)
    self._im = pasted.with_palette(canvas.palette)
    recorder.recorded["paste"] += 1
    return None


@records(
    "pad",
    (_functional_pil, "pad"),
    (ImageOps, "expand"),
    (Image, "new"),
    (Image.Image, "paste"),
    (Image.Image, "tobytes"),
    (Image, "fromarray"),
)
def _pad(recorder: Recorder, img: Any, padding: Any, fill: Any, padding_mode: Any) -> Any:
    """torchvision's `pad` takes much of a small image's time, and mirrors with NumPy."""
    if not is_pillows(img) or "transparency" in img.info or type(padding_mode) is not str:
        return NotImplemented
    sides = (padding,) * 4 if type(padding) is int else _sides_of(padding)
    levels = (fill,) * 3 if type(fill) is int and 0 <= fill <= 255 else _fill_of(fill, img.mode)
    if sides is None or min(sides) < 0 or levels is None:
        return NotImplemented
    border, (width, height) = BORDERS.get(padding_mode), img.size
    # NumPy's way of mirroring more than once has changed between versions.
    if border is None or max(sides) >= (min(width, height) if border else _FARTHEST // 2):
        return NotImplemented
    size = sides[0] + width + sides[2], sides[1] + height + sides[3]
    # A grey result would share the memory of NumPy's array, and so be read-only.
    if size[0] * size[1] > MOST_PIXELS or (border and (img.mode == "L" or is_unreadable(img))):
        return NotImplemented
    if (node := recorder.node_of(img)) is None:
        return NotImplemented
    primitive = AddBorder(sides[0], sides[1], sides[2], sides[3], _padding(border, levels))
    return recorder.defer("pad", BLANK, recorder.apply(node, primitive, size))


def _sides_of(padding: Any) -> tuple[int, ...] | None:
    count = len(padding) if type(padding) in SEQUENCES else 0
    # torchvision takes a single side only as Python's own integer.
    is_known = count in (2, 4) or (count == 1 and type(padding[0]) is int)
    sides = integers(padding, count) if is_known else None
    return sides and sides * (4 // count)


def _fill_of(fill: Any, mode: str) -> tuple[int, ...] | None:
    if fill is None:
        return 0, 0, 0
    levels = integers(fill, 3) if mode == "RGB" else None
    return levels if levels and min(levels) >= 0 and max(levels) <= 255 else None


@lru_cache(maxsize=64)
def _padding(border: Border, levels: tuple[int, ...]) -> Padding:
    return Padding(border, levels, on_tensor=False)


@records("transpose", (Image.Image, "transpose"))
def _transpose(recorder: Recorder, self: Image.Image, method: Any) -> Any:
    primitives = _TRANSPOSES.get(int(method)) if isinstance(method, INTEGERS) else None
    if primitives is None or (node := recorder.node_of(self, MOVABLE)) is None:
        return NotImplemented
    for primitive in primitives:
        node = recorder.apply(node, primitive, node.size[::-1] if primitive is _SWAP else None)
    return recorder.defer("transpose", self, node)


@cache
def _resampling(name: str, mode: str, fused: bool) -> Resampling:
    semantics = Semantics(False, False, MOVABLE[mode])
    return Resampling(name, None, semantics, rounding.pass_order(), is_native=True, fused=fused)


def _filter_of(resample: Any) -> str | None:
    return _FILTERS.get(int(resample)) if isinstance(resample, INTEGERS) else None


def _filter_in_mode(name: str, mode: str) -> str | None:
    """The filter that Pillow uses, if the core has it. Pillow never mixes a palette's indices."""
    if mode in CHANNELS:
        return name
    return "nearest" if mode == "P" or (mode == "I;16" and name == "nearest") else None


@records("resize", (Image.Image, "resize"), is_fused=lambda: rounding.fuses_resizing("bicubic"))
def _resize(
    recorder: Recorder, self: Image.Image, size: Any, resample: Any, box: Any, reducing_gap: Any
) -> Any:
    name = "bicubic" if resample is None else _filter_of(resample)
    size = size_of(size.tolist() if type(size) is np.ndarray and size.dtype.kind == "i" else size)
    if name not in _KNOWN_FILTERS or size is None:
        return NotImplemented
    if reducing_gap is not None and _may_reduce(self, size, reducing_gap):
        return NotImplemented
    if (name := _filter_in_mode(name, self.mode)) is None or (box is None and size == self.size):
        return NotImplemented
    how = _resampling(name, self.mode, recorder.fused["resize"])
    if box is None and self.mode == "I;16":
        box = (0, 0, *self.size)  # Only the core's warp rounds as Pillow does in this mode.
    if box is not None:
        node = _resize_box(recorder, self, size, how, box)
    elif (node := _source(recorder, self, size, is_cheap=name == "nearest")) is not None:
        node = recorder.apply(node, Resample(size[1], size[0], how), size)
    return NotImplemented if node is None else recorder.defer("resize", self, node)


def _may_reduce(image: Image.Image, size: tuple[int, int], gap: Any) -> bool:
    """Whether Pillow may begin with `reduce`. It does so if a side shrinks by twice the gap."""
    if type(gap) not in (float, int) or not 1 <= gap < LONGEST_SIDE:
        return True
    return bool(max(image.width / size[0], image.height / size[1]) > 1.99 * gap)


def _source(
    recorder: Recorder, image: Image.Image, size: tuple[int, int], is_cheap: bool
) -> Node | None:
    """`is_cheap` says that Pillow's time depends on the result's size, and not on the image's."""
    pixels = size[0] * size[1]
    is_mostly_unread = image.width * image.height > _MOST_COPIED_PER_PIXEL * pixels
    if image.mode not in CHANNELS or (is_cheap and (pixels < FEWEST_PIXELS or is_mostly_unread)):
        return recorder.node_of(image, MOVABLE)
    return recorder.adopt(image, pixels)


def _resize_box(
    recorder: Recorder, image: Image.Image, size: tuple[int, int], how: Resampling, box: Any
) -> Node | None:
    if (box := reals(box, 4)) is None:
        return None
    # Pillow holds the box, and works out its sides, in 32-bit floats.
    corners = np.array(box, np.float32)
    (left, top, right, bottom), sides = corners.tolist(), (corners[2:] - corners[:2]).tolist()
    if not (0 <= left < right <= image.width and 0 <= top < bottom <= image.height):
        return None
    if (node := _source(recorder, image, size, is_cheap=True)) is None:
        return None
    if left.is_integer() and top.is_integer() and tuple(sides) == size:
        return _window(recorder, node, int(left), int(top), size, ())
    if how.interpolation != "nearest":
        return recorder.apply(node, ResampleBox(*size[::-1], how, (left, top, right, bottom)), size)
    matrix = sides[0] / size[0], 0, left, 0, sides[1] / size[1], top
    warping = Warping("nearest", (), how.semantics)
    return recorder.apply(node, Warp(size[1], size[0], *matrix, warping), size)


def _fuses_warps() -> bool:
    if (fused := rounding.fuses_warps("bilinear")) != rounding.fuses_warps("bicubic"):
        raise PatchedError("this build of Pillow rounds its two smooth warps in different ways")
    return fused


@records("transform", (Image.Image, "transform"), (Image, "new"), is_fused=_fuses_warps)
def _transform(
    recorder: Recorder,
    self: Image.Image,
    size: Any,
    method: Any,
    data: Any,
    resample: Any,
    fill: Any,
    fillcolor: Any,
) -> Any:
    """Only affine transforms are recorded. `rotate` calls this too."""
    is_affine = isinstance(method, int) and method == Image.Transform.AFFINE
    if not is_affine or type(size) is not tuple or adds_to_palette(self.mode, fillcolor):
        return NotImplemented
    is_array = type(data) is np.ndarray and data.dtype.kind == "f" and data.ndim == 1
    size, matrix, name = (
        size_of(size),
        reals([*data] if is_array else data, 6),
        _filter_of(resample),
    )
    if size is None or matrix is None or name not in WARP_ORDERS:
        return NotImplemented
    if (name := _filter_in_mode(name, self.mode)) is None:
        return NotImplemented
    (a, b, c, d, e, f), (width, height) = matrix, size
    reach = max(
        abs(a) * width + abs(b) * height + abs(c), abs(d) * width + abs(e) * height + abs(f)
    )
    if reach > _FIXED_POINT_RANGE or max(self.size) > _FIXED_POINT_RANGE:
        return NotImplemented
    levels = () if fillcolor is None else levels_of(self.mode, fillcolor)
    if self._im is None and self.format == "PNG":
        return _transform_unloaded(recorder, self, size, method, data, resample, fill, fillcolor)
    if (node := _source(recorder, self, size, is_cheap=True)) is None:
        return NotImplemented
    semantics = Semantics(False, False, MOVABLE[self.mode])
    warping = Warping(name, levels, semantics, recorder.fused["transform"])
    warp = Warp(height, width, a, b, c, d, e, f, warping)
    return recorder.defer("transform", self, recorder.apply(node, warp, size))


def _transform_unloaded(recorder: Recorder, file: Image.Image, *arguments: Any) -> Image.Image:
    """Pillow copies `info` before it loads the file, so the result lacks a PNG's last texts."""
    info = file._new(recorder.root("L", (1, 1))).info  # type: ignore[arg-type]
    file.load()
    result = _TRANSFORM(file, *arguments)
    result.info = info
    return result
