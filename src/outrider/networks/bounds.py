"""What the declared bounds of an observation say about its scale."""

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from outrider.core.spaces import FAINT
from outrider.networks.parts import LOOSE, Part


def number_bounds(parts: list[Part]) -> NDArray:
    """[2, numbers]: each number's lowest and highest value."""
    return np.hstack([np.zeros((2, 0)), *(part.bounds for part in parts)])


def channel_bounds(part: Part) -> NDArray:
    """[2, channels]: the same for an image's channels, with NaN where they give no scale."""
    low, high = part.bounds.reshape(2, part.image_shape[0], -1)
    return useful(np.array([low.min(axis=1), high.max(axis=1)]))


def useful(bounds: NDArray) -> NDArray:
    """The bounds, with NaN in place of those that are equal or stand for infinity."""
    low, high = bounds
    return np.where((low > -LOOSE) & (high < LOOSE) & (low < high), bounds, np.nan)


def is_faint(values: Tensor) -> Tensor:
    """Which of a batch are too dark to be pictures, in a shape that broadcasts against it.

    Grids of small numbers are often declared as 0 to 255, and on that scale they all look black.
    """
    return values.amax(tuple(range(1, values.ndim)), keepdim=True) <= FAINT
