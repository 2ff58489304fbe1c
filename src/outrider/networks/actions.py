"""Actions of any space, each as one row of one tensor."""

import math
from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces
from numpy.typing import NDArray
from torch import Tensor

from outrider.core.errors import UsageError
from outrider.networks.layout import MAX_CATEGORIES, as_array


class ActionLayout:
    """Rows are int64 choices counted from 0, or floats in which the bounds are -1 and 1."""

    def __init__(self, space: Space):
        self.space = space
        self.shape: tuple[int, ...] = space.shape or ()
        self.width = math.prod(self.shape)
        self.choices: list[int] = []
        self.bounded = np.zeros(self.width, bool)
        self._centre, self._radius = np.zeros(self.width, int), np.ones(self.width, int)
        if isinstance(space, spaces.Box) and np.issubdtype(space.dtype, np.floating):
            self.bounded = bounded = (space.bounded_below & space.bounded_above).ravel()
            low = np.where(bounded, space.low.ravel(), -1)
            high = np.where(bounded, space.high.ravel(), 1)
            self._centre, self._radius = low / 2 + high / 2, (high / 2 - low / 2).clip(1e-30)
        elif isinstance(space, spaces.MultiBinary):
            self.choices = [2] * self.width
        elif isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
            self.choices, self._centre = np.ravel(counts).tolist(), np.ravel(space.start)
        else:
            raise UsageError(
                f"The action space {space} is not supported. "
                "Use Discrete, MultiDiscrete, MultiBinary or a Box of floats."
            )
        self.dtype = np.int64 if self.choices else np.float32
        self.n_features = sum(self.choices) or self.width
        if self.n_features > MAX_CATEGORIES:
            raise UsageError(f"The action space {space} has over {MAX_CATEGORIES:,} choices.")

    def to_env(self, rows: NDArray) -> NDArray:
        actions = ((rows if self.choices else rows * self._radius) + self._centre).reshape(
            -1, *self.shape
        )
        if isinstance(self.space, spaces.Box):
            actions = actions.clip(self.space.low, self.space.high)
        return actions.astype(self.space.dtype, copy=False)

    def pack(self, actions: Any, lead: tuple[int, ...]) -> NDArray:
        values = as_array(actions).astype(float)
        # A lone choice may come with an axis of its own, as in Stable-Baselines3's buffers.
        if values.shape not in ((*lead, *self.shape), (*lead, self.width)):
            raise ValueError(f"action has the shape {values.shape}, not {(*lead, *self.shape)}.")
        rows = (values.reshape(-1, self.width) - self._centre) / self._radius
        if not np.isfinite(rows).all():
            raise ValueError("action contains NaN or infinity.")
        if self.choices and ((rows < 0) | (rows >= self.choices) | (rows % 1 != 0)).any():
            raise ValueError(f"action has a value outside {self.space}.")
        return rows.astype(self.dtype)

    def features(self, rows: Tensor) -> Tensor:
        """[batch, n_features] floats for a network: one-hot choices, or the numbers themselves."""
        if not self.choices:
            return rows.clamp(-1, 1) if self.bounded.all() else rows
        hot = [
            torch.zeros(len(rows), count, device=rows.device).scatter_(1, column, 1.0)
            for column, count in zip(rows.split(1, dim=1), self.choices, strict=True)
        ]
        return hot[0] if len(hot) == 1 else torch.cat(hot, dim=1)
