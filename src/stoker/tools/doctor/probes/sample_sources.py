"""Finding the file or the stored image of a sample, with as little of a read as possible."""

import io
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

from PIL import Image

from stoker.frontend.datasets import lower
from stoker.io.sources.pixels import FilePixels, Pixels
from stoker.io.sources.readers import open_file
from stoker.tools.doctor.hooks import ReadTrace, SourceFound
from stoker.tools.doctor.reader import LoaderReader, ReadError
from stoker.tools.inspect.dataset import leaf_datasets, locate_key
from stoker.tools.inspect.sample import Array, image_in

_TRIAL_READS = 8
# The limit on samples whose source only the dataset's own code can tell.
_MOST_TRACED = 10_000


class SampleSource(NamedTuple):
    key: Any
    # A path, or something with `open()` for a member of a tar or a URL.
    file: Any = None
    # Without a file, the image. It is the one before the transforms, if those could be hooked.
    image: Array | None = None
    is_remote: bool = False


def find_sources(
    reader: LoaderReader, keys: list[Any], files_only: bool = False
) -> Iterator[SampleSource]:
    """Yields sources in the order of `keys`. `files_only` skips samples that have no file."""
    known = {id(inner): _native_pixels(inner) for _, inner in leaf_datasets(reader.dataset)}
    by_file: bool | None = None
    traced = 0
    for number, key in enumerate(keys):
        inner, index = locate_key(reader.dataset, key)
        pixels = known.get(id(inner))
        if pixels is None or not isinstance(index, int) or not 0 <= index < len(pixels):
            if by_file is None:
                by_file = _has_a_file_for_each_sample(reader, keys[number : number + _TRIAL_READS])
            if (by_file or not files_only) and (traced := traced + 1) <= _MOST_TRACED:
                yield _trace_source(reader, key, by_file)
        elif isinstance(pixels, FilePixels):
            file = pixels.path(index)
            file = os.fsdecode(file) if isinstance(file, os.PathLike) else file
            yield SampleSource(key, file, is_remote=pixels.is_remote)
        elif not files_only:
            yield SampleSource(key, image=pixels.image(index))


def decode_file(file: Any) -> Image.Image:
    with open_file(file) as stream:
        image = Image.open(io.BytesIO(stream.read()))
    image.load()
    return image


def _native_pixels(dataset: Any) -> Pixels | None:
    """The files or arrays of a dataset that stoker knows, which need no read to be found."""
    branch = lower(dataset).leaves[0]
    return branch.source.pixels if branch.source and branch.dataset is dataset else None


def _has_a_file_for_each_sample(reader: LoaderReader, keys: list[Any]) -> bool:
    """False for tiles of one large picture, and for samples that open a shared file first."""
    files = []
    for key in keys:
        files.append(_trace_source(reader, key, True).file)
        if files == [None, None]:
            return False
    return 2 * len(set(files) - {None}) > len(files) - files.count(None)


def _trace_source(reader: LoaderReader, key: Any, by_file: bool) -> SampleSource:
    """Starts a read, and stops it at the first file or transform."""
    trace = ReadTrace(stops_at_file=by_file, stops_at_transform=True)
    try:
        return SampleSource(key, image=image_in(reader.read(key, 0, trace).sample))
    except SourceFound:
        return (
            SampleSource(key, trace.files[0])
            if by_file and trace.files
            else SampleSource(key, None, trace.untransformed)
        )
    except ReadError:
        return SampleSource(key)
