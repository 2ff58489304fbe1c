"""The one loop that joins the environments, the strategy and whatever watches them."""

from collections.abc import Sequence

from numpy.typing import NDArray

from outrider.core.transitions import Rollout
from outrider.loop.collector import Collector, Steps
from outrider.run.progress import Point
from outrider.strategies.base import Strategy

# The most steps of every environment between calls to the listeners.
STRIDE = 32


class Listener:
    """Watches a run, and changes nothing that is learned."""

    def on_update(self, rollout: Rollout, bonuses: NDArray | None) -> None:
        """The strategy has learned from a rollout, and given it these bonuses."""

    def on_steps(self, steps: Steps) -> None:
        """Some steps have been taken, and anything that they complete has been learned from."""

    def measure(self) -> Point:
        """This listener's part of the next point."""
        return {}

    def on_point(self, step: int, point: Point) -> None:
        """The run has been measured on schedule."""


def train_until(
    total: int, collector: Collector, strategy: Strategy, listeners: Sequence[Listener]
) -> None:
    """A step of all the environments is not taken if it would pass the `total`."""
    while (remaining := (total - collector.steps) // collector.num_envs) > 0:
        with strategy.stopwatch.timing("collect"):
            steps = collector.collect(strategy.act, min(remaining, collector.steps_left, STRIDE))
        if collector.steps_left == 0:
            rollout = collector.take()
            bonuses = strategy.learn(rollout, collector.steps)
            for listener in listeners:
                listener.on_update(rollout, bonuses)
        for listener in listeners:
            listener.on_steps(steps)
