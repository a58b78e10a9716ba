"""Pillow's public image API, each function called with random arguments."""

import copy
import io
import math
import pickle
from unittest import mock

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageOps, ImageStat, ImageTransform

from tests.frontend.pillow.picker import FILTERS, WARP_FILTERS

MODES = "RGB", "RGB", "RGB", "L", "L", "RGBA", "P", "1", "HSV", "F", "LA", "CMYK", "I;16"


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


def _statistics(image, pick):
    statistics = ImageStat.Stat(image, pick.mask(image))
    return statistics.mean, statistics.median, statistics.extrema


def _call_method(name):
    return lambda image, pick: getattr(image, name)()


def _read_attribute(name):
    return lambda image, pick: getattr(image, name)


_WITHOUT_ARGUMENTS = """apply_transparency close copy entropy get_child_images get_format_mimetype
getbands getbbox getcolors getextrema getpalette getprojection getxmp split tell tobitmap toqimage
toqpixmap verify"""
_ATTRIBUTES = "format format_description has_transparency_data height mode readonly size width"
METHODS = {
    **{name: _call_method(name) for name in _WITHOUT_ARGUMENTS.split()},
    **{name: _read_attribute(name) for name in _ATTRIBUTES.split()},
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
# This table and the next give the arguments that follow the image.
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
OTHER_USES = {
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
}
