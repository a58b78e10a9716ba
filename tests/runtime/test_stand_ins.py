"""Hand-written datasets: their known transforms run fused in workers, and nothing else changes."""

import copy
import pickle
import random

import numpy as np
import pytest
import torch
from hypothesis import given
from PIL import Image
from torch.utils import data
from torchvision import datasets, models
from torchvision import transforms as T
from torchvision.transforms import functional, v2

import stoker
from stoker.errors import StokerWarning
from stoker.frontend.datasets import lower
from stoker.runtime.counters import Counters
from stoker.runtime.stand_ins import StandIns
from tests import support
from tests.internals import counters_of
from tests.messages import assert_names
from tests.pipelines import recipes
from tests.support import as_shipped, assert_obeys_rule, assert_same


class Own(data.Dataset):
    def __init__(self, root, transform, make=None):
        self.paths = sorted(root.glob("*/*"))
        self.labels = list(range(len(self.paths)))
        self.transform = transform
        self.make = make or apply

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        image = self.make(self, Image.open(self.paths[index]))
        return image, self.labels[index], torch.rand(()), random.random()


def apply(dataset, image):
    return dataset.transform(image)


class Views:
    def __init__(self, *transforms):
        self.transforms = transforms

    def __call__(self, image):
        return [transform(image) for transform in self.transforms]


def simclr(t=T):
    jitter = t.RandomApply([t.ColorJitter(0.4, 0.4, 0.4, 0.1)], p=0.8)
    crop = [t.RandomResizedCrop(32), t.RandomHorizontalFlip()]
    return t.Compose(
        [*crop, jitter, t.RandomGrayscale(0.2), T.ToTensor(), t.Normalize([0.5], [0.2])]
    )


def fused_calls(dataset, **options):
    return assert_obeys_rule(stoker.DataLoader(dataset, 5, True, num_workers=2, **options)).fused


def in_this_process(transform):
    """What a worker does to its copy."""
    holder, counters = support.Noisy(), Counters()
    holder.transform = copy.deepcopy(transform)
    StandIns(counters).install(lower(holder))
    return holder.transform, counters


@pytest.mark.parametrize(
    ("make", "calls"),
    [
        (simclr, 1),
        (lambda: simclr(v2), 1),
        (lambda: Views(*[simclr()] * 2), 2),
        (lambda: Views(simclr(), simclr(v2), simclr()), 3),
        (lambda: (lambda inner: lambda image: (inner(image), inner(image)))(simclr()), 2),
        (models.ResNet18_Weights.DEFAULT.transforms, 1),
        (lambda: T.Compose([T.Resize(40), lambda x: x.rotate(random.random()), simclr()]), 2),
        (
            lambda: T.Compose(
                [np.array, T.ToPILImage(), T.RandomOrder([T.Resize(9), T.Pad(1)]), simclr()]
            ),
            1,
        ),
        (
            lambda: v2.Compose(
                [lambda x: v2.ToImage()(x), v2.RandomResizedCrop(9), v2.ToPureTensor()]
            ),
            1,
        ),
    ],
)
def test_held_transforms_run_fused(photo_root, make, calls):
    assert fused_calls(Own(photo_root, make())) == 20 * calls


def test_spawned_workers_too(photo_root):
    loader = stoker.DataLoader(
        Own(photo_root, simclr()), 5, num_workers=1, multiprocessing_context="spawn"
    )
    assert assert_obeys_rule(loader).fused == 20


def test_a_wrapper_around_the_transform_of_a_known_dataset(photo_root):
    assert fused_calls(datasets.ImageFolder(photo_root, Views(simclr(), simclr()))) == 40


def test_an_iterable_dataset(photo_root):
    class Endless(data.IterableDataset):
        def __init__(self):
            self.inner = Own(photo_root, simclr())

        def __iter__(self):
            return map(self.inner.__getitem__, range(20))

    loader = stoker.DataLoader(Endless(), 5, seed=1, num_workers=1)
    assert_same(list(loader), list(stoker.DataLoader(Endless(), 5, seed=1)))
    assert counters_of(loader).fused == 20


def test_reseeding_keeps_an_image_and_its_mask_aligned(photo_root):
    def both(dataset, image):
        mask, seed = image.convert("L"), random.randrange(1000)
        torch.manual_seed(seed)
        image = dataset.transform(image)
        torch.manual_seed(seed)
        return image, dataset.transform(mask)

    transform = T.Compose([T.RandomResizedCrop(32), T.RandomRotation(30), T.PILToTensor()])
    assert fused_calls(Own(photo_root, transform, both)) == 40


def test_edits_between_samples_are_followed(photo_root):
    def edit(dataset, image):
        assert isinstance(dataset.transform, T.Compose)
        dataset.transform.transforms[0].scale = (random.choice([0.1, 0.9]), 1.0)
        return dataset.transform(image)

    assert fused_calls(Own(photo_root, simclr(), edit)) == 20


EDITS = {
    "attribute": lambda t: setattr(t.transforms[0], "size", (20, 24)),
    "list item": lambda t: t.transforms[-1].mean.__setitem__(0, 0.1),
    "tensor item": lambda t: t.transforms[-1].std.fill_(0.7),
    "nested step": lambda t: setattr(t.transforms[2].transforms[0], "hue", None),
    "new step": lambda t: t.transforms.append(T.CenterCrop(8)),
    "dropped step": lambda t: t.transforms.pop(),
    "class": lambda t: setattr(t.transforms[1], "__class__", T.RandomVerticalFlip),
    "hook": lambda t: t.transforms[-1].register_forward_hook(lambda _, __, out: out + 1),
}


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
@pytest.mark.parametrize("midway", [False, True])
def test_every_kind_of_edit_is_noticed(edit, midway):
    def outcomes(install):
        transform, pending = simclr(), []
        transform.transforms[-1].std = torch.tensor([0.2])
        transform.transforms.insert(-1, lambda x: [pending and pending.pop()(transform), x][1])
        transform, counters = install(transform)
        with stoker.seeded(0):
            results = [transform(support.picture(60, 70)) for _ in range(4)]
            pending.append(edit) if midway else edit(transform)
            transform(support.picture(60, 70))
            return results + [transform(support.picture(60, 70)) for _ in range(4)], counters

    ours, counters = outcomes(in_this_process)
    assert_same(ours, outcomes(lambda transform: (transform, None))[0])
    assert counters.fused == 9


@pytest.mark.parametrize("t", [T, v2])
def test_steps_in_plain_numbers_draw_and_hand_over_what_the_originals_do(t):
    steps = [
        t.RandomResizedCrop((30, 45), scale=(0.5, 1.0)),
        t.Resize(37),
        t.Resize(31, max_size=50),
        t.CenterCrop((35, 40)),
        t.RandomCrop((30, 21)),
        t.ColorJitter(0.4, 0, 0.4, 0.2),
        t.ColorJitter(saturation=0.5),
        t.RandomGrayscale(0.5),
        t.RandomVerticalFlip(),
    ]
    sizes = np.random.default_rng(0).integers(30, 130, (20, 2)).tolist()
    for step in steps:
        original = t.Compose([t.Lambda(lambda image: image), step, t.Resize((30, 45))])
        stand_in, counters = in_this_process(original)
        for seed, size in enumerate([*sizes, (30, 45), (30, 400)]):
            image = support.picture(*size)
            image.info["comment"] = b"kept by some steps"
            with stoker.seeded(seed):
                expected = original(image), torch.get_rng_state()
            with stoker.seeded(seed):
                assert_same((stand_in(image), torch.get_rng_state()), expected)
        assert counters.fused == len(sizes) + 2


def test_a_step_that_declines_takes_back_the_draws_before_it():
    order = T.RandomOrder([T.RandomResizedCrop(20), T.RandomHorizontalFlip()])
    original = T.Compose([order, T.RandomCrop(30)])

    def states_after(transform):
        with stoker.seeded(1):
            with pytest.raises(ValueError, match="crop size"):
                transform(support.picture(60, 70))
            return torch.get_rng_state(), random.getstate()

    assert_same(states_after(in_this_process(original)[0]), states_after(original))


def test_a_retry_after_a_broken_file_draws_what_it_would_have(photo_root, tmp_path):
    (tmp_path / "cut.jpg").write_bytes(support.jpeg_bytes(support.picture(200, 200))[:-900])

    def retry(dataset, image):
        try:
            return dataset.transform(Image.open(tmp_path / "cut.jpg"))
        except OSError:
            return dataset.transform(image)

    assert fused_calls(Own(photo_root, simclr(), retry)) == 20


@pytest.mark.parametrize("mode", ["RGBA", "P", "1", "F"])
def test_unfamiliar_inputs_go_to_the_original(photo_root, mode):
    transform = T.Compose([T.RandomResizedCrop(32), T.ToTensor()])
    assert fused_calls(Own(photo_root, transform, lambda d, x: d.transform(x.convert(mode)))) == 0


def test_the_users_objects_are_never_modified(photo_root):
    dataset = Own(photo_root, simclr())
    before = pickle.dumps(dataset)
    fused_calls(dataset)
    assert assert_obeys_rule(stoker.DataLoader(dataset, 5)).fused == 0
    assert type(dataset.transform) is T.Compose
    assert pickle.dumps(dataset) == before


def test_explain_says_what_is_replaced_or_would_be_and_what_is_left(photo_root):
    dataset = Own(photo_root, Views(simclr()))
    with_workers = str(stoker.DataLoader(dataset, num_workers=2).explain())
    assert_names(with_workers, "each worker", "dataset.transform.transforms[0]")
    assert_names(
        stoker.DataLoader(dataset).explain(), "num_workers", "dataset.transform.transforms[0]"
    )
    assert "stoker.Images" in with_workers


def test_a_stand_in_that_disagrees_retires_with_one_warning(monkeypatch):
    monkeypatch.setattr(
        functional, "resized_crop", as_shipped(lambda image, *_, **__: image.resize((32, 32)))
    )
    stand_in, counters = in_this_process(T.RandomResizedCrop(32))
    image = support.picture(100, 100)
    with pytest.warns(StokerWarning, match="RandomResizedCrop") as caught:
        assert_same([stand_in(image), stand_in(image)], [image.resize((32, 32))] * 2)
    assert (len(caught), counters.fused) == (1, 0)


@given(recipe=recipes())
def test_any_recipe_gives_the_same_bytes_and_generator_states(recipe):
    original = T.Compose([T.Resize((40, 50)), recipe])
    stand_in, counters = in_this_process(original)
    image = support.picture(60, 70)

    def outcome(transform, seed):
        with stoker.seeded(seed):
            torch.rand(seed * 300)
            try:
                return transform(image), torch.get_rng_state(), random.getstate()
            except (ValueError, RuntimeError, IndexError, TypeError) as error:
                return type(error)

    outcomes = [outcome(original, seed) for seed in range(4)]
    assert_same([outcome(stand_in, seed) for seed in range(4)], outcomes, same_strides=True)
    assert counters.fused >= sum(isinstance(result, tuple) for result in outcomes)
