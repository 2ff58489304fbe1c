"""Exact values of a finite MDP, by dynamic programming."""

import numpy as np
from numpy.typing import NDArray

from outrider.envs.finite.mdp import FiniteMDP


def backup(mdp: FiniteMDP, values: NDArray, gamma: float, phase: int = 0) -> NDArray:
    """Q(s, a) = Σ p·(r + γ·V(s′)), where a terminal outcome has no V."""
    onward = np.where(mdp.terminals[phase], 0.0, values[mdp.successors[phase]])
    return (mdp.probabilities[phase] * (mdp.rewards[phase] + gamma * onward)).sum(axis=-1)


def optimal_q(mdp: FiniteMDP, gamma: float, phase: int = 0, tolerance: float = 1e-12) -> NDArray:
    """Q* with no time limit, shape [states, actions]."""
    if not 0 <= gamma < 1:
        raise ValueError("With no time limit, gamma must be below 1; see optimal_return.")
    values = np.zeros(mdp.n_states)
    while True:
        q = backup(mdp, values, gamma, phase)
        if np.allclose(q.max(axis=1), values, rtol=tolerance, atol=0):
            return q
        values = q.max(axis=1)


def optimal_return(mdp: FiniteMDP, gamma: float, horizon: int, phase: int = 0) -> float:
    """The best expected return within `horizon` steps, for a policy that may watch the clock."""
    values = np.zeros(mdp.n_states)
    for _ in range(min(horizon, mdp.horizon or horizon)):
        values = backup(mdp, values, gamma, phase).max(axis=1)
    return float(mdp.start @ values)


def policy_return(
    mdp: FiniteMDP, actions: NDArray, gamma: float, horizon: int, phase: int = 0
) -> float:
    """The expected return within `horizon` steps of taking `actions[state]`."""
    values, states = np.zeros(mdp.n_states), np.arange(mdp.n_states)
    for _ in range(min(horizon, mdp.horizon or horizon)):
        values = backup(mdp, values, gamma, phase)[states, actions]
    return float(mdp.start @ values)
