"""What all commands share: help, exit codes, progress, output paths, Ctrl-C and pipes."""

import contextlib
import io
import os
import threading

import pytest
from PIL import Image

from stoker.cli import main, output
from stoker.tools.check import scan
from tests.commands import Terminal, put, refused, stoker
from tests.ctrl_c import ctrl_c

COMMANDS = ["check", "stats", "show", "doctor", "bench", "cache"]


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_help_and_json(command):
    assert command in stoker("--help").out
    result = stoker(command, "--help")
    assert result.code == 0
    assert "--json" in result.out
    assert "unrecognized arguments" in refused(command, "x:y", "--js")


@pytest.mark.parametrize(("command", "title"), [("check", "decoding"), ("stats", "measuring")])
def test_progress_is_drawn_only_on_a_terminal(photo_root, monkeypatch, command, title):
    monkeypatch.setattr(output, "_QUIET_SECONDS", 0)
    piped, shown = stoker(command, photo_root), stoker(command, photo_root, stderr=Terminal)
    assert (piped.err, piped.out) == ("", shown.out)
    assert title in shown.err
    assert "/20" in shown.err


def test_a_bug_is_not_taken_for_a_finding_or_a_mistake(photo_root, monkeypatch):
    monkeypatch.setattr(scan, "lower", lambda _: 1 / 0)
    result = stoker("check", photo_root)
    assert result.code == 3
    assert "ZeroDivisionError" in result.err


def test_a_page_replaces_only_an_earlier_page(photo_root, tmp_path):
    page, thesis = tmp_path / "report.html", put(tmp_path, "thesis.html", b"years of work")
    assert [stoker("check", photo_root, "--html", page).code for _ in range(2)] == [0, 0]
    (tmp_path / "link.html").symlink_to(thesis)
    (tmp_path / "dangling.html").symlink_to(tmp_path / "nowhere")
    (tmp_path / "folder.html").mkdir()
    before = sorted(os.listdir(tmp_path))
    for name in ("thesis.html", "link.html", "dangling.html", "folder.html"):
        assert "not write" in refused("check", photo_root, "--html", tmp_path / name)
    assert " .html" in refused("check", photo_root, "--html", tmp_path / "labels.csv")
    assert "not a folder" in refused("check", photo_root, "--html", tmp_path / "no" / "r.html")
    assert (thesis.read_bytes(), sorted(os.listdir(tmp_path))) == (b"years of work", before)


def test_ctrl_c_stops_a_check_and_leaves_no_page(tmp_path, monkeypatch):
    for number in range(200):
        put(tmp_path, f"data/{number}.bmp", Image.new("L", (1, 1)))
    decoded, over = [], threading.Event()

    def decode(source, index):
        decoded.append(index)
        if index == 0:
            press()
        over.wait(60)

    monkeypatch.setattr(scan, "_decode", decode)
    monkeypatch.setattr("stoker.system.resources.cpu_share", lambda: 2)
    try:
        with ctrl_c() as press:
            result = stoker("check", tmp_path / "data", "--html", tmp_path / "r.html")
    finally:
        over.set()
    assert (result.code, result.out, result.err) == (130, "", "")
    assert len(decoded) <= 2
    assert os.listdir(tmp_path) == ["data"]


def test_a_name_that_the_terminal_cannot_encode_is_escaped(tmp_path):
    put(tmp_path, "chaton-\xe9/a.jpg")
    with contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO(), "ascii")) as terminal:
        assert main(["check", str(tmp_path)]) == 0
    assert b"chaton-\\xe9" in terminal.buffer.getvalue()


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_a_closed_pipe_is_met_in_silence(photo_root, capsys, flags):
    reading, writing = os.pipe()
    os.close(reading)
    # Closing it flushes again, as Python does on its way out.
    with open(writing, "w") as pipe, contextlib.redirect_stdout(pipe):
        assert main(["check", str(photo_root), *flags]) == 141
    assert capsys.readouterr().err == ""
