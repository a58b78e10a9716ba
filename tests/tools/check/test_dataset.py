"""Folders and tables: what is missing from them, what they leave out, and their classes."""

import os

import pytest

from tests.commands import as_json, put, refused, stoker
from tests.messages import assert_names
from tests.support import REAL_DATA, needs_real_data


def assert_left_out(report, root, expected):
    """`expected` has each path under `root`, with the words that tell its reason."""
    found = {os.path.relpath(entry["path"], root): entry["reason"] for entry in report["left_out"]}
    assert found.keys() == expected.keys()
    for path, words in expected.items():
        assert words in found[path], path


def table(root, *rows, files="abc"):
    for seed, name in enumerate(files):
        put(root, f"{name}.jpg", seed=seed)
    (root / "t.csv").write_text("\n".join(rows))
    return root / "t.csv"


@pytest.mark.needs("named pipes")
def test_all_that_a_folder_leaves_out_is_listed(tmp_path):
    root = tmp_path / "data"
    for seed, name in enumerate(["cat/a.jpg", "cat/.b.jpg", ".git/c.jpg", "loose.jpg"]):
        put(root, name, seed=seed)
    put(tmp_path, "far/inner/d.jpg", seed=9)
    put(tmp_path, "far/inner/d.raw", b"")
    (root / "dog").symlink_to(tmp_path / "far")
    (root / "cat/gone.jpg").symlink_to("nowhere")
    (root / "cat/up").symlink_to(root)
    (root / "empty").mkdir()
    os.mkfifo(root / "cat/pipe.jpg")
    report = as_json("check", root)
    assert_left_out(
        report,
        root,
        {
            ".git": "hidden",
            "cat/.b.jpg": "hidden",
            "cat/gone.jpg": "broken link",
            "cat/pipe.jpg": "regular",
            "cat/up": "no images",
            "dog/inner/d.raw": "Pillow",
            "loose.jpg": "no class",
        },
    )
    assert report["class_counts"] == {"cat": 1, "dog": 1, "empty": 0}
    assert "classes=" in report["notes"][-1]
    assert_names(stoker("check", root).out, "Empty", 1)


@pytest.mark.parametrize("typed", [".", "./", "../data/", "cat/.."])
def test_the_spelling_of_a_folder_does_not_matter(tmp_path, monkeypatch, typed):
    put(tmp_path, "data/cat/a.jpg")
    put(tmp_path, "data/cat/b.txt", b"")
    monkeypatch.chdir(tmp_path / "data")
    (entry,) = as_json("check", typed)["left_out"]
    assert os.path.samefile(entry["path"], "cat/b.txt")
    assert "cat/b.txt" in stoker("check", typed).out.split()


def test_rows_without_a_file_are_listed_and_the_rest_is_checked(tmp_path):
    rows = ["file,label", "a.jpg,cat", "x/gone.jpg,cat", ",dog", "b.jpg,dog", "y/lost.jpg,dog"]
    path = table(tmp_path, *rows, ",cat")
    put(tmp_path, "b.jpg", b"")
    put(tmp_path, "masks/a.png")
    report = as_json("check", path, code=1)
    expected = [
        (f"{tmp_path}/b.jpg", "empty", None),
        (f"{tmp_path}/x/gone.jpg", "missing", 3),
        (None, "no file", 4),
        (f"{tmp_path}/y/lost.jpg", "missing", 6),
        (None, "no file", 7),
    ]
    for entry, (file, words, row) in zip(report["unreadable"], expected, strict=True):
        assert entry == {"path": file, "reason": entry["reason"], "row": row}
        assert words in entry["reason"]
    assert (report["files"], report["class_counts"]) == (6, {"cat": 1, "dog": 1})
    assert_left_out(report, tmp_path, {"c.jpg": "no row"})
    assert_names(stoker("check", path).out, "row 3", "x/gone.jpg", "missing")
    assert_names(refused("stats", path), 4, "6 files")


def test_a_wrong_root_is_a_mistake_and_not_a_finding(tmp_path):
    path = table(tmp_path, "file,label", "a.jpg,cat", "b.jpg,dog", files="")
    assert "root= is --root" in refused("check", path)
    assert "not a folder" in refused("check", path, "--root", tmp_path / "nowhere")
    for seed, name in enumerate("ab"):
        put(tmp_path, f"images/{name}.jpg", seed=seed)
    assert as_json("check", path, "--root", tmp_path / "images")["files"] == 2


def test_each_of_several_labels_is_counted(tmp_path):
    path = table(tmp_path, "file,labels", "a.jpg,cat dog", "b.jpg,cat", "c.jpg,")
    report = as_json("check", path)
    assert (report["class_counts"], report["unlabelled"]) == ({"cat": 2, "dog": 1}, 1)
    assert_names(stoker("check", path).out, "1.0", "average", "without", 1)


def test_the_flags_answer_a_tables_questions(tmp_path):
    path = table(tmp_path, "one,two,cat,dog,tags", "a.jpg,b.jpg,1,-1,x+y", "b.jpg,c.jpg,0,1,x")
    assert "image= is --image" in refused("check", path)

    def counts(*flags):
        return as_json("check", path, "--image", "two", *flags)["class_counts"]

    both = "--labels", "cat", "--labels", "dog"
    assert "values= is --values" in refused("check", path, "--image", "two", *both)
    assert counts(*both, "--values", '{"-1": 1}') == {"cat": 1, "dog": 2}
    assert counts("--labels", "tags", "--separator", "+") == {"x": 2, "y": 1}
    assert counts("--labels", "") == {}
    assert "JSON object" in refused("check", path, "--values", "[1]")


@pytest.mark.parametrize("command", ["check", "stats"])
def test_data_of_no_known_kind_is_a_message(tmp_path, command):
    assert "not exist" in refused(command, tmp_path / "absent")
    assert "no images" in refused(command, tmp_path)
    assert "single image" in refused(command, put(tmp_path, "a.jpg"))
    assert_names(refused(command, tmp_path, "--root", tmp_path), "--root", "table")
    assert "2 paths" in refused(command, tmp_path, tmp_path)
    assert "device" in refused(command, os.devnull)
    assert "blob" in refused(command, put(tmp_path, "blob", bytes(range(256)) * 9))
    assert "blank.csv" in refused(command, put(tmp_path, "blank.csv", b""))


@needs_real_data
@pytest.mark.filterwarnings("ignore::stoker.errors.StokerWarning")
def test_a_missing_file_changes_nothing_else_in_real_tables(tmp_path):
    root = REAL_DATA / "coco" / "images"
    whole = as_json("check", REAL_DATA / "tables" / "clean.csv", "--root", root)
    assert (whole["files"], len(whole["class_counts"]), len(whole["left_out"])) == (8, 12, 120)
    unused = {os.path.basename(entry["path"]) for entry in whole["left_out"]}
    for name in sorted(set(os.listdir(root)) - unused)[1:]:
        (tmp_path / name).symlink_to(root / name)
    shapes = "clean.csv", "no-extension.csv", "excel.csv", "plus-minus-one.txt", "metadata.jsonl"
    counts = []
    for shape in shapes:
        report = as_json("check", REAL_DATA / "tables" / shape, "--root", tmp_path, code=1)
        assert (report["files"], len(report["unreadable"]), report["left_out"]) == (8, 1, [])
        counts.append({name: count for name, count in report["class_counts"].items() if count})
    assert counts == [counts[0]] * len(shapes)


def test_splits_are_checked_together_and_the_flags_answer_questions_about_classes(tmp_path):
    for seed, folder in enumerate(["train/cat", "train/dog", "test"]):
        put(tmp_path, f"{folder}/a.jpg", seed=seed)
    report = as_json("check", tmp_path)
    assert report["class_counts"] == {"cat": 1, "dog": 1}
    assert_left_out(report, tmp_path, {"test/a.jpg": "no class"})
    put(tmp_path, "scraped/a.jpg")
    assert_names(refused("check", tmp_path), "classes=", "--classes", "classes=[]", "--classes ''")
    assert as_json("stats", tmp_path, "--classes", "cat", "--classes", "dog")["files"] == 2
    (group,) = as_json("check", tmp_path, "--classes", "")["duplicates"]
    assert len(group["files"]) == 2
