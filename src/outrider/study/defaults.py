"""What Outrider chooses when the user does not: from the spaces, never from a task's name."""

import math
from typing import Any

import psutil

from outrider.envs.task import Task
from outrider.study.catalogue import TABULAR_BONUSES, factors, is_tabular

# Evaluation episodes stop here where a task has no limit of its own.
HORIZON = 1000
# The larger tabular learner's, once every pair has been tried.
BYTES_PER_PAIR = 150


def table_fits(task: Task) -> bool:
    pairs = math.prod(task.table_shape or (0,))
    return 0 < pairs * BYTES_PER_PAIR <= psutil.virtual_memory().total // 2 and pairs < 2**30


def learner(task: Task, bonus: str | None) -> str:
    if table_fits(task) and all(name in TABULAR_BONUSES for name in factors(bonus or "none")):
        return "sweep"
    return "dqn"


def bonus(learner: str) -> str:
    return "recency" if is_tabular(learner) else "dance"


def mode(learner: str, bonus: str) -> str:
    return "integrated" if bonus == "none" else "decoupled"


def steps(task: Task, learner: str) -> int:
    if is_tabular(learner):
        pairs = task.census.reachable_pairs or math.prod(task.table_shape or (0,))
        return min(max(100_000, _round(50 * pairs)), 10**8 if task.mdp else 10**6)
    return 100_000


def settings(task: Task, learner: str, bonus: str, mode: str) -> dict[str, Any]:
    certain = task.mdp is not None and task.mdp.is_deterministic
    horizon = task.limit or HORIZON
    chosen: dict[str, Any] = {"horizon": horizon}
    if is_tabular(learner):
        # γ = 1 − 1/reach. Too short a reach loses distant rewards; one past the time limit
        # prefers safe detours that the limit cuts off.
        longest_path = task.limit or max(HORIZON, task.table_shape[0] if task.table_shape else 0)
        reach = min(max(longest_path, 100), 10**6) if learner == "sweep" else max(20, horizon // 50)
        chosen |= {"gamma": 1 - 1 / reach, "beta": 0.001 if "recency" in bonus else 0.01}
        if not certain:
            chosen["eval_episodes"], chosen["final_episodes"] = (
                (100, 10_000) if task.mdp else (20, 200)
            )
        if learner == "sweep" and (bonus, mode) == ("recency", "decoupled"):
            chosen["exploit_share"] = 0.5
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
