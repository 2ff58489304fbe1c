"""SplitMix64, whose whole state is one integer, kept in an array of length 1."""

import numpy as np
from numpy.typing import NDArray

from outrider.core.jit import inlined


@inlined
def bits(generator: NDArray) -> np.uint64:
    generator[0] += np.uint64(0x9E3779B97F4A7C15)
    z = generator[0]
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@inlined
def uniform(generator: NDArray) -> float:
    """A float in [0, 1)."""
    return float(np.int64(bits(generator) >> np.uint64(11))) * 2.0**-53


@inlined
def _scale(fraction: np.uint64, count: int) -> int:
    # A 32-bit fraction times `count` needs no division. The result is unsigned, which spares
    # Numba's check for a negative index.
    return np.uint32((fraction * np.uint64(count)) >> np.uint64(32))  # type: ignore[return-value]


@inlined
def below(generator: NDArray, count: int) -> int:
    """An integer in [0, count)."""
    return _scale(bits(generator) >> np.uint64(32), count)


@inlined
def pair_below(generator: NDArray, rows: int, columns: int) -> tuple[int, int]:
    """A cell of a table, from the two halves of one draw."""
    draw = bits(generator)
    return _scale(draw >> np.uint64(32), rows), _scale(draw & np.uint64(0xFFFFFFFF), columns)
