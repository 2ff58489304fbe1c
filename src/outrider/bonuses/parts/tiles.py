"""A large image as a coarse grid of tiles, which repeats where its pixels never would."""

import numpy as np
from numpy.typing import NDArray

from outrider.core.jit import entry

TILES = 12


@entry
def tile_means(images: NDArray) -> NDArray:
    """[batch, channels, TILES, TILES] of [batch, channels, height, width]."""
    batch, channels, height, width = images.shape
    means = np.zeros((batch, channels, TILES, TILES), np.float32)
    column_sums = np.zeros(width, np.float32)
    for row, channel, down in np.ndindex(batch, channels, TILES):
        top, bottom = down * height // TILES, (down + 1) * height // TILES
        column_sums[:] = 0
        for y in range(top, bottom):
            line = images[row, channel, y]
            for x in range(width):
                column_sums[x] += line[x]
        for across in range(TILES):
            tile = column_sums[across * width // TILES : (across + 1) * width // TILES]
            means[row, channel, down, across] = tile.sum() / ((bottom - top) * len(tile))
    return means
