import pytest
import torch
from PIL import Image, ImageDraw
from torch.utils import data
from torchvision import transforms

import stoker
from stoker.frontend.recording.calls import CALLS
from tests.internals import counters_of
from tests.messages import assert_names, cache_notes, explained_steps
from tests.support import picture


class Own(data.Dataset):
    def __init__(self, paths, step):
        self.paths, self.step = sorted(paths), step

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        return self.step(Image.open(self.paths[index]).convert("RGB"))


def small(image):
    return transforms.ToTensor()(image.resize((24, 24)))


def random_angle():
    return 10 + torch.rand(1).item()


def after_epochs(dataset, count=1, **options):
    loader = stoker.DataLoader(dataset, 4, **options)
    for _ in range(count):
        list(loader)
    return loader


def test_explain_prints_a_table_and_counts_what_really_happened(photos):
    loader = stoker.DataLoader(photos, 4, threads=3)
    list(loader)
    assert explained_steps(loader)[0][:3] == ("ImageFolder (20 files)", "native", 3)
    assert_names(loader.explain(), "Samples", 20, "natively")
    assert "Recorded" not in str(loader.explain())
    assert repr(loader.explain()) == str(loader.explain())


@pytest.mark.parametrize("workers", [0, 1])
def test_recorded_calls_are_listed_by_library_once_they_have_run(
    photo_root, train_transform, workers
):
    loader = stoker.DataLoader(Own(photo_root.glob("*/*"), train_transform), 4, num_workers=workers)
    assert "peek()" in str(loader.explain())
    loader.peek()
    text = str(loader.explain())
    assert_names(text, "Pillow", "JPEG", "convert", "crop", "resize", "torchvision", "Normalize")
    assert not any(word in text for word in ("peek()", "real pixels", "RandomResizedCrop"))


def test_every_recorded_call_has_a_name_that_a_user_knows(photo_root):
    loader = after_epochs(Own(photo_root.glob("*/00.jpg"), small))
    counters_of(loader).add_calls(dict.fromkeys(CALLS.keys() - {"im", "load"}, 1), {})
    (text,) = (line for line in str(loader.explain()).splitlines() if "Recorded" in line)
    assert_names(text, "Pillow", "ImageEnhance.Contrast", "torchvision", "adjust_hue")
    internal = "__", "v2.", "dtype_image", "crop_image", "forward", "_params"
    assert not any(word in text for word in internal)


@pytest.mark.parametrize("workers", [0, pytest.param(1, marks=pytest.mark.needs("fork"))])
def test_the_line_that_needs_real_pixels_is_named(photo_root, workers):
    def draw(image):
        ImageDraw.Draw(image).point((0, 0))
        return small(image)

    loader = after_epochs(Own(photo_root.glob("*/*"), draw), num_workers=workers)
    place = f"{__file__}:{draw.__code__.co_firstlineno + 1}"
    assert_names(loader.explain(), "real pixels", 20, "ImageDraw.Draw", place)


def test_only_the_commonest_causes_are_listed_and_they_stay_text(photo_root):
    lines = 6 * "    image.copy().getpixel((0, 0))\n"
    source = f"def look(image):\n{lines}    [image.copy().getbbox() for _ in 'ab']\n    return 0"
    exec(compile(source, "\x1b[2J\n.py", "exec"), names := {})
    text = str(after_epochs(Own(photo_root.glob("*/00.jpg"), names["look"])).explain())
    causes = [line for line in text.splitlines() if "real pixels" in line]
    assert len(causes) == 4
    assert_names(causes[0], 2, "Image.getbbox", "\\x1b[2J")
    assert_names(text, 3, 3, "other places")
    assert text.replace("\n", "").isprintable()


def test_the_cache_note_says_what_is_stored_or_why_nothing_is(photo_root, tmp_path):
    dataset = Own(photo_root.glob("*/*"), small)
    assert_names(cache_notes(after_epochs(dataset, 0)), "nothing", "so far")
    assert_names(cache_notes(after_epochs(dataset)), "pixels after", "in memory", "kB")
    assert_names(cache_notes(after_epochs(dataset, 2)), "100%", 20, 20)
    large = Own(dataset.paths, lambda image: small(image.resize((400, 400)).rotate(random_angle())))
    assert_names(cache_notes(after_epochs(large, cache="20kB")), "no pixels", "20 kB")
    picture(70, 70).save(tmp_path / "a.bmp")
    loader = after_epochs(Own(tmp_path.iterdir(), small))
    assert_names(loader.explain(), "real pixels", "BMP", __file__)
    assert_names(cache_notes(loader), "nothing", "JPEGs", "stoker.Images")


class Lines(data.IterableDataset):
    def __iter__(self):
        return iter("abc")


@pytest.mark.parametrize("dataset", [list("abc"), Lines(), stoker.Stream(Lines(), transform=ord)])
@pytest.mark.parametrize("epochs", [0, 1])
def test_a_dataset_of_text_is_explained_without_a_word_about_images(dataset, epochs):
    text = str(after_epochs(dataset, epochs).explain())
    assert not any(word in text for word in ("Pillow", "JPEG", "image", "Seek"))
