import shutil

import pytest
import torch
from PIL import Image

from stoker import seeded
from stoker.tools.bench.photos import HandWritten
from tests.commands import as_json, refused, stoker
from tests.messages import assert_names

QUICK = ["--images", "4", "--rounds", "1"]


def bench(*arguments, code=0):
    """Returns what a quick run printed."""
    result = stoker("bench", *arguments, *QUICK)
    assert result.code == code, result.err
    return result.out


def test_bench_on_generated_images_says_so():
    printed = bench()
    for facts in ["generated"], ["RandomResizedCrop(224x224)", "native"], ["torch,"], ["stoker,"]:
        assert_names(printed, *facts)
    for dataset in "ImageFolder", "hand-written Dataset":
        assert any(line.startswith(dataset) and "1 of 1" in line for line in printed.splitlines())
    assert "identical" in printed


@pytest.mark.parametrize("below", ["", "cat"])
def test_bench_takes_class_folders_or_a_flat_one(photo_root, below):
    assert_names(bench(photo_root / below), f"{10 if below else 20} images")


@pytest.mark.parametrize("mask", ["masks/{}.png", "images/{}_mask.png"])
def test_masks_are_not_counted_as_images(photo_root, tmp_path, mask):
    shutil.copytree(photo_root / "cat", tmp_path / "images")
    (tmp_path / "masks").mkdir()
    for path in photo_root.glob("cat/*"):
        Image.open(path).convert("1").save(tmp_path / mask.format(path.stem))
    assert "Found 10 images" in bench(tmp_path)


def test_bench_takes_a_table(photo_root, tmp_path):
    rows = [f"{path.parent.name}/{path.name},{path.parent.name}" for path in photo_root.glob("*/*")]
    (tmp_path / "labels.csv").write_text("\n".join(["file,label", *rows]))
    printed = bench(tmp_path / "labels.csv", "--root", photo_root)
    assert "Images (20 files)" in printed
    assert "identical" in printed


@pytest.mark.parametrize(
    ("column", "cell", "flags"),
    [("caption", "a cat on the mat", []), ("score", "?", ["--values", '{"?": NaN}'])],
)
def test_texts_and_nans_are_compared_as_targets(photo_root, tmp_path, column, cell, flags):
    rows = [f"cat/{path.name},{cell}" for path in photo_root.glob("cat/*")]
    rows[-1] = rows[-1].replace("?", "0.5")
    table = tmp_path / "labels.csv"
    table.write_text("\n".join([f"file,{column}", *rows]))
    assert "Batches identical" in bench(table, "--root", photo_root, "--labels", column, *flags)


def test_bench_fails_if_the_batches_differ(photo_root, monkeypatch):
    monkeypatch.setattr("stoker.tools.bench.run.seeded", lambda seed: seeded(seed ^ 1))
    assert "DIFFERENT" in bench(photo_root, code=1)


def test_the_hand_written_datasets_batches_are_compared_too(photo_root, monkeypatch):
    def differs_in_workers(self, index):
        return torch.zeros(1), int(torch.utils.data.get_worker_info() is None)

    monkeypatch.setattr(HandWritten, "__getitem__", differs_in_workers)
    assert "DIFFERENT" in bench(photo_root, code=1)


def test_a_users_mistake_is_a_message(tmp_path):
    assert "absent" in refused("bench", tmp_path / "absent")
    assert "no images" in refused("bench", tmp_path)
    (tmp_path / "page.jpg").write_text("<html>")
    result = stoker("bench", tmp_path, *QUICK)
    assert (result.code, "page.jpg" in result.err) == (2, True)
    assert_names(refused("bench", tmp_path, "--root", "images"), "--root", "table")


def test_the_json_has_both_comparisons(photo_root):
    outcome = as_json("bench", photo_root, *QUICK)
    assert outcome.pop("threads") > 0
    for comparison in outcome.pop("hand_written"), outcome:
        assert comparison.pop("identical") is True
        assert set(comparison) == {"torch_images_per_second", "stoker_images_per_second"}
        assert min(comparison.values()) > 0
