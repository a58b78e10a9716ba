"""The manual's examples run as they are written, and its links lead somewhere."""

import contextlib
import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torchvision import transforms

from stoker import cli
from stoker.frontend.torchvision.steps import lower_sequence
from stoker.ir.primitives import Size
from stoker.ir.spec import ImageSpec, ImageType
from stoker.ops.base import build_program
from stoker.rng.draws import BatchDraws
from stoker.rng.streams import RngStreams
from tests.commands import stoker
from tests.internals import undo_switch_after_test
from tests.support import ROOT, settle

README, TUTORIAL = ROOT / "README.md", ROOT / "docs" / "tutorial.md"
ARCHITECTURE = ROOT / "docs" / "internals" / "architecture.md"
GUIDES = sorted((ROOT / "docs" / "guides").glob("*.md"))
PAGES = [README, *sorted((ROOT / "docs").rglob("*.md"))]

# A fenced block with the paragraph before it, and any output that directly follows it.
BLOCK = re.compile(
    r"^(?P<before>(?:[^\n]+\n)*)\n```(?P<language>\w+)\n(?P<code>.*?)^```\n"
    r"(?:\n```text\n(?P<output>.*?)^```\n)?",
    re.MULTILINE | re.DOTALL,
)


def blocks(page, *languages):
    text = page.read_text(encoding="utf-8")
    found = [block for block in BLOCK.finditer(text) if block["language"] in languages]
    assert len(found) == sum(text.count(f"```{language}\n") for language in languages)
    return found


def without_figures(text):
    """Counts, sizes and the widths of columns depend on the data and the machine."""
    return " ".join(re.sub(r"\d[\d,.]*( [kMG]B)?", "0", text).split())


def with_fewer_photos(script):
    return script.replace("COUNT = 1000", "COUNT = 12")


@pytest.fixture(scope="module")
def sample_data(tmp_path_factory):
    """The files that the tutorial's first script makes."""
    folder = tmp_path_factory.mktemp("sample-data")
    with contextlib.chdir(folder):
        exec(with_fewer_photos(blocks(TUTORIAL, "python")[0]["code"]), {})
    return folder


@pytest.fixture
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    undo_switch_after_test(monkeypatch)
    threads = torch.get_num_threads()
    yield tmp_path
    torch.set_num_threads(threads)
    sys.modules.pop("train", None)


def run_command(line):
    """Commands that start the reader's own program are only parsed. Others install or build."""
    match shlex.split(line, comments=True):
        case ["python", script]:
            runpy.run_path(str(Path(script).absolute()), run_name="__main__")
            settle()
        case ["stoker", "run" | "doctor", *_] as words:
            cli._parse(words[1:])
        case ["stoker", *arguments]:
            result = stoker(*arguments)
            assert result.code == 0, result.out + result.err


def follow(page, capsys):
    """Does what the page tells its reader to do, and compares the output that it shows."""
    namespace = {"__name__": "__main__"}
    for block in blocks(page, "python", "sh"):
        capsys.readouterr()
        if block["language"] == "sh":
            for line in block["code"].splitlines():
                run_command(line)
        elif name := re.search(r"Save this as `(.*?)`", block["before"]):
            Path(name[1]).write_text(with_fewer_photos(block["code"]))
        else:
            exec(block["code"], namespace)
        printed = without_figures(capsys.readouterr().out)
        for line in (block["output"] or "").splitlines():
            assert without_figures(line) in printed


def test_the_tutorial_runs_in_an_empty_folder(empty_folder, capsys):
    follow(TUTORIAL, capsys)
    assert (empty_folder / "loader.pt").exists()


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if page != TUTORIAL and blocks(page, "python")],
    ids=lambda page: page.name,
)
def test_examples_run_on_the_tutorials_files(sample_data, empty_folder, capsys, page):
    shutil.copytree(sample_data, empty_folder, dirs_exist_ok=True)
    settle()
    follow(page, capsys)


@pytest.mark.parametrize("page", GUIDES, ids=lambda page: page.name)
def test_a_guide_opens_with_an_example(page):
    assert re.match(r"# .*\n\n```python\n", page.read_text(encoding="utf-8"))


def test_the_printed_program_is_the_real_one():
    steps = [transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip()]
    ops, _ = lower_sequence(steps, ImageSpec(ImageType.PIL, channels=3))
    sizes = Size(height=np.array([375, 500, 333]), width=np.array([500, 375, 500]))
    draws = BatchDraws.of(RngStreams(np.array([1, 2, 3], np.uint32)))
    (shown,) = blocks(ARCHITECTURE, "text")
    assert shown["code"] == f"{build_program(ops, 3, sizes, draws)}\n"


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "page",
    [*PAGES, ROOT / "CHANGELOG.md", ROOT / "examples" / "README.md"],
    ids=lambda page: page.relative_to(ROOT).as_posix(),
)
def test_links_lead_to_files_and_headings(page):
    for file, heading in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / file if file else page
        assert target.exists()
        assert not heading or heading in anchors(target)


def test_the_readme_lists_every_page():
    readme = README.read_text(encoding="utf-8")
    names = [page.relative_to(ROOT).as_posix() for page in PAGES[1:]]
    assert [name for name in names if f"({name})" not in readme] == []
