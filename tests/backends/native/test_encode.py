import pytest
from torchvision import transforms as T

import stoker
from stoker.backends.native import encode
from tests import support


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric"])
@pytest.mark.parametrize("side", [3, 12])
def test_a_border_and_its_crop_reach_the_core_as_one_window(monkeypatch, mode, side):
    # The smaller crop often lies wholly in the border.
    crop = T.RandomCrop(side, padding=(7, 2, 4, 9), fill=(1, 2, 3), padding_mode=mode)
    dataset = stoker.Images(support.noise(40, 6, 5, 3), transform=T.Compose([crop, T.ToTensor()]))
    encoded, real = set(), encode.core_arguments

    def core_arguments(primitive, before, after):
        encoded.add(type(primitive).__name__)
        return real(primitive, before, after)

    monkeypatch.setattr(encode, "core_arguments", core_arguments)
    support.assert_native(stoker.DataLoader(dataset, 16, seed=0))
    assert encoded == {"AddBorder"}
