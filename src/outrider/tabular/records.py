"""The arrays that a batch of tabular seeds writes its results into."""

from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from outrider.core import tally as tallies
from outrider.core.jit import outlined
from outrider.core.results import BEST, Results, Schedule
from outrider.envs.task import Task


class Records(NamedTuple):
    totals: NDArray  # [seeds] of tally.TOTALS
    snapshots: NDArray  # [seeds, points, tally.MEASURES]
    costs: NDArray  # [seeds, 2]: backups and bytes
    actions: NDArray  # [seeds, states]: the greedy policy
    best_actions: NDArray  # [seeds, states]: the one whose evaluation had the highest return
    best_returns: NDArray  # [seeds]: its return, measured afresh
    # Sums over the seeds, for each frame.
    visits: NDArray
    q: NDArray
    bonus: NDArray


def new_records(n_seeds: int, schedule: Schedule, task: Task) -> Records:
    """Maps need a picture, and those of values need the agent to see the picture's states."""
    n_states, n_actions = task.table_shape or (0, 0)
    frames, drawn = len(schedule.map_steps), task.tally_shape[0] if task.picture else 0
    valued = drawn if task.mdp else 0
    return Records(
        np.zeros(n_seeds, tallies.TOTALS),
        np.zeros((n_seeds, len(schedule.curve_steps), len(tallies.MEASURES))),
        np.zeros((n_seeds, 2)),
        np.zeros((n_seeds, n_states), np.uint32),
        np.zeros((n_seeds, n_states), np.uint32),
        np.zeros(n_seeds),
        np.zeros((frames, drawn), np.float32),
        np.zeros((frames, valued, n_actions), np.float32),
        np.zeros((frames, valued), np.float32),
    )


@outlined
def record_frame(
    learner: ModuleType, agent: Any, tally: tallies.Tally, records: Records, frame: int
) -> None:
    _, n_states, n_actions = records.q.shape
    for state in range(n_states):
        records.visits[frame, state] += tally.visits[state]
        for action in range(n_actions):
            value, bonus = learner.appraise(agent, state, action)
            records.q[frame, state, action] += value
            records.bonus[frame, state] += bonus / n_actions


@outlined
def record_end(
    learner: ModuleType, agent: Any, tally: tallies.Tally, records: Records, row: int
) -> None:
    records.totals[row] = tally.totals[0]
    records.costs[row, 0] = agent.behaviour.clock[0]["backups"]
    records.costs[row, 1] = learner.memory(agent)
    record_policy(learner, agent, records.actions[row])


@outlined
def record_policy(learner: ModuleType, agent: Any, actions: NDArray) -> None:
    for state in range(len(actions)):
        actions[state] = learner.greedy(agent, state)


def as_results(
    records: Records, seeds: NDArray, schedule: Schedule, census: tallies.Census, seconds: float
) -> Results:
    steps, n_actions = int(schedule.curve_steps[-1]), records.q.shape[2]
    scores, curves = tallies.scores_and_curves(records.totals, records.snapshots, census)
    scores["train_seconds"] = np.full(len(seeds), seconds / len(seeds))
    scores["backups_per_step"] = records.costs[:, 0] / steps
    scores["agent_bytes"] = records.costs[:, 1]
    scores["best_return"] = records.best_returns
    policies = {"actions": records.actions, f"{BEST}actions": records.best_actions}
    sums = {"visits": records.visits, "q": records.q, "bonus": records.bonus}
    return Results(
        seeds=seeds,
        steps=steps,
        scores=scores,
        curve_steps=schedule.curve_steps,
        curves=curves,
        map_steps=schedule.map_steps,
        maps={name: total / len(seeds) for name, total in sums.items() if total.size},
        policy={
            name: table.astype(np.min_scalar_type(n_actions - 1))
            for name, table in policies.items()
        },
    )
