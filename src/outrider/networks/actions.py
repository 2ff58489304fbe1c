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
from outrider.networks.parts import has_legacy_reading

# Bounds this large, like a type's largest number, stand for infinity.
ENDLESS = 1e30


def _scale(space: spaces.Box) -> tuple[NDArray, NDArray, NDArray]:
    """Which actions have two bounds, and the centre and radius that a row's 0 and 1 stand for."""
    dtype = np.promote_types(space.low.dtype, np.float32)
    low, high = space.low.ravel().astype(dtype), space.high.ravel().astype(dtype)
    if has_legacy_reading(space):
        endless, nearest = np.inf, np.zeros_like(low)
    else:
        # Without two bounds, a policy starts at the permitted action that is nearest to 0.
        endless = min(ENDLESS, float(np.finfo(space.low.dtype.name).max))
        nearest = np.zeros_like(low).clip(low, high)
    bounded = (low > -endless) & (high < endless)
    low, high = np.where(bounded, low / 2, 0), np.where(bounded, high / 2, 0)
    return bounded, np.where(bounded, low + high, nearest), np.where(low < high, high - low, 1)


class ActionLayout:
    """Rows are int64 choices counted from 0, or floats in which the bounds are -1 and 1."""

    def __init__(self, space: Space):
        self.space = space
        self.shape: tuple[int, ...] = space.shape or ()
        self.width = math.prod(self.shape)
        self.choices: list[int] = []
        self.bounded = np.zeros(self.width, bool)
        self.centre, self.radius = np.zeros(self.width, int), np.ones(self.width, int)
        if isinstance(space, spaces.Box) and np.issubdtype(space.dtype, np.floating):
            self.bounded, self.centre, self.radius = _scale(space)
        elif isinstance(space, spaces.Box) and space.is_bounded():
            low, high = space.low.ravel().tolist(), space.high.ravel().tolist()
            self.choices = [last - first + 1 for first, last in zip(low, high, strict=True)]
            self.centre = np.array(low, np.int64)
        elif isinstance(space, spaces.MultiBinary):
            self.choices = [2] * self.width
        elif isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
            self.choices, self.centre = np.ravel(counts).tolist(), np.ravel(space.start)
        else:
            raise UsageError(
                f"The action space {space} is not supported. "
                "Use Discrete, MultiDiscrete, MultiBinary or a Box, which needs bounds if "
                "it holds integers."
            )
        self.dtype = np.int64 if self.choices else np.float32
        self.n_features = sum(self.choices) or self.width
        if self.n_features > MAX_CATEGORIES:
            raise UsageError(f"The action space {space} has over {MAX_CATEGORIES:,} choices.")

    def to_env(self, rows: NDArray) -> NDArray:
        actions = ((rows if self.choices else rows * self.radius) + self.centre).reshape(
            -1, *self.shape
        )
        if isinstance(self.space, spaces.Box):
            actions = actions.clip(self.space.low, self.space.high)
        return actions.astype(self.space.dtype, copy=False)

    def pack(self, actions: Any, lead: tuple[int, ...]) -> NDArray:
        values = as_array(actions).astype(float)
        # A lone number may come with or without an axis, as in Stable-Baselines3's buffers.
        is_lone = self.width == 1 and values.shape == lead
        if not is_lone and values.shape not in ((*lead, *self.shape), (*lead, self.width)):
            raise ValueError(f"action has the shape {values.shape}, not {(*lead, *self.shape)}.")
        rows = (values.reshape(-1, self.width) - self.centre) / self.radius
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
