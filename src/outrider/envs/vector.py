"""What every back end is: many environments, with one convention for episode ends."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Step(NamedTuple):
    """One real step of every environment."""

    obs: Any
    """What to act on next: a new episode's first observation where one has just ended."""
    reward: NDArray
    """The task's own."""
    terminated: NDArray
    done: NDArray
    final_obs: Any
    """The true last observations of the episodes that ended, in order; None if none did."""
    info: Callable[[str], Any] = lambda key: None
    """Every environment's value for a key of its info. If any lacks it, this is or has a None."""
    flags: NDArray | None = None
    """What each episode has said of its success, as in `core.success`; None if none has."""
    rescaled_reward: NDArray | None = None
    """What a wrapper that normalises rewards made of `reward`, if there is one."""


class VectorEnv:
    """`send` may return before the environments have stepped; `recv` waits for them."""

    num_envs: int

    def reset(self, seed: int) -> Any:
        raise NotImplementedError

    def send(self, actions: NDArray) -> None:
        self.actions = actions

    def recv(self) -> Step:
        raise NotImplementedError

    def restart(self, which: NDArray) -> Any:
        """Begin new episodes where the mask `which` is true, and return their observations."""
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError

    def moves(self) -> Sequence[tuple[int, int, int]]:
        """The last (state, action, successor) of each environment, where states can be counted."""
        raise NotImplementedError

    def set_clock(self, steps: int, rate: int) -> None:
        """Tell a world that changes how far training has come, and how fast it goes on."""

    def statistics(self) -> dict[str, NDArray]:
        """What the wrappers that normalise observations have gathered."""
        return {}

    def adopt(self, statistics: Mapping[str, NDArray], frozen: bool) -> None:
        """Give those wrappers another copy's statistics."""

    def save(self) -> list[Any] | None:
        """The environments' whole state as plain data, or None where that is out of reach."""
        return None

    def load(self, saved: list[Any]) -> None:
        raise NotImplementedError


def select(observations: Any, rows: NDArray) -> Any:
    """Some rows of a batch of observations."""
    if isinstance(observations, dict):
        return {key: select(values, rows) for key, values in observations.items()}
    if isinstance(observations, tuple):
        return tuple(select(values, rows) for values in observations)
    return observations[rows]


def concatenate(batches: Sequence[Any]) -> Any:
    """Batches of observations as one."""
    if isinstance(batches[0], dict):
        return {key: concatenate([batch[key] for batch in batches]) for key in batches[0]}
    if isinstance(batches[0], tuple):
        return tuple(map(concatenate, zip(*batches, strict=True)))
    return np.concatenate(batches)
