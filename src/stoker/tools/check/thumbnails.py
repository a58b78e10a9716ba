"""Small pictures to put inside a page."""

import base64
import io
from collections.abc import Iterable
from contextlib import closing

from stoker import system
from stoker.backends.native.threads import Threads
from stoker.tools.check.decoding import decoded
from stoker.tools.check.progress import Progress
from stoker.tools.check.subject import Subject

_SIDE = 160


def thumbnails(subject: Subject, indices: Iterable[int], progress: Progress) -> dict[int, str]:
    """A data URL for each sample. It is empty if the file has gone since it was checked."""
    urls = {}
    with closing(Threads(system.cpu_share())) as threads:
        futures = {index: threads.submit(_url, subject, index, threads) for index in set(indices)}
        with progress("thumbnails", len(futures)) as advance:
            for index, future in futures.items():
                urls[index] = threads.result(future) or ""
                advance(1)
    return urls


def _url(subject: Subject, index: int, threads: Threads) -> str:
    """Encoded anew, so that none of the user's bytes reach the browser."""
    with decoded(subject.pixels, index, threads) as image:
        image.thumbnail((_SIDE, _SIDE))
    image.info, file = {}, io.BytesIO()
    image.save(file, "JPEG", quality=80 if max(image.size) == _SIDE else 95)
    return "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()
