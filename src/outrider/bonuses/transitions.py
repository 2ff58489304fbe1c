"""The forms that transitions take on their way from a caller to a bonus."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from outrider.core.jit import entry
from outrider.networks.layout import as_array


class Batch(NamedTuple):
    """Transitions along one axis. Observations and actions are packed rows."""

    obs: Tensor
    action: Tensor
    next_obs: Tensor
    memo: Tensor
    """[batch, k]: what `observe` returned for these transitions."""
    frozen: Tensor
    """[batch, k]: what `Bonus.frozen` returned, or no columns if it has not been called."""
    on_arrival: Tensor
    """[batch, 1] while a `Lifelong` bonus gives its first scores, and otherwise no columns."""

    @classmethod
    def of(cls, obs: Tensor, action: Tensor, next_obs: Tensor, memo: Tensor) -> Batch:
        return cls(obs, action, next_obs, memo, memo[:, :0], memo[:, :0])

    def split(self, size: int) -> list[Batch]:
        return [
            Batch(*piece) for piece in zip(*(tensor.split(size) for tensor in self), strict=True)
        ]

    def select(self, rows: Tensor | slice) -> Batch:
        if isinstance(rows, slice):
            return Batch(*(tensor[rows] for tensor in self))
        return Batch(*(tensor.index_select(0, rows) for tensor in self))


class Arrivals(NamedTuple):
    """Real transitions as `observe` gets them: along one axis, in the order they happened."""

    obs: Tensor
    action: Tensor
    next_obs: Tensor
    env: NDArray
    """Which environment each came from."""
    step: NDArray
    """Its number within its episode. Episodic memory resets where this is 1."""
    difficulty: NDArray | None
    """The user's signal for `next_obs`, if there is one."""
    reward: NDArray | None = None
    """The task's reward as the learner sees it, if the caller gives it."""

    def select(self, rows: slice) -> Arrivals:
        columns: list[Any] = [None if column is None else column[rows] for column in self]
        return Arrivals(*columns)


@entry
def number_steps(elapsed: NDArray, env: NDArray, done: NDArray) -> NDArray:
    """Each row's number in its episode. `elapsed` carries each environment's between calls."""
    numbers = np.zeros(len(env), np.int64)
    for row in range(len(env)):
        numbers[row] = elapsed[env[row]] + 1
        elapsed[env[row]] = 0 if done[row] else numbers[row]
    return numbers


def checked_column(values: Any, name: str, lead: tuple[int, ...]) -> NDArray:
    array = as_array(values).astype(float)
    if array.shape != lead:
        raise ValueError(f"{name} has the shape {array.shape}, not {lead}.")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} contains NaN or infinity.")
    return array.reshape(-1)


def device_of(values: Any) -> torch.device | None:
    """None unless there is a tensor among the observations."""
    if isinstance(values, Mapping | tuple):
        members = values.values() if isinstance(values, Mapping) else values
        return next(filter(None, map(device_of, members)), None)
    return values.device if isinstance(values, Tensor) else None
