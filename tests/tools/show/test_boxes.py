"""Boxes, key points and masks on a sheet."""

import types

import numpy as np
import pytest
import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import default_collate
from torchvision import datasets, tv_tensors
from torchvision.transforms import v2
from torchvision.transforms.v2.functional import convert_bounding_box_format as convert

import stoker
from stoker.tools.show import display
from stoker.tools.show.cells import Legend, batch_sheet
from stoker.tools.show.grid import Cell, Sheet, draw
from stoker.tools.show.rendering import id_colour
from tests.messages import assert_names
from tests.support import noise, without_files

NAMES, SIZE = ["cat", "dog", "owl"], (40, 60)
IMAGE = torch.zeros(3, *SIZE)
XYXY = torch.tensor([[4.0, 6, 20, 30], [36, 20, 58, 38]])
XYWH = convert(XYXY, "XYXY", "XYWH")
LABELS = torch.tensor([1, 0])
BOTH = [("dog", [4, 6, 20, 30]), ("cat", [36, 20, 58, 38])]


def wrapped(rows, kind="XYXY", size=SIZE):
    return tv_tensors.BoundingBoxes(rows, format=kind, canvas_size=size)


def ragged(samples):
    return tuple(zip(*samples, strict=True))


def sheet_for(targets, collate=ragged):
    samples = [(IMAGE, target) for target in targets]
    legend = Legend(names=NAMES, formats=Legend.of(samples).formats)
    return batch_sheet(collate(samples), legend, len(samples))


def boxes_in(cell):
    """Each box's label, and the upright box around it."""
    corners = [(shape.label, np.round(shape.points, 3)) for shape in cell.shapes]
    return [(label, [*points.min(0), *points.max(0)]) for label, points in corners]


def coco(count):
    rows = zip(XYWH.tolist()[:count], LABELS.tolist(), strict=False)
    return [{"segmentation": [], "bbox": box, "category_id": label} for box, label in rows]


def voc(count):
    sides = "xmin", "ymin", "xmax", "ymax"
    objects = [
        {"name": name, "bndbox": dict(zip(sides, map(str, box), strict=True))}
        for name, box in BOTH[:count]
    ]
    return {"annotation": {"filename": "a.jpg", "object": objects}}


# The target of a sample that has the first n boxes.
TARGETS = {
    "class": lambda n: {
        "iscrowd": LABELS[:n] * 0,
        "boxes": wrapped(XYXY[:n]),
        "labels": LABELS[:n],
    },
    "tuple": lambda n: (wrapped(XYWH[:n], "XYWH"), LABELS[:n]),
    "object": lambda n: types.SimpleNamespace(at=wrapped(XYXY[:n]), classes=LABELS[:n].tolist()),
    "plain": lambda n: {"boxes": XYXY[:n], "area": LABELS[:n] + 7, "labels": LABELS[:n]},
    "lists": lambda n: {"boxes": XYXY[:n].tolist(), "names": ["dog", "cat"][:n]},
    "numpy": lambda n: {"boxes": XYXY[:n].numpy().astype(int), "cls": LABELS[:n].numpy()},
    "coco": coco,
    "voc": voc,
}


@pytest.mark.parametrize("counts", [[1], [2], [2, 2], [0, 2, 1]], ids=str)
@pytest.mark.parametrize("collate", [ragged, list])
@pytest.mark.parametrize("name", TARGETS)
def test_boxes_are_found_with_their_labels_in_any_nesting(name, collate, counts):
    sheet = sheet_for(map(TARGETS[name], counts), collate)
    assert list(map(boxes_in, sheet.cells)) == [BOTH[:count] for count in counts]
    assert [cell.caption for cell in sheet.cells] == [
        ("(none)", "dog", "dog, cat")[n] for n in counts
    ]
    assert sheet.warnings == []


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("name", ["class", "tuple", "coco", "voc"])
def test_the_default_collation_of_one_sample_is_read(name, count):
    assert boxes_in(sheet_for([TARGETS[name](count)], default_collate).cells[0]) == BOTH[:count]


@pytest.mark.parametrize("kind", [kind.name for kind in tv_tensors.BoundingBoxFormat])
@pytest.mark.parametrize("collate", [ragged, default_collate])
def test_every_format_is_read_even_when_stacking_has_lost_it(kind, collate):
    if kind in ("XYXY", "XYWH", "CXCYWH"):
        rows = convert(XYXY[:1], "XYXY", kind)
    else:
        rows = convert(torch.tensor([[12.0, 18, 24, 16, 90]]), "CXCYWHR", kind)
    sheet = sheet_for([wrapped(rows.repeat(6, 1), kind)] * 3, collate)
    assert [boxes_in(cell) for cell in sheet.cells] == [[("", BOTH[0][1])] * 6] * 3
    assert len(sheet.cells[0].pictures) == 1


def test_the_target_of_an_image_without_objects_may_lack_their_fields():
    masks = tv_tensors.Mask(torch.ones(2, *SIZE))
    sheet = sheet_for([{"image_id": 4}, {"image_id": 5, "masks": masks, **TARGETS["class"](2)}])
    assert list(map(boxes_in, sheet.cells)) == [[], BOTH]
    assert [len(cell.pictures) for cell in sheet.cells] == [2, 2]


@pytest.mark.parametrize("fill", [0, -1, torch.nan])
def test_padding_is_not_drawn(fill):
    def pad(samples):
        images, targets = ragged(samples)
        boxes, labels = ragged(targets)
        return torch.stack(images), pad_sequence(boxes, True, fill), pad_sequence(labels, True, -1)

    sheet = sheet_for(map(TARGETS["tuple"], (1, 2, 0)), pad)
    assert list(map(boxes_in, sheet.cells)) == [BOTH[:1], BOTH, []]


def test_boxes_of_a_whole_batch_go_to_the_image_that_their_index_names():
    shares = convert(XYXY, "XYXY", "CXCYWH") / torch.tensor([60, 40, 60, 40])
    batch = {"img": IMAGE.expand(3, -1, -1, -1), "cls": LABELS[:, None].float(), "bboxes": shares}
    sheet = batch_sheet(batch | {"batch_idx": torch.tensor([0.0, 2])}, Legend(names=NAMES), 3)
    assert list(map(boxes_in, sheet.cells)) == [BOTH[:1], [], BOTH[1:]]


def test_plain_boxes_are_drawn_only_if_they_have_one_reading():
    (cell,) = sheet_for([{"bbox": XYWH, "label": LABELS}]).cells
    assert boxes_in(cell) == BOTH
    sheet = sheet_for([{"bbox": XYXY[:1]}])
    assert not sheet.cells[0].shapes
    assert_names(sheet.notes[-1], "bbox", "XYXY", "XYWH", "BoundingBoxes")


@pytest.mark.parametrize(
    ("target", "facts"),
    [
        ({"boxes": XYXY * 1e9}, (2, "2 boxes")),
        (wrapped(XYXY, size=(400, 600)), ("400x600", "40x60")),
        ([{"bbox": [50, 5, 100, 100], "category_id": 1}], (1, "1 box")),
    ],
)
def test_boxes_that_were_left_behind_by_a_resize_get_a_warning(target, facts):
    sheet = sheet_for([target])
    assert_names(sheet.warnings[0], *facts)
    # Boxes far outside their picture are drawn within it.
    assert draw(sheet).width == draw(sheet_for([{"boxes": XYXY}])).width


def test_each_view_gets_its_own_boxes():
    sample = {"a": (IMAGE, wrapped(XYXY[:1])), "b": (IMAGE, wrapped(XYXY[1:]))}
    (cell,) = batch_sheet([sample], Legend(), 1).cells
    assert [(shape.picture, shape.points[0]) for shape in cell.shapes] == [
        (0, [4, 6]),
        (1, [36, 20]),
    ]


@pytest.mark.parametrize(
    "target",
    [
        tv_tensors.KeyPoints([[[6, 10], [30, 20]]], canvas_size=SIZE),
        {"keypoints": torch.tensor([[[6, 10, 2], [9, 9, 0], [30, 20, 1]]])},
        {"landmarks": torch.tensor([0.1, 0.25, 0.5, 0.5])},
    ],
)
@pytest.mark.parametrize("collate", [ragged, default_collate])
def test_key_points_are_drawn(target, collate):
    for cell in sheet_for([target] * 3, collate).cells:
        np.testing.assert_allclose([s.points[0] for s in cell.shapes], [[6, 10], [30, 20]], 1e-6)
        assert len(cell.pictures) == 1


def test_a_box_is_drawn_where_it_is():
    sheet = sheet_for([{"boxes": XYXY[:1], "labels": LABELS[:1]}])
    page = np.asarray(draw(sheet))
    top, left = np.argwhere((page == 0).all(2).cumsum(1) > 200)[0] - (0, 200)
    rows, columns = np.nonzero((page == id_colour(1)).all(2))
    # The picture is enlarged four times.
    sides = columns.min() - left, columns.max() - left, rows.max() - top
    assert sides == pytest.approx((16, 80, 120), abs=1)


def test_control_characters_in_a_long_label_are_drawn_as_their_escapes():
    def drawn(label):
        (cell,) = sheet_for([{"boxes": XYXY, "labels": [label, " "]}]).cells
        # A box's colour follows from its label.
        shapes = [shape._replace(colour=id_colour(1)) for shape in cell.shapes]
        return draw(Sheet("", [Cell(cell.pictures, "", shapes)])).tobytes()

    assert drawn("\x1b[2J\n\n" * 400) == drawn(r"\x1b[2J\n\n" * 400) != drawn("dog")


def test_names_come_from_cocos_categories_and_from_voc():
    categories = types.SimpleNamespace(cats={1: {"name": "person"}, 3: {"name": "car"}})
    assert Legend.of(without_files(datasets.CocoDetection, coco=categories)).names[3] == "car"
    assert Legend.of(without_files(datasets.VOCDetection)).names[15] == "person"


def test_a_sample_keeps_its_boxes_across_epochs(monkeypatch, tmp_path):
    sheets, flip = [], v2.RandomHorizontalFlip(1)
    monkeypatch.setattr(display, "draw", lambda sheet: sheets.append(sheet) or draw(sheet))
    samples = [flip(IMAGE, TARGETS["class"](1))] * 4
    stoker.DataLoader(samples, 2, collate_fn=ragged).show(tmp_path / "a.png", index=1, epochs=2)
    assert list(map(boxes_in, sheets[0].cells)) == [[("1", [40, 6, 56, 30])]] * 2


@pytest.mark.parametrize("count", [0, 1, 3, 4, 200])
@pytest.mark.parametrize("wrap", [lambda planes: {"masks": planes}, tv_tensors.Mask])
def test_a_stack_of_any_number_of_objects_is_one_mask(count, wrap):
    planes = torch.zeros(count, *SIZE, dtype=torch.uint8)
    planes[-1:, :20] = 1
    (cell,) = sheet_for([wrap(planes)]).cells
    assert [picture.size for picture in cell.pictures] == [(60, 40)] * 2
    assert len(cell.pictures[1].getcolors()) == 1 + bool(count)


def test_the_masks_of_images_have_a_key_with_the_names_of_their_ids():
    masks = noise(4, 16, 16) % 2 * 2
    masks[:, 0] = 255
    dataset = stoker.Images(noise(4, 16, 16, 3), masks=masks, classes=NAMES)
    sheet = batch_sheet(stoker.DataLoader(dataset, 4).peek(), Legend.of(dataset), 4)
    assert sheet.key == [(id_colour(0), "0 cat"), (id_colour(2), "2 owl"), (id_colour(255), "255")]
    assert (np.asarray(draw(sheet)) == id_colour(2)).all(2).any()
