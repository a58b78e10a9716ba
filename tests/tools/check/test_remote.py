import pytest

from stoker.io import retries
from tests.commands import as_json, put, refused, stoker
from tests.tars import write_shards


@pytest.fixture(autouse=True)
def _served_files(web):
    put(web.folder, "data/cat/a.jpg")
    put(web.folder, "data/dog/b.jpg")
    put(web.folder, "data/dog/c.png", seed=1)
    put(web.folder, "data/dog/d.jpg", b"<html>")


def test_a_remote_folder_gives_what_the_local_one_does(web):
    local = stoker("check", web.folder / "data", "--json")
    fetched = stoker("check", f"{web.url}/data/", "--json")
    assert (fetched.code, fetched.out) == (1, local.out.replace(str(web.folder), web.url))
    # Only the two duplicates are fetched again, and the PNG, which might have had 16 bits.
    assert sorted(name[-5] for name, _ in web.take_sent()) == list("aabbccd")


def test_a_login_is_in_no_output(web, tmp_path):
    url = web.url.replace("://", "://user:dummy-secret@")
    put(web.folder, "t.csv", b"file,label\ndata/cat/a.jpg,x\ndata/dog/d.jpg,y\ndata/gone.jpg,y")
    for data in (f"{url}/data/", f"{url}/t.csv", f"{url}/absent.csv"):
        results = [
            stoker("check", data, "--html", tmp_path / "r.html"),
            stoker("check", data, "--json"),
            stoker("stats", data),
            stoker("show", data, "--png", tmp_path / "a.png", "--json"),
        ]
        assert {result.code for result in results} <= {1, 2}
        assert "dummy-secret" not in repr(results) + (tmp_path / "r.html").read_text()
    unreadable = as_json("check", f"{url}/t.csv", code=1)["unreadable"]
    assert [(file["path"], file["row"]) for file in unreadable] == [
        (f"{web.url}/data/dog/d.jpg", None),
        (f"{web.url}/data/gone.jpg", 4),
    ]


def test_a_missing_url_in_a_local_table_is_reported(web, tmp_path):
    rows = f"url,label\n{web.url}/data/dog/c.png,x\n{web.url}/data/gone.jpg,y"
    report = as_json("check", put(tmp_path, "t.csv", rows.encode()), code=1)
    assert [file["path"] for file in report["unreadable"]] == [f"{web.url}/data/gone.jpg"]


@pytest.mark.parametrize("pattern", ["", "*.tar"])
def test_remote_shards_are_checked(web, pattern):
    (web.folder / "tars").mkdir()
    write_shards(web.folder / "tars", shards=2, each=3)
    report = as_json("check", f"{web.url}/tars/{pattern}")
    assert (report["files"], report["class_counts"]) == (6, {"0": 2, "1": 2, "2": 2})


def test_an_outage_is_not_blamed_on_the_files(web, monkeypatch):
    monkeypatch.setattr(retries, "PATIENCE_SECONDS", 0.1)
    web.on_get = lambda name: name.endswith(".png") and 503
    assert "the server" in refused("check", f"{web.url}/data/")
