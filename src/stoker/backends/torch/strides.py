"""How each image would lie in memory had the real steps made it.

No pixel depends on that here, but torch's sums and `randn_like` do. So an image that is handed
to torchvision or to unknown code is first given those strides.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from stoker.ops.draft import Facts, Layout
from stoker.rng.draws import Ints


def note_strides(facts: Facts, rows: Ints, channels: int, strides: Ints) -> None:
    """Refuses the images whose strides no layout describes, such as transposed ones."""
    between_planes, between_lines, between_pixels = strides.T
    interleaved = (between_planes == 1) & (between_pixels == channels)
    widths = between_lines // np.where(interleaved, channels, 1)
    heights = between_planes // np.maximum(between_lines, 1)
    layouts = np.where(between_planes == 0, Layout.REPEATED, Layout.PLANAR)
    facts.layouts[rows] = np.where(interleaved, Layout.INTERLEAVED, layouts)
    is_planar = facts.layouts[rows] == Layout.PLANAR
    facts.stored_heights[rows] = np.where(is_planar, heights, facts.heights[rows])
    facts.stored_widths[rows] = widths
    overlaps = (facts.stored_heights[rows] < facts.heights[rows]) | (widths < facts.widths[rows])
    facts.refused[rows] |= overlaps | (strides_of(facts, rows, channels) != strides).any(axis=1)


def strides_of(facts: Facts, rows: Ints, channels: int) -> Ints:
    return np.array([facts.strides(row, channels) for row in rows.tolist()]).reshape(-1, 3)


def refuse_thin(facts: Facts, rows: Ints) -> None:
    """A single line fits several layouts, and which of them torch picks cannot be foreseen."""
    facts.refused[rows] |= np.minimum(facts.heights[rows], facts.widths[rows]) == 1


def copy_with(image: Tensor, strides: Sequence[int]) -> Tensor:
    source = image[tuple(slice(None if stride else 1) for stride in strides)]
    copy = torch.empty_strided(source.shape, strides, dtype=image.dtype, device=image.device)
    return copy.copy_(source) if all(strides) else copy.copy_(source).expand(image.shape)
