"""A finite MDP in the form that compiled code steps, and greedy evaluation in it."""

from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from outrider.core import success
from outrider.core.jit import entry, inlined, outlined
from outrider.core.tally import Evaluated
from outrider.envs.finite.mdp import FiniteMDP
from outrider.tabular import rng

OUTCOME = np.dtype([("cumulative", "f8"), ("reward", "f8"), ("successor", "u4"), ("ends", "u4")])
NEVER = 2**62


class World(NamedTuple):
    outcomes: NDArray  # [phases, states, actions, outcomes] of OUTCOME
    starts: NDArray  # OUTCOMEs whose successors are the first states
    changes: NDArray  # the last step of each phase
    limit: int
    deterministic: bool


def compile_world(mdp: FiniteMDP) -> World:
    outcomes = np.zeros(mdp.successors.shape, OUTCOME)
    outcomes["cumulative"], outcomes["reward"] = mdp.cumulative_probabilities, mdp.rewards
    outcomes["successor"], outcomes["ends"] = mdp.successors, mdp.terminals
    starts = np.zeros(np.count_nonzero(mdp.start), OUTCOME)
    starts["successor"] = np.flatnonzero(mdp.start)
    cumulative = mdp.start[starts["successor"]].cumsum()
    starts["cumulative"] = cumulative / cumulative[-1]
    changes = np.array([*mdp.changes, NEVER])
    return World(outcomes, starts, changes, mdp.horizon or NEVER, mdp.is_deterministic)


@inlined
def first_state(world: World, generator: NDArray) -> int:
    index = 0
    if len(world.starts) > 1:
        draw = rng.uniform(generator)
        while draw >= world.starts[index]["cumulative"]:
            index += 1
    return world.starts[index]["successor"]


@inlined
def step(world: World, phase: int, state: int, action: int, generator: NDArray) -> Any:
    """The OUTCOME of one action."""
    index = 0
    if world.outcomes.shape[3] > 1:
        draw = rng.uniform(generator)
        while draw >= world.outcomes[phase, state, action, index]["cumulative"]:
            index += 1
    return world.outcomes[phase, state, action, index]


LAST_EPISODE = np.dtype(
    [("phase", "i8"), ("length", "i8"), ("raw", "f8"), ("discounted", "f8"), ("success_rate", "f8")]
)


class Examiner(NamedTuple):
    gamma: float
    horizon: int
    generator: NDArray
    # What the last episode in a deterministic world did, to tell when it would only repeat.
    last: NDArray  # [1] of LAST_EPISODE
    path: NDArray  # (state, action) of its distinct states, in order
    place: NDArray  # [states]: a state's row in `path`, if it has one
    rewards: NDArray  # [1] of success.REWARDS
    outcomes: NDArray  # how many episodes had each


@entry
def new_examiner(world: World, gamma: float, horizon: int, key: np.uint64) -> Examiner:
    n_states = world.outcomes.shape[1]
    examiner = Examiner(
        gamma,
        min(horizon, world.limit),
        np.zeros(1, np.uint64),
        np.zeros(1, LAST_EPISODE),
        np.zeros((n_states, 2), np.uint32),
        np.zeros(n_states, np.uint32),
        np.zeros(1, success.REWARDS),
        np.zeros(success.N_OUTCOMES, np.int64),
    )
    examiner.generator[0], examiner.last[0]["phase"] = key, -1
    return examiner


@inlined
def evaluate(
    learner: ModuleType, agent: Any, world: World, phase: int, examiner: Examiner, episodes: int
) -> Evaluated:
    """The greedy policy's mean return, raw and discounted, and its success rate."""
    last, path = examiner.last[0], examiner.path
    if world.deterministic:
        episodes, row = 1, 0
        while row < last["length"] and learner.greedy(agent, path[row, 0]) == path[row, 1]:
            row += 1
        if row == last["length"] and phase == last["phase"]:
            return last["raw"], last["discounted"], last["success_rate"]
    return _play(learner, agent, world, phase, examiner, episodes)


@outlined
def _play(
    learner: ModuleType, agent: Any, world: World, phase: int, examiner: Examiner, episodes: int
) -> Evaluated:
    last, path = examiner.last[0], examiner.path
    raw, discounted, length = 0.0, 0.0, 0
    for kind in range(success.N_OUTCOMES):
        examiner.outcomes[kind] = 0
    for _ in range(episodes):
        state, discount = first_state(world, examiner.generator), 1.0
        rewarded = terminated = False
        for _ in range(examiner.horizon):
            place = examiner.place[state]
            if place < length and path[place, 0] == state:
                if world.deterministic and not rewarded:
                    break  # a loop that will never pay
            else:
                place, examiner.place[state] = np.uint32(length), length
                path[place, 0], path[place, 1] = state, learner.greedy(agent, state)
                length += 1
            outcome = step(world, phase, state, path[place, 1], examiner.generator)
            raw += outcome["reward"]
            discounted += discount * outcome["reward"]
            success.add_reward(examiner.rewards[0], outcome["reward"])
            terminated = outcome["ends"] != 0
            if terminated:
                break
            rewarded |= outcome["reward"] != 0
            state, discount = outcome["successor"], discount * examiner.gamma
        examiner.outcomes[success.conclude(examiner.rewards[0], terminated, success.UNTOLD)] += 1
    last["phase"], last["length"] = phase, length
    last["raw"], last["discounted"] = raw / episodes, discounted / episodes
    last["success_rate"] = success.share_of_successes(examiner.outcomes)
    return last["raw"], last["discounted"], last["success_rate"]
