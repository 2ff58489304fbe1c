"""Counting states, for life or within an episode, in tables that never grow."""

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray
from torch import Tensor

from outrider.core.jit import entry
from outrider.networks.inputs import Inputs
from outrider.networks.state import Stateful

SLOT = np.dtype([("key", "u8"), ("era", "u4"), ("count", "u4")])
# Slots that a key may occupy. When all are taken, the least visited of their keys is forgotten.
PROBES = 16
# What an image of floats is rounded to.
SHADES = 32


@entry
def hash_words(words: NDArray) -> NDArray:
    keys = np.zeros(len(words), np.uint64)
    for row in range(len(words)):
        key = np.uint64(0x9E3779B97F4A7C15)
        for word in words[row]:
            key = (key ^ word) * np.uint64(0xBF58476D1CE4E5B9)
            key = (key ^ (key >> np.uint64(32))) * np.uint64(0x94D049BB133111EB)
        keys[row] = key ^ (key >> np.uint64(29))
    return keys


def hash_rows(*arrays: NDArray) -> NDArray:
    """A 64-bit key for each row of the [batch, ...] arrays together."""
    pieces = [np.ascontiguousarray(array).view(np.uint8) for array in arrays]
    padding = np.zeros((len(pieces[0]), -sum(piece.shape[1] for piece in pieces) % 8), np.uint8)
    return hash_words(np.concatenate([*pieces, padding], axis=1).view(np.uint64))


@entry
def _find(table: NDArray, key: np.uint64, era: int) -> int:
    """The key's slot, or else the best one to give it. A slot of another era is empty."""
    start = best = np.int64(key >> np.uint64(33)) % len(table)
    for probe in range(PROBES):
        index = (start + probe) % len(table)
        if table[index]["era"] != era or table[index]["key"] == key:
            return index  # type: ignore[return-value]
        if table[index]["count"] < table[best]["count"]:
            best = index
    return best  # type: ignore[return-value]


@entry
def _add(tables: NDArray, eras: NDArray, owners: NDArray, fresh: NDArray, keys: NDArray) -> NDArray:
    counts = np.zeros(len(keys), np.float32)
    for row, owner in enumerate(owners):
        eras[owner] += fresh[row]
        slot = tables[owner, _find(tables[owner], keys[row], eras[owner])]
        known = slot["era"] == eras[owner] and slot["key"] == keys[row]
        slot["key"], slot["era"], slot["count"] = keys[row], eras[owner], known * slot["count"] + 1
        counts[row] = slot["count"]
    return counts


@entry
def _look_up(table: NDArray, keys: NDArray) -> NDArray:
    counts = np.zeros(len(keys), np.float32)
    for row, key in enumerate(keys):
        slot = table[_find(table, key, 1)]
        counts[row] = slot["count"] * (slot["key"] == key)
    return counts


class LifelongCounts(Stateful):
    def __init__(self, capacity: int):
        super().__init__()
        self.table = np.zeros((1, capacity), SLOT)

    def add(self, keys: NDArray) -> None:
        _add(
            self.table,
            np.ones(1, np.int64),
            np.zeros(len(keys), np.int64),
            np.zeros(len(keys), bool),
            keys,
        )

    def inverse_root(self, keys: NDArray) -> NDArray:
        """1/√N, with a state never seen counted as seen once."""
        return _look_up(self.table[0], keys).clip(min=1) ** -0.5


class EpisodicCounts(Stateful):
    def __init__(self, num_envs: int, horizon: int):
        super().__init__()
        self.tables = np.zeros((num_envs, 4 * int(np.clip(horizon, 1024, 30_000))), SLOT)
        self.eras = np.ones(num_envs, np.int64)

    def add(self, keys: NDArray, env: NDArray, starts: NDArray, start_keys: NDArray) -> NDArray:
        """Count arrivals in order, and return each one's count in its episode, itself included.

        Before each of the rows `starts`, an episode begins in the state `start_keys` names.
        """
        fresh = np.insert(np.zeros(len(keys), bool), starts, True)
        owners, keys = np.insert(env, starts, env[starts]), np.insert(keys, starts, start_keys)
        return _add(self.tables, self.eras, owners, fresh, keys)[~fresh]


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
            self.high, self.fitted_at = (
                np.where(self.unbounded, mean + reach, self.high),
                float(moments.count),
            )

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
            values = inputs.raw_numbers(rows).cpu().numpy()
            # An odd number, so that the centre, where things come to rest, is not on an edge.
            levels = max(3, round(self.cells ** (1 / max(1, int((~self.whole).sum())))) | 1)
            cell = np.floor((values - self.low) / (self.high - self.low) * levels)
            cell = np.where(self.unbounded, cell, cell.clip(0, levels - 1))
            arrays.append(np.where(self.whole, values, cell).astype(np.float32) + 0)  # −0 → 0
        return hash_rows(*arrays)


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
