"""What is stored, and that no byte depends on it."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, PngImagePlugin
from torchvision import datasets
from torchvision import transforms as T
from torchvision.transforms import v2

import stoker
from tests import support
from tests.internals import cache_files_of, counters_of, pixel_files_of, recorded_files_of
from tests.messages import assert_names, cache_notes
from tests.pipelines import moves, pipelines, recipes, resizes, sizes
from tests.support import hits, settle

TO_FLOAT = [T.ToTensor(), T.Normalize(*support.MEAN_AND_STD)]


def jitter(tensor):
    return tensor + torch.rand(1)


def mirror(image):
    return image.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if torch.rand(1) < 0.5 else image


@pytest.mark.parametrize(
    ("steps", "stored"),
    [
        ([T.Resize(40), T.CenterCrop(32), *TO_FLOAT], "after CenterCrop(32x32)"),
        ([T.RandomResizedCrop(32), *TO_FLOAT], "decoded"),
        ([T.Resize(40), T.RandomCrop(32), T.Resize(8), *TO_FLOAT], "after Resize(40)"),
        ([T.Resize((32, 32)), T.Pad(9), T.RandomCrop(32), *TO_FLOAT], "after Resize"),
        ([T.Resize((300, 300)), *TO_FLOAT], "decoded"),
        ([*TO_FLOAT, T.CenterCrop(32)], "after CenterCrop"),
        ([*TO_FLOAT, T.Resize((32, 32))], "decoded"),
        ([T.Resize((32, 32)), T.Grayscale(3), T.ToTensor()], "after Grayscale"),
        ([T.Resize(40), T.Lambda(mirror), T.CenterCrop(8), *TO_FLOAT], "after Resize"),
        ([T.Lambda(mirror), T.CenterCrop(8), *TO_FLOAT], "decoded"),
        ([T.CenterCrop(32), *TO_FLOAT, T.Lambda(jitter)], "after CenterCrop"),
        ([T.Resize((32, 32)), T.GaussianBlur(3), *TO_FLOAT], "after Resize"),
        # torchvision's own function makes the stored pixels here, and is not called again.
        ([T.PILToTensor(), T.Resize((32, 32)), T.GaussianBlur(3)], "after Resize"),
        ([v2.ToImage(), v2.Resize((32, 32)), v2.RandomErasing(1)], "after Resize"),
    ],
)
def test_the_longest_fixed_prefix_is_stored_where_it_is_smallest(photo_root, place, steps, stored):
    dataset = datasets.ImageFolder(photo_root, T.Compose(steps))
    loader = stoker.DataLoader(dataset, 6, shuffle=True, seed=0, **place)
    assert [hits(loader) for _ in range(3)] == [0, 20, 20]
    assert counters_of(loader).own_decoder == counters_of(loader).python == 0
    assert stored in cache_notes(loader).partition(",")[0]
    assert_names(cache_notes(loader), "100%", 20, 20)


def test_levels_are_stored_and_not_floats(photo_root):
    dataset = datasets.ImageFolder(photo_root, T.Compose([T.Resize((50, 60)), *TO_FLOAT]))
    loader = stoker.DataLoader(dataset, 6)
    list(loader)
    (file,) = cache_files_of(loader)
    assert 20 * 9000 < file.size < 20 * 9000 * 1.05
    assert_names(cache_notes(loader), "20 samples", "188 kB")


def test_off_filling_full_and_partly_full_give_the_same_bytes(photos, place):
    def epochs(**options):
        loader = stoker.DataLoader(photos, 6, shuffle=True, seed=3, **options)
        return [list(loader) for _ in range(3)], counters_of(loader).cache_hits

    plain, none = epochs(cache=False)
    partly, some = epochs(cache="400kB", **place)
    wholly, every = epochs(**place)
    support.assert_same(partly, plain)
    support.assert_same(wholly, plain)
    assert 0 == none < some < every == 20
    assert not torch.equal(plain[1][0][0], plain[2][0][0])


def test_what_is_kept_within_a_budget_is_never_evicted(photos, place):
    loader = stoker.DataLoader(photos, 6, shuffle=True, seed=0, cache=400_000, **place)
    _, *later = [hits(loader) for _ in range(4)]
    assert later == [later[0]] * 3
    assert 5 < later[0] < 12
    assert pixel_files_of(loader)[0].size <= 400_000
    assert_names(cache_notes(loader), "400 kB")


@settings(max_examples=60)
@given(
    first=st.lists(resizes(T) | moves(T, st.just(0)), max_size=2),
    rest=pipelines() | recipes(),
    shapes=st.lists(sizes, min_size=1, max_size=2),
    kind=st.sampled_from(["RGB.jpg", "L.jpg", "RGB.png", "L.bmp"]),
)
def test_random_pipelines_give_the_same_bytes_from_the_cache(tmp_path, first, rest, shapes, kind):
    paths = [tmp_path / f"{number}-{kind}" for number in range(len(shapes))]
    for path, shape in zip(paths, shapes, strict=True):
        support.picture(*shape).convert(kind.partition(".")[0]).save(path)
    settle()
    dataset = support.files(paths, T.Compose([*first, rest]))
    loader = stoker.DataLoader(dataset, collate_fn=list, seed=1, threads=2)
    made = []
    for _ in range(2):
        schedule, batches = list(loader.schedule()), iter(loader)
        for draws in schedule:
            support.assert_next_behaves(loader, batches, draws)
        made.append(counters_of(loader).cache_hits + counters_of(loader).cache_misses)
    if not counters_of(loader).python:
        assert counters_of(loader).cache_hits == len(paths) == made[0]


def test_the_samples_of_an_unknown_dataset_are_never_cached():
    loader = stoker.DataLoader(support.Noisy(), 4, cache="1GB")
    assert [hits(loader), hits(loader)] == [0, 0]
    assert recorded_files_of(loader).pixels.records == 0


@pytest.mark.parametrize(
    "steps", [[T.RandomCrop(32, 4)], [T.Resize(64)], [T.CenterCrop(8)], [T.Pad(2), T.Resize(40)]]
)
def test_arrays_are_not_copied_for_nothing(steps):
    loader = stoker.DataLoader(support.cifar(T.Compose([*steps, T.ToTensor()])), 8)
    assert [hits(loader), hits(loader)] == [0, 0]
    assert "read in place" in cache_notes(loader)


@pytest.mark.parametrize("view", [lambda a: a, np.asfortranarray, lambda a: a[:, ::2, ::-1]])
def test_arrays_that_a_fixed_step_shrinks_are_cached(place, view):
    shrink = T.Compose([T.Resize(12), T.RandomCrop(8), T.ToTensor()])
    images = stoker.Images(view(support.noise(10, 40, 30, 3)), transform=shrink)
    loader = stoker.DataLoader(images, 4, **place)
    assert [hits(loader), hits(loader)] == [0, 10]


def test_in_place_steps_cannot_alter_what_is_stored(photo_root, place):
    def scribble(image):
        image.paste(0, (0, 0, 9, 9))
        return image

    for steps in (
        [T.PILToTensor(), T.Lambda(lambda tensor: tensor.add_(1))],
        [T.PILToTensor(), T.RandomErasing(1, inplace=True), T.RandomInvert()],
        [T.ToTensor(), T.Normalize(*support.MEAN_AND_STD, inplace=True)],
        [T.Lambda(scribble), T.ToTensor()],
    ):
        dataset = datasets.ImageFolder(photo_root, T.Compose([T.Resize((24, 24)), *steps]))
        loader = stoker.DataLoader(dataset, 5, seed=0, **place)
        for _ in range(2):
            for batch, _ in loader:
                batch.zero_()
        assert hits(loader) == 20


def test_other_formats_are_decoded_once_and_keep_their_metadata(tmp_path, place):
    picture, text = support.picture(30, 40), PngImagePlugin.PngInfo()
    text.add_itxt("Title", "été", "fr")
    picture.convert("LA").save(tmp_path / "0.png", dpi=(300, 300))
    picture.convert("P").save(tmp_path / "1.gif")
    picture.save(tmp_path / "2.webp")
    picture.convert("LA").save(tmp_path / "3.png", pnginfo=text)
    settle()
    dataset = support.files(sorted(tmp_path.glob("*.*")), T.CenterCrop(20))
    loader = stoker.DataLoader(dataset, 4, collate_fn=list, **place)
    assert support.assert_obeys_rule(loader).pillow == 4
    counters = support.assert_obeys_rule(loader)
    # Pillow has a class of its own for international text, which only the file can give back.
    assert (counters.pillow, counters.cache_hits, counters.python) == (0, 4, 1)


@pytest.mark.parametrize("suffix", ["jpg", "webp"])
def test_turned_photos_are_stored_upright(tmp_path, place, suffix):
    paths = [tmp_path / f"{turn}.{suffix}" for turn in range(1, 9)]
    for turn, path in enumerate(paths, 1):
        exif = Image.Exif()
        exif[0x112] = turn
        support.picture(40, 70).save(path, exif=exif)
    settle()
    for exif in (True, False):
        crop = T.Compose([T.Resize(30), T.RandomCrop(28), T.ToTensor()])
        loader = stoker.DataLoader(stoker.Images(paths, transform=crop, exif=exif), 8, **place)
        assert [hits(loader), hits(loader)] == [0, 8]


def test_mixed_datasets_store_each_prefix_and_only_what_they_reach(photo_root, place):
    def folder(*steps):
        return datasets.ImageFolder(photo_root, T.Compose([*steps, T.ToTensor()]))

    small = torch.utils.data.Subset(folder(T.Resize((32, 32))), [1, 2, 3])
    dataset = small + folder(T.RandomCrop(32)) + small + support.cifar(T.ToTensor())
    loader = stoker.DataLoader(dataset, 7, shuffle=True, **place)
    hits(loader)
    assert hits(loader) == 26
    assert_names(cache_notes(loader), "Resize(32x32)", "3 samples", 3)
    assert_names(cache_notes(loader), "20 samples", 20)


@pytest.mark.parametrize(
    "options",
    [
        {"num_workers": 2},
        {"num_workers": 2, "persistent_workers": True},
        pytest.param(
            {"num_workers": 1, "persistent_workers": True, "multiprocessing_context": "spawn"},
            marks=pytest.mark.slow,
        ),
    ],
)
def test_workers_share_one_cache(photo_root, place, options):
    steps = T.Compose([T.Resize((24, 24)), T.ToTensor(), T.Lambda(torch.rand_like)])
    dataset = datasets.ImageFolder(photo_root, steps)
    loader = stoker.DataLoader(dataset, 3, shuffle=True, **options, **place)
    assert [hits(loader), hits(loader)] == [0, 20]
    assert_names(cache_notes(loader), "20 samples")


def test_a_worker_whose_transform_was_changed_leaves_the_cache_alone(photo_root):
    def crop_instead(_):
        torch.utils.data.get_worker_info().dataset.transform.transforms[0] = T.CenterCrop(24)

    def dataset(first):
        return datasets.ImageFolder(photo_root, T.Compose([first, T.ToTensor(), T.Lambda(abs)]))

    loader = stoker.DataLoader(dataset(T.Resize((24, 24))), 5, num_workers=1)
    list(loader)
    loader.worker_init_fn = crop_instead
    expected = list(torch.utils.data.DataLoader(dataset(T.CenterCrop(24)), 5))
    support.assert_same(list(loader), expected)
