"""Folders, tables, shards and lists behind URLs are the datasets that they are on a disk."""

import shutil
import sys
import tarfile

import pytest
from torchvision import transforms

import stoker
from stoker import Images
from stoker.errors import StokerWarning
from tests.internals import forget_connections, pixels_of
from tests.messages import naming
from tests.support import assert_native, assert_same
from tests.tars import photo, write_shards

fsspec = pytest.importorskip("fsspec")

_SAME_SIZE = transforms.Compose([transforms.CenterCrop(16), transforms.ToTensor()])
NAMES = ["big cat/1 #.jpg", "big cat/deeper/2.JPG", "dog/é.jpg", "dog/4.jpg"]


@pytest.fixture(params=["web", "memory"])
def publish(request, web, tmp_path):
    """Returns the URL of what is in `web.folder` by then."""
    for number, name in enumerate(NAMES):
        (path := web.folder / "images" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(photo(number))
    memory, root = fsspec.filesystem("memory"), f"memory://{tmp_path.name}"

    def copy():
        memory.put(f"{web.folder}/", root, recursive=True)
        return web.url if request.param == "web" else root

    yield copy
    memory.rm(root, recursive=True)


def assert_alike(ours, local):
    assert pixels_of(ours).is_remote
    assert ours.classes == local.classes
    assert_same(list(ours), list(local))
    assert_native(stoker.DataLoader(ours.with_transform(_SAME_SIZE), 4))


def test_a_remote_folder_gives_what_the_local_one_does(web, publish):
    for junk in ("dog/._4.jpg", ".hidden/5.jpg", "dog/notes.txt"):
        (web.folder / "images" / junk).parent.mkdir(exist_ok=True)
        (web.folder / "images" / junk).write_bytes(b"junk")
    url = publish()
    with pytest.warns(StokerWarning, match=naming("1 file", "1 .txt")):
        ours, local = Images.from_folder(f"{url}/images"), Images.from_folder(web.folder / "images")
    assert_alike(ours, local)
    assert stoker.stats(ours) == stoker.stats(local)
    with pytest.raises(FileNotFoundError, match=f"{url}/elsewhere"):
        Images.from_folder(f"{url}/elsewhere")


def test_a_remote_table_or_root_gives_what_the_local_one_does(web, publish):
    rows = [f"C:\\data\\images\\{name},{'ab'[n % 2]},{n}\n" for n, name in enumerate(NAMES)]
    (table := web.folder / "labels.csv").write_text("file,label,fold\n" + "".join(rows))
    (web.folder / "gone.csv").write_text("file,label\nimages/dog/4.jpg,a\nimages/dog/9.jpg,b\n")
    url, local = publish(), Images.from_table(table)
    if url.startswith("http"):
        # Without listings, a path cannot be told to be another machine's.
        table.write_text(table.read_text().replace("C:\\data\\", ""))
    assert_alike(Images.from_table(f"{url}/labels.csv"), local)
    assert_alike(Images.from_table(table, url).where(fold=[1, 2]), local.where(fold=[1, 2]))
    with pytest.raises(FileNotFoundError, match="(?s)" + naming(1, 2, url, "line 3", "9.jpg")):
        Images.from_table(f"{url}/gone.csv")


def test_urls_in_a_list_or_a_table_give_what_paths_do(web, publish, tmp_path):
    url, names = publish(), NAMES[2:]
    local = Images([web.folder / "images" / name for name in names], ["a", "b"])
    urls = [f"{url}/images/{name}" for name in names]
    assert_alike(Images(urls, ["a", "b"]), local)
    assert_alike(Images([urls[0], web.folder / "images" / names[1]], ["a", "b"]), local)
    (table := tmp_path / "urls.csv").write_text(f"url,label\n{urls[0]},a\n{urls[1]},b\n")
    assert_alike(Images.from_table(table), local)
    # Copies beside the table go first.
    shutil.copytree(web.folder / "images/dog", tmp_path / "dog")
    assert not pixels_of(Images.from_table(table)).is_remote


def test_remote_shards_give_what_the_local_ones_do(web, publish):
    local = Images.from_tar(write_shards(web.folder, 3, 2))
    url = publish()
    for named in (f"{url}/shard-{{00..02}}.tar", f"{url}/shard-*.tar", f"{url}/"):
        assert_alike(Images.from_tar(named), local)


def test_a_folder_inside_an_archive_gives_what_it_does_unpacked(web, photo_root, tmp_path):
    archive = shutil.make_archive(tmp_path / "photos", "zip", photo_root)
    assert_alike(Images.from_folder(f"zip://::file://{archive}"), Images.from_folder(photo_root))


def test_a_file_url_is_read_as_a_path(photo_root):
    assert not pixels_of(Images.from_folder(f"file://{photo_root}")).is_remote
    assert not pixels_of(Images([f"file://{photo_root}/cat/00.jpg"])).is_remote


def test_a_server_must_give_ranges_and_the_shard_must_be_plain(web, photo_root):
    for name, mode in (("a.tar", "w"), ("b.tar", "w:gz")):
        with tarfile.open(web.folder / name, mode) as file:
            file.add(photo_root)
    with pytest.raises(ValueError, match=r"b\.tar is compressed"):
        Images.from_tar(f"{web.url}/b.tar")
    web.gives_ranges = False
    with pytest.raises(OSError, match=r"a\.tar.*range requests"):
        Images.from_tar(f"{web.url}/a.tar")


def test_missing_packages_and_unknown_schemes_are_explained(monkeypatch):
    forget_connections(monkeypatch)
    with pytest.raises(ValueError, match=r"nonsense://host/a\.jpg"):
        Images(["nonsense://me:secret@host/a.jpg"])
    monkeypatch.setitem(sys.modules, "fsspec", None)
    with pytest.raises(ImportError, match=r'pip install "stoker\[remote\]"'):
        Images.from_folder("memory://photos")
    with pytest.raises(ImportError, match=r'pip install "stoker\[s3\]"'):
        Images.from_tar("s3://bucket/a.tar")
