"""Running measurements of training. The learner never reads them."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from outrider.core.jit import entry, inlined
from outrider.core.success import UNTOLD

RECENT_EPISODES = 100

TOTALS = np.dtype(
    [
        ("steps", "i8"),
        ("episodes", "i8"),
        ("first_reward_step", "i8"),
        ("pairs", "i8"),
        ("states", "i8"),
        ("reward", "f8"),
        ("aulc", "f8"),
    ]
)
EPISODE = np.dtype([("reward", "f8"), ("length", "i8")])

# The columns that `snapshot` writes.
MEASURES = (
    "eval_return",
    "eval_discounted_return",
    "success_rate",
    "train_return",
    "episode_length",
    "cumulative_reward",
    "bonus",
    "pairs",
    "states",
)
# The first three of them, which come from an evaluation.
Evaluated = tuple[float, float, float]


class Tally(NamedTuple):
    totals: NDArray  # [1] of TOTALS
    running: NDArray  # [environments] of EPISODE
    recent: NDArray  # a ring of the last finished EPISODEs
    visits: NDArray  # [states]: arrivals, an episode's start included
    tried: NDArray  # [states, actions] of bool


class Census(NamedTuple):
    """The denominators of coverage; 0 where unknown."""

    table_pairs: int = 0
    reachable_pairs: int = 0
    reachable_states: int = 0


@entry
def new_tally(num_envs: int, n_states: int, n_actions: int) -> Tally:
    return Tally(
        np.zeros(1, TOTALS),
        np.zeros(num_envs, EPISODE),
        np.zeros(RECENT_EPISODES, EPISODE),
        np.zeros(n_states, np.uint32),
        np.zeros((n_states, n_actions), np.bool_),
    )


@inlined
def count_reward(tally: Tally, env: int, reward: float, done: bool) -> None:
    totals, episode = tally.totals[0], tally.running[env]
    totals["steps"] += 1
    totals["reward"] += reward
    if totals["first_reward_step"] == 0 and reward > 0:
        totals["first_reward_step"] = totals["steps"]
    episode["reward"] += reward
    episode["length"] += 1
    if done:
        tally.recent[totals["episodes"] % RECENT_EPISODES] = episode
        totals["episodes"] += 1
        episode["reward"], episode["length"] = 0.0, 0


@inlined
def count_success(tally: Tally, flag: int) -> None:
    """A success that pays nothing is a first reward too. Call it after `count_reward`."""
    totals = tally.totals[0]
    if totals["first_reward_step"] == 0 and flag == 1:
        totals["first_reward_step"] = totals["steps"]


@inlined
def count_arrival(tally: Tally, state: int) -> None:
    tally.totals[0]["states"] += tally.visits[state] == 0
    tally.visits[state] += 1


@inlined
def count_move(tally: Tally, env: int, state: int, action: int, successor: int) -> None:
    """Count a step towards coverage. Call it before `count_reward`."""
    if tally.running[env]["length"] == 0:
        count_arrival(tally, state)
    tally.totals[0]["pairs"] += not tally.tried[state, action]
    tally.tried[state, action] = True
    count_arrival(tally, successor)


@inlined
def snapshot(tally: Tally, evaluation: Evaluated, bonus: float, row: NDArray) -> None:
    """Write the present MEASURES into `row`."""
    totals = tally.totals[0]
    episodes = min(totals["episodes"], RECENT_EPISODES)
    # Four sums at a time, since each addition waits for the last. Unused entries are 0.
    rewards, length, recent = (0.0, 0.0, 0.0, 0.0), 0, tally.recent
    for index in range(0, RECENT_EPISODES, 4):
        a, b, c, d = recent[index], recent[index + 1], recent[index + 2], recent[index + 3]
        rewards = (
            rewards[0] + a["reward"],
            rewards[1] + b["reward"],
            rewards[2] + c["reward"],
            rewards[3] + d["reward"],
        )
        length += a["length"] + b["length"] + c["length"] + d["length"]
    reward = rewards[0] + rewards[1] + rewards[2] + rewards[3]
    row[0], row[1], row[2] = evaluation
    # A length of 0 stands for "no episode has ended": compiled code here must not make NaNs.
    row[3], row[4] = reward / max(episodes, 1), length / max(episodes, 1)
    row[5], row[6] = totals["reward"], bonus
    row[7], row[8] = totals["pairs"], totals["states"]


@entry
def count_steps(
    tally: Tally, rewards: NDArray, done: NDArray, flags: NDArray, moves: NDArray
) -> None:
    """[T, N] steps. `moves` has a (state, action, successor) for each, or for no environment."""
    for t in range(len(rewards)):
        for env in range(moves.shape[1]):
            count_move(tally, env, moves[t, env, 0], moves[t, env, 1], moves[t, env, 2])
        for env in range(rewards.shape[1]):
            count_reward(tally, env, rewards[t, env], done[t, env])
            count_success(tally, flags[t, env])


@entry
def write_snapshot(tally: Tally, evaluation: Evaluated, bonus: float, row: NDArray) -> None:
    snapshot(tally, evaluation, bonus, row)


def scores_and_curves(
    totals: NDArray, snapshots: NDArray, census: Census
) -> tuple[dict[str, NDArray], dict[str, NDArray]]:
    """Name the measurements: `totals` is [seeds] and `snapshots` [seeds, points, MEASURES]."""
    curves = dict(zip(MEASURES, np.moveaxis(snapshots, -1, 0), strict=True))
    unfinished = curves["episode_length"] == 0
    for name in ("train_return", "episode_length"):
        curves[name] = np.where(unfinished, np.nan, curves[name])
    curves["success_rate"] = np.where(
        curves["success_rate"] == UNTOLD, np.nan, curves["success_rate"]
    )
    pairs, states = curves.pop("pairs"), curves.pop("states")
    if census.reachable_pairs:
        curves["coverage"] = 100 * pairs / census.reachable_pairs
        curves["state_coverage"] = 100 * states / census.reachable_states
    elif census.table_pairs:
        curves["table_coverage"] = 100 * pairs / census.table_pairs

    def percent(count: NDArray, whole: int) -> NDArray:
        return 100 * count / (whole or np.nan)

    scores = {
        "aulc": totals["aulc"],
        "final_return": curves["eval_return"][:, -1],
        "final_discounted_return": curves["eval_discounted_return"][:, -1],
        "success_rate": curves["success_rate"][:, -1],
        "final_train_return": curves["train_return"][:, -1],
        "coverage": percent(totals["pairs"], census.reachable_pairs),
        "table_coverage": percent(totals["pairs"], census.table_pairs),
        "state_coverage": percent(totals["states"], census.reachable_states),
        "cumulative_reward": totals["reward"],
        "episodes": totals["episodes"],
        "first_reward_step": np.where(
            totals["first_reward_step"], totals["first_reward_step"], np.nan
        ),
    }
    return (
        {name: np.array(values) for name, values in scores.items()},
        {name: curve.astype(np.float32) for name, curve in curves.items()},
    )
