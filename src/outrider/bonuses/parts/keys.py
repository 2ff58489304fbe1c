"""Observations as 64-bit keys that can be counted."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from outrider.bonuses.parts import tiles
from outrider.core.jit import entry, inlined
from outrider.core.spaces import FAINT
from outrider.networks.convolutions import is_large
from outrider.networks.inputs import Inputs
from outrider.networks.parts import EXACT, LOOSE, Part
from outrider.networks.state import Stateful

# What an image of floats is rounded to.
SHADES = 32
# As details, a number has this many levels, and an image at most this many tiles a side.
DETAIL_LEVELS, TILES, TILE_SHADES = 65, 16, 8
# Small integers are symbols. Multiplied by this, one that changes shows in its tile's mean.
SYMBOL_GAIN = 64


@inlined
def _mix(key: np.uint64, word: np.uint64) -> np.uint64:
    key = (key ^ word) * np.uint64(0xBF58476D1CE4E5B9)
    return (key ^ (key >> np.uint64(32))) * np.uint64(0x94D049BB133111EB)


@entry
def _hash_words(words: NDArray) -> NDArray:
    keys = np.zeros(len(words), np.uint64)
    for row in range(len(words)):
        key = np.uint64(0x9E3779B97F4A7C15)
        for word in words[row]:
            key = _mix(key, word)
        keys[row] = key ^ (key >> np.uint64(29))
    return keys


@entry
def _hash_places(contents: NDArray, salt: int) -> NDArray:
    keys = np.zeros(contents.shape[:2], np.uint64)
    for row in range(len(contents)):
        for place in range(contents.shape[1]):
            key = _mix(np.uint64(salt << 32), np.uint64(place + 1))
            for channel in range(contents.shape[2]):
                key = _mix(key, np.uint64(contents[row, place, channel]))
            keys[row, place] = key
    return keys


def hash_rows(*arrays: NDArray) -> NDArray:
    """A 64-bit key for each row of the [batch, ...] arrays together."""
    pieces = [np.ascontiguousarray(array).view(np.uint8) for array in arrays]
    padding = np.zeros((len(pieces[0]), -sum(piece.shape[1] for piece in pieces) % 8), np.uint8)
    return _hash_words(np.concatenate([*pieces, padding], axis=1).view(np.uint64))


class StateKeys(Stateful):
    """Keys that are equal where the agent's observations are. Real numbers, which never repeat,
    are first rounded to a grid of about `cells` cells, with three or more levels in each dimension.
    If `tiled`, a large image counts as its coarse tiles.
    """

    saved = ("cells", "whole", "low", "high", "unbounded", "fitted_at", "ranges", "extremes")

    def __init__(self, inputs: Inputs, cells: int = 4096, tiled: bool = False):
        super().__init__()
        self.inputs, self.cells = inputs, cells
        self.tiled = [tiled and is_large(shape) for shape in inputs.image_shapes]
        self.whole = np.ones(inputs.n_numbers, bool)
        """Which numbers have only ever been integers, and so are kept exactly."""
        self.low, self.high = declared_bounds(inputs)
        self.unbounded, self.fitted_at = np.isnan(self.low), 0.0
        self.ranges = {i: channel_bounds(p) for i, p in enumerate(inputs.images) if p.uneven}
        """For uneven images, each channel's darkest and brightest shade."""
        self.extremes = {i: r.copy() for i, r in self.ranges.items() if np.isnan(r).any()}
        """The same as seen so far, where the bounds do not give them."""

    def update(self, rows: Tensor) -> None:
        for index in self.extremes:
            self._fit_shades(rows, index)
        if (moments := self.inputs.number_moments) is None:
            return
        if self.whole.any():
            numbers = self.inputs.raw_numbers(rows).cpu().numpy()
            self.whole &= (numbers == numbers.round()).all(axis=0)
            if np.abs(numbers).max() > EXACT:
                # Every large float is an integer, so those that spread this far count as real.
                parts = self.inputs.numbers
                exact = np.repeat([p.holds_integers for p in parts], [p.size for p in parts])
                self.whole &= exact | (moments.variance.cpu().numpy() < EXACT**2)
        # Where there are no bounds, the grid spans 2.5 deviations each way. Moving it makes old
        # states look new, so it is refitted only when the data has grown fourfold.
        if self.unbounded.any() and float(moments.count) >= 4 * self.fitted_at:
            mean, reach = moments.mean.cpu().numpy(), 2.5 / moments.gain.cpu().numpy().clip(1e-38)
            # Far from 0, a number that has not yet varied needs more than this to give a width.
            reach = np.maximum(reach, np.abs(mean) * 2.0**-30)
            self.low = np.where(self.unbounded, mean - reach, self.low)
            self.high = np.where(self.unbounded, mean + reach, self.high)
            self.fitted_at = float(moments.count)
            self._adopt_loose_bounds(moments.variance.sqrt().cpu().numpy())

    def _adopt_loose_bounds(self, deviation: NDArray) -> None:
        """Huge bounds are true ones, and not a way to write infinity, if the data fills them."""
        low, high = number_bounds(self.inputs)
        filled = self.unbounded & (low < high) & (deviation > high / 1000 - low / 1000)
        self.low, self.high = np.where(filled, low, self.low), np.where(filled, high, self.high)
        self.unbounded = self.unbounded & ~filled

    def _fit_shades(self, rows: Tensor, index: int) -> None:
        """Moving the shades makes old images look new, so it waits until the range has doubled."""
        part, seen, fitted = self.inputs.images[index], self.extremes[index], self.ranges[index]
        pixels = self.inputs.layout.read(rows, part).unflatten(1, (part.image_shape[0], -1))
        seen[0] = np.fmin(seen[0], pixels.amin((0, 2)).cpu().numpy())
        seen[1] = np.fmax(seen[1], pixels.amax((0, 2)).cpu().numpy())
        outgrown = ~(seen[1] - seen[0] <= 2 * (fitted[1] - fitted[0]))  # true of NaN too
        fitted[:, outgrown] = seen[:, outgrown]

    def forward(self, rows: Tensor) -> NDArray:
        inputs = self.inputs
        pieces = [inputs.layout.read(rows, part) for part in inputs.codes]
        for index, part in enumerate(inputs.images):
            pixels = inputs.whole_pixels(rows, index)
            if self.tiled[index]:
                pixels = self._tile_shades(pixels, index, tiles.WHOLE_SHADES)
            elif pixels.is_floating_point():
                is_exact = part.holds_integers and (part.uneven or part.brightest > SHADES)
                pixels = pixels if is_exact else self._shades(pixels, pixels, index, SHADES)
            pieces.append(pixels.flatten(1))
        arrays = [piece.cpu().numpy() for piece in pieces]
        if inputs.numbers:
            # An odd number, so that the centre, where things come to rest, is not on an edge.
            levels = max(3, round(self.cells ** (1 / max(1, int((~self.whole).sum())))) | 1)
            arrays.append(self._rounded(rows, levels).reshape(len(rows), -1))
        return hash_rows(*arrays)

    def details(self, rows: Tensor) -> NDArray:
        """[batch, details]: a key for each number, each cell of a grid and each tile of an image,
        which tells both where it is and what it holds.
        """
        inputs, contents = self.inputs, []  # each [batch, places, channels]
        if inputs.numbers:
            contents.append(self._rounded(rows, DETAIL_LEVELS).view(np.int32))
        for part in inputs.codes:
            contents.append(_cells(inputs.layout.read(rows, part).int().cpu().numpy(), part))
        for index, (_, height, width) in enumerate(inputs.image_shapes):
            pixels = inputs.whole_pixels(rows, index)
            if self.tiled[index]:
                shades = self._tile_shades(pixels, index, tiles.DETAIL_SHADES)
            else:
                sides = min(height, TILES), min(width, TILES)
                means = functional.adaptive_avg_pool2d(pixels.float(), sides)
                shades = self._shades(means, pixels, index, TILE_SHADES)
            contents.append(shades.flatten(2).mT.contiguous().cpu().numpy())
        return np.hstack([_hash_places(values, salt) for salt, values in enumerate(contents)])

    def pictures(self, rows: Tensor) -> NDArray:
        """Keys of the tiled images alone."""
        shades = [
            self._tile_shades(self.inputs.whole_pixels(rows, index), index, tiles.WHOLE_SHADES)
            for index in np.flatnonzero(self.tiled).tolist()
        ]
        return hash_rows(*(each.flatten(1).numpy() for each in shades))

    def _tile_shades(self, pixels: Tensor, index: int, count: int) -> Tensor:
        return self._shades(torch.from_numpy(tiles.tile_means(pixels)), pixels, index, count)

    def _shades(self, values: Tensor, pixels: Tensor, index: int, count: int) -> Tensor:
        """`values`, which are the `pixels` or their tiles, rounded to about `count` shades."""
        part = self.inputs.images[index]
        if part.uneven:
            low, high = np.nan_to_num(self.ranges[index][:, -values.shape[1] :, None, None])
            gain = count / np.where(low < high, high - low, 1)
            if part.holds_integers:
                gain = np.where(high - low <= SHADES, SYMBOL_GAIN, gain)
            shades = (values.cpu().numpy() - low) * gain
            return torch.from_numpy(shades.clip(-EXACT, EXACT)).round().int()
        shades = values * (count / part.brightest)
        if part.holds_integers and count < part.brightest <= SHADES:
            shades = values * SYMBOL_GAIN
        elif part.may_be_faint:
            shades = torch.where(is_faint(pixels), values * SYMBOL_GAIN, shades)
        return shades.round().int()

    def _rounded(self, rows: Tensor, levels: int) -> NDArray:
        """[batch, numbers, 1], or 3 in the last axis if any number has digits beyond float32."""
        inputs = self.inputs
        values = inputs.raw_numbers(rows).cpu().numpy()
        cell = np.floor((values - self.low) / (self.high - self.low) * levels)
        # The upper bound belongs to the last cell. Beyond the bounds, the grid goes on.
        cell -= (cell == levels) & (values <= self.high) & ~self.unbounded
        rounded = np.where(self.whole, values, cell).astype(np.float32)[..., None] + 0  # −0 → 0
        if not any(part.wide for part in inputs.numbers):
            return rounded
        digits = [
            inputs.layout.read_digits(rows, part).cpu().numpy()
            if part.wide
            else np.zeros((len(rows), part.size, 2), np.float32)
            for part in inputs.numbers
        ]
        return np.dstack([rounded, np.hstack(digits) * self.whole[:, None]])


def _cells(codes: NDArray, part: Part) -> NDArray:
    """[batch, size] codes as [batch, cells, codes of a cell]."""
    if len(part.shape) <= 2:
        return codes[..., None]
    axis = part.cell_axis % len(part.shape)
    grid = np.moveaxis(codes.reshape(-1, *part.shape), 1 + axis, -1)
    return np.ascontiguousarray(grid).reshape(len(codes), -1, part.shape[axis])


def is_faint(values: Tensor) -> Tensor:
    """Which of a batch are too dark to be pictures, in a shape that broadcasts against it.

    Scaled from 0 to 255 as their space says, MiniGrid's grids would all look black.
    """
    return values.amax(tuple(range(1, values.ndim)), keepdim=True) <= FAINT


def _useful(bounds: NDArray) -> NDArray:
    low, high = bounds
    return np.where((low > -LOOSE) & (high < LOOSE) & (low < high), bounds, np.nan)


def number_bounds(inputs: Inputs) -> NDArray:
    """[2, numbers]: each number's lowest and highest value."""
    return np.hstack([np.zeros((2, 0)), *(part.bounds for part in inputs.numbers)])


def declared_bounds(inputs: Inputs) -> tuple[NDArray, NDArray]:
    """Each number's lowest and highest value; NaN where its space gives no useful ones."""
    low, high = _useful(number_bounds(inputs)).astype(np.float32)
    return low, high


def channel_bounds(part: Part) -> NDArray:
    """[2, channels]: the same for an image's channels."""
    low, high = part.bounds.reshape(2, part.image_shape[0], -1)
    return _useful(np.array([low.min(axis=1), high.max(axis=1)]))
