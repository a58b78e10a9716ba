"""Pillow's public image API and torchvision's functions, each called with random arguments.

An operation takes an image and a `Picker`, whose choices do not depend on what is recorded.
"""

import copy
import io
import math
import pickle
import random
from unittest import mock

import numpy as np
import torch
from PIL import (
    Image,
    ImageChops,
    ImageDraw,
    ImageEnhance,
    ImageFilter,
    ImageOps,
    ImageStat,
    ImageTransform,
)
from torchvision import transforms as T
from torchvision.transforms import functional as F
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as F2

from tests.support import noise

FILTERS = list(Image.Resampling)
WARP_FILTERS = Image.Resampling.NEAREST, Image.Resampling.BILINEAR, Image.Resampling.BICUBIC
INTERPOLATIONS = [T.InterpolationMode[member.name] for member in WARP_FILTERS]
MODES = "RGB", "RGB", "RGB", "L", "L", "RGBA", "P", "1", "HSV", "F", "LA", "CMYK", "I;16"


class Picker(random.Random):
    """Mostly good arguments, with some odd and some bad ones."""

    def __init__(self, seed):
        super().__init__(seed)
        self.images, self.accesses, self.pens, self.enhancers = [], [], [], []

    def one(self, *values):
        return self.choice(values)

    def rarely(self, usual, *others):
        return self.choice(others) if self.random() < 0.12 else usual

    def integer(self, low, high):
        value = self.randint(low, max(low, high))
        if self.random() > 0.04:
            return value
        kinds = np.int64, np.int32, torch.tensor, float, np.float32, bool, str, _narrow
        return self.choice(kinds)(value)

    def real(self, low, high, bad=(math.nan, math.inf, None, "1")):
        value = self.uniform(low, high)
        if self.random() > 0.1:
            return self.rarely(value, 0, 1, 0.0, 1.0, 0.5, round(value), round(value, 1), 1e-30)
        kind = self.one(np.float64, np.float32, np.float16, torch.tensor)
        return self.one(kind(value), kind(value), -value, self.choice(bad))

    def sequence(self, *values):
        if self.random() > 0.15:
            return values
        are_plain = all(type(value) in (int, float) for value in values)
        array = np.array(values) if are_plain else values
        return self.one(list(values), list(values), array, values[1:], (*values, 1))

    def side(self):
        return self.rarely(self.one(self.integer(2, 40), self.integer(64, 110)), 1, 1, 2, 0, -1)

    def size(self, image=None):
        width, height = self.side(), self.side()
        if image is not None:
            width, height = self.rarely(width, image.width), self.rarely(height, image.height)
        return self.sequence(width, height)

    def box(self, image):
        (width, height), kind = image.size, self.random()
        if kind < 0.05:
            return self.one(None, (0, 0, width, height))
        reach = self.one(0, 0, 0, 30, 150)
        left, right = sorted(self.uniform(-reach, width + reach) for _ in range(2))
        top, bottom = sorted(self.uniform(-reach, height + reach) for _ in range(2))
        box = [left, top, right, bottom]
        if kind < 0.6:
            box = [self.integer(int(side), 0 if side >= 0 else int(side)) for side in box]
        elif kind < 0.7:
            box = [round(2 * side) / 2 for side in box]
        return self.sequence(*box)

    def colour(self, image=None):
        levels = tuple(self.randrange(256) for _ in range(3))
        usual = levels if image is None or image.mode == "RGB" else levels[0]
        odd = levels[:1], levels[:2], (*levels, 9), [*levels], 0x123456, -1, 300, 1.5, (300, -4, 9)
        return self.one(usual, usual, usual, levels[1], "teal", None, self.one(*odd, "no colour"))

    def fill(self, image):
        levels = [self.randrange(256) for _ in image.getbands()]
        return self.one(0, levels[0], levels, tuple(levels), None, self.one(7.5, 300, -1, [3], "x"))

    def resample(self, filters=FILTERS):
        return self.rarely(member := self.choice(filters), int(member), np.int64(member), 99, 2.0)

    def matrix(self):
        a, e = self.real(0.3, 2, [None]), self.real(0.3, 2, [None])
        b, d = self.one((0, 0), (self.uniform(-1, 1), 0), [self.uniform(-1, 1) for _ in range(2)])
        if self.random() < 0.3:
            a, e = self.one(1, 1, -1), 1
        shifts = [self.one(0, self.randint(-9, 9), self.uniform(-30, 30)) for _ in range(2)]
        return self.sequence(a, b, self.rarely(shifts[0], 4e4, 90), d, e, shifts[1])

    def table(self, image):
        levels = list(self.randbytes(256 * len(image.getbands())))
        odd = [1.3 * level - 9.5 for level in levels], levels[:255], bytes(levels), np.array(levels)
        tensors = [torch.tensor(1), *levels[1:]]
        return self.one(levels, levels, lambda level: 1.5 * level, self.one(*odd, tensors))

    def filter(self):
        # Older versions of Pillow crash on a radius that is not finite.
        radius = self.rarely(self.real(0, 3, [None]), (2, 0), [0.4, 1.7], (0, 0), 39, 200)
        blurs = ImageFilter.GaussianBlur, ImageFilter.GaussianBlur, ImageFilter.BoxBlur
        if self.random() < 0.6:
            return self.choice(blurs)(radius)
        if self.random() < 0.5:
            return self.one(ImageFilter.SMOOTH, ImageFilter.SMOOTH(), *blurs[1:], None)
        built_in = [kind for name, kind in sorted(vars(ImageFilter).items()) if name.isupper()]
        return self.one(
            self.choice([kind for kind in built_in if isinstance(kind, type)]),
            ImageFilter.UnsharpMask(),
            self.one(ImageFilter.MinFilter, ImageFilter.MaxFilter, ImageFilter.MedianFilter)(3),
            ImageFilter.ModeFilter(),
            ImageFilter.Kernel((3, 3), range(9)),
            ImageFilter.Color3DLUT.generate(2, lambda r, g, b: (b, r, g)),
        )

    def other(self):
        return self.choice(self.images)

    def like(self, image):
        """Often another image of this size and mode."""
        alike = [own for own in self.images if (own.mode, own.size) == (image.mode, image.size)]
        made = (
            lambda: self.choice(alike),
            lambda: image.transpose(Image.Transpose.FLIP_LEFT_RIGHT),
            lambda: Image.new(image.mode, image.size, "teal"),
            lambda: self.other().convert(image.mode).resize(image.size),
        )
        return self.rarely(self.choice(made), self.other)()

    def mask(self, image):
        return self.like(image).convert("L") if self.random() < 0.2 else None

    def place(self, image):
        return self.randint(-1, image.width), self.randint(-1, image.height)

    def array(self):
        sides = [self.one(1, 2, 9, 32, 70, 70) for _ in range(2)]
        array = noise(*sides, self.rarely(3, 1, 2, 4), seed=self.randrange(9))
        views = array[::-1], array[..., ::-1], np.asfortranarray(array), array[:, ::2], array > 9
        frozen = np.broadcast_to(array[:1], array.shape)
        greys = array[..., 0], array[..., 0].copy(), array[..., 0].copy().T
        return self.one(array, array, array, self.one(*views, frozen), self.choice(greys))

    def moments(self, channels):
        values = [self.rarely(self.uniform(0.1, 1), 1, 0, -0.5, 1e-40) for _ in range(channels)]
        arrays = np.array(values), np.array(values)[::-1], np.float32(values), torch.tensor(values)
        others = values[0], values[:1], values * 2, torch.tensor(values)[:, None, None], math.nan
        return self.one(values, values, tuple(values), self.choice(arrays), self.choice(others))


def _narrow(value):
    return np.uint8(value % 256)


def _save(image, pick):
    image.save(file := io.BytesIO(), pick.one("JPEG", "PNG", "BMP"))
    return Image.open(io.BytesIO(file.getvalue())), file.getvalue()


def _show(image, pick):
    with mock.patch("PIL.ImageShow.show") as show:
        image.show()
    return show.call_args.args[0] is image


def _load(image, pick):
    pick.accesses.append(image.load())


def _use_access(image, pick):
    access = pick.choice(pick.accesses or [image.load()])
    if pick.random() < 0.4:
        access[0, 0] = pick.randrange(256)
    return access[0, 0], access[pick.place(image)]


def _paste(image, pick):
    if pick.random() < 0.6:
        image = Image.new(image.mode, (pick.randint(64, 90), 70), pick.colour(image))
    if pick.random() < 0.2:
        _load(image, pick)
    pasted = pick.rarely(pick.other(), pick.colour(image))
    left, top = pick.integer(-50, 90), pick.randint(-50, 90)
    corners = left, top
    if isinstance(pasted, Image.Image) and type(left) is int and pick.random() < 0.3:
        corners += left + pasted.width, top + pick.rarely(pasted.height, 3)
    image.paste(pasted, pick.rarely(pick.sequence(*corners), None), pick.rarely(None, pick.other()))
    return image


def _transform(image, pick):
    kinds = Image.Transform
    method, data = pick.rarely(
        (kinds.AFFINE, pick.matrix()),
        (ImageTransform.AffineTransform((1, 0.2, 3, 0, 1, 0)), None),
        (kinds.EXTENT, (1, 2, 30, 40)),
        (kinds.PERSPECTIVE, (1, 0.1, 0, 0, 1, 0, 0.001, 0)),
        (kinds.QUAD, (0, 0, 3, 40, 50, 44, 30, 1)),
        (kinds.AFFINE, None),
    )
    resample = pick.resample(pick.rarely(WARP_FILTERS, FILTERS))
    return image.transform(pick.size(image), method, data, resample, 1, pick.colour(image))


def _rotate(image, pick):
    return image.rotate(
        pick.one(pick.real(-180, 180, [None]), pick.uniform(-30, 30), 90 * pick.randint(-1, 4)),
        pick.resample(WARP_FILTERS),
        pick.random() < 0.3,
        *(pick.rarely(None, pick.place(image)) for _ in range(2)),
        pick.colour(image),
    )


def _resize(image, pick):
    box = pick.box(image) if pick.random() < 0.4 else None
    gap = pick.rarely(None, 1, 2.0, 3, 0.5)
    return image.resize(pick.size(image), pick.rarely(pick.resample(), None), box, gap)


def _convert(image, pick):
    mode = pick.rarely(pick.one("L", "RGB"), None, "no mode", *MODES)
    # Pillow reads beyond a matrix that is too short for the mode.
    matrix = pick.rarely(None, None, (0.3, 0.2, 0.4, 0) * (3 if mode == "RGB" else 1))
    return image.convert(mode, matrix, pick.rarely(None, 0))


def _draw(image, pick):
    pick.pens.append(ImageDraw.Draw(image))
    pen, box = pick.choice(pick.pens), (2, 3, pick.randint(4, 40), pick.randint(4, 40))
    pick.one(pen.line, pen.rectangle, pen.ellipse, pen.point)(box, fill="orange")


def _enhance(image, pick):
    """An enhancer may be used long after it was made, and its image may have changed by then."""
    kinds = ImageEnhance.Color, ImageEnhance.Contrast, ImageEnhance.Brightness
    pick.enhancers.append(enhancer := pick.one(*kinds, ImageEnhance.Sharpness)(image))
    enhancer = pick.one(enhancer, enhancer, pick.choice(pick.enhancers))
    return pick.rarely(enhancer.enhance(pick.real(0, 2, [None])), enhancer.degenerate)


def _fromarray(image, pick):
    array = pick.array()
    made = Image.fromarray(array, pick.rarely(None, "RGB", "L", "HSV"))
    if array.flags.writeable:
        array[0] = 0
    return made


def _frombytes(image, pick):
    mode, size = pick.one("RGB", "RGB", "L"), (pick.randint(1, 80), pick.randint(1, 80))
    contents = bytearray(pick.randbytes(len(mode) * math.prod(size) + pick.rarely(0, -1, 5)))
    given = pick.one(bytes(contents), contents, memoryview(contents))
    made = Image.frombytes(mode, size, given, *pick.rarely((), ("raw", "BGR"), ("none",)))
    contents[:1] = bytes(len(contents[:1]))
    return made


def _set_info(image, pick):
    image.info[pick.one("note", "note", "transparency")] = pick.one(3, [1], (1, 2, 3))


def _putpalette(image, pick):
    colours = pick.rarely(pick.randbytes(pick.one(768, 24)), pick.other().palette, b"", bytes(999))
    image.putpalette(colours, pick.rarely("RGB", "RGBA", "BGR", "L", "none"))


def _edit_palette(image, pick):
    """Pillow's C image has a palette of its own, which follows this one only if told to."""
    image.palette.getcolor((1, 2, pick.randrange(256)), image)
    image.palette.dirty = pick.one(0, 1)


def _enter(image, pick):
    with image as entered:
        return entered.convert("RGB")


def _plainly(name):
    return lambda image, pick: getattr(image, name)()


def _read(name):
    return lambda image, pick: getattr(image, name)


_WITHOUT_ARGUMENTS = """apply_transparency close copy entropy get_child_images get_format_mimetype
getbands getbbox getcolors getextrema getpalette getprojection getxmp split tell tobitmap toqimage
toqpixmap verify"""
_ATTRIBUTES = "format format_description has_transparency_data height mode readonly size width"
METHODS = {
    **{name: _plainly(name) for name in _WITHOUT_ARGUMENTS.split()},
    **{name: _read(name) for name in _ATTRIBUTES.split()},
    "alpha_composite": lambda image, pick: image.alpha_composite(pick.other()),
    "convert": _convert,
    "crop": lambda image, pick: image.crop(pick.box(image)),
    "draft": lambda image, pick: image.draft(pick.one(None, "L", "RGB"), pick.size(image)),
    # Any other distance draws from the C library's generator. It writes only half a 16-bit row.
    "effect_spread": lambda image, pick: image.mode == "I;16" or image.effect_spread(0),
    "filter": lambda image, pick: image.filter(pick.filter()),
    "frombytes": lambda image, pick: image.frombytes(pick.like(image).tobytes()),
    "get_flattened_data": lambda image, pick: image.get_flattened_data()[:99],
    "getchannel": lambda image, pick: image.getchannel(pick.one(0, 2, "G")),
    "getdata": lambda image, pick: list(image.getdata())[:99],
    "getexif": lambda image, pick: dict(image.getexif()),
    "getim": lambda image, pick: type(image.getim()),
    "getpixel": lambda image, pick: image.getpixel(pick.place(image)),
    "histogram": lambda image, pick: image.histogram(pick.mask(image)),
    "im": lambda image, pick: (type(image.im), image.im.size, image.im.mode),
    "load": _load,
    "paste": _paste,
    "point": lambda image, pick: image.point(pick.table(image), pick.rarely(None, "L", "F")),
    "putalpha": lambda image, pick: image.putalpha(pick.one(99, pick.other())),
    "putdata": lambda image, pick: image.putdata([pick.randrange(256)]),
    "putpalette": _putpalette,
    "putpixel": lambda image, pick: image.putpixel(pick.place(image), pick.randrange(256)),
    "quantize": lambda image, pick: image.quantize(8, Image.Quantize.FASTOCTREE),
    "reduce": lambda image, pick: image.reduce(pick.randint(1, 3)),
    "remap_palette": lambda image, pick: image.remap_palette([1, 0, 2]),
    "resize": _resize,
    "rotate": _rotate,
    "save": _save,
    "seek": lambda image, pick: image.seek(pick.one(0, 1)),
    "show": _show,
    "thumbnail": lambda image, pick: image.thumbnail(pick.size(image), pick.resample()),
    "tobytes": lambda image, pick: image.tobytes(*pick.rarely((), ("raw", "BGR"), ("none",))),
    "transform": _transform,
    "transpose": lambda image, pick: image.transpose(pick.resample(list(Image.Transpose))),
}
FUNCTIONS = {
    "alpha_composite": lambda image, pick: Image.alpha_composite(image, pick.like(image)),
    "blend": lambda image, pick: Image.blend(pick.like(image), image, pick.real(-1, 2, [None])),
    "composite": lambda image, pick: Image.composite(image, pick.like(image), pick.mask(image)),
    "effect_mandelbrot": lambda image, pick: Image.effect_mandelbrot((70, 70), (-2, -1, 1, 1), 9),
    "effect_noise": lambda image, pick: Image.effect_noise((70, 70), 0),
    "eval": lambda image, pick: Image.eval(image, lambda level: level // 2),
    "fromarray": _fromarray,
    "frombuffer": lambda image, pick: Image.frombuffer(image.mode, image.size, image.tobytes()),
    "frombytes": _frombytes,
    "linear_gradient": lambda image, pick: Image.linear_gradient("L").resize((70, 70)),
    "merge": lambda image, pick: Image.merge(image.mode, image.split()[::-1]),
    "new": lambda image, pick: Image.new(pick.choice(MODES), pick.size(), pick.colour()),
    "radial_gradient": lambda image, pick: Image.radial_gradient("L").crop((9, 9, 99, 99)),
}
IMAGE_OPS = {
    "autocontrast": lambda image, pick: (pick.one(0, 5), None, pick.mask(image), pick.one(0, 1)),
    "colorize": lambda image, pick: ("navy", "gold"),
    "contain": lambda image, pick: (pick.size(), pick.resample()),
    "cover": lambda image, pick: ((pick.randint(1, 9), pick.randint(1, 9)), pick.resample()),
    "crop": lambda image, pick: (pick.integer(-3, 12),),
    "deform": lambda image, pick: (mock.Mock(getmesh=lambda _: [((0, 0, 9, 9), range(8))]),),
    "equalize": lambda image, pick: (pick.mask(image),),
    "exif_transpose": lambda image, pick: (),
    "expand": lambda image, pick: (pick.one(pick.integer(-3, 30), (1, 9)), pick.colour(image)),
    "fit": lambda image, pick: (pick.size(), pick.resample(), pick.one(0, 0.1), (0.5, 0.2)),
    "flip": lambda image, pick: (),
    "grayscale": lambda image, pick: (),
    "invert": lambda image, pick: (),
    "mirror": lambda image, pick: (),
    "pad": lambda image, pick: (pick.size(), pick.resample(), pick.colour(image)),
    "posterize": lambda image, pick: (pick.integer(1, 8),),
    "scale": lambda image, pick: (pick.uniform(0.1, 1.4), pick.resample()),
    "solarize": lambda image, pick: (pick.real(0, 256),),
}
_BINARY_CHOPS = """add add_modulo darker difference hard_light lighter logical_and logical_or
logical_xor multiply overlay screen soft_light subtract subtract_modulo"""
IMAGE_CHOPS = {
    **dict.fromkeys(_BINARY_CHOPS.split(), lambda image, pick: (pick.like(image),)),
    "blend": lambda image, pick: (pick.like(image), pick.random()),
    "composite": lambda image, pick: (pick.like(image), pick.mask(image)),
    "constant": lambda image, pick: (pick.randrange(256),),
    "duplicate": lambda image, pick: (),
    "invert": lambda image, pick: (),
    # Older versions of Pillow divide by zero for an empty image, and write half of a 16-bit row.
    "offset": lambda image, pick: (3 if min(image.size) and image.mode != "I;16" else None,),
}


def _padding(pick):
    sides = [pick.rarely(pick.integer(0, 9), -2, 90) for _ in range(pick.one(1, 2, 4, 4, 3))]
    return pick.one(sides[0], sides, tuple(sides))


def _window(pick):
    return pick.integer(-5, 30), pick.integer(-5, 30), pick.side(), pick.side()


_BORDERS = "constant", "constant", "edge", "reflect", "symmetric"
# Both versions of torchvision have these.
FUNCTIONAL = {
    "adjust_brightness": lambda image, pick: (pick.real(0, 2, [None]),),
    "adjust_contrast": lambda image, pick: (pick.real(0, 2, [None]),),
    "adjust_gamma": lambda image, pick: (pick.uniform(0.5, 2),),
    "adjust_hue": lambda image, pick: (pick.real(-0.5, 0.5),),
    "adjust_saturation": lambda image, pick: (pick.real(0, 2, [None]),),
    "adjust_sharpness": lambda image, pick: (pick.real(0, 2, [None]),),
    "affine": lambda image, pick: (
        *(pick.uniform(-40, 40), [pick.randint(-9, 9), 2], pick.uniform(0.5, 2), [9.0, 0.0]),
        *(pick.choice(INTERPOLATIONS), pick.fill(image)),
    ),
    "autocontrast": lambda image, pick: (),
    "center_crop": lambda image, pick: (pick.size(),),
    "crop": lambda image, pick: _window(pick),
    "equalize": lambda image, pick: (),
    "five_crop": lambda image, pick: ([9, 20],),
    "gaussian_blur": lambda image, pick: ([3, 3],),
    "hflip": lambda image, pick: (),
    "invert": lambda image, pick: (),
    "pad": lambda image, pick: (
        _padding(pick),
        pick.fill(image),
        pick.rarely(pick.choice(_BORDERS), "wrap", []),
    ),
    "perspective": lambda image, pick: (
        [[0, 0], [9, 0], [9, 9], [0, 9]],
        [[1, 0], [9, 1], [8, 9], [0, 9]],
    ),
    "pil_to_tensor": lambda image, pick: (),
    "posterize": lambda image, pick: (pick.randint(1, 8),),
    "resize": lambda image, pick: ([pick.side(), pick.side()], pick.choice(INTERPOLATIONS)),
    "resized_crop": lambda image, pick: (*_window(pick), [33, 70]),
    "rgb_to_grayscale": lambda image, pick: (pick.one(1, 3, 3, 3, 2),),
    "rotate": lambda image, pick: (
        *(pick.uniform(-90, 90), pick.choice(INTERPOLATIONS), pick.one(False, True)),
        *(None, pick.fill(image)),
    ),
    "solarize": lambda image, pick: (pick.randrange(256),),
    "to_tensor": lambda image, pick: (),
    "vflip": lambda image, pick: (),
}


def _tensor(image, pick):
    levels = pick.one(F.pil_to_tensor, F2.to_image)(image)
    return pick.one(levels, levels.contiguous(), pick.one(levels[:, 1:], levels[None], levels.mT))


def _to_float(image, pick):
    levels, dtype = _tensor(image, pick), pick.rarely(torch.float32, torch.float64, torch.uint8)
    if pick.random() < 0.3:
        return F.convert_image_dtype(levels, dtype)
    return F2.to_dtype(levels, dtype, pick.random() < 0.7)


def _normalize(image, pick):
    floats = F.to_tensor(image) if pick.random() < 0.4 else _to_float(image, pick)
    moments = [pick.moments(floats.shape[-3]) for _ in range(2)]
    before = floats._version
    result = pick.one(F, F2).normalize(floats, *moments, pick.random() < 0.3)
    return result, floats, result is floats, floats._version > before


def _finish(image, pick):
    given = pick.one(image, image, pick.array())
    channels = len(image.getbands()) if given is image else 3 if given.ndim == 3 else 1
    normalize = T.Normalize(pick.moments(channels), pick.moments(channels), pick.random() < 0.3)
    return T.Compose([T.ToTensor(), *pick.rarely([normalize], [])])(given)


def _random_step(image, pick):
    t, share = pick.one(T, T, v2), pick.rarely(0.5, 0, 1, np.float32(0.5))
    scale = pick.rarely((0.08, 1.0), (2, 3), [0.5, 0.5], (0, 0), (1, 0.5))
    ratio = pick.rarely((0.75, 4 / 3), (1, 1), (9, 20), (0.01, 0.02))
    steps = (
        lambda: t.RandomResizedCrop(pick.randint(1, 70), scale, ratio),
        lambda: t.RandomResizedCrop(pick.randint(1, 70), scale, ratio),
        lambda: t.RandomCrop(pick.one(8, 32, image.size[::-1]), pick.one(None, 4)),
        lambda: t.RandomHorizontalFlip(share),
        lambda: t.RandomApply([t.RandomVerticalFlip()], share),
        lambda: t.RandomGrayscale(share),
        lambda: t.ColorJitter(*(pick.one(0, 0.4, (0.5, 0.5)) for _ in range(4))),
        lambda: pick.one(t.RandAugment, t.TrivialAugmentWide, t.AutoAugment)(),
    )
    return pick.choice(steps)()(image)


def _statistics(image, pick):
    statistics = ImageStat.Stat(image, pick.mask(image))
    return statistics.mean, statistics.median, statistics.extrema


def _calls(label, module, table):
    def call(name):
        return lambda image, pick: getattr(module, name)(image, *table[name](image, pick))

    return {f"{label}.{name}": call(name) for name in table}


OPERATIONS = {
    **METHODS,
    **{f"Image.{name}": function for name, function in FUNCTIONS.items()},
    **_calls("ImageOps", ImageOps, IMAGE_OPS),
    **_calls("ImageChops", ImageChops, IMAGE_CHOPS),
    **_calls("v1", F, FUNCTIONAL),
    **_calls("v2", F2, FUNCTIONAL),
    "exif_transpose in place": lambda image, pick: ImageOps.exif_transpose(image, in_place=True),
    "ImageDraw": _draw,
    "floodfill": lambda image, pick: ImageDraw.floodfill(image, (0, 0), image.getpixel((-1, -1))),
    "ImageEnhance": _enhance,
    "ImageStat": _statistics,
    "pixel access": _use_access,
    "info": _set_info,
    "palette": _edit_palette,
    "palette as stored": lambda image, pick: image.getpalette(pick.one(None, "RGBA", "none")),
    "with": _enter,
    "pickle": lambda image, pick: pickle.loads(pickle.dumps(image)),
    "copy.copy": lambda image, pick: copy.copy(image),
    "copy.deepcopy": lambda image, pick: copy.deepcopy(image),
    "==": lambda image, pick: image == pick.one(image.copy(), pick.like(image)),
    "np.array": lambda image, pick: pick.one(np.array, np.asarray)(image),
    "through NumPy": lambda image, pick: Image.fromarray(np.array(image)),
    "to_pil_image": lambda image, pick: F.to_pil_image(_tensor(image, pick)),
    "to float": _to_float,
    "normalize": _normalize,
    "ToTensor, Normalize": _finish,
    "random step": _random_step,
}
# These are picked more often, because they have rules or can disturb them.
FAVOURITES = [
    *("convert", "crop", "filter", "paste", "point", "resize", "rotate", "transform", "transpose"),
    *("crop", "resize", "copy", "load", "pixel access", "thumbnail", "ImageDraw", "histogram"),
    *("Image.blend", "Image.new", "Image.fromarray", "Image.frombytes", "ImageEnhance"),
    *("v1.pad", "v1.adjust_hue", "v1.rgb_to_grayscale", "v1.to_tensor", "np.array", "pickle"),
    *("ImageEnhance", "to float", "normalize", "ToTensor, Normalize", *["random step"] * 4),
]
MASK_FAVOURITES = [
    *("convert", "crop", "paste", "resize", "rotate", "transform", "transpose", "copy", "load"),
    *("v1.pad", "v2.pad", "ImageOps.expand", "v1.resize", "v1.affine", "v1.pil_to_tensor"),
    *("np.array", "putpalette", "palette", "palette as stored", "pixel access", "info", "pickle"),
]
