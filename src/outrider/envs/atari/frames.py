"""Shrinking screens to 84×84 by averaging over areas, as OpenCV's `INTER_AREA` does."""

import functools

import numpy as np
from numpy.typing import NDArray

from outrider.core.jit import entry

SIDE = 84
# No screen has over 250 rows, so no pixel of a frame touches more than this many.
TAPS = 4


def shrink(screens: NDArray) -> NDArray:
    """[..., height, width] bytes as [..., SIDE, SIDE]."""
    *lead, height, width = screens.shape
    flat = np.ascontiguousarray(screens).reshape(-1, height, width)
    return _shrink(flat, *_taps(height), *_taps(width)).reshape(*lead, SIDE, SIDE)


@functools.cache
def _taps(size: int) -> tuple[NDArray, NDArray]:
    """Along one axis: the screen's pixels under each of the frame's, and the share of each."""
    edges = np.linspace(0, size, SIDE + 1)[:, None]
    pixels = edges[:-1].astype(int).clip(max=size - TAPS) + np.arange(TAPS)
    overlap = np.minimum(edges[1:], pixels + 1) - np.maximum(edges[:-1], pixels)
    return pixels.astype(np.uint32), (overlap.clip(0) * SIDE / size).astype(np.float32)


@entry
def _shrink(
    screens: NDArray, rows: NDArray, row_shares: NDArray, columns: NDArray, column_shares: NDArray
) -> NDArray:
    frames = np.empty((len(screens), SIDE, SIDE), np.uint8)
    line = np.empty(screens.shape[2], np.float32)
    for index in range(len(screens)):
        for y in range(SIDE):
            line[:] = 0
            for tap in range(TAPS):
                row, share = rows[y, tap], row_shares[y, tap]
                for x in range(len(line)):
                    line[x] += share * np.float32(screens[index, row, x])
            for x in range(SIDE):
                shade = np.float32(0.5)  # so that dropping the fraction rounds
                for tap in range(TAPS):
                    shade += column_shares[x, tap] * line[columns[x, tap]]
                frames[index, y, x] = np.int32(shade)
    return frames
