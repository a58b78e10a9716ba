"""The memory of batches is used again, but never under the user."""

import pytest
import torch

import stoker


def test_buffers_are_recycled(photos):
    loader = stoker.DataLoader(photos, 32, sampler=list(range(20)) * 80)
    addresses = [images.data_ptr() for images, _ in loader]
    assert len(set(addresses)) <= 7 < len(addresses)


@pytest.mark.parametrize(
    "keep",
    [
        lambda x: x,
        lambda x: x[1, 2],
        lambda x: x.numpy()[1:],
        lambda x: x.untyped_storage(),
        torch.from_dlpack,
    ],
)
@pytest.mark.parametrize("options", [{}, {"collate_fn": lambda samples: samples[1]}])
def test_whatever_is_kept_of_a_batch_never_changes(photos, keep, options):
    def contents(part):
        is_storage = isinstance(part, torch.UntypedStorage)
        return torch.empty(0).set_(part).clone() if is_storage else torch.as_tensor(part).clone()

    loader = stoker.DataLoader(photos, 4, sampler=list(range(20)) * 20, **options)
    kept = [(part := keep(batch[0]), contents(part)) for batch in loader]
    assert all(torch.equal(contents(part), copy) for part, copy in kept)


def test_batches_are_ordinary_writable_tensors(photos):
    images, labels = stoker.DataLoader(photos, 8).peek()
    assert images.is_contiguous()
    images.mul_(2).requires_grad_().sum().backward()
    assert images.grad.shape == images.shape
    assert labels.add_(1).min() == 1
    assert photos.samples[0][1] == 0
