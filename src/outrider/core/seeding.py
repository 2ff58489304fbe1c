"""Independent random streams, all derived from a run's seed."""

import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

import numpy as np
from numpy.typing import ArrayLike, NDArray

MAX_SEED = 2**32 - 1


class Stream(IntEnum):
    ENVIRONMENT = 0
    LEARNER = 1
    BONUS = 2
    EVALUATION = 3


def stream_keys(seeds: ArrayLike) -> NDArray[np.uint64]:
    """A 64-bit key for each seed and stream, shape [seeds, streams].

    SplitMix64's finaliser is a bijection, so no two (seed, stream) pairs share a key.
    """
    keys = np.asarray(seeds, np.uint64).reshape(-1, 1) * np.uint64(len(Stream))
    keys = (keys + np.arange(1, len(Stream) + 1, dtype=np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
    keys = (keys ^ (keys >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ (keys >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return keys ^ (keys >> np.uint64(31))


def stream_seed(seed: int, stream: Stream) -> int:
    """One stream's seed, of 30 bits: emulators add an index to it and store it in an int32."""
    return int(stream_keys([seed])[0, stream]) >> 34


def seed_global_generators(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed)


@contextmanager
def global_generators(seed: int) -> Iterator[None]:
    """Seed the generators that an environment may draw from in place of its own: Python's, NumPy's
    and PyTorch's. Afterwards they are as the caller left them.
    """
    torch = sys.modules.get("torch")
    states = random.getstate(), np.random.get_state(), torch and torch.get_rng_state()  # noqa: NPY002
    seed_global_generators(seed)
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])  # noqa: NPY002
        if torch:
            torch.set_rng_state(states[2])
