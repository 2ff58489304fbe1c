"""64-bit hashes. Saved count tables hold them, so their values must never change."""

import numpy as np
from numpy.typing import NDArray

from outrider.core.jit import entry, inlined

GOLDEN = np.uint64(0x9E3779B97F4A7C15)


@inlined
def _mix(key: np.uint64, word: np.uint64) -> np.uint64:
    key = (key ^ word) * np.uint64(0xBF58476D1CE4E5B9)
    return (key ^ (key >> np.uint64(32))) * np.uint64(0x94D049BB133111EB)


@entry
def _hash_words(words: NDArray) -> NDArray:
    keys = np.full(len(words), GOLDEN)
    for row in range(len(words)):
        for word in words[row]:
            keys[row] = _mix(keys[row], word)
    return keys ^ (keys >> np.uint64(29))


def hash_rows(*arrays: NDArray) -> NDArray:
    """A key for each row of the [batch, ...] arrays together."""
    pieces = [np.ascontiguousarray(a).reshape(len(a), -1).view(np.uint8) for a in arrays]
    padding = np.zeros((len(pieces[0]), -sum(piece.shape[1] for piece in pieces) % 8), np.uint8)
    return _hash_words(np.concatenate([*pieces, padding], axis=1).view(np.uint64))


@entry
def hash_places(contents: NDArray, salt: int) -> NDArray:
    """From [batch, places, channels] integers, a key for each place and what it holds."""
    keys = np.zeros(contents.shape[:2], np.uint64)
    for row, place in np.ndindex(keys.shape):
        key = _mix(np.uint64(salt << 32), np.uint64(place + 1))
        for channel in range(contents.shape[2]):
            key = _mix(key, np.uint64(contents[row, place, channel]))
        keys[row, place] = key
    return keys
