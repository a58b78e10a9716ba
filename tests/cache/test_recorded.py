"""The cache and seek points under recorded calls."""

import io
import itertools
import random

import pytest
from PIL import Image
from torch.utils import data
from torchvision import datasets
from torchvision import transforms as T

import stoker
from stoker.errors import StokerWarning
from tests import support
from tests.handwritten import Photos, Views, simclr
from tests.internals import counters_of, recorded_files_of
from tests.support import assert_obeys_rule, assert_same, hits

SIDE = 24
# The bytes of the twenty photos, shrunk and as decoded.
SMALL, WHOLE = 20 * 3 * SIDE * SIDE, sum(3 * (60 + 7 * n) * (190 - 6 * n) for n in range(20))
to_tensor = T.PILToTensor()


def shrink(image):
    return image.resize((SIDE, SIDE), Image.Resampling.LANCZOS)


def stored_bytes(loader, notes=1):
    """Those of the pixels, give or take the records' heads and the notes of calls."""
    file = recorded_files_of(loader).pixels
    return pytest.approx(file.size - 4096 - 16 * file.slots, abs=file.records * 240 * notes)


def loader_of(root, make, source="path", **options):
    return stoker.DataLoader(Photos(root, make, source), 5, True, seed=0, **options)


@pytest.mark.parametrize("source", ["path", "file", "bytes"])
def test_a_fixed_resize_is_stored_in_the_first_epoch_and_what_follows_is_not(
    photo_root, place, source
):
    steps = T.Compose([shrink, T.RandomCrop(20), T.RandomHorizontalFlip(), to_tensor])
    loader = loader_of(photo_root, steps, source, **place)
    assert [hits(loader) for _ in range(3)] == [0, 20, 20]
    assert counters_of(loader).own_decoder == 0
    assert stored_bytes(loader) == SMALL


def test_a_lambdas_fixed_resize_in_a_known_dataset_is_stored(photo_root):
    dataset = datasets.ImageFolder(photo_root, T.Compose([T.Lambda(shrink), to_tensor]))
    loader = stoker.DataLoader(dataset, 5, num_workers=2)
    assert [hits(loader) for _ in range(2)] == [0, 20]
    assert stored_bytes(loader) == SMALL


def test_a_random_resize_is_never_frozen_and_leaves_the_decoded_image(photo_root):
    def zoom(image):
        side = random.randrange(30, 3000)
        return to_tensor(image.resize((side, 30)).crop((0, 0, 30, 30)))

    loader = loader_of(photo_root, zoom)
    assert [hits(loader) for _ in range(4)] == [0, 20, 20, 20]
    assert stored_bytes(loader) == WHOLE


def test_calls_that_vary_without_a_draw_do_not_fill_the_cache(photo_root):
    numbers = itertools.count(1)

    def drift(image):
        return to_tensor(image.resize((SIDE, SIDE), box=(next(numbers) / 10, 0, 50, 50)))

    loader = loader_of(photo_root, drift)
    epochs = [[batch[0] for batch in loader] for _ in range(4)]
    assert stored_bytes(loader, notes=2) == SMALL + WHOLE
    assert counters_of(loader).cache_hits == 20
    numbers = itertools.count(1)
    uncached = loader_of(photo_root, drift, cache=False)
    assert_same(epochs, [[batch[0] for batch in uncached] for _ in range(4)])


def test_a_fixed_resize_after_a_draw_is_stored_once_it_has_repeated(photo_root):
    loader = loader_of(photo_root, lambda image: (random.random(), to_tensor(shrink(image))))
    assert [hits(loader) for _ in range(3)] == [0, 20, 20]
    assert stored_bytes(loader) == WHOLE + SMALL


def test_a_new_size_is_followed_and_then_stored(photo_root):
    loader = loader_of(photo_root, T.Compose([resize := T.Resize((40, 40)), to_tensor]))
    hits(loader)
    resize.size = SIDE, SIDE
    assert [hits(loader) for _ in range(3)] == [0, 20, 20]
    assert stored_bytes(loader) == 20 * 3 * 40 * 40 + WHOLE + SMALL


def test_each_fixed_view_is_stored(photo_root):
    views = Views(T.Compose([shrink, to_tensor]), T.Compose([T.CenterCrop(SIDE), to_tensor]))
    loader = loader_of(photo_root, views)
    assert [hits(loader) for _ in range(2)] == [0, 20]
    assert counters_of(loader).own_decoder == 0
    assert stored_bytes(loader) == 2 * SMALL


def test_files_that_are_encoded_at_random_are_not_stored(photo_root):
    def compress(image):
        image = shrink(image).rotate(random.uniform(0, 360))
        return to_tensor(Image.open(io.BytesIO(support.jpeg_bytes(image))))

    loader = loader_of(photo_root, compress)
    for _ in range(3):
        assert_obeys_rule(loader)
    assert stored_bytes(loader) == SMALL


def test_tables_and_second_images_count_in_the_key(photo_root):
    gain = [1.0]

    def make(image):
        other = Image.new("RGB", image.size, (int(40 * gain[0]),) * 3).rotate(10)
        brighter = image.point(lambda level: level * gain[0])
        return to_tensor(shrink(brighter)), to_tensor(shrink(Image.blend(other, image, 0.5)))

    loader = loader_of(photo_root, make)
    for gain[0] in (1.0, 1.0, 1.5, 1.5, 1.5):
        assert_obeys_rule(loader)
    assert counters_of(loader).cache_hits == 20


@pytest.mark.parametrize("options", [{}, {"progressive": True}])
@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_a_changed_or_broken_file_is_noticed_at_once(tmp_path, place, mode, options):
    (path := tmp_path / "photos" / "a" / "0.jpg").parent.mkdir(parents=True)
    path.touch()
    loader = loader_of(path.parents[1], lambda image: to_tensor(shrink(image)), **place)
    for seed in range(2):
        support.picture(70, 90, seed).convert(mode).save(path, **options)
        assert [hits(loader) for _ in range(2)] == [0, 1]
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(OSError, match="truncated"):
        list(loader)


def test_a_later_run_uses_the_disk(photo_root, tmp_path):
    runs = (loader_of(photo_root, simclr(), cache_dir=tmp_path, num_workers=n) for n in (2, 0))
    assert list(map(hits, runs)) == [0, 20]


def test_a_damaged_file_on_disk_costs_a_warning_and_no_pixel(photo_root, tmp_path):
    loader = loader_of(photo_root, simclr(), cache_dir=tmp_path)
    hits(loader)
    file = recorded_files_of(loader).pixels
    with file.path.open("r+b") as stream:
        stream.seek(file.size - 2000)
        stream.write(b"damage")
    with pytest.warns(StokerWarning, match="damaged"):
        assert hits(loader) == 19
    assert hits(loader) == 20


def test_the_automatic_cache_is_all_or_nothing(photo_root, memory):
    memory(2 * WHOLE)
    too_large = loader_of(photo_root, simclr())
    assert [hits(too_large) for _ in range(2)] == [0, 0]
    fits = loader_of(photo_root, lambda image: to_tensor(shrink(image)))
    assert [hits(fits) for _ in range(2)] == [0, 20]


def test_a_size_keeps_what_fits(photo_root):
    loader = loader_of(photo_root, simclr(), cache=WHOLE // 2)
    hits(loader)
    assert 4 < hits(loader) < 12
    assert recorded_files_of(loader).pixels.size <= WHOLE // 2


def test_what_one_loader_holds_is_not_offered_to_the_next(photo_root, memory):
    memory(8 * WHOLE)
    first, second = (loader_of(photo_root, simclr()) for _ in range(2))
    hits(first), hits(second)
    assert (
        recorded_files_of(second).pixels.limit < recorded_files_of(first).pixels.limit - WHOLE / 2
    )


def test_seek_points_are_learnt_without_a_cache(tmp_path):
    (tmp_path / "a").mkdir()
    for number in range(5):
        support.picture(300, 400, number).save(tmp_path / "a" / f"{number}.jpg", quality=95)
    loader = loader_of(tmp_path, lambda x: to_tensor(x.crop((200, 200, 300, 280))), cache=False)
    assert [assert_obeys_rule(loader).sought for _ in range(2)] == [0, 5]
    assert recorded_files_of(loader).pixels is None


class Unmeasured(data.IterableDataset):
    def __init__(self, root):
        self.paths = sorted(root.glob("*/*"))

    def __iter__(self):
        return (to_tensor(shrink(Image.open(path))) for path in self.paths)


@pytest.mark.parametrize(("cache", "expected"), [("auto", 0), ("10MB", 20)])
def test_an_iterable_without_a_length_is_cached_only_in_a_given_size(photo_root, cache, expected):
    loader = stoker.DataLoader(Unmeasured(photo_root), 5, cache=cache)
    for _ in range(2):
        assert_same(list(loader), list(data.DataLoader(Unmeasured(photo_root), 5)))
    assert counters_of(loader).cache_hits == expected
