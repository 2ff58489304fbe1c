"""Observations as 64-bit keys that can be counted."""

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from outrider.core.jit import entry, inlined
from outrider.networks.inputs import Inputs
from outrider.networks.state import Stateful

# What an image of floats is rounded to.
SHADES = 32
# As details, a number has this many levels, and an image at most this many tiles a side.
DETAIL_LEVELS, TILES, TILE_SHADES = 65, 16, 8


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
    """

    def __init__(self, inputs: Inputs, cells: int):
        super().__init__()
        self.inputs, self.cells = inputs, cells
        self.whole = np.ones(inputs.n_numbers, bool)
        """Which numbers have only ever been integers, and so are kept exactly."""
        self.low, self.high = declared_bounds(inputs)
        self.unbounded, self.fitted_at = np.isnan(self.low), 0.0

    def update(self, rows: Tensor) -> None:
        if (moments := self.inputs.number_moments) is None:
            return
        if self.whole.any():
            numbers = self.inputs.raw_numbers(rows).cpu().numpy()
            self.whole &= (numbers == numbers.round()).all(axis=0)
        # Where there are no bounds, the grid spans 2.5 deviations each way. Moving it makes old
        # states look new, so it is refitted only when the data has grown fourfold.
        if self.unbounded.any() and float(moments.count) >= 4 * self.fitted_at:
            mean, reach = moments.mean.cpu().numpy(), 2.5 / moments.gain.cpu().numpy()
            self.low = np.where(self.unbounded, mean - reach, self.low)
            self.high = np.where(self.unbounded, mean + reach, self.high)
            self.fitted_at = float(moments.count)

    def forward(self, rows: Tensor) -> NDArray:
        inputs = self.inputs
        pieces = [inputs.layout.read(rows, part) for part in inputs.codes]
        for index, part in enumerate(inputs.images):
            pixels = inputs.raw_pixels(rows, index)
            pieces.append(
                (pixels * (SHADES / part.brightest)).round().int()
                if pixels.is_floating_point()
                else pixels
            )
        arrays = [piece.cpu().numpy() for piece in pieces]
        if inputs.numbers:
            # An odd number, so that the centre, where things come to rest, is not on an edge.
            levels = max(3, round(self.cells ** (1 / max(1, int((~self.whole).sum())))) | 1)
            arrays.append(self._rounded(rows, levels))
        return hash_rows(*arrays)

    def details(self, rows: Tensor) -> NDArray:
        """[batch, details]: a key for each number, each cell of a grid and each tile of an image,
        which tells both where it is and what it holds.
        """
        inputs, contents = self.inputs, []  # each [batch, places, channels]
        if inputs.numbers:
            contents.append(self._rounded(rows, DETAIL_LEVELS).view(np.int32)[..., None])
        for part in inputs.codes:
            channels = part.shape[-1] if len(part.shape) > 2 else 1
            codes = inputs.layout.read(rows, part).int().cpu().numpy()
            contents.append(codes.reshape(len(rows), -1, channels))
        for index, (channels, height, width) in enumerate(inputs.image_shapes):
            pixels = inputs.raw_pixels(rows, index).unflatten(1, (channels, height, width)).float()
            tiles = functional.adaptive_avg_pool2d(pixels, (min(height, TILES), min(width, TILES)))
            shades = (tiles * (TILE_SHADES / inputs.images[index].brightest)).round().int()
            contents.append(shades.flatten(2).mT.contiguous().cpu().numpy())
        return np.hstack([_hash_places(values, salt) for salt, values in enumerate(contents)])

    def _rounded(self, rows: Tensor, levels: int) -> NDArray:
        values = self.inputs.raw_numbers(rows).cpu().numpy()
        cell = np.floor((values - self.low) / (self.high - self.low) * levels)
        cell = np.where(self.unbounded, cell, cell.clip(0, levels - 1))
        return np.where(self.whole, values, cell).astype(np.float32) + 0  # −0 → 0


def declared_bounds(inputs: Inputs) -> tuple[NDArray, NDArray]:
    """Each number's lowest and highest value; NaN where its space gives no useful ones."""
    ends = [np.zeros((2, 0))]
    for part in inputs.numbers:
        box = isinstance(part.space, spaces.Box)
        low, high = (part.space.low, part.space.high) if box else (0, 1)  # type: ignore[attr-defined]
        ends.append(
            np.array([np.broadcast_to(end, part.shape).ravel() for end in (low, high)], float)
        )
    low, high = np.concatenate(ends, axis=1)
    useful = (low > -1e6) & (high < 1e6) & (low < high)
    return np.where(useful, low, np.nan).astype("f4"), np.where(useful, high, np.nan).astype("f4")
