"""The operations that random sequences are made of. Each takes an image and a `Picker`."""

from PIL import ImageChops, ImageOps
from torchvision.transforms import functional as F
from torchvision.transforms.v2 import functional as F2

from tests.frontend.pillow import pillow_api, torchvision_api


def _calls(label, module, table):
    def call(name):
        return lambda image, pick: getattr(module, name)(image, *table[name](image, pick))

    return {f"{label}.{name}": call(name) for name in table}


OPERATIONS = {
    **pillow_api.METHODS,
    **{f"Image.{name}": function for name, function in pillow_api.FUNCTIONS.items()},
    **_calls("ImageOps", ImageOps, pillow_api.IMAGE_OPS),
    **_calls("ImageChops", ImageChops, pillow_api.IMAGE_CHOPS),
    **_calls("v1", F, torchvision_api.FUNCTIONAL),
    **_calls("v2", F2, torchvision_api.FUNCTIONAL),
    **pillow_api.OTHER_USES,
    **torchvision_api.OTHER_USES,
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
