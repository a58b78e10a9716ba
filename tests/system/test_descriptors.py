import errno
import os

import pytest

from stoker.system.descriptors import create_memory_file

pytestmark = pytest.mark.needs("/proc", "memfd")


def test_a_memory_file_does_not_need_pythons_own_call(monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    with open(create_memory_file("trial"), "rb") as file:
        assert os.readlink(f"/proc/self/fd/{file.fileno()}").startswith("/memfd:trial")
        assert not os.get_inheritable(file.fileno())


def test_the_systems_refusal_is_raised():
    with pytest.raises(OSError, match=os.strerror(errno.EINVAL)):
        create_memory_file("too long" * 100)
