"""Loaders record the Pillow calls of unknown code, wherever that runs, and change nothing else."""

import copy
import pickle
import random
import threading

import numpy as np
import pytest
import torch
from hypothesis import given
from PIL import Image, ImageDraw
from torch.utils import data
from torchvision import datasets, models
from torchvision import transforms as T
from torchvision.transforms import functional, v2

import stoker
from tests import support
from tests.handwritten import Photos, Views, simclr
from tests.internals import counters_of, plan_of
from tests.messages import places_of
from tests.pipelines import recipes
from tests.support import assert_obeys_rule, assert_same


def recorded(dataset, **options):
    """One exact pass in which the core decodes every file, and Pillow gets no pixels."""
    # A crop that happens to have the final size is not resized, so the counts need a seed.
    options = {"seed": 0, "cache": False} | options
    counters = assert_obeys_rule(stoker.DataLoader(dataset, 5, True, **options))
    assert not counters.forced
    assert counters.recorded["open"] == len(dataset)
    return counters


@pytest.mark.parametrize("source", ["path", "file", "bytes"])
@pytest.mark.parametrize(
    ("make", "resizes"),
    [
        (simclr, 1),
        (lambda: simclr(v2), 1),
        (lambda: Views(simclr(), simclr(v2), simclr()), 3),
        (models.ResNet18_Weights.DEFAULT.transforms, 1),
        (lambda: T.Compose([T.Resize(40), lambda x: x.rotate(random.random()), simclr()]), 2),
    ],
)
def test_a_hand_written_datasets_calls_are_recorded(photo_root, source, make, resizes):
    assert recorded(Photos(photo_root, make(), source)).recorded["resize"] == 20 * resizes


@pytest.mark.parametrize("context", ["fork", "spawn", "forkserver"])
def test_workers_record_and_share_the_cache(photo_root, context):
    options = {"num_workers": 1, "multiprocessing_context": context, "persistent_workers": True}
    loader = stoker.DataLoader(Photos(photo_root, simclr()), 5, True, **options)
    assert assert_obeys_rule(loader).recorded["ToTensor+Normalize"] == 20
    counters = assert_obeys_rule(loader)
    assert (counters.cache_hits, counters.own_decoder, counters.forced) == (20, 0, {})


def test_views_share_one_decode_once_they_are_expected(photo_root):
    counters = recorded(Photos(photo_root, Views(*[simclr()] * 4)))
    assert counters.own_decoder == 20 + 1


def test_a_single_view_goes_back_to_decoding_only_its_crop(tmp_path):
    (tmp_path / "a").mkdir()
    for number in range(10):
        support.picture(300, 400, number).save(tmp_path / "a" / f"{number}.jpg", quality=95)
    corner = T.Compose([lambda image: image.crop((200, 200, 300, 280)), T.PILToTensor()])
    dataset = Photos(tmp_path, corner)
    loader = stoker.DataLoader(dataset, 1, cache=False)
    list(loader)
    batches, dataset.make = iter(loader), Views(corner, corner)
    next(batches)
    dataset.make = corner
    list(batches)
    # The first sample learns of its views too late, and the second still expects them.
    assert counters_of(loader).sought == 9


@pytest.mark.parametrize("options", [{"num_workers": 2}, {"threads": 1}])
def test_a_known_dataset_hands_an_unknown_first_step_a_deferred_image(photo_root, options):
    dataset = datasets.ImageFolder(photo_root, Views(simclr(), simclr()))
    assert recorded(dataset, **options).recorded["resize"] == 40
    places = places_of(stoker.DataLoader(dataset, **options))
    assert list(places.values()) == ["python", "python"]


def test_idle_threads_decode_ahead_for_an_unknown_first_step(photo_root):
    dataset = datasets.ImageFolder(photo_root, Views(simclr(), simclr()))
    counters = assert_obeys_rule(stoker.DataLoader(dataset, 5, threads=2, seed=0))
    assert (counters.core, counters.recorded["resize"], counters.forced) == (20, 40, {})


def test_files_that_cannot_be_deferred_stay_with_the_threads_and_their_cache(tmp_path):
    paths = [tmp_path / f"{number}.bmp" for number in range(4)]
    for path in paths:
        support.picture(70, 80).save(path)
    loader = stoker.DataLoader(support.files(paths, Views(simclr())), 2, num_workers=1)
    assert plan_of(loader).uses_core
    assert assert_obeys_rule(loader).recorded["resize"] == 4


def test_the_steps_after_native_ones_get_a_deferred_image(photo_root):
    steps = [T.Resize((50, 60)), lambda image: image.convert("RGB"), *simclr().transforms]
    counters = assert_obeys_rule(
        stoker.DataLoader(datasets.ImageFolder(photo_root, T.Compose(steps)))
    )
    assert (counters.core, counters.recorded["convert"] >= 20, counters.forced) == (20, True, {})


class Stream(data.IterableDataset):
    """It holds the next image while a batch is delivered, as a shuffle buffer does."""

    def __init__(self, root):
        self.paths, self.transform = sorted(root.glob("*/*")), simclr()

    def __iter__(self):
        torch.manual_seed(0)
        held = Image.open(self.paths[0]).convert("RGB")
        for path in self.paths[1:]:
            ready, held = held, Image.open(path).convert("RGB")
            yield self.transform(ready)


@pytest.mark.parametrize("workers", [0, 1])
def test_an_iterable_datasets_calls_are_recorded(photo_root, workers):
    loader = stoker.DataLoader(Stream(photo_root), 5, num_workers=workers)
    assert_same(list(loader), list(data.DataLoader(Stream(photo_root), 5)))
    assert counters_of(loader).recorded["open"] == 20


def test_a_collate_fn_is_recorded_too_and_its_images_come_out_real(photo_root):
    def collate(samples):
        return [image.resize((20, 20)) for image, *_ in samples]

    loader = stoker.DataLoader(Photos(photo_root, lambda image: image), 5, collate_fn=collate)
    assert assert_obeys_rule(loader).recorded["resize"] == 20
    real = type(Image.new("L", (1, 1)).im)
    assert all(type(vars(image)["_im"]) is real for batch in loader for image in batch)


def test_getitem_runs_once_and_the_loop_sees_plain_pillow(photo_root):
    def codes():
        return (
            Image.Image.resize.__code__,
            Image.Image.im.fget.__code__,
            functional.to_tensor.__code__,
        )

    calls, before = [], codes()
    dataset = Photos(photo_root, lambda image: calls.append(codes()) or simclr()(image))
    for _ in stoker.DataLoader(dataset, 5):
        assert codes() == before
    assert len(calls) == 20
    assert before not in calls


def test_the_users_objects_are_never_modified(photo_root):
    dataset = Photos(photo_root, simclr())
    before = pickle.dumps(dataset)
    recorded(dataset)
    assert pickle.dumps(dataset) == before


def test_a_dataset_that_keeps_its_images_and_draws_on_them(photo_root):
    kept = {}

    def make(image):
        image = kept.setdefault(image.filename, image.convert("RGB").resize((70, 70)))
        ImageDraw.Draw(copied := image.copy()).line((0, 0, random.randrange(70), 69))
        return T.ToTensor()(copied)

    loader = stoker.DataLoader(Photos(photo_root, make), 5)
    for _ in range(2):
        counters = assert_obeys_rule(loader)
    assert counters.recorded["resize"] == 20
    for name, image in kept.items():
        assert_same(image, Image.open(name).convert("RGB").resize((70, 70)))


def test_reseeding_keeps_an_image_and_its_mask_aligned(photo_root):
    transform = T.Compose([T.RandomResizedCrop(32), T.RandomRotation(30), T.PILToTensor()])

    def both(image):
        mask, seed = image.convert("L"), random.randrange(1000)
        torch.manual_seed(seed)
        image = transform(image)
        torch.manual_seed(seed)
        return image, transform(mask)

    assert recorded(Photos(photo_root, both)).recorded["transform"] == 40


def test_a_retry_after_a_broken_file_draws_what_it_would_have(photo_root, tmp_path):
    (tmp_path / "cut.jpg").write_bytes(support.jpeg_bytes(support.picture(200, 200))[:-900])
    transform = simclr()

    def retry(image):
        try:
            return transform(Image.open(tmp_path / "cut.jpg"))
        except OSError:
            return transform(image)

    counters = assert_obeys_rule(stoker.DataLoader(Photos(photo_root, retry), 5))
    assert (counters.recorded["open"], sum(counters.forced.values())) == (20, 20)


EDITS = {
    "attribute": lambda t: setattr(t.transforms[0], "size", (20, 24)),
    "list item": lambda t: t.transforms[-1].mean.__setitem__(0, 0.1),
    "tensor item": lambda t: t.transforms[-1].std.fill_(0.7),
    "nested step": lambda t: setattr(t.transforms[3].transforms[0], "hue", None),
    "new step": lambda t: t.transforms.append(T.CenterCrop(8)),
    "dropped step": lambda t: t.transforms.pop(),
    "class": lambda t: setattr(t.transforms[2], "__class__", T.RandomVerticalFlip),
    "hook": lambda t: t.transforms[-1].register_forward_hook(lambda _, __, out: out + 1),
}


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
def test_an_edit_in_the_middle_of_a_sample_is_followed(photo_root, edit):
    def make(image):
        transform = simclr()
        transform.transforms[-1].std = torch.tensor([0.2])
        transform.transforms.insert(1, lambda image: (edit(transform), image)[1])
        return transform(image)

    recorded(data.Subset(Photos(photo_root, make), range(5)))


def test_images_that_come_after_much_else_are_soon_recorded(photo_root):
    photos = Photos(photo_root, T.ToTensor())
    loader = stoker.DataLoader(data.ConcatDataset([support.Noisy(40), photos]), collate_fn=list)
    assert assert_obeys_rule(loader).recorded["open"] == 12


def test_two_loaders_on_two_threads_each_record_their_own_calls(photo_root):
    steps = T.Compose([T.Resize((70, 70)), T.ToTensor()])
    dataset, results = Photos(photo_root, steps), {}
    loaders = [stoker.DataLoader(copy.copy(dataset), 2, cache=False) for _ in range(2)]
    threads = [
        threading.Thread(target=lambda own=own: results.update({id(own): [b[0] for b in own]}))
        for own in loaders
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    expected = [batch[0] for batch in data.DataLoader(dataset, 2)]
    for loader in loaders:
        assert_same(results[id(loader)], expected)
        assert counters_of(loader).recorded["to_tensor"] == 20


class Arrays(data.Dataset):
    def __init__(self, transform, shape):
        self.images, self.transform = support.noise(4, *shape), transform

    def __len__(self):
        return len(self.images)

    def __getitem__(self, index):
        try:
            image = self.transform(Image.fromarray(self.images[index]))
        except (ValueError, RuntimeError, IndexError, TypeError) as error:
            image = type(error)
        return image, torch.get_rng_state(), random.getstate()


@pytest.mark.parametrize(
    ("shape", "call"), [((32, 32, 3), "pad"), ((28, 28), "ToTensor+Normalize")]
)
def test_calls_on_small_arrays_are_recorded(shape, call):
    steps = [T.RandomCrop(28, 4), T.RandomHorizontalFlip(), T.ToTensor(), T.Normalize(0.5, 0.2)]
    loader = stoker.DataLoader(Arrays(T.Compose(steps), shape), 4, collate_fn=list)
    counters = assert_obeys_rule(loader, same_strides=True)
    assert (counters.recorded[call], counters.forced) == (4, {})


@given(recipe=recipes())
def test_any_recipe_gives_the_same_bytes_and_generator_states(recipe):
    dataset = Arrays(T.Compose([T.Resize((40, 50)), recipe]), (60, 70, 3))
    loader = stoker.DataLoader(dataset, 4, seed=0, collate_fn=list, cache=False)
    assert assert_obeys_rule(loader, same_strides=True).recorded["resize"] >= 4


def test_a_large_array_may_change_once_it_is_an_image():
    def make(image):
        levels = np.array(image.resize((90, 80)))
        image = Image.fromarray(levels)
        levels[:] = 0
        return T.ToTensor()(image.rotate(10))

    counters = assert_obeys_rule(stoker.DataLoader(Arrays(make, (60, 70, 3)), collate_fn=list))
    assert counters.recorded["fromarray"] == 8
