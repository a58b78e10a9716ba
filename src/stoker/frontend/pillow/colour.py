"""Rules for the calls that change or count colours. `ImageOps` and `ImageEnhance` end in these."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from operator import countOf
from typing import Any

from PIL import Image, ImageEnhance, ImageFilter, ImageStat, _imaging
from torchvision.transforms import _functional_pil

from stoker._core import Adjustment
from stoker.frontend.pillow import rounding
from stoker.frontend.pillow.arguments import is_pillows, reals
from stoker.frontend.recording.calls import Place, RuleT, records
from stoker.frontend.recording.nodes import CHANNELS, PLANES, Node
from stoker.frontend.recording.recorder import (
    BLANK,
    FEWEST_PIXELS,
    Recorder,
    make_real,
    make_stand_in,
    pack,
)
from stoker.ir.primitives import Adjust, Blend, BoxBlur, Grey, LookUp, Primitive, RepeatChannel
from stoker.ir.semantics import Semantics

_PILLOW = Semantics(on_tensor=False, v2=False, channels=3)
_FUSED = replace(_PILLOW, fused=True)
_TO_GREY, _TO_COLOUR = Grey(1, _PILLOW), RepeatChannel()
# With a factor of 0, these give the smoothed image and an image filled with the mean grey.
_SMOOTH = Adjust(int(Adjustment.SHARPNESS), 0.0, _PILLOW)
_MEAN = Adjust(int(Adjustment.CONTRAST), 0.0, _PILLOW)
_SMOOTH_KERNEL = (3, 3), 13, 0, (1, 1, 1, 1, 5, 1, 1, 1, 1)
# They are looked up once, because a class of the user's may be put in their place.
_GAUSSIAN, _SMOOTHING = ImageFilter.GaussianBlur, ImageFilter.SMOOTH
_FILTERS = _GAUSSIAN, ImageFilter.BoxBlur, _SMOOTHING
# The core's time grows with the radius, and Pillow's does not.
_WIDEST_BLUR = 40
# The types of `_im` in an image that is deferred, or has yet to be loaded.
_PENDING: tuple[type, ...] = Node, type(None)
_LEVELS = 256
_RAMPS = {
    mode: bytes(level for level in range(_LEVELS) for _ in range(count))
    for mode, count in PLANES.items()
}
_CONVERTIBLE = *CHANNELS, "P", "RGBA"
# It is looked up once, because a replacement must not run a second time.
_CONVERT = Image.Image.convert


def _in_mode(recorder: Recorder, node: Node, mode: str) -> Node:
    if mode == node.mode:
        return node
    if mode == "RGB" and node.levels is not None:
        plain = recorder.root(mode, node.size)
        plain.levels = node.levels * 3
        return plain
    return recorder.apply(node, _TO_GREY if mode == "L" else _TO_COLOUR, mode=mode)


@records("convert", (Image.Image, "convert"), (Image.Image, "copy"))
def _convert(
    recorder: Recorder,
    self: Image.Image,
    mode: Any,
    matrix: Any,
    dither: Any,
    palette: Any,
    colors: Any,
) -> Any:
    if mode not in ("L", "RGB") or matrix is not None or dither is not None:
        return NotImplemented
    if (node := recorder.node_of(self, _CONVERTIBLE)) is None:
        return NotImplemented
    # Pillow would look for a transparent colour's index among the image's own pixels.
    if node.mode == "P" and type(self.info.get("transparency", 0)) not in (int, bytes):
        return NotImplemented
    like = self
    if node.mode == "P" or "transparency" in self.info:
        # Pillow looks the indices up, converts the transparent colour and warns, all on a ramp.
        ramp = make_real(node.mode, (_LEVELS, 1), _RAMPS[node.mode], node.palette)
        like = _CONVERT(make_stand_in(self, ramp), mode)
    if node.mode == "P":
        node = recorder.apply(node, _TO_COLOUR, mode=mode) if mode == "RGB" else node
        node = recorder.apply(node, LookUp(_table_in(like)), mode=mode)
    elif node.mode == "RGBA":
        node = _without_alpha(recorder, node)
    return recorder.defer("convert", like, _in_mode(recorder, node, mode))


def _without_alpha(recorder: Recorder, root: Node) -> Node:
    """Another source on the same file, so that alpha is neither unpacked nor stored."""
    assert root.file is not None
    if root.colours is None:
        root.colours = recorder.root("RGB", root.size)
        root.colours.file, root.colours.precedes_draws = root.file.in_colour(), root.precedes_draws
    return root.colours


def _table_in(ramp: Image.Image) -> bytes:
    """The levels that a call has made of a ramp, one channel after another."""
    packed, channels = pack(ramp.im), CHANNELS[ramp.mode]
    return b"".join(packed[channel::channels] for channel in range(channels))


# The rule calls `point` itself, which must not run a replacement a second time.
@records("point", (Image.Image, "point"), (Image.Image, "point"))
def _point(recorder: Recorder, self: Image.Image, lut: Any, mode: Any) -> Any:
    if mode is not None or isinstance(lut, Image.ImagePointHandler):
        return NotImplemented
    if (node := recorder.adopt(self)) is None:
        return NotImplemented
    return recorder.defer("point", self, recorder.apply(node, LookUp(_table_of(lut, node.mode))))


def _table_of(lut: Any, mode: str) -> bytes:
    channels = CHANNELS[mode]
    if type(lut) is list and len(lut) == countOf(map(type, lut), int) == channels * _LEVELS:
        with suppress(ValueError):
            return bytes(lut)
    # Pillow calls a function, rounds, clips and complains as it would have for the image.
    ramp = BLANK._new(make_real(mode, (_LEVELS, 1), _RAMPS[mode]))
    return _table_in(ramp.point(lut))


@records("histogram", (Image.Image, "histogram"))
def _histogram(recorder: Recorder, self: Image.Image, mask: Any, extrema: Any) -> Any:
    if mask is not None or (node := recorder.node_of(self)) is None:
        return NotImplemented
    recorder.recorded["histogram"] += 1
    return recorder.renderer.planes(node).histogram()


_FOR_THE_MEAN = (
    (Image.Image, "convert"),
    (Image.Image, "histogram"),
    (ImageStat, "Stat"),
    (ImageStat.Stat, "mean"),
    (Image, "new"),
)


@records("contrast", (ImageEnhance.Contrast, "__init__"), *_FOR_THE_MEAN)
def _contrast(recorder: Recorder, self: Any, image: Any) -> Any:
    """The constructor reads the image's mean. Left to the core, that needs no pixels yet."""
    if not is_pillows(image) or "transparency" in image.info:
        return NotImplemented
    if (node := recorder.node_of(image)) is None:
        return NotImplemented
    self.image = image
    self.degenerate = recorder.defer("contrast", BLANK, recorder.apply(node, _MEAN))
    return None


@records("blend", (Image, "blend"), (_imaging, "blend"), is_fused=rounding.fuses_blends)
def _blend(recorder: Recorder, im1: Any, im2: Any, alpha: Any) -> Any:
    if not (isinstance(im1, Image.Image) and isinstance(im2, Image.Image)):
        return NotImplemented
    if (factor := reals((alpha,), 1)) is None or (im1.mode, im1.size) != (im2.mode, im2.size):
        return NotImplemented
    # However small a real image is, a copy of it costs less than forcing the other one.
    worth = FEWEST_PIXELS if type(im1._im) in _PENDING or type(im2._im) in _PENDING else 0
    if (base := recorder.adopt(im1, worth)) is None or (node := recorder.adopt(im2, worth)) is None:
        return NotImplemented
    if base is not node:
        node = recorder.apply(node, _blend_of(recorder, base, node, factor[0]))
    return recorder.defer("blend", im1, node)


def _blend_of(recorder: Recorder, base: Node, node: Node, factor: float) -> Primitive:
    """The core has the bases of `ImageEnhance` built in, so only any other is rendered now."""
    fused, parent = recorder.fused["blend"], base.parent
    if base.levels is not None:
        return Blend(factor, fused, base.levels)
    if base.primitive is _SMOOTH and parent is node:
        kind = Adjustment.SHARPNESS
    elif base.primitive is _MEAN and parent is node:
        kind = Adjustment.CONTRAST
    elif (
        base.primitive is _TO_COLOUR
        and parent is not None
        and parent.primitive is _TO_GREY
        and parent.parent is node
    ):
        kind = Adjustment.SATURATION
    else:
        return Blend(factor, fused, (recorder.renderer.planes(base),))
    return Adjust(int(kind), factor, _FUSED if fused else _PILLOW)


@records(
    "filter",
    (Image.Image, "filter"),
    *((kind, "filter") for kind in _FILTERS),
    is_fused=rounding.fuses_blurs,
)
def _filter(recorder: Recorder, self: Image.Image, filter: Any) -> Any:
    primitive = _primitive_of(filter, recorder.fused["filter"])
    if primitive is None or (node := recorder.adopt(self)) is None:
        return NotImplemented
    return recorder.defer("filter", self, recorder.apply(node, primitive))


def _primitive_of(filter: Any, fused: bool) -> Primitive | None:
    if filter is _GAUSSIAN or filter is _SMOOTHING:
        filter = filter()
    if type(filter) not in _FILTERS or "filter" in vars(filter):
        return None
    if type(filter) is _SMOOTHING:
        return _SMOOTH if filter.filterargs == _SMOOTH_KERNEL else None
    radius = filter.radius
    # Pillow 13 fails on one of NumPy's floats.
    radii = reals((radius, radius) if type(radius) in (int, float) else radius, 2)
    if radii is None or min(radii) < 0 or max(radii) > _WIDEST_BLUR:
        return None
    return BoxBlur(radii[0], radii[1], type(filter) is _GAUSSIAN, fused)


# The rules that this registers make one image where `ImageEnhance` would make up to three.
def _records_enhancer(name: str, enhancer: str, *skips: Place) -> Callable[[RuleT], RuleT]:
    kind = getattr(ImageEnhance, enhancer)
    return records(
        name,
        (_functional_pil, name),
        *((ImageEnhance, enhancer), (kind, "__init__"), (kind, "enhance")),
        *((Image, "blend"), (_imaging, "blend"), *skips),
        is_fused=rounding.fuses_blends,
    )


@_records_enhancer("adjust_brightness", "Brightness", (Image, "new"))
def _adjust_brightness(recorder: Recorder, img: Any, brightness_factor: Any) -> Any:
    return _enhance(recorder, "adjust_brightness", img, brightness_factor, None)


@_records_enhancer("adjust_contrast", "Contrast", *_FOR_THE_MEAN)
def _adjust_contrast(recorder: Recorder, img: Any, contrast_factor: Any) -> Any:
    return _enhance(recorder, "adjust_contrast", img, contrast_factor, Adjustment.CONTRAST)


@_records_enhancer("adjust_saturation", "Color", (Image.Image, "convert"))
def _adjust_saturation(recorder: Recorder, img: Any, saturation_factor: Any) -> Any:
    return _enhance(recorder, "adjust_saturation", img, saturation_factor, Adjustment.SATURATION)


def _enhance(
    recorder: Recorder, name: str, image: Any, amount: Any, kind: Adjustment | None
) -> Any:
    """Without `kind`, it blends with black."""
    if not is_pillows(image) or image.mode != "RGB" or type(image._im) is not Node:
        return NotImplemented
    if "transparency" in image.info or (factor := reals((amount,), 1)) is None:
        return NotImplemented
    if (node := recorder.node_of(image)) is None:
        return NotImplemented
    fused = recorder.fused[name]
    primitive: Primitive = (
        Blend(factor[0], fused, (0, 0, 0))
        if kind is None
        else Adjust(int(kind), factor[0], _FUSED if fused else _PILLOW)
    )
    # The result has the metadata of the image that is blended in.
    like = image if kind is Adjustment.SATURATION else BLANK
    return recorder.defer(name, like, recorder.apply(node, primitive))


# torchvision leaves Pillow for NumPy halfway through the next two. Their results have no metadata.
_TO_NUMPY_AND_BACK = (Image.Image, "convert"), (Image.Image, "tobytes"), (Image, "fromarray")


@records(
    "hue",
    (_functional_pil, "adjust_hue"),
    *_TO_NUMPY_AND_BACK,
    (Image.Image, "split"),
    (Image, "merge"),
)
def _adjust_hue(recorder: Recorder, img: Any, hue_factor: Any) -> Any:
    if not (isinstance(hue_factor, float) and -0.5 <= hue_factor <= 0.5):
        return NotImplemented
    if not is_pillows(img) or img.mode != "RGB" or (node := recorder.adopt(img)) is None:
        return NotImplemented
    node = recorder.apply(node, Adjust(int(Adjustment.HUE), hue_factor, _PILLOW))
    return recorder.defer("hue", BLANK, node)


@records("grey", (_functional_pil, "to_grayscale"), *_TO_NUMPY_AND_BACK)
def _to_grayscale(recorder: Recorder, img: Any, num_output_channels: Any) -> Any:
    if num_output_channels != 3 or not is_pillows(img) or "transparency" in img.info:
        return NotImplemented
    if (node := recorder.adopt(img)) is None:
        return NotImplemented
    grey = _in_mode(recorder, _in_mode(recorder, node, "L"), "RGB")
    return recorder.defer("grey", BLANK, grey)
