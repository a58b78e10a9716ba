import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from stoker.tools.inspect.dataset import Normalisation
from stoker.tools.show import grid
from stoker.tools.show.cells import Legend, batch_sheet, captions_of
from stoker.tools.show.grid import Cell, Sheet, draw
from stoker.tools.show.rendering import NOT_A_NUMBER
from tests.messages import assert_names
from tests.support import MEAN_AND_STD, noise

PIXELS = torch.from_numpy(noise(4, 3, 16, 16))
UNIT = PIXELS / 255
IMAGENET, HALF = Normalisation(*MEAN_AND_STD), Normalisation((0.5,), (0.5,))
IN_LEVELS = Normalisation(*(tuple(255 * x for x in row) for row in MEAN_AND_STD))
NAMES = ["cat", "dog", "owl"]


def normalised(images, by):
    return (images - torch.tensor(by.mean).view(-1, 1, 1)) / torch.tensor(by.std).view(-1, 1, 1)


def drawn(sheet, place=0):
    pictures = np.stack([cell.pictures[place] for cell in sheet.cells])
    return torch.from_numpy(pictures).permute(0, 3, 1, 2)


@pytest.mark.parametrize(
    ("batch", "known"),
    [
        (PIXELS, [IMAGENET]),
        (PIXELS.permute(0, 2, 3, 1).numpy(), []),
        (PIXELS.int() * 257, []),
        (UNIT.double().requires_grad_(), []),
        (UNIT.contiguous(memory_format=torch.channels_last), []),
        (UNIT, [IMAGENET, HALF]),
        (normalised(UNIT, IMAGENET), [HALF, IMAGENET]),
        (normalised(UNIT, HALF).half(), [HALF, IMAGENET]),
        (normalised(UNIT, HALF), [IMAGENET, HALF]),
        (normalised(UNIT, HALF), []),
        (normalised(PIXELS, IN_LEVELS), [IN_LEVELS]),
        (torch.cat([UNIT, UNIT], 1), []),
    ],
)
def test_healthy_batches_are_drawn_with_their_own_levels(batch, known):
    sheet = batch_sheet(batch, Legend(known))
    assert torch.equal(drawn(sheet), PIXELS)
    assert sheet.warnings == []


def test_grey_is_grey():
    assert torch.equal(drawn(batch_sheet(UNIT[:, 0], Legend())), PIXELS[:, [0, 0, 0]])


@pytest.mark.parametrize(
    ("batch", "known", "level", "warning"),
    [
        (PIXELS.float(), [], 255, "divided by 255?"),
        (normalised(PIXELS, IMAGENET), [IMAGENET], 255, "divided by 255?"),
        (UNIT / 255, [], 0.5, "twice"),
        (normalised(UNIT, IN_LEVELS), [IN_LEVELS], 0.5, "twice"),
    ],
)
def test_unscaled_data_looks_as_wrong_as_it_is(batch, known, level, warning):
    sheet = batch_sheet(batch, Legend(known))
    assert drawn(sheet).float().mean() == pytest.approx(level, abs=2)
    assert warning in sheet.warnings[0]


def test_values_that_are_no_numbers_stand_out():
    batch = UNIT.clone()
    batch[0, 1, 2, 3], batch[1] = torch.inf, torch.nan
    sheet = batch_sheet(batch, Legend())
    assert drawn(sheet)[0, :, 2, 3].tolist() == drawn(sheet)[1, :, 0, 0].tolist() == [*NOT_A_NUMBER]
    assert torch.equal(drawn(sheet)[2:], PIXELS[2:])
    assert ["769" in warning for warning in sheet.warnings] == [True]
    assert batch_sheet(batch * torch.nan, Legend([IMAGENET])).warnings


def test_views_and_masks_stand_beside_their_image():
    mask = torch.zeros(4, 16, 16, dtype=torch.long)
    mask[:, 0], mask[:, 1], mask[:, 2] = 1, 2, 255
    sheet = batch_sheet([[UNIT * 0, UNIT.flip(3)], mask], Legend())
    assert torch.equal(drawn(sheet, 1), PIXELS.flip(3))
    assert len({tuple(colour) for colour in drawn(sheet, 2)[0, :, :, 0].T.tolist()}) == 4
    assert "0, 1, 2, 255" in sheet.notes[2]


def test_masks_of_objects_may_be_many_or_none():
    targets = [
        {"masks": torch.ones(n, 16, 16, dtype=torch.bool), "labels": torch.ones(n).long()}
        for n in (2, 0)
    ]
    sheet = batch_sheet((list(UNIT[:2]), targets), Legend(names=NAMES), 2)
    assert [(len(cell.pictures), cell.caption) for cell in sheet.cells] == [
        (2, "dog x2"),
        (2, "(none)"),
    ]


def test_a_huge_batch_is_cut_short():
    sheet = batch_sheet(torch.zeros(1, 3, 8, 8).expand(100_000, -1, -1, -1), Legend())
    assert len(sheet.cells) == 64
    assert_names(sheet.title, 64, 100_000)


@pytest.mark.parametrize(
    ("labels", "names", "captions"),
    [
        (torch.tensor([2, 0, -1]), NAMES, ["owl", "cat", "-1 (no such class)"]),
        (torch.tensor([[1.0], [0.0]]), NAMES, ["dog", "cat"]),
        (torch.tensor([1.0, 0.25]), NAMES, ["1", "0.25"]),
        (torch.tensor([[1.0, 0, 1], [0, 0, 0]]), NAMES, ["cat, owl", "(none)"]),
        (torch.tensor([[1, -1, 1]]), NAMES, ["cat, owl"]),
        (torch.tensor([[True, False, True]]), None, ["0, 2"]),
        (torch.tensor([[0.3, 0.001, 0.699]]), NAMES, ["70% owl, 30% cat"]),
        (torch.tensor([[0.5, 7.0]]), NAMES, ["0.5, 7"]),
        ([[0, 0, 2], [1]], NAMES, ["cat x2, owl", "dog"]),
        (["a cat"], NAMES, ["a cat"]),
    ],
)
def test_labels_become_words(labels, names, captions):
    assert captions_of(list(labels), names) == captions


def test_names_that_no_font_has_are_still_told_apart(monkeypatch):
    monkeypatch.setattr(grid, "_find_installed_font", lambda characters: None)
    names = ["猫", "犬", "Собака", "Котёнок"]
    pages = {draw(Sheet("", [Cell([Image.new("L", (8, 8))], name)])).tobytes() for name in names}
    assert len(pages) == len(names)


def test_small_pictures_are_enlarged_without_smoothing():
    picture = Image.fromarray(noise(8, 8, 3))
    page = np.asarray(draw(Sheet("", [Cell([picture])])))
    np.testing.assert_array_equal(page[20:124, 10:114], np.repeat(np.repeat(picture, 13, 0), 13, 1))


@settings(max_examples=12)
@given(
    st.lists(
        st.lists(st.tuples(st.integers(1, 600), st.integers(1, 600)), max_size=12), max_size=3
    ),
    st.text(max_size=4) | st.just("long " * 500),
)
def test_any_pictures_and_text_fit_on_a_page(sizes, text):
    cells = [Cell([Image.new("L", size) for size in row], text) for row in sizes]
    width, height = draw(Sheet(text, cells, [text])).size
    assert width <= 1400
    assert height <= 1100
