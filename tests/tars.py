"""Small tars for tests."""

import functools
import io
import tarfile

import numpy as np

from tests.support import jpeg_bytes, picture, settle


@functools.cache
def photo(number, height=40, width=56):
    return jpeg_bytes(picture(height + number % 5, width, seed=number), quality=90)


def npy(value, save=np.save, **options):
    save(file := io.BytesIO(), value, **options)
    return file.getvalue()


def link(kind, target):
    member = tarfile.TarInfo()
    member.type, member.linkname = kind, target
    return member


def write_tar(path, members, **options):
    """`members` maps names to bytes, text or a TarInfo, or is a list of such pairs."""
    with tarfile.open(path, "w", **options) as tar:
        for name, contents in members.items() if isinstance(members, dict) else members:
            if isinstance(contents, tarfile.TarInfo):
                tar.addfile(contents.replace(name=name))
                continue
            contents = contents.encode() if isinstance(contents, str) else contents
            member = tarfile.TarInfo(name)
            member.size = len(contents)
            tar.addfile(member, io.BytesIO(contents))
    return path


def tar_bytes(members, **options):
    write_tar(None, members, fileobj=(file := io.BytesIO()), **options)
    return file.getvalue()


def write_shards(folder, shards=3, each=8, image=photo):
    """Sample n is `image(n)`, of class n % 3. Returns their pattern."""
    for shard in range(shards):
        members = {}
        for n in range(shard * each, (shard + 1) * each):
            members |= {f"{n:04}.jpg": image(n), f"{n:04}.cls": str(n % 3)}
        write_tar(folder / f"shard-{shard:02}.tar", members)
    settle()
    return f"{folder}/shard-{{00..{shards - 1:02}}}.tar"
