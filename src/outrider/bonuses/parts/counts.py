"""Counting keys, for life or within an episode, in hash tables that never grow."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from outrider.bonuses.base import Context
from outrider.core.jit import entry, inlined
from outrider.core.transitions import Transitions
from outrider.networks.state import Stateful

# A slot of another era is empty, so an episode clears its table by starting a new era.
SLOT = np.dtype([("key", "u8"), ("era", "u4"), ("count", "u4")])
# A key may occupy this many slots. When all are taken, the least visited key is forgotten.
PROBES = 16


@inlined
def _find(table: NDArray, key: np.uint64, era: int) -> np.void:
    """The key's slot, or else the best one to give it."""
    start = best = np.int64(key >> np.uint64(33)) % len(table)
    for probe in range(PROBES):
        index = start + probe - len(table) * (start + probe >= len(table))
        if table[index]["era"] != era or table[index]["key"] == key:
            return table[index]
        if table[index]["count"] < table[best]["count"]:
            best = index
    return table[best]


@inlined
def _count(table: NDArray, key: np.uint64, era: int) -> int:
    slot = _find(table, key, era)
    known = slot["era"] == era and slot["key"] == key
    slot["key"], slot["era"], slot["count"] = key, era, known * slot["count"] + 1
    return slot["count"]


@entry
def _add(table: NDArray, keys: NDArray) -> NDArray:
    return np.array([np.float32(_count(table, key, 1)) for key in keys])


@entry
def _look_up(table: NDArray, keys: NDArray) -> NDArray:
    counts = np.zeros(len(keys), np.float32)
    for row, key in enumerate(keys):
        slot = _find(table, key, 1)
        counts[row] = slot["count"] * (slot["key"] == key)
    return counts


@entry
def _add_in_episodes(
    tables: NDArray, eras: NDArray, keys: NDArray, env: NDArray, step: NDArray, start_keys: NDArray
) -> NDArray:
    counts, started = np.zeros(keys.shape, np.float32), 0
    for row, owner in enumerate(env):
        table = tables[owner]
        if step[row] == 1:
            eras[owner] += 1
            for key in start_keys[started]:
                _count(table, key, eras[owner])
            started += 1
        for column in range(keys.shape[1]):
            counts[row, column] = _count(table, keys[row, column], eras[owner])
    return counts


class LifelongCounts(Stateful):
    saved = ("table",)

    def __init__(self, capacity: int):
        super().__init__()
        self.table = np.zeros((1, capacity), SLOT)

    def add(self, keys: NDArray) -> NDArray:
        """Count the keys in order, and return each one's 1/√N just after it was counted."""
        return _add(self.table[0], keys) ** -0.5

    def inverse_root(self, keys: NDArray) -> NDArray:
        """1/√N, with a state never seen counted as seen once."""
        return _look_up(self.table[0], keys).clip(min=1) ** -0.5


class EpisodicCounts(Stateful):
    saved = ("tables", "eras")

    def __init__(self, context: Context, further_keys: int = 0):
        """There is room for a new key at each step of an episode, and for `further_keys`."""
        super().__init__()
        expected = max(min(context.horizon, 30_000) + further_keys, 1024)
        self.tables = np.zeros((context.num_envs, 4 * expected), SLOT)
        self.eras = np.ones(context.num_envs, np.int64)

    def add(
        self, arrivals: Transitions, keys: NDArray, keys_of: Callable[[Tensor], NDArray]
    ) -> NDArray:
        """Count the [batch, k] keys of the next states, and return each one's count in its episode
        so far. An episode's first state counts too, under the keys that `keys_of` gives it.
        """
        starts = np.flatnonzero(arrivals.step == 1)
        start_keys = keys_of(arrivals.obs[starts]).reshape(len(starts), -1) if len(starts) else keys
        env, step = arrivals.env, arrivals.step
        return _add_in_episodes(self.tables, self.eras, keys, env, step, start_keys)
