"""Copies the pictures that a table holds into a tar, which the core reads in place."""

import tarfile
from collections.abc import Iterable, Iterator

from stoker.datasets.shards import index
from stoker.datasets.shards.read import read_shards
from stoker.errors import printable
from stoker.io.sources.pixels import FilePixels
from stoker.io.sources.strings import PackedStrings


def copy_to_tar(pictures: Iterable[bytes], digest: str) -> PackedStrings | FilePixels:
    """The copy is named after the pictures' digest, so it is made once and is never stale."""
    path = index.folder().with_name("tables") / f"{digest[:32]}.tar"
    try:
        index.write_file(path, _write_members(pictures), overwrite=False)
    except OSError as error:
        cause = f"cannot copy the table's pictures to {printable(path.parent)}: {error.strerror}"
        raise OSError(f"{cause}. Set XDG_CACHE_HOME to a folder with room for them.") from error
    return read_shards(path, []).paths


def _write_members(pictures: Iterable[bytes]) -> Iterator[bytes]:
    for row, content in enumerate(pictures):
        if content:
            member = tarfile.TarInfo(f"row-{row}.jpg")
            member.size = len(content)
            yield from (member.tobuf(), content, bytes(-len(content) % tarfile.BLOCKSIZE))
    yield bytes(2 * tarfile.BLOCKSIZE)
