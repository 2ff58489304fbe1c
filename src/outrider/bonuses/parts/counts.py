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

    def add(self, keys: NDArray, env: NDArray, step: NDArray) -> NDArray:
        """Count arrivals in order. Returns each one's count in its episode, itself included."""
        return _add(self.tables, self.eras, env, step == 1, keys)


class StateKeys(Stateful):
    """Keys that are equal where the agent's observations are. Real numbers, which never repeat,
    are first rounded to a grid of about `cells` cells, with at least two levels in each dimension.
    """

    def __init__(self, inputs: Inputs, cells: int):
        super().__init__()
        self.inputs, self.cells = inputs, cells
        self.whole = np.ones(inputs.n_numbers, bool)
        """Which numbers have only ever been integers, and so are kept exactly."""
        self.low, self.high = declared_bounds(inputs)

    def update(self, rows: Tensor) -> None:
        if self.whole.any():
            numbers = self.inputs.raw_numbers(rows).cpu().numpy()
            self.whole &= (numbers == numbers.round()).all(axis=0)

    def forward(self, rows: Tensor) -> NDArray:
        inputs = self.inputs
        pieces = [inputs.layout.read(rows, part) for part in inputs.codes]
        pieces += [inputs.raw_pixels(rows, index) for index in range(len(inputs.images))]
        arrays = [piece.cpu().numpy() for piece in pieces]
        if inputs.number_moments:
            numbers = inputs.raw_numbers(rows)
            # Within its bounds if it has any, and otherwise within 2.5 deviations of its mean.
            typical = (inputs.number_moments(numbers).cpu().numpy() / 5 + 0.5).clip(0, 1)
            values = numbers.cpu().numpy()
            position = np.where(
                np.isnan(self.low), typical, (values - self.low) / (self.high - self.low)
            )
            levels = max(2, round(self.cells ** (1 / max(1, int((~self.whole).sum())))))
            cell = np.minimum(np.floor(position * levels), levels - 1)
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
