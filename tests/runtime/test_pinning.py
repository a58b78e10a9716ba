"""`pin_memory=True`."""

import pytest
import torch

import stoker
from stoker.backends import buffers
from stoker.runtime import assembly
from tests import support
from tests.support import assert_same


def test_pin_memory_without_an_accelerator_warns_once(photos):
    if torch.accelerator.is_available():
        pytest.skip("there is an accelerator")
    loader = stoker.DataLoader(photos, 8, pin_memory=True)
    with pytest.warns(UserWarning, match="pin_memory") as caught:
        _ = support.assert_native(loader), support.assert_native(loader)
    assert len(caught) == 1


def test_pinned_batches_are_written_in_place_by_the_core(photos, monkeypatch):
    allocated = []

    def allocate(shape, dtype):
        allocated.append(torch.empty(shape, dtype=dtype))
        return allocated[-1]

    monkeypatch.setattr(assembly, "can_pin_memory", lambda: True)
    for module in (assembly, buffers):
        monkeypatch.setattr(module, "allocate_pinned", allocate)
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor, *device: tensor)
    batches = list(stoker.DataLoader(photos, 8, pin_memory=True, seed=1))
    storages = {tensor.untyped_storage().data_ptr() for tensor in allocated}
    assert {images.untyped_storage().data_ptr() for images, _ in batches} == storages
    assert_same(batches, list(stoker.DataLoader(photos, 8, seed=1)))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("options", [{}, {"num_workers": 1, "collate_fn": lambda s: s[0]}])
def test_pin_memory_pins(photos, options):
    loader = stoker.DataLoader(photos, 8, pin_memory=True, **options)
    assert loader.peek()[0].is_pinned()
    support.assert_native(loader)
