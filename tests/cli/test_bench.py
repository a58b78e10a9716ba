import shutil

import pytest
import torch
from PIL import Image

from stoker import cli, seeded
from stoker.tools.bench.photos import HandWritten
from tests.commands import as_json
from tests.messages import assert_names

QUICK = ["--images", "4", "--rounds", "1"]


def test_bench_on_generated_images_says_so(capsys):
    assert cli.main(["bench", *QUICK]) == 0
    printed = capsys.readouterr().out
    for facts in ["generated"], ["RandomResizedCrop(224x224)", "native"], ["torch,"], ["stoker,"]:
        assert_names(printed, *facts)
    for dataset in "ImageFolder", "hand-written Dataset":
        assert any(line.startswith(dataset) and "1 of 1" in line for line in printed.splitlines())
    assert "identical" in printed


@pytest.mark.parametrize("below", ["", "cat"])
def test_bench_takes_class_folders_or_a_flat_one(photo_root, capsys, below):
    assert cli.main(["bench", str(photo_root / below), *QUICK]) == 0
    assert_names(capsys.readouterr().out, f"{10 if below else 20} images")


@pytest.mark.parametrize("mask", ["masks/{}.png", "images/{}_mask.png"])
def test_masks_are_not_counted_as_images(photo_root, tmp_path, capsys, mask):
    shutil.copytree(photo_root / "cat", tmp_path / "images")
    (tmp_path / "masks").mkdir()
    for path in photo_root.glob("cat/*"):
        Image.open(path).convert("1").save(tmp_path / mask.format(path.stem))
    assert cli.main(["bench", str(tmp_path), *QUICK]) == 0
    assert "Found 10 images" in capsys.readouterr().out


def test_bench_takes_a_table(photo_root, tmp_path, capsys):
    rows = [f"{path.parent.name}/{path.name},{path.parent.name}" for path in photo_root.glob("*/*")]
    (tmp_path / "labels.csv").write_text("\n".join(["file,label", *rows]))
    assert cli.main(["bench", str(tmp_path / "labels.csv"), "--root", str(photo_root), *QUICK]) == 0
    printed = capsys.readouterr().out
    assert "Images (20 files)" in printed
    assert "identical" in printed


@pytest.mark.parametrize(
    ("column", "cell", "flags"),
    [("caption", "a cat on the mat", []), ("score", "?", ["--values", '{"?": NaN}'])],
)
def test_texts_and_nans_are_compared_as_targets(photo_root, tmp_path, capsys, column, cell, flags):
    rows = [f"cat/{path.name},{cell}" for path in photo_root.glob("cat/*")]
    rows[-1] = rows[-1].replace("?", "0.5")
    table = tmp_path / "labels.csv"
    table.write_text("\n".join([f"file,{column}", *rows]))
    given = ["--root", str(photo_root), "--labels", column, *flags]
    assert cli.main(["bench", str(table), *given, *QUICK]) == 0
    assert "Batches identical" in capsys.readouterr().out


def test_bench_fails_if_the_batches_differ(photo_root, capsys, monkeypatch):
    monkeypatch.setattr("stoker.tools.bench.run.seeded", lambda seed: seeded(seed ^ 1))
    assert cli.main(["bench", str(photo_root), *QUICK]) == 1
    assert "DIFFERENT" in capsys.readouterr().out


def test_the_hand_written_datasets_batches_are_compared_too(photo_root, monkeypatch):
    def differs_in_workers(self, index):
        return torch.zeros(1), int(torch.utils.data.get_worker_info() is None)

    monkeypatch.setattr(HandWritten, "__getitem__", differs_in_workers)
    assert cli.main(["bench", str(photo_root), *QUICK]) == 1


def test_a_users_mistake_is_a_message(tmp_path, capsys):
    assert cli.main(["bench", str(tmp_path / "absent")]) == 2
    assert cli.main(["bench", str(tmp_path)]) == 2
    (tmp_path / "page.jpg").write_text("<html>")
    assert cli.main(["bench", str(tmp_path), *QUICK]) == 2
    assert cli.main(["bench", str(tmp_path), "--root", "images"]) == 2
    complaints = capsys.readouterr().err
    for part in ("absent", "no images", "page.jpg"):
        assert part in complaints
    assert_names(complaints, "--root", "table")


def test_bench_as_json(photo_root):
    outcome = as_json("bench", photo_root, *QUICK)
    assert outcome.pop("threads") > 0
    for comparison in outcome.pop("hand_written"), outcome:
        assert comparison.pop("identical") is True
        assert set(comparison) == {"torch_images_per_second", "stoker_images_per_second"}
        assert min(comparison.values()) > 0
