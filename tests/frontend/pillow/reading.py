"""Opening files as a dataset would."""

import io

import numpy as np
from PIL import Image


def open_bytes(contents):
    return Image.open(io.BytesIO(contents))


def read_sample(file):
    """Each step has a line of its own, since an error must come from the same one."""
    with Image.open(file) as image:
        colour = image.convert("RGB")
    corner = colour.crop((colour.width // 2, colour.height // 2, colour.width, colour.height))
    corner = np.array(corner)
    return corner, colour, image
