"""`Images` gives float32 samples, and the loader the same ones, whatever torch's default dtype."""

import pytest
import torch
from torchvision import transforms as T

from stoker import DataLoader, Images
from tests.runtime.device.conftest import device_stream  # noqa: F401
from tests.support import assert_native, assert_obeys_rule, assert_same, noise


@pytest.fixture(params=[torch.float64, torch.float16, torch.bfloat16], ids=str)
def dtype(request):
    yield request.param
    torch.set_default_dtype(torch.float32)


def test_samples_without_a_transform_do_not_depend_on_the_default(dtype, photo_root):
    levels = noise(6, 16, 16, 3)
    datasets = [
        Images(levels, [0.5] * 6),
        Images(levels, mode="L"),
        Images(levels, mode="1"),
        Images(levels, mode="I"),
        Images(noise(6, 8, 8, 5), layout="NHWC"),
        Images(levels.astype("uint16") * 257),
        Images(levels / 255),
        Images(sorted(photo_root.glob("*/*"))[:3]),
    ]
    usual = [list(dataset) for dataset in datasets]
    torch.set_default_dtype(dtype)
    for dataset, samples in zip(datasets, usual, strict=True):
        assert_same(list(dataset), samples)
        assert_obeys_rule(DataLoader(dataset))


@pytest.mark.usefixtures("device_stream")
@pytest.mark.parametrize(
    "options",
    [{}, {"collate_fn": list}, {"memory_format": torch.channels_last}, {"device": "meta"}],
    ids=str,
)
def test_samples_are_native_before_and_after_the_default_changes(dtype, options):
    loader = DataLoader(Images(noise(6, 16, 16, 3), range(6)), 4, **options)
    assert_native(loader)
    torch.set_default_dtype(dtype)
    assert_native(loader)


def test_to_tensor_follows_a_changed_default(dtype):
    loader = DataLoader(Images(noise(6, 16, 16, 3), transform=T.ToTensor()), 4)
    assert_native(loader)
    torch.set_default_dtype(dtype)
    assert_obeys_rule(loader)
    assert next(iter(loader)).dtype == dtype
