"""The rule for loading a file: the core takes its bytes where Pillow would decode them."""

import io
import math
import os
import struct
from typing import Any

from PIL import Image, ImageFile, _imaging
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile

from stoker import _core
from stoker.frontend.recording.callers import describe_caller
from stoker.frontend.recording.calls import records
from stoker.frontend.recording.nodes import CHANNELS, Node
from stoker.frontend.recording.recorder import MOST_PIXELS, Recorder
from stoker.rng.generators import has_drawn

# Beyond twice its pixels and this much metadata, a stream holds more than the picture.
_MOST_METADATA_BYTES = 4 << 20
# `decoderconfig` for a picture at full size. `draft` sets the second, often for `thumbnail`.
_FULL_SIZE = (), (1, 0)
_LOADING = "load_read", "load_prepare", "load_end"
# The bits of a PNG's values, by Pillow's name for how they are stored.
_PNG_DEPTHS = {"L": 8, "RGB": 8, "RGBA": 8, "P": 8, "P;1": 1, "P;2": 2, "P;4": 4, "I;16B": 16}
_LARGEST_PALETTE = 3 * 256
# A chunk begins with its length and its name, each of this many bytes.
_WORD = 4


@records(
    "open",
    (ImageFile.ImageFile, "load"),
    *((kind, name) for kind in (JpegImageFile, PngImageFile) for name in _LOADING),
    (Image, "_getdecoder"),
    (_imaging, "jpeg_decoder"),
    (_imaging, "zip_decoder"),
)
def _load_file(recorder: Recorder, self: Any) -> Any:
    """Defers the decoding, and leaves the image and its file as Pillow's `load` would."""
    if not self.tile or self.fp is None:
        return NotImplemented
    if obstacle := _find_obstacle(self):
        return _leave_to_pillow(recorder, obstacle)
    root = recorder.root(self.mode, self.size)
    try:
        root.file = file = _core.Encoded(_read(self, 2 * root.byte_count + _MOST_METADATA_BYTES))
    except (ValueError, IndexError, struct.error):
        # Pillow has an error of its own for a file that was closed or that ends too soon.
        return NotImplemented
    if not (_fits_header(self, root, file) and recorder.renderer.accept(root)):
        return _leave_to_pillow(recorder, f"an irregular {self.format}")
    # Bytes without a name may have been encoded at random just now, as an augmentation.
    has_name = hasattr(self.fp, "name")
    root.precedes_draws = recorder.renderer.has_cache and (has_name or not has_drawn())
    recorder.watch(self)
    self.map, self._im, self.tile, self.readonly = None, root, [], 0
    if file.format == "PNG":
        # Pillow's own code reads the chunks that follow the pixels.
        self.fp.seek(file.data_range[1])
        self._PngImageFile__idat = 0
        self.load_end()
    if self._exclusive_fp and self._close_exclusive_fp_after_loading:
        self.fp.close()
    self.fp = None
    recorder.recorded["open"] += 1
    return Image.Image.load(self)


def _leave_to_pillow(recorder: Recorder, what: str) -> Any:
    recorder.forced[describe_caller(f"decoding {what}")] += 1
    return NotImplemented


def _find_obstacle(image: Any) -> str | None:
    """Describes the file if its header shows that only Pillow can decode it."""
    if type(image) is JpegImageFile:
        is_plain = image.mode in CHANNELS and _is_whole(image, "jpeg", 0, (image.mode, ""))
        return None if is_plain else "a JPEG in another mode or as a draft"
    if type(image) is not PngImageFile:
        return f"a {image.format} file"
    if _core.png_library() is None:
        return "a PNG, in a build without libdeflate"
    if image.info.get("interlace") or image.custom_mimetype:
        return "an interlaced or animated PNG"
    if image.palette and not _is_plain(image.palette):
        return "a PNG with another palette"
    *_, offset, kind = image.tile[0]
    is_plain = kind in [*_PNG_DEPTHS] and not image.decoderconfig
    return None if is_plain and _is_whole(image, "zip", offset, kind) else "a PNG in another mode"


def _is_plain(palette: Any) -> bool:
    """Any other palette could raise an error, which must come before the file is read."""
    is_rgb = palette.mode == "RGB" and palette.rawmode in (None, "RGB")
    return is_rgb and type(palette.palette) is bytes and len(palette.palette) <= _LARGEST_PALETTE


def _is_whole(image: Any, codec: str, offset: int, arguments: object) -> bool:
    """Whether Pillow would decode the whole picture in its usual way."""
    if image._im is not None or image.decoderconfig not in _FULL_SIZE or codec in Image.DECODERS:
        return False
    if math.prod(image.size) > MOST_PIXELS or not vars(image).keys().isdisjoint(_LOADING):
        return False
    return bool(image.tile == [(codec, (0, 0, *image.size), offset, arguments)])


def _fits_header(image: Any, root: Node, file: _core.Encoded) -> bool:
    """Whether it is what Pillow expects. The file may have changed since its header was read."""
    if (file.format, file.mode, file.shape) != (image.format, root.mode, root.shape):
        return False
    if file.format != "PNG":
        return True
    *_, offset, kind = image.tile[0]
    if offset != file.data_range[0] or _PNG_DEPTHS[kind] != file.depth:
        return False
    length = int.from_bytes(file.contents[offset - 2 * _WORD : offset - _WORD])
    return bool(length == vars(image).get("_PngImageFile__prepare_idat"))


def _read(file: Any, most: int) -> bytes:
    """Returns nothing if there is more than `most`."""
    stream, blocks = file.fp, []
    # These tell their size at no cost, which spares joining blocks.
    size = 0
    if type(stream) is io.BytesIO:
        size = stream.seek(0, io.SEEK_END)
    elif type(stream) is io.BufferedReader and type(stream.raw) is io.FileIO:
        size = os.fstat(stream.fileno()).st_size
    stream.seek(0)
    if size:
        return bytes(stream.read(size)) if size <= most else b""
    while block := stream.read(file.decodermaxblock):
        if (most := most - len(block)) < 0:
            return b""
        blocks.append(block)
    return b"".join(blocks)
