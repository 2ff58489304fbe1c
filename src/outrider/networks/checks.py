"""Checking the values of one part of an observation, on their way into a row."""

import warnings

import numpy as np
from numpy.typing import NDArray

from outrider.core.jit import entry
from outrider.networks.parts import BYTE, EXACT, FLOAT, Part

LARGEST = float(np.finfo(FLOAT).max)
# One value this far outside its bounds would ruin the running statistics for good.
ABSURD = 1e15


@entry
def _are_within(values: NDArray, low: NDArray, high: NDArray) -> bool:
    outside = False
    for row in values:
        for index in range(len(low)):
            outside |= (row[index] < low[index]) | (row[index] > high[index])
    return not outside


class PartChecker:
    """Raises `ValueError` for what cannot be read, and warns once of what is only out of bounds."""

    def __init__(self, part: Part):
        self.part = part
        is_codes = part.kind == "codes"
        bounds = np.array([0 * part.counts, part.counts - 1]) if is_codes else part.bounds
        # Rounded as the values are, so that a value on a bound stays on it.
        self.low, self.high = bounds.clip(-LARGEST, LARGEST).astype(FLOAT)
        self.watches_bounds = bool((self.low > -LARGEST).any() or (self.high < LARGEST).any())
        self.absurd = max(ABSURD, 2 * float(np.abs([self.low, self.high]).max()))
        self.fits_any_byte = bool((self.low <= 0).all() and (self.high >= 255).all())
        self.watches_rounding = part.space.dtype == np.float64 and not part.wide

    def checked(self, given: NDArray, name: str) -> NDArray:
        """[batch, size] values as a row holds them, in a type that converts to the part's."""
        part, values = self.part, self.part.rescaled(given)
        if values.dtype == BYTE and self.fits_any_byte:
            return values
        if values.dtype.kind == "f":
            largest = float(np.abs(values).max())
            if not largest <= LARGEST:  # NaN fails this too
                raise ValueError(f"{part.label(name)} contains NaN or infinity (beyond ±3e38).")
            if largest > self.absurd:
                raise ValueError(f"{part.label(name)} contains {largest:.3g}, far out of bounds.")
            if largest > EXACT and self.watches_rounding:
                self._warn_of_rounding(values, name)
            values = values.astype(FLOAT, copy=False)
            must_be_whole = part.kind == "codes" or part.dtype == BYTE
            if must_be_whole and (values != values.round()).any():
                raise ValueError(
                    f"{part.label(name)} must hold its space's whole numbers, unscaled."
                )
        elif part.kind != "codes" and values.dtype != BYTE:
            values = values.astype(FLOAT)
        if part.kind == "codes":
            return self._checked_codes(values, given, name)
        if self.watches_bounds and not _are_within(values, self.low, self.high):
            self.watches_bounds = False
            warnings.warn(
                f"{self._outside(values, given, name)} It is used all the same, but counts and "
                "scaling are best with true bounds.",
                stacklevel=3,
            )
        return values.clip(0, 255) if part.dtype == BYTE and values.dtype != BYTE else values

    def _checked_codes(self, values: NDArray, given: NDArray, name: str) -> NDArray:
        if _are_within(values, self.low, self.high):
            return values
        if not self.part.presumed or values.min() < 0 or values.max() > 255:
            raise ValueError(self._outside(values, given, name))
        self.part.refuted = True
        return values

    def _outside(self, values: NDArray, given: NDArray, name: str) -> str:
        value = given[(values < self.low) | (values > self.high)][0]
        is_symbols = self.part.kind == "codes" and self.part.cell_axis >= 0
        space = "of symbols" if is_symbols else self.part.space
        return f"{self.part.label(name)} has the value {value!s}, outside its space {space}."

    def _warn_of_rounding(self, values: NDArray, name: str) -> None:
        rounded = (np.abs(values) < 2**53) & (values % 1 == 0) & (values.astype(FLOAT) != values)
        if rounded.any():
            self.watches_rounding = False
            warnings.warn(
                f"{self.part.label(name)} has the value {values[rounded][0]:.0f}, which float32 "
                "rounds. To count such integers apart, give the Box an integer dtype or bounds.",
                stacklevel=4,
            )
