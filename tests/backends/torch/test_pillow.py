import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.transforms import functional as F

from stoker._core import Adjustment
from stoker.backends.torch import pillow
from stoker.frontend.pillow.rounding import fuses_blends
from tests import support

FACTORS = [0, 0.3, 0.5, 1, 1.1, 1.7, 2.5, 40]
CASES = {
    Adjustment.BRIGHTNESS: (F.adjust_brightness, FACTORS),
    Adjustment.CONTRAST: (F.adjust_contrast, FACTORS),
    Adjustment.SATURATION: (F.adjust_saturation, FACTORS),
    Adjustment.SHARPNESS: (F.adjust_sharpness, FACTORS),
    Adjustment.HUE: (F.adjust_hue, [-0.5, -0.2, -0.003, 0, 0.003, 0.1, 0.4, 0.5]),
    Adjustment.POSTERIZE: (lambda image, bits: F.posterize(image, int(bits)), range(1, 9)),
    Adjustment.SOLARIZE: (F.solarize, [-3, 0, 1, 100.000001, 127.5, 128, 255, 300]),
    Adjustment.INVERT: (lambda image, _: F.invert(image), FACTORS),
    Adjustment.AUTOCONTRAST: (lambda image, _: F.autocontrast(image), FACTORS),
    Adjustment.EQUALIZE: (lambda image, _: F.equalize(image), FACTORS),
}


def as_batch(pictures):
    return torch.stack(list(map(F.pil_to_tensor, pictures)))


@pytest.mark.parametrize("kind", CASES)
@pytest.mark.parametrize(("mode", "size"), [("RGB", (41, 37)), ("L", (30, 31)), ("RGB", (2, 5))])
def test_each_adjustment_equals_pillows(kind, mode, size):
    function, amounts = CASES[kind]
    # From the whole range of levels down to a single one.
    pictures = [
        support.picture(*size, seed=n).convert(mode).point(lambda v, n=n: v * (7 - n) // 7 + 3 * n)
        for n in range(8)
    ]
    images = as_batch(pictures)
    adjusted = pillow.adjust(
        images, kind, torch.tensor(amounts, dtype=torch.float64), fuses_blends()
    )
    support.assert_same(adjusted, as_batch(map(function, pictures, amounts)))
    support.assert_same(images, as_batch(pictures))


def test_hue_and_grey_equal_pillows_for_a_thirteenth_of_all_colours():
    colours = np.arange(0, 1 << 24, 13, dtype="<u4").view(np.uint8).reshape(1, -1, 4)[..., :3]
    picture = Image.fromarray(colours)
    turned = pillow.adjust(as_batch([picture]), Adjustment.HUE, torch.tensor([0.07]).double())
    support.assert_same(turned, as_batch([F.adjust_hue(picture, 0.07)]))
    support.assert_same(pillow.grey(as_batch([picture])), as_batch([picture.convert("L")]))
