"""Where samples come from, found with as little of a read as possible."""

import io
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

from PIL import Image

from stoker.frontend.datasets import lower
from stoker.io.sources.pixels import FilePixels, Pixels
from stoker.io.sources.readers import opened
from stoker.tools.doctor.patient import LoaderProbe, ReadError
from stoker.tools.doctor.probing.taps import FoundOrigin, Trace
from stoker.tools.inspect.meaning import leaf_datasets, locate_key
from stoker.tools.inspect.sample import Array, image_in

_PILOT = 8
# Of samples that the dataset's own code must be asked for.
_MOST_TRACED = 10_000


class Origin(NamedTuple):
    key: Any
    # A path, or something with `open()` for a member of a tar or a URL.
    file: Any = None
    # Otherwise the image, from before the transforms where they can be told apart.
    image: Array | None = None
    is_remote: bool = False


def origins(patient: LoaderProbe, keys: list[Any], files_only: bool = False) -> Iterator[Origin]:
    """In the order of `keys`. With `files_only`, nothing is read where there are no files."""
    known = {id(inner): _pixels_of(inner) for _, inner in leaf_datasets(patient.dataset)}
    by_file: bool | None = None
    traced = 0
    for number, key in enumerate(keys):
        inner, index = locate_key(patient.dataset, key)
        pixels = known.get(id(inner))
        if pixels is None or not isinstance(index, int) or not 0 <= index < len(pixels):
            if by_file is None:
                by_file = _has_a_file_for_each_sample(patient, keys[number : number + _PILOT])
            if (by_file or not files_only) and (traced := traced + 1) <= _MOST_TRACED:
                yield _traced(patient, key, by_file)
        elif isinstance(pixels, FilePixels):
            file = pixels.path(index)
            file = os.fsdecode(file) if isinstance(file, os.PathLike) else file
            yield Origin(key, file, is_remote=pixels.is_remote)
        elif not files_only:
            yield Origin(key, image=pixels.image(index))


def decoded(file: Any) -> Image.Image:
    with opened(file) as stream:
        image = Image.open(io.BytesIO(stream.read()))
    image.load()
    return image


def _pixels_of(dataset: Any) -> Pixels | None:
    branch = lower(dataset).branches[0]
    return branch.source.pixels if branch.source and branch.dataset is dataset else None


def _has_a_file_for_each_sample(patient: LoaderProbe, keys: list[Any]) -> bool:
    """Tiles of one large picture do not, nor do samples that open a shared background first."""
    files = []
    for key in keys:
        files.append(_traced(patient, key, True).file)
        if files == [None, None]:
            return False
    return 2 * len(set(files) - {None}) > len(files) - files.count(None)


def _traced(patient: LoaderProbe, key: Any, by_file: bool) -> Origin:
    trace = Trace(stops_at_file=by_file, stops_at_transform=True)
    try:
        return Origin(key, image=image_in(patient.read(key, 0, trace).sample))
    except FoundOrigin:
        return (
            Origin(key, trace.files[0])
            if by_file and trace.files
            else Origin(key, None, trace.untransformed)
        )
    except ReadError:
        return Origin(key)
