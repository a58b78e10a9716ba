"""Who can open a cache on disk."""

import contextlib
import os
import shutil
import stat
import struct
import tempfile
from pathlib import Path

import pytest
from torchvision import transforms as T

import stoker
from stoker.cli import main
from stoker.errors import StokerWarning
from tests import support
from tests.platforms.needs import require
from tests.support import hits

require("file modes")

OTHER = 54321
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as two users")


@pytest.fixture(autouse=True)
def open_umask():
    before = os.umask(0o002)
    yield
    os.umask(before)


@pytest.fixture
def public():
    """Like /tmp. No other user can reach pytest's own folders."""
    folder = Path(tempfile.mkdtemp())
    folder.chmod(0o1777)
    yield folder
    shutil.rmtree(folder)


@contextlib.contextmanager
def another_user():
    os.seteuid(OTHER)
    try:
        yield
    finally:
        os.seteuid(0)


def loader(folder):
    steps = T.Compose([T.Resize((5, 4)), T.ToTensor()])
    dataset = stoker.Images(support.noise(4 * 12 * 10 * 3).reshape(4, 12, 10, 3), transform=steps)
    return stoker.DataLoader(dataset, 2, cache_dir=folder)


def modes(folder):
    return [stat.S_IMODE(path.stat().st_mode) for path in sorted(folder.rglob("*"))]


@pytest.mark.parametrize(
    ("parent", "folder", "file"),
    [
        (0o755, 0o700, 0o600),
        (0o1777, 0o700, 0o600),
        (0o775, 0o775, 0o660),
        (0o2750, 0o2750, 0o664),
        (0o777, 0o777, 0o664),
    ],
    ids=oct,
)
def test_only_a_folder_made_to_be_shared_is_shared(tmp_path, parent, folder, file):
    tmp_path.chmod(parent)
    list(loader(tmp_path / "a" / "b"))
    assert modes(tmp_path) == [folder, folder, file]


@pytest.mark.needs("/proc")
def test_a_default_acl_decides(tmp_path):
    # For the owner, another user, the group, the mask and the rest.
    entries = [(1, 7, 0), (2, 7, OTHER), (4, 0, 0), (16, 7, 0), (32, 0, 0)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *entry) for entry in entries)
    try:
        os.setxattr(tmp_path, "system.posix_acl_default", acl)
    except OSError:
        pytest.skip("this file system has no ACLs")
    list(loader(tmp_path / "a"))
    assert modes(tmp_path) == [0o770, 0o660]


def test_files_that_are_too_open_are_closed_and_still_used(tmp_path):
    list(loader(tmp_path))
    (used,) = tmp_path.iterdir()
    for name in (f"stoker-{'0' * 32}.cache", "thesis"):
        shutil.copy(used, tmp_path / name)
    for path in tmp_path.iterdir():
        path.chmod(0o644)
    assert hits(loader(tmp_path)) == 4
    assert modes(tmp_path) == [0o600, 0o600, 0o644]


@as_root
def test_a_file_takes_the_group_of_a_group_writable_folder(tmp_path):
    os.chown(tmp_path, -1, OTHER)
    tmp_path.chmod(0o770)
    list(loader(tmp_path / "a"))
    assert [path.stat().st_gid for path in tmp_path.rglob("*")] == [OTHER, OTHER]


@as_root
@pytest.mark.parametrize("mode", [0o600, 0o666], ids=oct)
def test_a_second_user_keeps_a_file_of_their_own(public, mode, capsys):
    assert (hits(loader(public)), main(["cache", str(public)])) == (0, 0)
    (first,) = public.iterdir()
    first.chmod(mode)
    with another_user():
        assert [hits(loader(public)), hits(loader(public))] == [0, 4]
        assert modes(public) == [0o600, mode]
        assert main(["cache", str(public), "--clear"]) == 0
    assert "not yours" in capsys.readouterr().out
    assert list(public.iterdir()) == [first]


@as_root
def test_a_second_user_is_warned_of_a_closed_folder(public):
    assert hits(loader(public / "pixels")) == 0
    with another_user(), pytest.warns(StokerWarning, match="Permission denied"):
        assert hits(loader(public / "pixels")) == 0
