import gzip
import os

import pytest
from PIL import Image

from tests.commands import as_json, put, refused, stoker
from tests.messages import assert_names
from tests.support import jpeg_bytes, picture
from tests.tars import write_tar


@pytest.fixture
def shards(tmp_path):
    one, two = (jpeg_bytes(picture(40, 48, seed)) for seed in range(2))
    cmyk = jpeg_bytes(picture(40, 48).convert("CMYK"))
    folder = tmp_path / "shards"
    folder.mkdir()
    write_tar(folder / "s-0.tar", {"a.jpg": one, "a.cls": b"0", "b.jpg": two, "b.cls": b"0"})
    members = {"c.jpg": one, "c.cls": b"1", "d.jpg": cmyk, "d.cls": b"1", "stray.npy": b""}
    write_tar(folder / "s-1.tar", members | {"e.jpg": two[:-300], "e.cls": b"0"})
    return folder


@pytest.mark.parametrize("names", [[""], ["s-{0..1}.tar"], ["s-*.tar"], ["s-0.tar", "s-1.tar"]])
def test_members_are_checked_in_place(shards, names):
    report = as_json("check", *(shards / name for name in names), code=1)
    assert (report["files"], report["class_counts"]) == (5, {"0": 3, "1": 2})
    assert [file["path"] for file in report["unreadable"]] == [f"{shards}/s-1.tar:e.jpg"]
    assert [(file["path"][-5:], file["codes"]) for file in report["odd"]] == [("d.jpg", ["cmyk"])]
    (group,) = report["duplicates"]
    assert (group["same"], group["labels_differ"]) == ("bytes", True)
    assert [os.path.basename(file["path"]) for file in group["files"]] == [
        "s-0.tar:a.jpg",
        "s-1.tar:c.jpg",
    ]
    assert "1 .npy" in report["notes"][-1]


def test_every_command_takes_shards(shards, tmp_path, monkeypatch):
    result = stoker("check", shards, "--html", tmp_path / "r.html")
    assert_names(result.out, " s-1.tar:e.jpg", "truncated")
    assert (tmp_path / "r.html").read_text().count("data:image/jpeg") == 6
    assert len(as_json("show", shards / "s-0.tar", "--png", tmp_path / "a.png")["images"]) == 2
    for seed in range(2):
        put(tmp_path, f"files/{seed}.jpg", seed=seed)
    expected = as_json("stats", tmp_path / "files")["mean"]
    monkeypatch.setattr(Image, "open", None)
    assert as_json("stats", shards / "s-0.tar")["mean"] == expected
    assert as_json("check", shards / "s-0.tar")["formats"] == {"JPEG RGB": 2}


def test_shards_that_cannot_be_opened_are_a_message(shards):
    packed = put(shards, "s.tar.gz", gzip.compress((shards / "s-0.tar").read_bytes()))
    assert "gzip" in refused("check", packed)
    assert "s-2.tar" in refused("check", shards / "s-{0..2}.tar")
    assert_names(refused("check", shards, "--labels", "x"), "--labels", "table")
