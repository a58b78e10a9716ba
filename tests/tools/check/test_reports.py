"""The text, the JSON and the page."""

import base64
import contextlib
import io
import os
import tracemalloc
from html.parser import HTMLParser

import pytest
from PIL import Image

from stoker import cli
from stoker.datasets import channel_stats
from tests.commands import ESCAPED, HOSTILE, as_json, put, stoker
from tests.messages import assert_names
from tests.support import jpeg_bytes, picture


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.texts.append(text)

    def values(self, attribute):
        return [attributes[attribute] for _, attributes in self.tags if attribute in attributes]


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    """The name is in the title, a class, a duplicate, an odd, an unreadable and a left-out file."""
    root = tmp_path_factory.mktemp("hostile") / HOSTILE
    for name in (f"{HOSTILE}/{HOSTILE}.png", "plain/copy.png"):
        put(root, name, Image.new("RGB", (300, 200), (0, 200, 0)))
    put(root, f"plain/{HOSTILE}.jpg", b"")
    put(root, f"plain/notes.{HOSTILE}", b"")
    return root


def test_names_stay_text_in_the_terminal(hostile):
    for command in ("check", "stats"):
        result = stoker(command, hostile)
        assert (result.out + result.err).replace("\n", "").isprintable()
    printed = stoker("check", hostile).out
    assert f"{ESCAPED}/{ESCAPED}.png  (" in printed
    assert_names(printed, f"plain/{ESCAPED}.jpg", "empty")


def test_names_in_json_lead_back_to_the_files(hostile):
    report = as_json("check", hostile, code=1)
    entries = report["unreadable"] + report["left_out"] + report["duplicates"][0]["files"]
    assert [os.path.exists(entry["path"]) for entry in entries] == [True] * 4
    assert report["class_counts"] == {HOSTILE: 1, "plain": 2}


def test_the_page_stands_alone_and_names_stay_text(hostile, tmp_path):
    assert stoker("check", hostile, "--html", tmp_path / "r.html").code == 1
    page = Page(tmp_path / "r.html")
    assert "".join(page.texts).replace("\n", "").isprintable()
    for text in (ESCAPED, f"{ESCAPED}/{ESCAPED}.png", f"plain/{ESCAPED}.jpg"):
        assert text in page.texts
    assert not {tag for tag, _ in page.tags} & {"script", "link", "iframe", "object", "form"}
    assert not [name for _, attributes in page.tags for name in attributes if name[:2] == "on"]
    assert "url(" not in "".join(page.texts)
    assert any(content.startswith("default-src 'none'") for content in page.values("content"))
    assert page.values("href") == [f"#{anchor}" for anchor in page.values("id")]
    assert (len(page.values("id")), len(page.values("src"))) == (6, 5)
    assert {"width:100.0%", "width:50.0%"} == set(page.values("style"))
    for url in page.values("src"):
        data = base64.b64decode(url.removeprefix("data:image/jpeg;base64,"))
        thumbnail = Image.open(io.BytesIO(data))
        assert thumbnail.size == (160, 107)
        assert thumbnail.getpixel((9, 9)) == pytest.approx((0, 200, 0), abs=3)


def test_nothing_readable_still_gives_a_page(tmp_path):
    put(tmp_path, "data/a.jpg", b"")
    result = stoker("check", tmp_path / "data", "--html", tmp_path / "r.html")
    assert result.code == 1
    *_, summary, last = result.out.splitlines()
    assert_names(summary, 1, 1, "cannot be read")
    assert last.endswith(f"{tmp_path}/r.html")
    (file,) = as_json("check", tmp_path / "data", code=1)["unreadable"]
    assert "empty" in file["reason"]
    assert file["reason"] in Page(tmp_path / "r.html").texts


def write_many(root, count):
    """In 100 classes, a third each of unreadable files, tiny copies and left-out files."""
    kinds = [(".jpg", b""), (".jpeg", jpeg_bytes(picture(4, 4))), (".txt", b"")]
    for number in range(count):
        ending, content = kinds[number % 3]
        put(root, f"{number % 100}/{number}{ending}", content)
    return root


def test_the_text_and_the_page_stay_short_and_the_json_lists_everything(tmp_path):
    root = write_many(tmp_path / "data", 900)
    printed = stoker("check", root, "--html", tmp_path / "r.html").out
    assert len(printed.splitlines()) < 70
    for facts in ["280 more", "--json"], ["88 more"], [300, 600, "cannot be read"]:
        assert_names(printed, *facts)
    assert len(Page(tmp_path / "r.html").values("src")) < 40
    report = as_json("check", root, code=1)
    lists = (
        report["unreadable"],
        report["odd"],
        report["left_out"],
        report["duplicates"][0]["files"],
    )
    assert list(map(len, lists)) == [300] * 4


def test_memory_grows_by_no_object_a_file(tmp_path, monkeypatch):
    monkeypatch.setattr(channel_stats, "_SAMPLES_AT_ONCE", 32)
    monkeypatch.setattr("stoker.tools.check.duplicates._MOST_WAITING", 2)

    def peak(root):
        with open(os.devnull, "w") as nowhere, contextlib.redirect_stdout(nowhere):
            tracemalloc.start()
            try:
                assert cli.main(["check", str(root), "--json"]) == 1
                return tracemalloc.get_traced_memory()[1]
            finally:
                tracemalloc.stop()

    few, many = write_many(tmp_path / "a", 300), write_many(tmp_path / "b", 1500)
    stoker("check", few)
    # Listing holds each path as a string for a moment, and then packed.
    assert (peak(many) - peak(few)) / 1200 < 2 * len(str(many)) + 150
