"""Workers write samples and stacks into the batch's shared memory, and nobody can tell."""

import random

import pytest
import torch
from PIL import Image
from torch.utils import data
from torchvision import transforms as T
from torchvision import tv_tensors

import stoker
from tests import support
from tests.shared_memory import is_shared, locate
from tests.support import assert_obeys_rule, assert_same

# Large enough for a sample to be worth placing.
SIDE = 80
to_tensor, normalize = T.ToTensor(), T.Normalize(0.5, 0.2)


class Made(data.Dataset):
    def __init__(self, make):
        self.make = make

    def __len__(self):
        return 22

    def __getitem__(self, index):
        return self.make(Image.fromarray(support.noise(SIDE, SIDE, 3, seed=index)))


def loader_of(make, **options):
    return stoker.DataLoader(Made(make), 4, True, seed=0, num_workers=1, **options)


MAKERS = {
    "one": lambda image: [to_tensor(image)],
    "after a temporary": lambda image: [normalize(to_tensor(image))],
    "in place": lambda image: [to_tensor(image).mul_(2)],
    "as a tv_tensor": lambda image: [tv_tensors.Image(to_tensor(image))],
    "reshaped": lambda image: [to_tensor(image).view(SIDE, 3, SIDE).view(torch.int32)],
    "views": lambda image: [to_tensor(image), to_tensor(image.resize((90, 70))), to_tensor(image)],
}


@pytest.mark.needs("/proc", "memfd")
@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_samples_are_made_in_their_stacks_from_the_second_batch_on(make):
    def note_place(image):
        tensors = make(image)
        return tensors, [str(locate(tensor)) for tensor in tensors]

    batches = list(loader_of(note_place))
    for stacks, places in batches[1:]:
        assert [[str(locate(row)) for row in stack] for stack in stacks] == [*map(list, places)]
    assert_same([tensors for tensors, _ in batches], list(loader_of(make)))
    assert_obeys_rule(loader_of(make), same_strides=True)


RAGGED = {
    "planar": to_tensor,
    "after a temporary": lambda image: normalize(to_tensor(image)),
    "a view": lambda image: tv_tensors.Image(to_tensor(image)[:, 2:, 3:]),
    "an array": lambda image: to_tensor(image).numpy(),
}


@pytest.mark.needs("/proc", "memfd")
@pytest.mark.parametrize("make", RAGGED.values(), ids=RAGGED)
def test_samples_of_mixed_sizes_arrive_where_they_were_made(make):
    def resized(image):
        return make(image.resize((random.randint(80, 200), random.randint(80, 200))))

    def collate(samples):
        return samples, [locate(sample) for sample in samples]

    for samples, places in loader_of(resized, collate_fn=collate):
        assert None not in places
        assert [locate(sample) for sample in samples] == places
    assert_obeys_rule(loader_of(resized, collate_fn=list), same_strides=True)


def test_two_storages_over_one_sample_arrive_apart_as_from_torch():
    def make(image):
        return (tensor := to_tensor(image)), torch.from_numpy(tensor.numpy())

    for first, second in next(iter(loader_of(make, collate_fn=list))):
        first += 1
        assert torch.equal(first, second + 1)


@pytest.mark.needs("/proc", "memfd")
def test_a_short_last_batch_does_not_cost_the_next_epoch_its_first():
    def make(image):
        return (tensor := to_tensor(image)), str(locate(tensor))

    loader = loader_of(make, persistent_workers=True)
    list(loader)
    assert all(str(locate(stack)) == places[0] for stack, places in loader)


def sometimes_twice(image):
    return [to_tensor(image.rotate(90 * turn)) for turn in range(random.choice([1, 2]))][-1]


IRREGULAR = {
    "a varying number": sometimes_twice,
    "sometimes a copy": lambda image: T.RandomErasing()(to_tensor(image)),
    "in a varying order": lambda x: random.sample([to_tensor(x), to_tensor(x.rotate(90))], 2),
    "a view": lambda image: to_tensor(image)[:, :70],
    "turned": lambda image: to_tensor(image).transpose(1, 2),
}


@pytest.mark.parametrize("make", IRREGULAR.values(), ids=IRREGULAR)
def test_samples_that_do_not_fit_the_expected_places_are_still_exact(make):
    assert_obeys_rule(loader_of(make))


def test_one_tensor_in_two_fields_gives_two_stacks():
    for first, second in loader_of(lambda image: [to_tensor(image)] * 2):
        first += 1
        assert torch.equal(first, second + 1)


@pytest.mark.parametrize("is_ragged", [False, True])
def test_a_dataset_that_keeps_its_tensors_and_the_loop_cannot_reach_each_other(is_ragged):
    kept = []

    def make(image):
        kept.append((tensor := to_tensor(image), tensor.clone()))
        is_intact = all(torch.equal(*pair) for pair in kept)
        if len(kept) > 8:
            for own in kept[-9]:
                own.zero_()
        return tensor, is_intact

    expected = list(loader_of(to_tensor))
    collate = (lambda samples: [*zip(*samples, strict=True)]) if is_ragged else None
    loader = loader_of(make, collate_fn=collate)
    for (batch, are_intact), wanted in zip(loader, expected, strict=True):
        assert_same([*batch], [*wanted])
        assert all(are_intact)
        for sample in batch:
            sample.fill_(7)


def test_a_skipped_sample_shifts_the_rows():
    def make(image):
        tensor = to_tensor(image)
        if random.random() < 0.3:
            raise ValueError("broken")
        return tensor

    with pytest.warns(UserWarning, match="skipping"):
        ours, alone = (
            list(stoker.DataLoader(Made(make), 4, seed=0, num_workers=n, on_error="skip"))
            for n in (1, 0)
        )
    assert_same(ours, alone)


@pytest.mark.needs("/proc", "memfd")
def test_the_stack_of_a_collate_fn_is_written_into_shared_memory_and_is_its_own():
    original = torch.stack

    def collate(samples):
        stacked = torch.stack(samples, dim=0).mul_(2)
        others = torch.stack(samples, 1), torch.stack(tensors=samples), samples[0].clone()
        return stacked, others, is_shared(stacked)

    def make(image):
        assert torch.stack is original
        return to_tensor(image)

    loader = loader_of(make, collate_fn=collate)
    batches = list(loader)
    for batch, draws in zip(batches, loader_of(make).schedule(), strict=True):
        assert_same(batch[:2], support.expected_batch(loader, draws)[:2], same_strides=True)
    assert all(batch[2] for batch in batches[1:])


def test_a_collate_fn_that_edits_its_last_stack_changes_no_batch_that_was_sent():
    def mixing():
        last = []

        def collate(samples):
            last.append(torch.stack(samples))
            before = last.pop(0).mul_(2)[:, 0, 0].clone() if len(last) > 1 else None
            return last[-1], before

        return collate

    alone = stoker.DataLoader(Made(to_tensor), 4, True, seed=0, collate_fn=mixing())
    expected = [(stacked.clone(), before) for stacked, before in alone]
    assert_same(list(loader_of(to_tensor, collate_fn=mixing())), expected)


@pytest.mark.needs("/proc", "memfd")
def test_a_dataset_that_keeps_all_its_tensors_soon_gets_private_memory():
    kept = []

    def make(image):
        kept.append(to_tensor(image.resize((600, 600))))
        return is_shared(kept[-1])

    batches = list(loader_of(make))
    assert batches[0].all()
    assert not batches[-1].any()
