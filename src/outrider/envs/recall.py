"""A task that cannot be solved without memory."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from outrider.core.checks import check_range


class Recall(gymnasium.Env):
    """A cue shows at the first step only. Repeating it as the `length`-th action pays 1.

    An observation is the cue (±1, or 0 once it is gone) and whether the answer is due.
    """

    def __init__(self, length: int = 5):
        check_range("length", length, 2, 10**6)
        self.observation_space, self.action_space = spaces.Box(-1, 1, (2,)), spaces.Discrete(2)
        self.length, self.cue, self.steps = length, 0, 0

    def _observe(self) -> NDArray:
        shown = (2 * self.cue - 1) * (self.steps == 0)
        return np.array([shown, self.steps == self.length - 1], np.float32)

    def reset(
        self, *, seed: int | None = None, options: Any = None
    ) -> tuple[NDArray, dict[str, Any]]:
        super().reset(seed=seed)
        self.cue, self.steps = int(self.np_random.integers(2)), 0
        return self._observe(), {}

    def step(self, action: Any) -> tuple[NDArray, float, bool, bool, dict[str, Any]]:
        self.steps += 1
        answered = self.steps == self.length
        return self._observe(), float(answered and action == self.cue), answered, False, {}
