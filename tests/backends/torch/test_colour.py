import pytest
import torch
from torchvision.transforms import functional as v1_functions
from torchvision.transforms.v2 import functional as v2_functions

from stoker._core import Adjustment
from stoker.backends.torch.colour import adjust, grey
from tests.per_sample.oracle import assert_within_allowance, batch

FACTORS = [0.0, 0.37, 0.9, 1.0, 1.21, 1.9]
KINDS = {
    Adjustment.BRIGHTNESS: ("adjust_brightness", FACTORS),
    Adjustment.CONTRAST: ("adjust_contrast", FACTORS),
    Adjustment.SATURATION: ("adjust_saturation", FACTORS),
    Adjustment.HUE: ("adjust_hue", [-0.5, -0.21, 0.0, 0.013, 0.3, 0.5]),
    Adjustment.SHARPNESS: ("adjust_sharpness", FACTORS),
    Adjustment.INVERT: ("invert", None),
    Adjustment.POSTERIZE: ("posterize", [0, 1, 3, 5, 7, 8]),
    Adjustment.SOLARIZE: ("solarize", [0.0, 0.1, 0.5, 0.7, 0.9, 1.0]),
    Adjustment.AUTOCONTRAST: ("autocontrast", None),
    Adjustment.EQUALIZE: ("equalize", None),
}
# Their sums and fused multiplications round by a pixel's place in memory.
INEXACT = Adjustment.CONTRAST, Adjustment.SATURATION, Adjustment.SHARPNESS


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.name)
def test_each_image_gets_torchvisions_adjustment_by_its_own_amount(kind, dtype, channels):
    images, (name, amounts) = batch(dtype, channels), KINDS[kind]
    if kind is Adjustment.SOLARIZE and dtype is torch.uint8:
        amounts = [255 * amount for amount in amounts]
    arguments = [()] * 6 if amounts is None else list(zip(amounts))
    v1_refuses = dtype.is_floating_point and name in ("posterize", "equalize")
    for functions in [v2_functions] if v1_refuses else [v2_functions, v1_functions]:
        function = getattr(functions, name)
        expected = torch.stack([function(i, *a) for i, a in zip(images, arguments, strict=True)])
        given = torch.tensor(amounts or [0] * 6, dtype=torch.float64)
        ours = adjust(images, kind, given, v2=functions is v2_functions)
        assert_within_allowance(ours, expected, rounding=1e-6)
        assert kind in INEXACT or torch.equal(ours, expected)
    assert torch.equal(images, batch(dtype, channels))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32], ids=str)
@pytest.mark.parametrize("functions", [v1_functions, v2_functions], ids=["v1", "v2"])
def test_grey_is_torchvisions(functions, dtype):
    for channels in (1, 3):
        ours = grey(batch(dtype), channels, v2=functions is v2_functions)
        assert_within_allowance(ours, functions.rgb_to_grayscale(batch(dtype), channels))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float16], ids=str)
@pytest.mark.parametrize("kind", Adjustment, ids=lambda kind: kind.name)
def test_nothing_is_read_back_from_the_device(kind, dtype):
    images = torch.empty(2, 3, 5, 7, dtype=dtype, device="meta")
    for amounts in (torch.ones(2, dtype=torch.float64), torch.ones(2, device="meta")):
        result = adjust(images, kind, amounts)
        assert (result.device.type, result.dtype, result.shape) == ("meta", dtype, images.shape)
