"""What Outrider chooses when the user does not: from the spaces, never from a task's name."""

from typing import Any

from gymnasium import spaces

from outrider.envs.task import Task
from outrider.study.catalogue import TABULAR_BONUSES, factors, is_tabular

# Evaluation episodes stop here where a task has no limit of its own.
HORIZON = 1000


def learner(task: Task, bonus: str | None) -> str:
    countable = isinstance(task.observation_space, spaces.Discrete)
    if countable and all(name in TABULAR_BONUSES for name in factors(bonus or "none")):
        return "dyna"
    return "dqn"


def bonus(learner: str) -> str:
    return "recency" if is_tabular(learner) else "dance"


def mode(learner: str, bonus: str) -> str:
    return "integrated" if bonus == "none" else "decoupled"


def steps(task: Task, learner: str) -> int:
    if is_tabular(learner):
        return max(20_000, 100 * task.census.table_pairs)
    return 100_000


def settings(task: Task, learner: str, bonus: str, mode: str) -> dict[str, Any]:
    certain = task.mdp is not None and task.mdp.is_deterministic
    horizon = task.limit or HORIZON
    chosen: dict[str, Any] = {"horizon": horizon}
    if is_tabular(learner):
        chosen |= {"beta": 0.001, "gamma": 0.95}
        if not certain:
            chosen |= {"eval_episodes": 20, "final_episodes": 1000}
        if bonus == "none":
            chosen |= {"epsilon": 1.0, "epsilon_final": 0.05, "planning": "visited"}
        return chosen
    chosen |= {"beta": 0.01, "num_envs": 4, "normalize": "rms", "max_grad_norm": 10.0}
    if not certain:
        chosen |= {"eval_episodes": 8, "final_episodes": 32}
    return chosen


def schedules(task: Task, learner: str, steps: int) -> dict[str, int]:
    """The settings that shrink to fit a short budget."""
    if is_tabular(learner):
        return {"eval_every": _round(steps / 100)}
    return {
        "eval_every": _round(steps / 20),
        "warmup": min(1000, steps // 4),
        "epsilon_steps": min(10_000, max(1, steps // 4)),
    }


def _round(steps: float) -> int:
    """The nearest of 1, 2, 5, 10, 20, 50, ... at or below `steps`."""
    power = 10 ** (len(str(int(steps))) - 1)
    return max((digit * power for digit in (1, 2, 5) if digit * power <= steps), default=1)
