"""What can be odd about a file that decodes."""

import enum
import os
import re
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from stoker.io.sources.readers import CarefulReader


class Anomaly(enum.IntFlag):
    """They are reported in this order."""

    DAMAGED = enum.auto()
    BLANK = enum.auto()
    WRONG_EXTENSION = enum.auto()
    CMYK = enum.auto()
    DEEP = enum.auto()
    ALPHA = enum.auto()
    PALETTE = enum.auto()
    GREYSCALE = enum.auto()
    EXIF_TURNED = enum.auto()
    ANIMATED = enum.auto()
    TINY = enum.auto()
    HUGE = enum.auto()
    EXTREME_RATIO = enum.auto()

    @property
    def code(self) -> str:
        return str(self.name).lower().replace("_", "-")


MEANINGS = {
    Anomaly.DAMAGED: "JPEG data that the decoder complains about; part of the picture may be wrong",
    Anomaly.BLANK: "one colour all over",
    Anomaly.WRONG_EXTENSION: "the content is of another format than the name says",
    Anomaly.CMYK: "converted to RGB without a colour profile",
    Anomaly.DEEP: "16-bit or float; Images scales them, but ImageFolder clips the grey ones",
    Anomaly.ALPHA: "Images puts transparency on white, and ImageFolder drops it",
    Anomaly.PALETTE: "indexed colours, which is also how masks are stored",
    Anomaly.GREYSCALE: "one channel, where most files have three",
    Anomaly.EXIF_TURNED: "Images turns them upright, and ImageFolder mostly does not",
    Anomaly.ANIMATED: "several frames, of which only the first is read",
    Anomaly.TINY: "the shorter side is under a quarter of the median, or under 8 pixels",
    Anomaly.HUGE: "over 16 times the median's pixels and over 1 megapixel, or over 50 megapixels",
    Anomaly.EXTREME_RATIO: "one side is over 4 times the other",
}
_GREY_MODES = ("1", "L", "LA", "I", "F")
# A raw mode like this tells a decoder that the file has more than 8 bits a channel.
_DEEP_RAW_MODE = re.compile(r";16[BLN]")


@dataclass(frozen=True)
class Encoding:
    """How a file is stored, before it is converted to RGB."""

    format: str
    mode: str
    odd: Anomaly

    @property
    def name(self) -> str:
        return f"{self.format} {self.mode}"


@dataclass(frozen=True)
class EncodingReader(CarefulReader):
    """Reads as the dataset does, and notes the encoding on the way. No file is opened twice."""

    seen: list[Encoding] = field(default_factory=list)

    def _pending_orientation(self, image: Image.Image) -> int:
        # This comes before asking for the orientation, which may load the image and drop its tiles.
        is_deep = image.mode[0] in "IF" or _DEEP_RAW_MODE.search(str(getattr(image, "tile", "")))
        turn = super()._pending_orientation(image)
        kind = "JPEG" if image.format == "MPO" else str(image.format)
        tiff_turn = getattr(image, "tag_v2", {}).get(ExifTags.Base.Orientation)
        signs = {
            Anomaly.CMYK: image.mode == "CMYK",
            Anomaly.DEEP: is_deep,
            Anomaly.ALPHA: image.has_transparency_data,
            Anomaly.PALETTE: image.mode in ("P", "PA"),
            Anomaly.GREYSCALE: image.mode.partition(";")[0] in _GREY_MODES,
            Anomaly.EXIF_TURNED: turn > 1 or tiff_turn in range(2, 9),
            Anomaly.ANIMATED: kind != "JPEG" and _has_more_frames(image),
        }
        odd = Anomaly(sum(sign for sign, holds in signs.items() if holds))
        self.seen.append(Encoding(kind, image.mode, odd))
        return turn


def _has_more_frames(image: Image.Image) -> bool:
    try:
        return bool(getattr(image, "is_animated", False))
    except Exception:
        # Training never looks past the first frame, so it does not fail on what follows.
        return False


def is_misnamed(path: str, kind: str) -> bool:
    named = Image.registered_extensions().get(os.path.splitext(path)[1].lower(), kind)
    return ("JPEG" if named == "MPO" else named) != kind


def size_anomalies(sizes: NDArray[np.int32]) -> NDArray[np.uint16]:
    """Each size is judged against the others, since 28 pixels are nothing odd in MNIST."""
    short, long = sizes.min(axis=1), sizes.max(axis=1)
    pixels = sizes.prod(axis=1, dtype=np.int64)
    odd = np.zeros(len(sizes), np.uint16)
    if len(sizes):
        odd[short < max(np.median(short) / 4, 8)] |= Anomaly.TINY.value
        odd[pixels > np.clip(16 * np.median(pixels), 1e6, 50e6)] |= Anomaly.HUGE.value
        odd[long / 4 > short] |= Anomaly.EXTREME_RATIO.value
    return odd
