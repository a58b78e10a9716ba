"""Each system has its own way to do these. They need no torch, so any Python can run them."""

import os
import subprocess
import sys
import tempfile

import pytest

from stoker.system import descriptors, memory, paths, permissions


@pytest.fixture
def file(tmp_path):
    """It has the bytes that Windows changes in text mode, and spans several mapped pages."""
    (path := tmp_path / "föld€r" / "file").parent.mkdir()
    path.write_bytes(b"\r\n\x1a\n" + bytes(range(256)) * 600)
    return path


@pytest.mark.parametrize("has_pread", [True, False])
@pytest.mark.parametrize(("size", "offset"), [(9, 0), (70_000, 65_530), (99, 153_600), (5, 10**6)])
def test_reading_at_an_offset_leaves_the_position(file, monkeypatch, has_pread, size, offset):
    if not has_pread:
        monkeypatch.delattr(os, "pread", raising=False)
    with descriptors.open_no_follow(file, is_writable=False) as descriptor:
        assert descriptors.read_at(descriptor, size, offset) == file.read_bytes()[offset:][:size]
        assert os.read(descriptor, 4) == b"\r\n\x1a\n"


@pytest.mark.parametrize("has_pwrite", [True, False])
def test_writing_at_an_offset_changes_no_other_byte(file, monkeypatch, has_pwrite):
    if not has_pwrite:
        monkeypatch.delattr(os, "pwrite", raising=False)
    before = file.read_bytes()
    with descriptors.open_no_follow(file, is_writable=True) as descriptor:
        descriptors.write_at(descriptor, b"\n\n", 7)
    assert file.read_bytes() == before[:7] + b"\n\n" + before[9:]


@pytest.mark.parametrize("has_flag", [True, False])
def test_a_link_is_not_followed(file, monkeypatch, has_flag):
    if not has_flag:
        monkeypatch.delattr(os, "O_NOFOLLOW", raising=False)
    (link := file.with_name("link")).symlink_to(file)
    with pytest.raises(OSError, match="link"), descriptors.open_no_follow(link, is_writable=True):
        pass


def test_a_missing_file_is_named(tmp_path):
    missing = descriptors.open_no_follow(tmp_path / "gone", is_writable=False)
    with pytest.raises(FileNotFoundError, match="gone"), missing:
        pass


def test_a_created_file_is_new_and_this_users(tmp_path):
    with permissions.create(path := tmp_path / "a" / "b" / "ü") as created:
        created.write(b"\n" * 5000)
    assert path.read_bytes() == b"\n" * 5000
    assert 5000 <= paths.size_on_disk(path) <= 1 << 16
    assert permissions.is_own(path)
    assert not permissions.belongs_to_another(path)
    with pytest.raises(FileExistsError):
        permissions.create(path)


def test_publishing_replaces_nothing(tmp_path):
    for name in ("first", "second"):
        (tmp_path / name).write_bytes(name.encode())
        paths.publish(tmp_path / name, tmp_path / "name")
    assert (tmp_path / "name").read_bytes() == b"first"


def test_a_file_url_gives_its_path(file):
    rest = file.with_name("a").as_posix()
    assert paths.path_of_file_url("/" + rest.lstrip("/")) == rest
    assert paths.with_slashes(str(file)).split("/")[-2:] == ["föld€r", "file"]


def test_private_memory_is_writable():
    block = memory.map_private(5)
    block[:5] = b"12345"
    assert block[:6] == b"12345\0"


@pytest.mark.skipif(sys.platform == "win32", reason="this system lacks POSIX shared memory")
def test_posix_memory_is_private():
    with open(memory.create_posix_memory(), "rb", buffering=0) as file:
        assert os.fstat(file.fileno()).st_mode & 0o077 == 0


EXCHANGE = """
import multiprocessing
from stoker.system import descriptors, memory

class Sent:
    def __init__(self, descriptor):
        self.descriptor = descriptor

    def __reduce__(self):
        return receive, (descriptors.send_descriptor(self.descriptor),)

def receive(sent):
    return sent.detach()

def work(descriptor, pipe):
    shared = memory.SharedMemory(1 << 20)
    shared.memory[-3:] = descriptors.read_at(descriptor, 3, 0)
    pipe.send((shared.take_handle(), shared.take_handle()))
    pipe.recv()
    descriptors.write_at(descriptor, shared.memory[:3], 3)

if __name__ == "__main__":
    descriptor = descriptors.create_temporary_file()
    descriptors.write_at(descriptor, b"a\\nb", 0)
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    (child := context.Process(target=work, args=(Sent(descriptor), theirs))).start()
    theirs.close()
    handle, second = ours.recv()
    (mapped := handle.map())[:3] = b"xyz"
    ours.send(None)
    child.join()
    print(child.exitcode, second, mapped[-3:], descriptors.read_at(descriptor, 9, 0))
"""


def test_a_spawned_process_shares_a_file_and_memory_and_leaves_nothing(tmp_path):
    (script := tmp_path / "exchange.py").write_text(EXCHANGE)
    # Under tmp_path, the path of multiprocessing's socket could be longer than a system allows.
    with tempfile.TemporaryDirectory() as folder:
        variables = os.environ | {"TMPDIR": folder}
        printed = subprocess.check_output([sys.executable, script], env=variables, text=True)
        assert os.listdir(folder) == []
    assert printed.split() == ["0", "None", r"b'a\nb'", r"b'a\nbxyz'"]
