"""Listeners that count what happens in training."""

import math
from collections import deque

import numpy as np
from numpy.typing import NDArray

from outrider.bonuses.driver import BonusDriver
from outrider.core import tally as tallies
from outrider.core.transitions import Rollout
from outrider.equations.returns import finished_returns
from outrider.loop.collector import Steps
from outrider.loop.training import Listener
from outrider.networks.state import Stateful
from outrider.run.progress import Point


class Episodes(Listener, Stateful):
    """Returns, lengths and coverage."""

    saved = ("tally",)

    def __init__(self, num_envs: int, table_shape: tuple[int, int]):
        super().__init__()
        self.tally = tallies.new_tally(num_envs, *table_shape)

    def on_steps(self, steps: Steps) -> None:
        self.tally.running[steps.starts] = 0  # An episode that was cut short counts as nothing.
        tallies.count_steps(self.tally, steps.reward, steps.done, steps.flags, steps.moves)


class Bonuses(Listener, Stateful):
    """The mean bonus since the last point, and the bonuses of recent episodes."""

    saved = ("mean", "rollouts", "returns", "unfinished", "peak")

    def __init__(self, num_envs: int, driver: BonusDriver):
        super().__init__()
        self.divisor, self.peak = lambda: float(driver.scale.divisor), 0.0
        self.mean, self.rollouts, self.unfinished = math.nan, 0, np.zeros(num_envs)
        self.returns: deque[float] = deque(maxlen=tallies.RECENT_EPISODES)

    def on_update(self, rollout: Rollout, bonuses: NDArray | None) -> None:
        if bonuses is None:
            return
        earlier = self.mean if self.rollouts else 0.0
        self.rollouts += 1
        self.mean = earlier + (float(bonuses.mean()) - earlier) / self.rollouts
        self.returns += finished_returns(
            self.unfinished, bonuses, rollout.transitions.done
        ).tolist()

    def measure(self) -> Point:
        raw = abs(self.mean) * self.divisor()
        return {"bonus": self.mean, "novelty": raw / (max(raw, self.peak) or 1)}

    def on_point(self, step: int, point: Point) -> None:
        self.rollouts, self.peak = 0, max(self.peak, abs(self.mean) * self.divisor())
