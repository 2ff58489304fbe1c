"""The settings of the tabular learners, and their defaults."""

import math
from decimal import Decimal
from typing import TYPE_CHECKING, Annotated, Any, Literal

import psutil
from gymnasium import spaces
from pydantic import Field

from outrider.core.checks import Fraction, Rate, Weight
from outrider.core.errors import UsageError
from outrider.run.modes import is_decoupled
from outrider.run.settings import HORIZON, Outline, Settings, round_down

if TYPE_CHECKING:
    from outrider.envs.task import Task

# The larger learner's, once every pair has been tried.
BYTES_PER_PAIR = 250


def table_fits(task: Task) -> bool:
    pairs = math.prod(task.table_shape or (0,))
    return 0 < pairs * BYTES_PER_PAIR <= psutil.virtual_memory().total // 2 and pairs < 2**30


def _longest_path(task: Task) -> int:
    return task.limit or max(HORIZON, task.table_shape[0] if task.table_shape else 0)


class TabularSettings(Settings):
    epsilon: Fraction = 0.0
    """Chance of a random action at the first step."""
    epsilon_decay: Fraction = 0.999
    """Factor applied to ε after each step."""
    epsilon_final: Fraction = 0.0
    """Floor under the decaying ε."""
    exploit_share: Fraction = 0.0
    """Share of training episodes in which the exploiter acts; 0.5 alternates."""

    @property
    def explorer_extrinsic_weight(self) -> float:
        return self.roles[0].extrinsic

    @classmethod
    def check_task(cls, task: Task) -> None:
        if not isinstance(task.action_space, spaces.Discrete):
            raise UsageError(f"Discrete actions, not {task.action_space}")
        if task.table_shape is None:
            raise UsageError(f"discrete observations, not {task.observation_space}")
        if not table_fits(task):
            n_states, n_actions = task.table_shape
            gigabytes = Decimal(n_states * n_actions * BYTES_PER_PAIR) / 10**9
            raise UsageError(
                f"a table of {Decimal(n_states):,.10g} states × {n_actions:,} actions, which could "
                f"take {gigabytes:.3g} GB, over half of this machine's memory"
            )

    @classmethod
    def outline(cls, task: Task) -> Outline:
        pairs = task.census.reachable_pairs or math.prod(task.table_shape or (0,))
        steps = min(max(100_000, round_down(50 * pairs)), 10**8 if task.mdp else 10**6)
        return Outline("recency", "decoupled", steps)

    @classmethod
    def defaults(cls, task: Task, bonus: str, mode: str) -> dict[str, Any]:
        chosen = super().defaults(task, bonus, mode)
        if "recency" in bonus:
            chosen["beta"] = 0.001
        if task.mdp:
            # Taxi's mask only marks actions that are no use, and compiled code cannot read it.
            chosen["action_masks"] = False
        if task.mdp is None:
            chosen |= {"eval_episodes": 20, "final_episodes": 200}
        elif not task.mdp.is_deterministic:
            chosen |= {"eval_episodes": 100, "final_episodes": 10_000}
        if not is_decoupled(mode):
            chosen |= {"epsilon": 1.0, "epsilon_final": 0.05}
        return chosen

    def schedules(self, steps: int) -> dict[str, int]:
        return {"eval_every": round_down(steps / 100)}


class DynaSettings(TabularSettings):
    """Tabular. Dyna-Q, Dyna-Q+ and decoupled Dyna-Q+"""

    lr: Rate = 0.2
    """Learning rate of the evaluated table."""
    explorer_lr: Rate = 1.0
    """Learning rate of the explorer's table, in the decoupled modes."""
    explorer_real_updates: bool = True
    """Whether the explorer's table learns from real steps as well as planned ones."""
    planning_steps: Annotated[int, Field(ge=0, le=2**20)] = 5
    """Simulated backups after each real step."""
    planning: Literal["all", "visited"] = "all"
    """The pairs that planning samples from."""
    untried_novelty: Weight = 1.0
    """The novelty bonus 1/√N at N = 0."""
    temperature: Weight = 0.0
    """Softmax temperature for acting; 0 acts greedily."""

    @classmethod
    def defaults(cls, task: Task, bonus: str, mode: str) -> dict[str, Any]:
        # With a γ that looks further ahead, the bonus would swamp the reward.
        reach = max(20, _longest_path(task) // 50)
        return super().defaults(task, bonus, mode) | {"gamma": 1 - 1 / reach}


class SweepSettings(TabularSettings):
    """Tabular. Prioritised sweeping that notices change, and needs no tuning"""

    gamma: Annotated[float, Field(ge=0, lt=1)] = 0.999
    """Discount of extrinsic rewards, in learning and in `aulc`."""
    backups: Annotated[int, Field(ge=2, le=2**20)] = 64
    """Most backups of each table after a real step."""

    @classmethod
    def defaults(cls, task: Task, bonus: str, mode: str) -> dict[str, Any]:
        # A γ that looks less far ahead loses distant rewards. One that looks past the time limit
        # prefers safe detours that the limit cuts off.
        reach = min(max(_longest_path(task), 100), 10**6)
        chosen = super().defaults(task, bonus, mode) | {"gamma": 1 - 1 / reach}
        if mode == "decoupled":
            chosen["exploit_share"] = 0.5
        return chosen
