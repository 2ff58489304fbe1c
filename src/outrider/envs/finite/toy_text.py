"""Gymnasium's FrozenLake, CliffWalking and Taxi as finite MDPs, read from their own tables."""

from typing import Any

import numpy as np
from gymnasium.envs.toy_text import CliffWalkingEnv, FrozenLakeEnv, TaxiEnv

from outrider.core.errors import UsageError
from outrider.envs.finite.mdp import FiniteMDP


def toy_text_mdp(env: Any) -> FiniteMDP | None:
    """None unless the environment does nothing but sample from `P`, as these classes do."""
    # A fickle passenger changes destination in `step`, outside the table.
    if type(env) not in (FrozenLakeEnv, CliffWalkingEnv, TaxiEnv) or getattr(
        env, "fickle_passenger", False
    ):
        return None
    width = max(len(outcomes) for actions in env.P.values() for outcomes in actions.values())
    table = np.zeros((1, env.observation_space.n, env.action_space.n, width, 4))
    for state, actions in env.P.items():
        for action, outcomes in actions.items():
            table[0, state, action, : len(outcomes)] = outcomes
    probabilities, successors, rewards, terminals = np.moveaxis(table, -1, 0)
    start = np.asarray(env.initial_state_distrib, float)
    if not np.allclose([start.sum(), *probabilities.sum(axis=-1).flat], 1):
        raise UsageError("The environment has no start, or probabilities that do not sum to 1.")
    return FiniteMDP(successors.astype(int), probabilities, rewards, terminals != 0, start)
