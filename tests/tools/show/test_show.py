import io
import random
import re
import sys
import types
from base64 import b64decode

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils import data
from torchvision import transforms
from torchvision.transforms import v2

import stoker
from stoker.tools.show import display
from stoker.tools.show.grid import draw
from tests.messages import assert_names, naming
from tests.support import MEAN_AND_STD, assert_same, cifar, noise

NORMALIZE = transforms.Normalize(*MEAN_AND_STD)
AUGMENT = transforms.Compose([transforms.RandomCrop(12, 4), transforms.ToTensor()])


@pytest.fixture
def shown(monkeypatch, tmp_path_factory):
    """Calls `show`, and returns the sheet that it would have drawn."""
    blank, path = Image.new("L", (1, 1)), tmp_path_factory.getbasetemp() / "shown.png"

    def show(loader, **options):
        sheets = []
        monkeypatch.setattr(display, "draw", lambda sheet: sheets.append(sheet) or blank)
        assert loader.show(path, **options) is None
        return sheets[0]

    return show


def levels(image):
    return (image * 255).round().byte().permute(1, 2, 0).numpy()


def assert_shows(cell, image):
    np.testing.assert_array_equal(np.asarray(cell.pictures[0]), levels(image))


def numbered(count=10):
    return stoker.Images(noise(count, 12, 12, 3), list(range(count)), transform=AUGMENT)


class Items(data.IterableDataset):
    def __iter__(self):
        return ((torch.rand(3, 8, 8), number) for number in range(5))


def test_a_batch_is_drawn_with_its_normalisation_undone_and_its_class_names(shown):
    dataset = cifar(
        transforms.Compose([transforms.ToTensor(), NORMALIZE]), classes=list("abcdefghij")
    )
    loader = stoker.DataLoader(dataset, 6, shuffle=True)
    indices = [index for index, _ in next(loader.schedule())]
    sheet = shown(loader)
    for cell, index in zip(sheet.cells, indices, strict=True):
        np.testing.assert_array_equal(np.asarray(cell.pictures[0]), dataset.data[index])
        assert cell.caption == dataset.classes[index % 10]
    assert sheet.warnings == []


def test_the_batch_is_the_one_after_collate_fn_and_batch_transform(shown):
    def reversing(samples):
        return data.default_collate(samples[::-1])

    mix = v2.Compose([v2.MixUp(num_classes=10, alpha=100.0), v2.Normalize(*MEAN_AND_STD)])
    options = {"seed": 0, "collate_fn": reversing, "memory_format": torch.channels_last}
    sheet = shown(stoker.DataLoader(numbered(), 4, batch_transform=mix, **options))
    images, _ = stoker.DataLoader(
        numbered(), 4, batch_transform=mix.transforms[0], **options
    ).peek()
    for cell, image in zip(sheet.cells, images, strict=True):
        assert np.abs(np.asarray(cell.pictures[0], int) - levels(image)).max() <= 1
    assert sorted(sheet.cells[1].caption.replace(",", "").split()[1::2]) == ["2", "3"]


@pytest.mark.parametrize(
    "options",
    [
        lambda: {"shuffle": True, "seed": 3},
        lambda: {"shuffle": True},
        lambda: {"shuffle": True, "generator": torch.Generator().manual_seed(1)},
        lambda: {"sampler": data.RandomSampler(range(10), generator=torch.Generator())},
        lambda: {"sampler": data.DistributedSampler(range(10), 2, 1), "seed": 0},
        lambda: {"shuffle": True, "shard": (1, 2)},
        lambda: {
            "shuffle": True,
            "seed": 0,
            "batch_transform": lambda b: [b[0] * torch.rand(()), b[1]],
        },
        lambda: {
            "shuffle": True,
            "seed": 0,
            "collate_fn": lambda s: data.default_collate([x for x in s if x[1] != 4]),
        },
    ],
)
def test_a_sample_is_drawn_as_the_coming_epochs_really_give_it(shown, options):
    loader = stoker.DataLoader(numbered(), 5, **options())
    list(loader)
    loader.set_epoch(1)
    sheet = shown(loader, index=-3, epochs=5)
    assert re.findall(r"-?\d+", sheet.title) == ["7", "1", "5"]
    for epoch, cell in enumerate(sheet.cells, 1):
        loader.set_epoch(epoch)
        found = [x for images, labels in loader for x in images[labels == 7]]
        assert_names(cell.caption, epoch, 7 if found else "not drawn")
        if found:
            assert_shows(cell, found[0])
    assert sheet.warnings == []


def test_frozen_augmentation_is_pointed_out(shown):
    sheet = shown(stoker.DataLoader(cifar(transforms.ToTensor()), 4, seed=0), epochs=3)
    assert re.findall(r"-?\d+", sheet.title) == ["0", "0", "2"]
    assert_names(sheet.warnings[0], "same", "every epoch")


@pytest.mark.parametrize("seed", [0, None])
@pytest.mark.parametrize("dataset", [Items(), stoker.Stream(Items(), shuffle_buffer=3)])
def test_an_iterable_shows_each_epochs_first_sample(shown, dataset, seed):
    loader = stoker.DataLoader(dataset, 2, seed=seed)
    assert len(shown(loader).cells) == 2
    for cell in shown(loader, epochs=2).cells:
        assert_shows(cell, next(iter(loader))[0][0])
    with pytest.raises(TypeError, match="no indices"):
        shown(loader, index=0)


def test_workers_and_unbatched_samples_give_the_same_pictures(shown):
    dataset = numbered().with_transform(lambda image: AUGMENT(image))
    plain = stoker.DataLoader(dataset, 2, seed=0)
    expected = [next(iter(plain))[0][0] for _ in range(2)]
    for options in ({"batch_size": 2, "num_workers": 1}, {"batch_size": None}):
        loader = stoker.DataLoader(dataset, seed=0, **options)
        assert_shows(shown(loader).cells[0], expected[0])
        for cell, image in zip(shown(loader, epochs=2).cells, expected, strict=True):
            assert_shows(cell, image)


def test_a_dataset_may_make_its_own_batches(shown):
    batches = [(torch.rand(5, 3, 8, 8), torch.arange(5))] * 2
    sheet = shown(stoker.DataLoader(batches, None))
    assert [cell.caption for cell in sheet.cells] == list("01234")


def test_it_moves_no_epoch_and_no_generator(shown):
    def run(look):
        torch.manual_seed(0), random.seed(0), np.random.seed(0)
        own = np.random.default_rng(0)
        dataset = numbered().with_transform(lambda x: AUGMENT(x) * own.random() * random.random())
        sampler = data.RandomSampler(dataset, generator=torch.Generator().manual_seed(0))
        loader = stoker.DataLoader(dataset, 4, sampler=sampler)
        batches = iter(loader)
        first = next(batches)
        if look:
            shown(loader), shown(loader, epochs=3)
        return (
            first,
            loader.state_dict(),
            list(batches),
            list(loader),
            torch.rand(1),
            np.random.rand(),
        )

    assert_same(run(look=True), run(look=False))


def test_a_png_is_saved(tmp_path, shown, capsys):
    loader = stoker.DataLoader(numbered(), 4, seed=0)
    loader.show(tmp_path / "batch.png")
    with Image.open(tmp_path / "batch.png") as saved:
        assert (saved.format, saved.tobytes()) == ("PNG", draw(shown(loader)).tobytes())
    assert capsys.readouterr().out == ""


def test_a_notebook_displays_it(monkeypatch):
    bundles, shell = [], types.SimpleNamespace(kernel=object())
    module = types.SimpleNamespace(display=lambda bundle, raw: bundles.append(bundle))
    monkeypatch.setitem(sys.modules, "IPython", types.SimpleNamespace(get_ipython=lambda: shell))
    monkeypatch.setitem(sys.modules, "IPython.display", module)
    stoker.DataLoader(numbered(), 4).show()
    assert Image.open(io.BytesIO(b64decode(bundles[0]["image/png"]))).format == "PNG"


@pytest.mark.parametrize(("is_terminal", "colours"), [(False, ""), (True, ""), (True, "truecolor")])
def test_a_terminal_gets_a_preview_and_a_file(monkeypatch, tmp_path, capsys, is_terminal, colours):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr(sys.stdout, "isatty", lambda: is_terminal)
    monkeypatch.delenv("NO_COLOR", raising=False)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLORTERM", colours)
    red = np.tile(np.uint8([255, 0, 0]), (1, 8, 8, 1))
    stoker.DataLoader(stoker.Images(red, ["\x1b[2Jcat"])).show()
    (saved,), printed = tmp_path.iterdir(), capsys.readouterr().out
    assert printed.endswith(f" {saved}\n")
    assert (f"\x1b[38;{'2;255;0;0' if colours else '5;196'};" in printed) == is_terminal
    assert ("\\x1b[2Jcat" in printed) == is_terminal
    assert "\x1b[2J" not in printed


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"path": "."}, IsADirectoryError, "is a folder"),
        ({"path": "missing/batch.png"}, FileNotFoundError, "no folder"),
        ({"path": "train.py"}, ValueError, r"\.png"),
        ({"path": 8}, TypeError, "path.* file"),
        ({"epochs": 0}, ValueError, naming("epochs", 1, "more")),
        ({"epochs": 1000}, ValueError, naming("epochs", 64)),
        ({"index": 10}, ValueError, naming(10, "not drawn")),
    ],
)
def test_bad_arguments_are_explained(arguments, error, message):
    with pytest.raises(error, match=message):
        stoker.DataLoader(numbered(), 4).show(**arguments)


def test_a_loader_without_images_says_what_it_has():
    with pytest.raises(ValueError, match=naming("batch[0]", "(2, 10)")):
        stoker.DataLoader(data.TensorDataset(torch.zeros(4, 10)), 2).show()
    with pytest.raises(ValueError, match="no sample"):
        stoker.DataLoader(numbered(), 20, drop_last=True).show(epochs=2)
