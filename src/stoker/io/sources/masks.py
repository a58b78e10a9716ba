"""How `stoker.Images` reads a mask's ids."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torchvision import tv_tensors

# The search for patches would take a function imported from `errors` for the user's.
from stoker import _core, errors
from stoker.io.sources import depth
from stoker.io.sources.pixels import ArrayPixels, FilePixels, Pixels
from stoker.io.sources.readers import CarefulReader, File, open_file
from stoker.rng.draws import Ints

# Pillow stretches grey values of two and four bits to 255 by these factors.
_STRETCHES = {"L;2": 85, "L;4": 17}
# torch cannot flip the wider unsigned types, and a fill such as 255 needs more than a bool.
_WORKABLE_TYPES = {"b1": np.uint8, "u2": np.int32, "u4": np.int64, "u8": np.int64}
_COLOUR_MODES = ("RGB", "RGBA", "LA")


@dataclass(frozen=True)
class MaskReader(CarefulReader):
    """Gives the stored numbers of a file, which for a palette are its indices."""

    # How many bytes an id has in the few files that were looked at, or 0 if that is not 1 or 2.
    id_bytes: int = 1

    def decode(self, path: File, *, copies: bool = True) -> Image.Image:
        """The ids as an image for the core. Raises unless they have `id_bytes` bytes each."""
        ids = self.read_ids(path)
        if count_id_bytes(ids) != self.id_bytes:
            raise ValueError("its ids have another depth than those of the other masks")
        return Image.fromarray(ids.astype(f"u{self.id_bytes}", copy=False))

    def read_ids(self, path: File) -> NDArray[Any]:
        """Its axes are row and column. It holds uint8, or int32 or float32 for a deeper file."""
        with open_file(path) as file:
            image = depth.open_image(file)
            ids = _read_stored(image, file)
            orientation = self._pending_orientation(image)
        return _copy_workable(depth.turn_upright(ids, orientation))


@dataclass(frozen=True, eq=False)
class MaskArrays(ArrayPixels):
    """`images` has a mask in each row, or is an array of objects with one in each."""

    def outline(self) -> Hashable:
        return len(self)

    def bind(self, job: _core.Job, rows: Ints, indices: Ints) -> None:
        """The core reads the low bytes in place. A mask that is unlike the first is left out."""
        first, only = self.image(0), np.zeros(1, np.int64)
        for row, index in zip(rows.tolist(), indices.tolist(), strict=True):
            ids = self.image(index)
            is_alike = (ids.dtype, ids.shape[:-2]) == (first.dtype, first.shape[:-2])
            if is_alike and (count := count_id_bytes(ids)):
                values = ids.reshape(ids.shape[-2:])[None, ..., None].view(np.uint8)
                job.set_array(only + row, values.transpose(0, 3, 1, 2)[:, :count], only)


def count_id_bytes(ids: NDArray[Any]) -> int:
    """In how many planes the core can hold these ids: 1 for bytes, 2 for wider types, or 0."""
    if ids.dtype.kind == "f" or ids.dtype.str[0] == ">" or ids.shape[:-2] not in ((), (1,)):
        return 0
    if ids.dtype == np.uint8:
        return 1
    # As unsigned numbers, negative ids are the largest.
    most = 1 if ids.dtype.kind == "b" else min(np.iinfo(ids.dtype).max, depth.FULL_WHITE)
    return min(ids.itemsize, 2) if ids.view(f"u{ids.itemsize}").max(initial=0) <= most else 0


def _read_stored(image: Image.Image, file: IO[bytes]) -> NDArray[Any]:
    arguments = depth.decoder_arguments(image)
    if depth.needs_scaling(image, bits=8):
        deep = depth.read_deep(image, file)
        values = _drop_colour(deep.values, deep.alpha if image.mode in _COLOUR_MODES else None)
    elif image.mode in _COLOUR_MODES:
        values = np.asarray(image)
        has_alpha = image.mode.endswith("A")
        values = _drop_colour(*(values[..., :-1], values[..., -1]) if has_alpha else (values, None))
    elif (values := np.asarray(image)).ndim == 3:
        raise _colour_error(f"it has the mode {image.mode}")
    raw_mode, *rest = arguments if isinstance(arguments, tuple) else (arguments,)
    if image.format == "PPM" and rest and rest[0] > 0 and image.mode != "F":
        # Pillow stretches these from the highest value that the file declares.
        white = depth.FULL_WHITE if image.mode == "I" else 255
        return np.asarray(np.rint(values * (rest[0] / white)), values.dtype)
    stretch = _STRETCHES.get(str(raw_mode)[:3])
    return values // stretch if stretch else values


def _drop_colour(values: NDArray[Any], alpha: NDArray[Any] | None) -> NDArray[Any]:
    """Grey values that were saved as colours are ids all the same."""
    if (values[..., 1:] != values[..., :1]).any():
        raise _colour_error("it has colours")
    if alpha is not None and alpha.min() != alpha.max():
        raise _colour_error("it is transparent in places")
    return values[..., 0]


def _colour_error(finding: str) -> ValueError:
    return ValueError(
        f"{finding}, which does not say what id each pixel has. Map its colours to ids, and save "
        "those as a grey or palette PNG or pass them as arrays."
    )


def workable_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(_WORKABLE_TYPES.get(dtype.str[1:], dtype.newbyteorder("=")))


def _copy_workable(ids: NDArray[Any]) -> NDArray[Any]:
    # Pillow's bools are the bytes 0 and 255, which a cast would keep.
    return np.array(
        ids != 0 if ids.dtype.kind == "b" else ids, workable_dtype(ids.dtype), order="C"
    )


def load_mask(masks: Pixels, images: Pixels, index: int, size: tuple[int, ...]) -> tv_tensors.Mask:
    """`size` is the height and width of the loaded image."""
    if isinstance(masks, FilePixels):
        assert isinstance(masks.reader, MaskReader)
        try:
            ids = masks.reader.read_ids(masks.path(index))[None]
        except Exception as error:
            errors.add_context(error, f"cannot read {_name_pair(masks, images, index)}")
            raise
    else:
        ids = _copy_workable(masks.image(index))
    if ids.shape[-2:] != size:
        raise ValueError(
            f"{_name_pair(masks, images, index)} is {ids.shape[-2]}x{ids.shape[-1]}, but the image "
            f"is {size[0]}x{size[1]}. {_advise_on_size(ids.shape, images, index, size)}"
        )
    return tv_tensors.Mask(torch.from_numpy(ids))


def _name_pair(masks: Pixels, images: Pixels, index: int) -> str:
    mask = masks.name(index) if isinstance(masks, FilePixels) else "array"
    image = images.name(index) if isinstance(images, FilePixels) else f"image {index}"
    return errors.printable(f"the mask {mask} of {image}")


def _advise_on_size(
    shape: tuple[int, ...], images: Pixels, index: int, size: tuple[int, ...]
) -> str:
    if shape[:-1] == size:
        return "Put a mask's channels first, or map its colours to ids."
    if shape[-2:] == size[::-1] and isinstance(images, FilePixels):
        reader = images.reader
        assert isinstance(reader, CarefulReader)
        if CarefulReader(reader.mode, exif=True).orientation(images.path(index)) > 4:
            drawn_on = "the stored pixels" if reader.exif else "upright photos"
            return (
                f"The image has an EXIF orientation. Pass exif={not reader.exif} if the masks were "
                f"drawn on {drawn_on}."
            )
    return "Check that the two belong together, or resize the mask with nearest neighbours."
