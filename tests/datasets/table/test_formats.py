"""JSON, Parquet, workbooks and DataFrames."""

import io
import json
import os
import pickle
import sys
from pathlib import Path

import datasets
import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image
from torchvision import transforms as T

from stoker import DataLoader, Images
from tests.messages import naming
from tests.support import assert_native, run_script
from tests.tables import CLEAN, EXPECTED, NAMES, samples, save

LISTS = {"001.png": ["café", "dog"], "002.png": [], "003.png": ["dog", "N/A"]}
RECORDS = [{"image": name, "labels": labels} for name, labels in LISTS.items()]


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize(
    "document",
    [
        RECORDS,
        LISTS,
        {name.removesuffix(".png"): labels for name, labels in LISTS.items()},
        {name: {"labels": labels, "split": "train"} for name, labels in LISTS.items()},
        list(LISTS.items()),
        {"version": 2, "annotations": RECORDS},
    ],
)
def test_each_shape_of_json_document_gives_the_same_samples(load, document, indent):
    text = json.dumps(document, indent=indent, ensure_ascii=False)
    assert samples(load(text)) == samples(load(text.encode("utf-8-sig"))) == EXPECTED


@pytest.mark.parametrize(
    ("document", "targets"),
    [
        ({"001.png": "cat", "002.png": "sea lion"}, ["cat", "sea lion"]),
        ({"001.png": 3, "002.png": 0}, ["3", "0"]),
        ({"001.png": 0.5, "002.png": 2}, [0.5, 2]),
        ({"001.png": "A dog runs on the grass."}, ["A dog runs on the grass."]),
        ({"001.png": {"a": 1, "b": 0}, "002.png": {"b": 1, "a": 1}}, [{"a"}, {"a", "b"}]),
        ({"cat": ["001.png"], "dog": ["002", "003"]}, ["cat", "dog", "dog"]),
        ({"file": "001.png", "label": "cat"}, ["cat"]),
    ],
)
def test_a_single_json_object_gives_its_targets(load, document, targets):
    assert samples(load(json.dumps(document))) == list(enumerate(targets, 1))


def test_keys_that_differ_in_case_are_one_column_unless_a_record_has_both(load):
    respelled = [{"f": "001.png", "label": "cat"}, {"f": "002.png", "Label": "dog"}]
    assert samples(load(json.dumps(respelled))) == [(1, "cat"), (2, "dog")]
    letters = [{"f": "001.png", "a": 1, "A": 0}, {"f": "002.png", "A": 1, "a": 0}]
    assert samples(load(json.dumps(letters))) == [(1, {"a"}), (2, {"A"})]


@pytest.mark.parametrize("second", ["Label", "label"])
def test_spellings_that_share_a_column_cannot_meet_in_a_later_record(load, second):
    records = [
        {"f": "001.png", "label": "cat"},
        {"f": "002.png", second: "dog"},
        {"f": "003.png", "Label": "cat", "LABEL": "dog"},
    ]
    with pytest.raises(ValueError, match=naming("entry 3", "'Label', 'LABEL'", "first record")):
        load(json.dumps(records))


def test_keys_that_meet_late_are_two_columns_once_the_first_record_has_both(load):
    rest = [{"f": "002.png", "A": "y"}, {"f": "003.png", "a": "x", "A": "z"}]
    with pytest.raises(ValueError, match=naming("entry 3", "'a', 'A'")):
        load(json.dumps([{"f": "001.png", "a": "x"}, *rest]))
    dataset = load(json.dumps([{"f": "001.png", "a": "x", "A": "z"}, *rest]), labels="A")
    assert samples(dataset) == [(1, "z"), (2, "y"), (3, "z")]


def test_json_can_name_a_file_whose_name_is_not_utf_8(load, root):
    save(root / (name := os.fsdecode(b"caf\xe9.png")), 9)
    records = [{"f": "001.png", "y": "a"}, {"f": name, "y": "b"}]
    for content in json.dumps(records), "\n".join(map(json.dumps, records)):
        assert samples(load(content)) == [(1, "a"), (9, "b")]


def test_a_json_array_is_not_bound_by_the_limit_of_a_line(load):
    text = json.dumps([{"file": "001.png", "label": "a", "note": "x" * 100_000}] * 170)
    assert len(load(text)) == 170


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"001.png": "cat", "002.png": "cat", "001.png": "dog"}', "key '001.png' twice"),
        ('[{"f": "001.png"},\n{"f": "002.png"', "not valid JSON.*line 2"),
        ("[" * 100_000, "not valid JSON"),
        ('[{"f": "001.png"}\n{"f": "002.png"}]', "not valid JSON.*line 2"),
        ('[{"f": "001.png"},\n]', "not valid JSON.*line 2"),
        ('[{"f": "001.png"}]\n[{"f": "002.png"}]', "not valid JSON.*line 2"),
        ('[{"f": "001.png", "y": "cat", "y": "dog"}]', "key 'y' twice"),
        ('{"f": "001.png"}\n{"f": "002.png", "y": "cat", "y": "dog"}', "line 2.*key 'y' twice"),
        ('{"f": "001.png"}\n{"f": "002.png", "y": {"a": 1, "a": 2}}', "line 2.*key 'a' twice"),
        ('{"f": "001.png"}\n{"f": "002.png", "y": 1, "\\u0079": 2}', "line 2.*key 'y' twice"),
        ('{"f": "001.png"}\n{"f": "002.png"} {"f": "003.png"}', "line 2.*not one"),
        ('{"f": "001.png"}\n7', "line 2.*not one"),
        ('{"f": "001.png"}\n{"f": "002.png"}, {"f": "003.png"}', "line 2.*not one"),
        ('{"f": "001.png"}, {"f": "002.png"}', "not valid JSON.*line 1"),
        ("[]", "lists no images"),
        ('{"images": [{"file_name": "001.png"}], "annotations": []}', "'images', 'anno.*DataFrame"),
        ('{"x1": "cat", "x2": "dog"}', "'x1', 'x2'.*root="),
        ('[{"f": "001.png", "y": 1}, {"f": "002.png"}]', "entry 2.*is empty"),
        ('```json\n[{"f": "001.png"}]\n```', "not valid JSON.*line 1"),
        ('// exported\n[{"f": "001.png"}]', "not valid JSON.*line 1"),
    ],
    ids=range(20),
)
def test_faulty_json_is_explained(load, content, message):
    with pytest.raises(ValueError, match=message):
        load(content)


def encoded(seed, kind="JPEG"):
    coarse = np.random.default_rng(seed).integers(0, 256, (5, 5, 3), dtype=np.uint8)
    Image.fromarray(coarse).resize((40, 30), Image.BICUBIC).save(file := io.BytesIO(), kind)
    return file.getvalue()


@pytest.fixture
def copies(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache" / "stoker" / "tables"


def assert_pictures(dataset, contents):
    expected = [T.ToTensor()(Image.open(io.BytesIO(content))) for content in contents]
    assert len(dataset) == len(expected)
    assert all(torch.equal(dataset[i][0], picture) for i, picture in enumerate(expected))


def test_parquet_as_hugging_face_writes_it_takes_the_native_path(tmp_path, copies):
    contents = [encoded(seed, "PNG" if seed % 3 == 0 else "JPEG") for seed in range(12)]
    # Names that repeat or are numbers must not move the ids.
    names = ["2", "crane", "1"]
    features = {"image": datasets.Image(), "label": datasets.ClassLabel(names=names)}
    columns = {"image": [{"bytes": c, "path": None} for c in contents], "label": [2, 0] * 6}
    datasets.Dataset.from_dict(columns, datasets.Features(features)).to_parquet(tmp_path / "t")
    dataset = Images.from_table(tmp_path / "t")
    assert (dataset.classes, dataset.targets.tolist()) == (names, [2, 0] * 6)
    assert_pictures(dataset, contents)
    assert_pictures(pickle.loads(pickle.dumps(dataset.where(label=0))), contents[1::2])
    cropped = dataset.with_transform(T.Compose([T.RandomResizedCrop(16), T.ToTensor()]))
    assert_native(DataLoader(cropped, batch_size=5, shuffle=True))


def test_pictures_are_copied_once_and_again_when_they_change(tmp_path, copies):
    for seed, count in (0, 1), (0, 1), (5, 2):
        contents = [encoded(seed), encoded(1)]
        columns = {"name": ["a.jpg", "b.jpg"], "jpg": contents, "text": ["A cat.", "A dog."]}
        pq.write_table(pa.table(columns), tmp_path / "t")
        before = {path: path.stat().st_ino for path in copies.glob("*")}
        dataset = Images.from_table(tmp_path / "t", labels="text")
        assert_pictures(dataset, contents)
        assert dataset.targets == columns["text"]
        assert len(os.listdir(copies)) == count
        assert all(path.stat().st_ino == inode for path, inode in before.items())


def test_a_data_frame_may_hold_the_pictures(copies):
    cells = [{"bytes": encoded(seed), "path": "same.jpg"} for seed in range(3)]
    frame = pd.DataFrame({"image": cells, "mask": cells[::-1], "label": ["a", "b", "a"]})
    assert_pictures(Images.from_table(frame), [cell["bytes"] for cell in cells])
    assert_pictures(Images.from_table(frame, image="mask"), [c["bytes"] for c in cells[::-1]])
    with pytest.raises(ValueError, match=r"'mask' .* another image.*labels=\[\]"):
        Images.from_table(frame[["image", "mask"]])
    with pytest.raises(ValueError, match=naming("row 1", "'image'", "empty")):
        Images.from_table(frame.assign(image=[cells[0], None, cells[2]]))


def test_a_picture_that_is_only_a_path_is_a_file(root):
    frame = pd.DataFrame({"image": [{"bytes": None, "path": "002.png"}], "label": ["a"]})
    assert samples(Images.from_table(frame, root)) == [(2, "a")]


def test_no_place_for_the_pictures_names_the_way_out(copies):
    copies.parent.mkdir(parents=True)
    copies.write_text("not a folder")
    with pytest.raises(OSError, match="XDG_CACHE_HOME"):
        Images.from_table(pd.DataFrame({"image": [encoded(0)]}))


@pytest.fixture
def frame():
    labels = [["café", "dog"], None, np.array(["dog", "N/A"])]
    return pd.DataFrame({"file": NAMES[:3], "labels": labels, "is_valid": [True, False, True]})


def test_a_data_frame_is_read_with_any_index_and_with_gaps(root, frame):
    assert samples(Images.from_table(frame, root)) == EXPECTED
    assert samples(Images.from_table(frame.set_index("file"), root)) == EXPECTED
    assert samples(Images.from_table(frame.iloc[[2, 0]], root)) == [EXPECTED[2], EXPECTED[0]]
    gaps = pd.DataFrame({0: map(Path, NAMES[:2]), 1: pd.array([3, None], "Int64")})
    assert Images.from_table(gaps, root, values={"": 0}).targets.tolist() == [3, 0]
    with pytest.raises(TypeError, match=naming("path", "DataFrame")):
        Images.from_table(NAMES, root)


def test_parquet_gives_its_samples_and_columns(root, frame):
    frame.iloc[[2, 0, 1]].to_parquet(root / "table.parquet")
    dataset = Images.from_table(root / "table.parquet")
    assert sorted(samples(dataset)) == EXPECTED
    assert samples(dataset.where(is_valid=False)) == [EXPECTED[1]]


def test_a_workbook_is_read_past_its_title_and_two_sheets_of_data_are_refused(root):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("train")
    for row in ["Labels"], [], ["ID", "Tags"], [1, "café dog "], [2], [3, "dog N/A"]:
        sheet.append(row)
    for cell in sheet["A"]:
        cell.number_format = "000"
    book.save(root / "table.xlsx")
    assert samples(Images.from_table(root / "table.xlsx")) == EXPECTED
    book.copy_worksheet(sheet).title = "test"
    book.save(root / "table.xlsx")
    with pytest.raises(ValueError, match="sheets 'train', 'test'"):
        Images.from_table(root / "table.xlsx")


@pytest.mark.parametrize(
    ("module", "content", "extra"),
    [("pyarrow.parquet", b"PAR1", "parquet"), ("openpyxl", b"PK\x03\x04", "excel")],
)
def test_a_missing_extra_is_named(load, monkeypatch, module, content, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=rf"stoker\[{extra}\]"):
        load(content)


def test_text_tables_need_no_table_library(root):
    (root / "table.csv").write_text(CLEAN, "utf-8")
    script = """
        import sys
        sys.modules.update(dict.fromkeys(["pandas", "pyarrow", "openpyxl"]))
        import stoker
        print(len(stoker.Images.from_table(sys.argv[1])))
    """
    assert run_script(script, root / "table.csv") == "3\n"
