"""Rules for the torch operators in which the decoders of torchvision and torchcodec end.

The Python functions around them still run, so their checks, warnings and options stay their own.
"""

import ctypes
from collections.abc import Callable
from typing import Any

import torch

from stoker import _core
from stoker.frontend.decoders.metadata import find_turn
from stoker.frontend.decoders.pictures import (
    MOST_FILE_BYTES,
    as_mode,
    decode_array,
    flips_of,
    read_image_file,
)
from stoker.frontend.recording.calls import records
from stoker.frontend.recording.observers import is_observed
from stoker.frontend.recording.recorder import Recorder

_TORCHVISION, _TORCHCODEC = "torchvision.io.image:torch.ops.image", "torchcodec._core.ops"
# By the values of `ImageReadMode`. Grey with alpha is left to the libraries.
_UNCHANGED, _MODES = 0, {1: "L", 3: "RGB", 4: "RGBA"}
# The values of torchcodec's `output_dtype`.
_UINT8, _UINT16, _AUTO = range(3)

# From a file and an operator's options: the result's mode, or nothing if the core does not make it,
# and whether the library heeds the orientation.
Reading = Callable[..., tuple[str, bool]]


@records("read_file", (_TORCHVISION, "read_file"))
def _read_file(recorder: Recorder, function: Any, arguments: Any, keywords: Any) -> Any:
    """torchvision maps the file, which for one that is read once takes three times as long."""
    if keywords or tuple(map(type, arguments)) != (str,) or is_observed():
        return NotImplemented
    if not (contents := read_image_file(arguments[0])):
        return NotImplemented
    recorder.recorded["read_file"] += 1
    return _as_tensor(contents)


def _as_tensor(contents: bytes) -> torch.Tensor:
    return torch.frombuffer(bytearray(contents), dtype=torch.uint8)


def _mode_for(file: _core.Encoded, number: int) -> str:
    if number == _UNCHANGED:
        return "" if file.has_transparency else file.mode
    return "I;16" if (file.mode, mode := _MODES.get(number, "")) == ("I;16", "L") else mode


def _as_torchvision(file: _core.Encoded, number: int, turns: bool) -> tuple[str, bool]:
    if file.mode == "P" and number == _UNCHANGED:
        # It returns smaller indices as they are packed.
        return "P" if file.depth == 8 else "", turns
    return _mode_for(file, number), turns


def _as_torchcodec(file: _core.Encoded, number: int, dtype: int = _AUTO) -> tuple[str, bool]:
    mode = _mode_for(file, number)
    if dtype not in (_AUTO, _UINT16 if mode == "I;16" else _UINT8):
        return "", True
    return "RGB" if mode == "P" else mode, True


def _is_plain_bytes(data: Any) -> bool:
    if type(data) is not torch.Tensor or is_observed() or data.dtype is not torch.uint8:
        return False
    if not data.is_cpu or data.layout is not torch.strided or data.is_nested or data.is_neg():
        return False
    return data.stride() == (1,) and len(data) <= MOST_FILE_BYTES


def _register(
    name: str, owner: str, formats: tuple[str, ...], read: Reading, *option_types: type
) -> None:
    @records(name, (owner, name.rpartition(".")[2]))
    def rule(recorder: Recorder, function: Any, arguments: Any, keywords: Any) -> Any:
        options = arguments[1:]
        if keywords or tuple(map(type, options)) != option_types:
            return NotImplemented
        if not _is_plain_bytes(data := arguments[0]):
            return NotImplemented
        original = _core.Encoded(ctypes.string_at(data.data_ptr(), len(data)))
        mode, may_turn = read(original, *options)
        if original.format not in formats or (file := as_mode(original, mode)) is None:
            return NotImplemented

        def decode(tiny: bytes) -> Any:
            return function(_as_tensor(tiny), *options).permute(1, 2, 0).numpy()

        if (turn := find_turn(original, decode, may_turn)) is None:
            return NotImplemented
        if (array := decode_array(recorder, name, file, flips_of(turn), mode)) is None:
            return NotImplemented
        tensor = torch.from_numpy(array.reshape(*array.shape[:2], -1))
        return tensor.permute(2, 1, 0) if turn.swaps_axes else tensor.permute(2, 0, 1)


_register("decode_image", _TORCHVISION, ("JPEG", "PNG"), _as_torchvision, int, bool)
_register("decode_jpeg", _TORCHVISION, ("JPEG",), _as_torchvision, int, bool)
_register("decode_png", _TORCHVISION, ("PNG",), _as_torchvision, int, bool)
_register("torchcodec.decode_jpeg", _TORCHCODEC, ("JPEG",), _as_torchcodec, int)
_register("torchcodec.decode_png", _TORCHCODEC, ("PNG",), _as_torchcodec, int, int)
