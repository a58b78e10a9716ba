"""The rule for Albumentations' Normalize, which splits the channels and joins them again."""

from functools import lru_cache
from typing import Any

import numpy as np

from stoker.frontend.recording.calls import records
from stoker.frontend.recording.recorder import Recorder
from stoker.ir.spec import LEVELS

_FLOAT, _BYTE = np.dtype(np.float32), np.dtype(np.uint8)


@lru_cache(maxsize=16)
def _make_table(means: bytes, gains: bytes) -> bytes:
    mean, gain = (np.frombuffer(own, _FLOAT)[:, None] for own in (means, gains))
    return ((LEVELS.astype(_FLOAT) - mean) * gain).tobytes()


# The parameters are those of the decorator around the function.
@records("albumentations.Normalize", ("albucore.functions", "normalize_lut"))
def _normalize(recorder: Recorder, img: Any, *args: Any, **kwargs: Any) -> Any:
    if kwargs or len(args) != 2:
        return NotImplemented
    means, gains = args
    if not (
        type(img) is type(means) is type(gains) is np.ndarray
        and img.shape[2:] == means.shape == gains.shape == (3,)
        and img.dtype == _BYTE
        and means.dtype == gains.dtype == _FLOAT
        and img.size
    ):
        return NotImplemented
    recorder.recorded["albumentations.Normalize"] += 1
    return recorder.renderer.look_up(img, _make_table(means.tobytes(), gains.tobytes()))
