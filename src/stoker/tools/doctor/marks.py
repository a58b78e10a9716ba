"""For each sample, some marks that a copy of it would have too."""

import contextlib
import io
from collections.abc import Hashable, Iterator
from typing import Any, Literal, NamedTuple

import numpy as np

from stoker.io.sources.readers import opened
from stoker.tools.doctor.origins import Origin, decoded, origins
from stoker.tools.doctor.patient import LoaderProbe
from stoker.tools.inspect.sample import Array, image_in, is_blank

_MOST_SAMPLES = 60_000
_MOST_STREAM_ITEMS = 1024
_MOST_VALUES = 200_000_000
# Of samples that are large, or went through transforms.
_MOST_COSTLY_VALUES = 40_000_000
# The first files are decoded, to find one picture in two encodings.
_MOST_DECODED = 256
_MOST_DECODED_VALUES = 10_000_000
# Later ones are known by their ends, and the last by their names alone.
_MOST_OPENED = 20_000
_MOST_MEMBERS = 4000
_MOST_DOWNLOADS = 32
_TAIL = 512


class Mark(NamedTuple):
    kind: Literal["name", "ending", "pixels", "outline"]
    value: Hashable


def marked(patient: LoaderProbe) -> Iterator[tuple[Origin, list[Mark]]]:
    found = (
        _streamed(patient) if patient.is_stream else origins(patient, patient.keys(_MOST_SAMPLES))
    )
    values = 0
    for number, origin in enumerate(found):
        image, file = origin.image, origin.file
        marks = [] if file is None else [Mark("name", str(file))]
        if file is not None and number < _most_opened(origin):
            # Another check reports the files that cannot be read.
            with contextlib.suppress(Exception):
                marks.append(_ending(file))
                if number < _MOST_DECODED and values < _MOST_DECODED_VALUES:
                    image = image_in(decoded(file))
        if image is not None:
            values += image.size
            marks += _of_pixels(image)
        if file is not None or image is not None:
            yield Origin(origin.key, file), marks
        is_cheap = image is None or (image.dtype == np.uint8 and image.size < 50_000)
        if values > (_MOST_VALUES if is_cheap else _MOST_COSTLY_VALUES):
            return


def _most_opened(origin: Origin) -> int:
    if origin.is_remote:
        return _MOST_DOWNLOADS
    return _MOST_OPENED if isinstance(origin.file, str) else _MOST_MEMBERS


def _streamed(patient: LoaderProbe) -> Iterator[Origin]:
    for number, (_, sample, trace) in enumerate(patient.good_reads(_MOST_STREAM_ITEMS)):
        yield Origin(
            number, image=image_in(sample) if trace.untransformed is None else trace.untransformed
        )


def _ending(file: Any) -> Mark:
    with opened(file) as stream:
        size = stream.seek(0, io.SEEK_END)
        stream.seek(max(0, size - _TAIL))
        return Mark("ending", (size, hash(stream.read())))


def _of_pixels(image: Array) -> list[Mark]:
    """The outline says where the rows rise, so no scaling or normalisation changes it."""
    values = image.ravel()
    planes = values.reshape(len(image), -1)
    rises = planes[:, 1:] > planes[:, :-1]
    count = np.count_nonzero(rises)
    if not count and is_blank(image):
        return []
    marks = [Mark("pixels", (image.shape, hash(values.tobytes())))]
    if 128 <= count <= 0.6 * rises.size:
        marks.append(Mark("outline", (image.shape, hash(np.packbits(rises).tobytes()))))
    return marks
