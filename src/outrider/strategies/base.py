"""What both strategies share: an agent for each role of the mode, and the bonus."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from outrider.agents.base import Agent, Metrics
from outrider.agents.network import NetworkSpec
from outrider.bonuses.driver import BonusDriver
from outrider.core.errors import RunError
from outrider.core.success import FAILED, UNFINISHED
from outrider.core.timing import Stopwatch
from outrider.core.transitions import Rollout, Transitions
from outrider.networks.state import Modules, Stateful, seeded


class Strategy[A: Agent](Stateful):
    """The first agent explores, and the last is evaluated. When integrated, they are one."""

    saved = ("rng",)

    def __init__(self, learner: type[A], spec: NetworkSpec, bonus: BonusDriver | None, seed: int):
        super().__init__()
        self.settings, self.device, self.bonus = spec.settings, spec.device, bonus
        self.rng, self.stopwatch = np.random.default_rng(seed), Stopwatch()
        with seeded(seed):
            self.agents: Modules[A] = Modules(
                learner(spec, role, int(self.rng.integers(2**63))) for role in spec.settings.roles
            )
        self.explore, self.exploit = self.agents[0].act, self.agents[-1].act
        self.distractors: nn.Module = nn.Identity()
        """Takes from transitions what the bonus is not to see."""
        self.metrics: dict[str, Metrics] = {}
        """Of each agent's last update."""

    def act(self, obs: Tensor, starts: NDArray, envs: slice) -> NDArray:
        return self.explore(obs, starts, envs)

    def learn(self, rollout: Rollout, steps: int) -> NDArray | None:
        """Learn from the rollout that ends at `steps`. Returns its [T, N] bonuses, if any."""
        raise NotImplementedError

    def learn_from_demonstrations(self, rollouts: Iterator[Rollout], steps: int) -> None:
        """`rollouts` go round and round the demonstrations, which have `steps` steps in all."""
        raise NotImplementedError

    def as_learners_see_it(self, rollout: Rollout) -> Rollout:
        """With clipped or hidden rewards. Every logged return stays raw."""
        reward, outcomes = rollout.transitions.reward, rollout.outcomes
        if self.settings.reward_free:
            reward = np.zeros_like(reward)
            outcomes = np.where(outcomes == UNFINISHED, UNFINISHED, FAILED)
        elif self.settings.clip_rewards:
            reward = np.sign(reward)
        transitions = rollout.transitions._replace(reward=reward)
        return rollout._replace(transitions=transitions, outcomes=outcomes)

    def add_to_bonus(
        self, rollout: Rollout, scored: bool = True
    ) -> tuple[Transitions, NDArray | None]:
        """The rollout's transitions as the bonus saw them, along one axis and with their memos, and
        their [T, N] bonuses.
        """
        transitions = rollout.transitions.flatten()
        if self.bonus is None:
            return transitions, None
        with self.stopwatch.timing("bonus"):
            self.bonus.restart_episodes(rollout.starts[0])
            transitions, bonuses = self.bonus.add(self.distractors(transitions), scored)
        shape = rollout.outcomes.shape
        return transitions, bonuses.cpu().numpy().reshape(shape) if scored else None

    def record(self, agent: A, metrics: Metrics) -> None:
        if "loss" in metrics and not metrics["loss"].isfinite():
            raise RunError(
                f"The loss diverged to {float(metrics['loss'])} by step {agent.steps:,}. "
                "Try a lower lr or beta, or smaller rewards."
            )
        self.metrics["exploiter" if agent is self.agents[-1] else "explorer"] = metrics

    def mean_metrics(self) -> dict[str, float]:
        return {
            f"{agent}/{name}": float(values.mean())
            for agent, metrics in self.metrics.items()
            for name, values in metrics.items()
        }
