"""The manual's examples run, and its links lead somewhere."""

import re
import shutil

import numpy as np
import pandas
import pytest
import torch
from PIL import Image
from torchvision import transforms

import stoker
from tests.support import ROOT, noise

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.fixture
def readers_folder(photo_root, tmp_path, monkeypatch, train_transform):
    """The files and the variables that the examples take for granted."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(photo_root, "photos")
    shutil.copytree(photo_root, "held-out")
    np.save("images.npy", noise(20, 9, 9, 3))
    paths = sorted(photo_root.glob("*/*"))
    shutil.copytree(photo_root / "cat", "scenes/images")
    (masks := tmp_path / "scenes" / "masks").mkdir()
    for path in photo_root.glob("cat/*"):
        Image.open(path).convert("1").save(masks / f"{path.stem}.png")
    frame = pandas.DataFrame({"path": paths, "breed": [path.parent.name for path in paths]})
    listed = pandas.DataFrame(
        {"fname": [f"{p.parent.name}/{p.name}" for p in paths], "labels": frame["breed"]}
    )
    listed.assign(is_valid=[True, False] * 10, **{"Patient ID": np.arange(20) // 2}).to_csv(
        "labels.csv", index=False
    )
    dataset = stoker.Images.from_folder("photos", transform=train_transform)
    return {
        "np": np,
        "torch": torch,
        "stoker": stoker,
        "augment": train_transform,
        "centre_crop": transforms.CenterCrop(8),
        "dataset": dataset,
        "frame": frame,
        "ids": list(range(20)),
        "scans": stoker.Images.from_table("labels.csv", "photos"),
    }


@pytest.mark.parametrize("page", [p for p in PAGES if examples(p)], ids=lambda page: page.name)
def test_examples_run(readers_folder, page):
    given = set(readers_folder)
    for example in examples(page):
        exec(example, readers_folder)
    assert set(readers_folder) - given - {"__builtins__"}, "the examples made nothing"


def test_the_printed_program_is_the_real_one(capsys):
    page = ROOT / "docs" / "internals" / "architecture.md"
    (example,) = examples(page)
    exec(example, {})
    assert f"```text\n{capsys.readouterr().out}```" in page.read_text()


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for file, heading in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        assert not heading or heading in anchors(target)


def test_the_readme_lists_every_page():
    assert [
        page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()
    ] == []
