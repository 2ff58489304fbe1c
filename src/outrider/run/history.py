"""What has been measured of one seed so far, and how that becomes its results."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from outrider.run.evaluation import Evaluation
from outrider.run.progress import Point

# A policy as it is stored: a network's weights or a table, and any wrapper's statistics.
Weights = dict[str, NDArray]


@dataclass
class History:
    points: dict[int, Point] = field(default_factory=dict)
    """By step, in order."""
    frames: dict[int, dict[str, NDArray]] = field(default_factory=dict)
    """The heatmaps."""
    notes: list[str] = field(default_factory=list)
    evaluated_at: int = 0
    """The step of the latest evaluation, or 0."""
    best_at: int = 0
    best: Weights = field(default_factory=dict)
    """The policy whose evaluation had the highest return, and the later one of equals."""
    evaluation_steps: int = 0
    longest_evaluated: int = 0
    """The length of the latest evaluation's longest episode."""

    @property
    def best_score(self) -> float:
        return self.points[self.best_at]["eval_return"] if self.best else -np.inf

    def add_evaluation(self, step: int, policy: Weights) -> None:
        self.evaluated_at = step
        if self.points[step]["eval_return"] >= self.best_score:
            self.best_at, self.best = step, policy

    def curves(self, steps: NDArray, last: Point) -> dict[str, NDArray]:
        """Each measure at these steps, of which the last has the point `last`. A step that was not
        measured, since the schedule was another then, shows the point before it.
        """
        measured, evaluated = self._steps(), self._steps("eval_return")
        points: list[Point] = []
        for previous, step in zip([0, *steps], steps[:-1], strict=False):
            before = self._latest(measured, 0, step)
            since = self._latest(evaluated, previous, step)
            points.append(before | {name: since.get(name, np.nan) for name in Evaluation._fields})
        points.append(last)
        return {name: np.array([[point.get(name, np.nan) for point in points]]) for name in last}

    def aulc(self, steps: range, last: Point) -> float:
        """The sum of discounted returns at these steps. An evaluation that was left out counts as
        the one before it.
        """
        name, evaluated = "eval_discounted_return", self._steps("eval_return")
        returns = np.array([self.points[step][name] for step in evaluated] or [last[name]])
        return float(sum(returns[(evaluated.searchsorted(steps, "right") - 1).clip(0)].tolist()))

    def _steps(self, having: str = "pairs") -> NDArray:
        return np.array([at for at, point in self.points.items() if not np.isnan(point[having])])

    def _latest(self, steps: NDArray, after: int, until: int) -> Point:
        index = steps.searchsorted(until, "right") - 1
        return self.points[steps[index]] if index >= 0 and steps[index] > after else {}
