"""Pictures that a table holds itself. They are copied into a tar, which the core reads in place."""

import hashlib
import io
import secrets
import tarfile
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from PIL import Image

from stoker.cache import access
from stoker.datasets.shards import index
from stoker.errors import printable
from stoker.io.sources.members import MemberPixels


def _bytes_in(cell: Any) -> bytes | None:
    """Hugging Face writes a picture as its bytes and its path."""
    content = cell.get("bytes") if isinstance(cell, dict) else cell
    return content if isinstance(content, bytes) else None


def is_picture(cell: Any) -> bool:
    if isinstance(cell, dict) or not (content := _bytes_in(cell)):
        return bool(_bytes_in(cell))
    try:
        return bool(Image.open(io.BytesIO(content)))
    except OSError:
        return False


class Pictures:
    """Those at one position of a table's rows, which `rows` can give again."""

    def __init__(self, table: str, rows: Callable[[], Iterable[Any]], position: int) -> None:
        self._table, self._rows, self._position = table, rows, position
        self._digest, self._count = hashlib.sha256(), 0

    def named(self, row: Iterable[Any]) -> list[Any]:
        """Takes the rows in order, and gives each with a name in place of its picture."""
        cells = list(row)
        content, self._count = _bytes_in(cells[self._position]) or b"", self._count + 1
        self._digest.update(len(content).to_bytes(8) + content)
        cells[self._position] = f"row-{self._count - 1}.jpg" if content else ""
        return cells

    def unpack(self) -> MemberPixels:
        """The copy is named after its content, so it is made once and is never stale."""
        path = index.folder().with_name("tables") / f"{self._digest.hexdigest()[:32]}.tar"
        draft = path.with_suffix(f".{secrets.token_hex(4)}.new")
        try:
            if not path.exists():
                with access.create(draft) as file:
                    file.writelines(self._members())
                # Another rank may have been quicker, and be reading its copy already.
                if not path.exists():
                    draft.replace(path)
        except OSError as error:
            raise OSError(
                f"cannot copy the pictures of {self._table} to {printable(path.parent)}: "
                f"{error.strerror}. Set XDG_CACHE_HOME to a folder with room for them."
            ) from error
        finally:
            if draft.exists():
                draft.unlink()
        contents = index.indexed(str(path))
        numbers = np.zeros(len(contents.names), np.int32)
        shards, places = (str(path),), contents.places
        return MemberPixels(contents.names, shards=shards, numbers=numbers, places=places)

    def _members(self) -> Iterable[bytes]:
        for row, cells in enumerate(self._rows()):
            if content := _bytes_in(cells[self._position]):
                member = tarfile.TarInfo(f"row-{row}.jpg")
                member.size = len(content)
                yield from (member.tobuf(), content, bytes(-len(content) % tarfile.BLOCKSIZE))
        yield bytes(2 * tarfile.BLOCKSIZE)
