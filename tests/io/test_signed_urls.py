"""A signature covers a URL's very bytes, so they must reach the server as they were written."""

import shutil
import traceback
from urllib.parse import quote

import pytest

from stoker import DataLoader, Images
from stoker.io import remote
from stoker.io.clients import escape_url
from tests.support import assert_native, assert_same
from tests.tars import photo, write_shards

fsspec = pytest.importorskip("fsspec")

FOLDER, WRITTEN = "a,b=~c", "/a%2cb=%7Ec"
# Made so that the source lines in a traceback do not hold it.
SECRET = "".join(reversed("terces"))
QUERY = (
    f"?as=x%3B%20name%2A%3DUTF-8''y&until=00%3A00&ip=::1&acl=[a|b]&by=me%40x%2F1&sig={SECRET}%3d"
)


@pytest.fixture
def signed(web):
    """Gives a name's URL. The server refuses any other spelling."""
    (folder := web.folder / FOLDER).mkdir()
    for n in range(4):
        (folder / f"{n}.jpg").write_bytes(photo(0))
    web.allows = lambda target: target.startswith(WRITTEN) and target.endswith(QUERY)
    return lambda name: f"{web.url}{WRITTEN}/{name}{QUERY}"


def test_objects_are_read_and_looked_up_in_every_way(web, signed):
    images = Images([signed(f"{n}.jpg") for n in range(4)])
    assert_same(images[0], Images([web.folder / FOLDER / "0.jpg"])[0])
    assert remote.stat(signed("0.jpg")).size == len(photo(0))
    assert remote.read(signed("0.jpg"), range(3, 9)) == photo(0)[3:9]
    assert_native(DataLoader(images, 2))
    assert web.refused == []


def test_shards_folders_and_tables_open_behind_signed_urls(web, signed):
    folder = web.folder / FOLDER
    assert len(Images.from_folder(signed(""))) == 4
    (folder / "labels.csv").write_text("file,label\n0.jpg,a\n1.jpg,b\n")
    assert_native(DataLoader(Images.from_table(signed("labels.csv")), 2))
    local = Images.from_tar(write_shards(folder, 2, 2))
    assert_same(list(Images.from_tar(signed("shard-{00..01}.tar"))), list(local))
    assert web.refused == []


def test_a_tables_cells_may_be_signed_urls(web, signed, tmp_path):
    (table := tmp_path / "urls.csv").write_text(f"url,label\n{signed('0.jpg')},a\n")
    assert_native(DataLoader(Images.from_table(table)))


def test_a_signature_that_ends_in_a_slash_does_not_make_a_shard_a_folder(web):
    write_shards(web.folder, 1, 2)
    web.allows = "/shard-00.tar?sig=ab/".__eq__
    assert len(Images.from_tar(f"{web.url}/shard-00.tar?sig=ab/")) == 2


def test_an_archive_is_read_behind_a_signed_url(web, signed, tmp_path):
    shutil.move(shutil.make_archive(tmp_path / "all", "zip", web.folder / FOLDER), web.folder)
    web.allows = "/%61ll.zip?by=me%40x%2F1".__eq__
    assert remote.read(f"zip://0.jpg::{web.url}/%61ll.zip?by=me%40x%2F1") == photo(0)


@pytest.mark.parametrize("is_relative", [False, True])
def test_a_redirect_is_followed_as_written(web, signed, is_relative):
    web.redirects["/moved.jpg"] = signed("0.jpg").removeprefix(web.url * is_relative)
    assert remote.read(f"{web.url}/moved.jpg") == photo(0)
    assert remote.stat(f"{web.url}/moved.jpg").size == len(photo(0))


@pytest.mark.parametrize(
    ("given", "sent"),
    [
        ("/a b/é.jpg", "/a%20b/%C3%A9.jpg"),
        ("/a%20b/é.jpg?name=é f&by=me%40x#top", "/a%20b/%C3%A9.jpg?name=%C3%A9%20f&by=me%40x"),
        ("/100%/[1]+,.jpg", "/100%25/%5B1%5D+,.jpg"),
        ("/a/../b/./1.jpg", "/b/1.jpg"),
    ],
)
def test_what_cannot_be_sent_as_written_is_escaped(web, given, sent):
    # A header is written in Latin-1.
    web.redirects["/moved"] = (web.url + given).encode().decode("latin-1")
    for url in (web.url + given, f"{web.url}/moved"):
        web.allows = lambda target: False
        with pytest.raises(PermissionError):
            remote.read(url)
        assert web.refused.pop() == sent


def test_an_international_host_name_is_encoded():
    yarl = pytest.importorskip("yarl")
    url = escape_url(yarl.URL("https://Bücher.example:8443/a%2Cb", encoded=True))
    assert str(url) == "https://xn--bcher-kva.example:8443/a%2Cb"


def test_the_users_own_settings_are_kept(web, signed, monkeypatch):
    import aiohttp

    sent = []

    class Noted(aiohttp.ClientRequest):
        def __init__(self, method, url, **options):
            sent.append(url.raw_path_qs)
            super().__init__(method, url, **options)

    monkeypatch.setitem(fsspec.config.conf, "http", {"client_kwargs": {"request_class": Noted}})
    with pytest.raises(FileNotFoundError):
        remote.read(signed("é.jpg"))
    assert sent == [f"{WRITTEN}/{quote('é.jpg')}{QUERY}"]


@pytest.mark.parametrize("status", [403, 404, 500])
def test_no_part_of_a_query_is_shown(web, signed, impatient, status):
    web.redirects["/moved.jpg"], web.on_get = signed("0.jpg"), lambda name: status
    for url in (signed("0.jpg"), f"{web.url}/moved.jpg", f"{web.url}/moved.jpg?a b={SECRET}"):
        with pytest.raises(OSError, match=web.url) as caught:
            Images([url])[0]
        assert SECRET not in "".join(traceback.format_exception(caught.value))
