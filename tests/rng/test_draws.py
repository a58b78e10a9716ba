import numpy as np
import pytest
import torch
from torchvision import transforms

import stoker
from stoker.rng.draws import uniform_from
from stoker.rng.streams import RngStreams
from tests import support


@pytest.mark.parametrize("count", [1, 227, 228, 1300])
def test_words_are_mt19937s(kernels, count):
    seeds = np.array([0, 1, 2**32 - 1, *range(100, 170)], np.uint32)
    expected = [
        np.random.RandomState(seed).randint(2**32, size=count, dtype="u4") for seed in seeds
    ]
    np.testing.assert_array_equal(
        RngStreams(seeds).upcoming(np.arange(len(seeds)), count), expected
    )


@pytest.mark.parametrize(
    ("low", "high"), [(0.08, 1), (-30, 30), (1e-9, 3), (1, 1 + 2**-22), (2, 2)]
)
def test_uniform_draws_are_torchs(low, high):
    words = RngStreams(np.array([5], np.uint32)).upcoming(np.array([0]), 5000)
    expected = torch.empty(5000).uniform_(low, high, generator=torch.Generator().manual_seed(5))
    np.testing.assert_array_equal(uniform_from(words, low, high)[0], expected)


def test_thousands_of_random_crops_agree():
    crop = transforms.RandomResizedCrop(3, interpolation=transforms.InterpolationMode.NEAREST)
    dataset = support.mnist(transforms.Compose([crop, transforms.PILToTensor()]), 1, (375, 500))
    support.assert_native(stoker.DataLoader(dataset, 500, sampler=[0] * 5000, seed=0))


def test_draws_follow_torchs_unvectorised_kernels_too():
    script = """
        import numpy as np, torch
        from stoker.rng import draws, streams
        words = streams.RngStreams(np.array([5], np.uint32)).upcoming(np.array([0]), 5000)
        torch.manual_seed(5)
        expected = torch.empty(5000).uniform_(0.08, 1.0)
        print((draws.uniform_from(words, 0.08, 1.0)[0] == expected.numpy()).all())
    """
    assert support.run_script(script, ATEN_CPU_CAPABILITY="default").strip() == "True"
