"""The plan notices a torchvision or Pillow that has changed."""

import threading

import pytest
import torch
from PIL import Image
from torchvision import datasets, transforms
from torchvision.transforms import functional

import stoker
from stoker.errors import StokerWarning
from stoker.runtime.counters import Counters
from tests.messages import places_of
from tests.support import as_shipped, assert_obeys_rule, cifar


def assert_one_warning_and_exact(loader, culprit):
    with pytest.warns(StokerWarning, match=culprit) as caught:
        counted = [assert_obeys_rule(loader), assert_obeys_rule(loader)]
    assert len(caught) == 1
    assert not loader.explain().native
    return counted[0]


@pytest.mark.parametrize("workers", [0, pytest.param(1, marks=pytest.mark.needs("fork"))])
def test_a_changed_step_moves_to_python_and_those_before_it_stay(photos, monkeypatch, workers):
    monkeypatch.setattr(functional, "hflip", as_shipped(lambda image: functional.vflip(image)))
    loader = stoker.DataLoader(photos, 8, num_workers=workers)
    assert assert_one_warning_and_exact(loader, "native RandomHorizontalFlip") == Counters(core=20)
    assert places_of(loader)["RandomResizedCrop(48x48)"] == "native"


def test_a_changed_resize_is_noticed(photos, monkeypatch):
    resize = Image.Image.resize
    monkeypatch.setattr(
        Image.Image, "resize", as_shipped(lambda image, size, _: resize(image, size))
    )
    assert_one_warning_and_exact(stoker.DataLoader(photos, 8), "native RandomResizedCrop")


def test_a_step_that_takes_more_draws_is_noticed(monkeypatch):
    crop = functional.center_crop
    monkeypatch.setattr(
        functional, "center_crop", as_shipped(lambda *a: (torch.rand(1), crop(*a))[1])
    )
    dataset = cifar(transforms.Compose([transforms.CenterCrop(8), transforms.ToTensor()]))
    assert_one_warning_and_exact(stoker.DataLoader(dataset, 8), "native CenterCrop")


def test_a_container_that_draws_otherwise_from_random_is_noticed(monkeypatch):
    monkeypatch.setattr("random.shuffle", as_shipped(lambda order: None))
    steps = transforms.RandomOrder([transforms.CenterCrop(8), transforms.CenterCrop(8)])
    dataset = cifar(transforms.Compose([steps, transforms.ToTensor()]))
    assert_one_warning_and_exact(stoker.DataLoader(dataset, 8), "native RandomOrder")


def test_a_container_that_chooses_otherwise_is_noticed(monkeypatch):
    monkeypatch.setattr("random.choices", as_shipped(lambda steps, weights: steps[:1]))
    steps = transforms.RandomChoice([transforms.CenterCrop(8), transforms.Resize(8)])
    dataset = cifar(transforms.Compose([steps, transforms.ToTensor()]))
    assert_one_warning_and_exact(stoker.DataLoader(dataset, 8), "native RandomChoice")


def test_another_threads_draws_neither_upset_the_check_nor_are_undone_by_it(photos, monkeypatch):
    drawn, flip = [], functional.hflip

    def flip_while_another_thread_draws(image):
        other = threading.Thread(target=lambda: drawn.append(torch.rand(1)))
        other.start()
        other.join()
        return flip(image)

    monkeypatch.setattr(functional, "hflip", as_shipped(flip_while_another_thread_draws))
    torch.manual_seed(5)
    assert stoker.DataLoader(photos, 8).explain().native
    drawn.append(torch.rand(1))
    torch.manual_seed(5)
    assert len(drawn) > 1
    assert drawn == [torch.rand(1) for _ in drawn]


def test_a_changed_decoder_moves_the_whole_dataset_to_python(photos, monkeypatch):
    convert = Image.Image.convert
    monkeypatch.setattr(
        Image.Image, "convert", as_shipped(lambda *a: convert(*a).point(lambda v: v // 2))
    )
    assert assert_one_warning_and_exact(
        stoker.DataLoader(photos, 8), "native ImageFolder"
    ) == Counters(python=20)


def test_a_replaced_method_is_unknown_code_even_if_it_agrees(photos, monkeypatch):
    forward = transforms.Normalize.forward
    monkeypatch.setattr(transforms.Normalize, "forward", lambda self, image: forward(self, image))
    assert_one_warning_and_exact(stoker.DataLoader(photos, 8), "Normalize.forward.* replaced")


def test_planning_calls_no_unknown_code(photo_root):
    calls = []

    class Spied(datasets.ImageFolder):
        def __getattr__(self, name):
            if name != "__getitems__":
                calls.append(name)
            raise AttributeError(name)

        def __del__(self):
            calls.append("del")

    steps = [transforms.Resize(8), transforms.Lambda(calls.append), transforms.ToTensor()]
    dataset = Spied(photo_root, transforms.Compose(steps), target_transform=calls.append)
    loader = stoker.DataLoader(dataset, 8, collate_fn=calls.append)
    loader.explain()
    list(loader.schedule())
    assert calls == []
