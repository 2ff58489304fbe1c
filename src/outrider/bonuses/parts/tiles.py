"""A large image as a coarse grid of tiles, which repeats where its pixels never would."""

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from outrider.core.jit import entry

TILES = 12
# The shades of a tile as a detail, and as a part of the whole.
DETAIL_SHADES, WHOLE_SHADES = 64, 8


@entry
def _means(images: NDArray) -> NDArray:
    batch, channels, height, width = images.shape
    means, columns = (
        np.zeros((batch, channels, TILES, TILES), np.float32),
        np.zeros(width, np.float32),
    )
    for row, channel, down in np.ndindex(batch, channels, TILES):
        top, bottom = down * height // TILES, (down + 1) * height // TILES
        columns[:] = 0
        for y in range(top, bottom):
            line = images[row, channel, y]
            for x in range(width):
                columns[x] += line[x]
        for across in range(TILES):
            left, right = across * width // TILES, (across + 1) * width // TILES
            total = np.float32(0)
            for x in range(left, right):
                total += columns[x]
            means[row, channel, down, across] = total / ((bottom - top) * (right - left))
    return means


def tile_means(images: Tensor) -> NDArray:
    """[batch, channels, TILES, TILES] of [batch, channels, height, width]."""
    return _means(images.contiguous().cpu().numpy())
