"""What training code commonly does is recorded, and needs no real pixels."""

import copy
import io
import pickle

import numpy as np
import pytest
import torch
from PIL import Image, ImageEnhance, ImageFilter, ImageOps, ImageStat
from PIL.Image import blend, fromarray
from torchvision import transforms as T
from torchvision.transforms import functional as F
from torchvision.transforms import v2
from torchvision.transforms.functional import normalize, to_tensor

from tests.frontend.pillow.outcomes import assert_invisible
from tests.frontend.pillow.recording import recording
from tests.support import MEAN_AND_STD, exif_with, jpeg_bytes, noise, picture

JPEG = jpeg_bytes(picture(90, 120), exif=exif_with(6))
GREY_JPEG = jpeg_bytes(picture(90, 120).convert("L"))
AFFINE, SHEAR = Image.Transform.AFFINE, (1, 0.3, -4, 0, 1, 2)
BILINEAR = Image.Resampling.BILINEAR


def opened(contents=JPEG):
    return Image.open(io.BytesIO(contents))


def loaded(image):
    image.load()
    image.load()
    return image


def letterbox(image):
    canvas = Image.new(image.mode, (128, 128), "grey")
    canvas.paste(image, (4, 19))
    return canvas


def method(name, *arguments, **keywords):
    return lambda image: getattr(image, name)(*arguments, **keywords)


def function(call, *arguments, **keywords):
    return lambda image: call(image, *arguments, **keywords)


def enhance(kind):
    return lambda image: kind(image).enhance(1.3)


# By case, a call that must be counted, and the code.
CASES = {
    "load": ("open", loaded),
    "copy": ("copy", method("copy")),
    "copy.copy": ("copy", copy.copy),
    "deepcopy": ("getpalette", copy.deepcopy),
    "pickle": ("getpalette", lambda image: pickle.loads(pickle.dumps(image))),
    "getexif": ("open", lambda image: (dict(loaded(image).getexif()), image)),
    "exif_transpose": ("open", ImageOps.exif_transpose),
    "draft in full size": ("open", lambda image: (image.draft(None, (99, 99)), loaded(image))),
    "convert RGB": ("convert", method("convert", "RGB")),
    "convert L": ("convert", method("convert", "L")),
    "crop": ("crop", method("crop", (3, 4.5, 50, 60))),
    "crop outside": ("crop", method("crop", [-9, 40, 150, 99])),
    **{own.name: ("resize", method("resize", (50, 99), own)) for own in Image.Resampling},
    **{
        f"{own.name} box": ("resize", method("resize", (50, 99), own, (2.5, 3, 100, 80.2)))
        for own in Image.Resampling
    },
    "NumPy's numbers": ("resize", method("resize", np.array([50, 40]), np.int64(2))),
    "torch.Size": ("resize", method("resize", torch.Size([50, 40]))),
    "reducing_gap": ("resize", method("resize", (50, 40), reducing_gap=3.0)),
    **{own.name: ("transpose", method("transpose", own)) for own in Image.Transpose},
    "rotate": ("transform", method("rotate", 17)),
    "rotate and expand": ("transform", method("rotate", -40, BILINEAR, True, fillcolor="red")),
    "rotate squarely": ("transpose", method("rotate", 90, expand=True)),
    "affine": ("transform", method("transform", (80, 70), AFFINE, SHEAR, Image.BICUBIC)),
    "affine array": ("transform", method("transform", (80, 70), AFFINE, np.array(SHEAR))),
    "point": ("point", method("point", lambda level: level * 1.2)),
    "paste": ("paste", letterbox),
    "blend": ("blend", lambda image: blend(image, ImageOps.mirror(image), 0.4)),
    "ImageStat": ("histogram", lambda image: ImageStat.Stat(image).mean),
    "autocontrast": ("point", ImageOps.autocontrast),
    "equalize": ("point", ImageOps.equalize),
    "invert": ("point", ImageOps.invert),
    "posterize": ("point", function(ImageOps.posterize, 3)),
    "solarize": ("point", ImageOps.solarize),
    "mirror": ("transpose", ImageOps.mirror),
    "flip": ("transpose", ImageOps.flip),
    "grayscale": ("convert", ImageOps.grayscale),
    "expand": ("paste", function(ImageOps.expand, 5, "red")),
    "ImageOps.pad": ("paste", function(ImageOps.pad, (70, 70))),
    "fit": ("resize", function(ImageOps.fit, (70, 70))),
    "contain": ("resize", function(ImageOps.contain, (70, 70))),
    "Brightness": ("blend", enhance(ImageEnhance.Brightness)),
    "Color": ("blend", enhance(ImageEnhance.Color)),
    "Contrast": ("contrast", enhance(ImageEnhance.Contrast)),
    "Sharpness": ("filter", enhance(ImageEnhance.Sharpness)),
    "GaussianBlur": ("filter", method("filter", ImageFilter.GaussianBlur(1.4))),
    "BoxBlur": ("filter", method("filter", ImageFilter.BoxBlur(2))),
    **{
        name: (name, lambda image, name=name: getattr(F, name)(image.convert("RGB"), 1.3))
        for name in ("adjust_brightness", "adjust_contrast", "adjust_saturation")
    },
    "hue": ("hue", lambda image: F.adjust_hue(image.convert("RGB"), 0.1)),
    "v2 hue": ("hue", lambda image: v2.functional.adjust_hue(image.convert("RGB"), -0.1)),
    "grey": ("grey", T.Grayscale(3)),
    "v2 grey": ("grey", v2.Grayscale(3)),
    "pad": ("pad", T.Pad(4)),
    "pad two sides": ("pad", v2.Pad((4, 2), 7)),
    "pad in colour": ("pad", lambda image: F.pad(image.convert("RGB"), [3], (1, 2, 3))),
    "reflect": ("pad", lambda image: F.pad(image.convert("RGB"), 4, padding_mode="reflect")),
    "np.array": ("np.array", np.array),
    "np.asarray": ("np.array", np.asarray),
    "ToTensor": ("to_tensor", T.ToTensor()),
    "imported to_tensor": ("to_tensor", to_tensor),
    "to_tensor of an array": ("to_tensor", lambda image: to_tensor(np.array(image))),
    "imported normalize": ("normalize", lambda image: normalize(to_tensor(image), [0.5], [0.2])),
    "Normalize": ("normalize", lambda image: T.Normalize(0.5, 0.2, True)(to_tensor(image))),
    "both": ("ToTensor+Normalize", T.Compose([T.ToTensor(), T.Normalize([0.5], [0.2])])),
    "PILToTensor": ("pil_to_tensor", T.PILToTensor()),
    "ConvertImageDtype": (
        "convert_image_dtype",
        T.Compose([T.PILToTensor(), T.ConvertImageDtype(torch.float32)]),
    ),
    "ToImage": ("pil_to_tensor", v2.ToImage()),
    "ToDtype": ("v2.to_dtype", v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32, scale=True)])),
    "v2 Normalize": (
        "v2.normalize",
        v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32, True), v2.Normalize([0.5], [0.2])]),
    ),
}


@pytest.mark.parametrize("contents", [JPEG, GREY_JPEG], ids=["RGB", "L"])
@pytest.mark.parametrize("case", CASES)
def test_a_call_is_recorded_and_forces_nothing(case, contents):
    name, call = CASES[case]
    counters = assert_invisible(lambda: call(opened(contents)))
    assert counters.recorded[name]
    assert counters.recorded["open"] == 1
    assert counters.forced == {}


@pytest.mark.parametrize("t", [T, v2], ids=["v1", "v2"])
def test_a_small_array_stays_deferred_through_torchvisions_steps(t):
    steps = [t.RandomCrop(32, padding=4), t.RandomHorizontalFlip(1)]
    steps += [t.ColorJitter(0.4, 0.4, 0.4, 0.1), t.RandomAdjustSharpness(2, 1), t.PILToTensor()]
    steps += [t.ConvertImageDtype(torch.float32), t.Normalize(*MEAN_AND_STD)]
    counters = assert_invisible(lambda: t.Compose(steps)(fromarray(noise(32, 32, 3))))
    assert counters.recorded.keys() >= {"fromarray", "pad", "crop", "transpose", "pil_to_tensor"}
    assert counters.forced == {}


def test_an_image_of_a_mapped_array_is_deferred(tmp_path):
    np.save(path := tmp_path / "images.npy", noise(2, 32, 32, 3))
    images = np.load(path, mmap_mode="r")
    assert assert_invisible(lambda: fromarray(images[1])).recorded["fromarray"]


def test_a_radius_from_numpy_is_judged_by_pillow():
    assert_invisible(lambda: opened().filter(ImageFilter.GaussianBlur(np.float64(1.2))))


def test_a_real_image_is_deferred_again_by_a_costly_call():
    image = picture(90, 120)
    counters = assert_invisible(lambda: to_tensor(image.resize((70, 70)).crop((1, 2, 30, 40))))
    assert counters.recorded == {"resize": 1, "crop": 1, "to_tensor": 1}


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("Image.getbbox", method("getbbox")),
        ("ImageEnhance.enhance", lambda image: ImageEnhance.Brightness(image).enhance(1e7)),
    ],
)
def test_an_unknown_call_is_named_with_its_line(name, call):
    with recording() as counters:
        call(opened().convert("RGB"))
    ((cause, count),) = counters.forced.items()
    assert count == 1
    assert name in cause
    assert __file__ in cause


def test_the_views_of_an_image_share_its_decode():
    """The first sample cannot know that a second view will follow."""
    crop, samples = T.Compose([T.RandomResizedCrop(24), T.ToTensor()]), 5

    def views():
        return [[*map(crop, [opened().convert("RGB")] * 6)] for _ in range(samples)]

    assert assert_invisible(views).own_decoder == samples + 1


def test_a_long_chain_of_calls_is_rendered_in_parts():
    def chain():
        image = opened()
        for _ in range(200):
            image = image.rotate(3, BILINEAR).point(lambda level: level + 1)
        return image

    assert assert_invisible(chain).forced == {}


@pytest.mark.parametrize("resample", Image.Resampling)
@pytest.mark.parametrize("shape", [(2, 40_000), (40_000, 2), (700, 5)])
def test_very_long_images_are_resized_as_by_pillow(shape, resample):
    pixels, box = noise(*shape, 3), (0.5, 0.25, shape[1] - 0.3, shape[0])
    counters = assert_invisible(
        lambda: [fromarray(pixels).resize((37, 41), resample, own) for own in (None, box)]
    )
    assert counters.recorded["resize"] == 2


def test_the_spare_byte_of_a_colour_pixel_shows_in_no_result():
    """Pillow's own calls leave 0 or 255 in it, and forced pixels always have 255."""

    def run():
        image, files = opened().resize((70, 70)).crop((-9, 0, 60, 70)), []
        for kind in ("WEBP", "TIFF", "GIF", "PPM"):
            image.save(file := io.BytesIO(), kind)
            files.append(file.getvalue())
        converted = [image.convert(mode) for mode in ("RGBX", "RGBA", "CMYK", "YCbCr", "P", "I")]
        quantized = [image.quantize(9, way) for way in range(3)]
        return files, converted, quantized, image.getcolors(9999), image.getbbox()

    assert assert_invisible(run).recorded["crop"]


def test_a_grey_image_keeps_the_palette_that_point_left_in_it():
    image = picture(90, 120).convert("P").point(range(256), "L")
    assert_invisible(lambda: image.resize((99, 99), Image.Resampling.NEAREST))


def test_an_image_that_may_not_fit_in_memory_is_left_to_pillow():
    """Pillow does not touch the memory of an image without a colour."""
    with recording() as counters:
        Image.new("L", (20_000, 20_000), None)
    assert counters.recorded == {}
