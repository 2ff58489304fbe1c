"""DeepSea, Hallway and the binary tree."""

import numpy as np

from outrider.core.checks import check_range
from outrider.core.errors import UsageError
from outrider.envs.finite.mdp import FiniteMDP, Picture


def deep_sea(
    size: int = 10, randomize_actions: bool = True, mapping_seed: int = 42, stochastic: bool = False
) -> FiniteMDP:
    """Each step descends a row. Going right costs 0.01/size, and pays 1 in the last column.

    Which action means "right" is drawn for each cell, so that no bias towards one action solves
    the task. If `stochastic`, going right fails with probability 1/size and acting in a bottom
    corner adds ±1 to the reward: noise with the mean and variance of bsuite's Gaussian.
    """
    check_range("size", size, 2, 1024)
    check_range("mapping_seed", mapping_seed, 0, 2**32 - 1)
    for name, flag in {"randomize_actions": randomize_actions, "stochastic": stochastic}.items():
        if flag not in (True, False):
            raise UsageError(f"{name} must be true or false, not {flag!r}.")
    row, column = np.divmod(np.arange(size * size)[:, None, None], size)
    right_action = np.ones((size * size, 1, 1), int)
    if randomize_actions:
        # The legacy generator, because a mapping seed should name the same sea as in bsuite.
        right_action = np.random.RandomState(mapping_seed).binomial(1, 0.5, right_action.shape)
    goes_right = np.arange(2)[:, None] == right_action

    if stochastic:
        advance, noise = np.array([1, 1, 0, 0]), np.array([1.0, -1.0, 1.0, -1.0])
        chances = np.where(advance, 1 - 1 / size, 1 / size) / 2
    else:
        advance, noise, chances = np.ones(1, int), np.zeros(1), np.ones(1)
    next_column = np.clip(column + np.where(goes_right, advance, -1), 0, size - 1)
    successors = np.minimum(row + 1, size - 1) * size + next_column
    at_bottom = row == size - 1
    rewards = goes_right * ((column == size - 1) - 0.01 / size)
    rewards = rewards + noise * (at_bottom & ((column == 0) | (column == size - 1)))
    return FiniteMDP(
        successors=successors[None],
        probabilities=np.broadcast_to(chances, successors.shape)[None],
        rewards=rewards[None],
        terminals=np.broadcast_to(at_bottom, successors.shape)[None],
        start=np.eye(1, size * size)[0],
        horizon=size,
        picture=Picture(
            shape=(size, size),
            cells=np.stack([row.ravel(), column.ravel()], axis=1),
            walls=(column > row).reshape(1, size, size),
            goals=np.array([size * size - 1]),
            arrows=np.where(goes_right, [1, 1], [1, -1]),
        ),
    )


def hallway(left: int = 10, right: int = 0, cost: float | None = None) -> FiniteMDP:
    """The thesis's corridor: actions are left, stay and right, for 2·left steps.

    Staying on the goal, `left` cells from the start, pays 1. Any other stay, or a move right,
    costs `cost`, by default 0.01/left. A state is `previous cell * length + current cell`.
    """
    check_range("left", left, 1, 500)
    check_range("right", right, 0, 500)
    cost = 0.01 / left if cost is None else cost
    check_range("cost", cost, 0, 1.0)
    length = left + right + 1
    previous, current = np.divmod(np.arange(length * length)[:, None], length)
    moves = np.array([-1, 0, 1])
    successors = current * length + np.clip(current + moves, 0, length - 1)
    rewards = np.where((current == left) & (moves == 0), 1.0, np.where(moves < 0, 0.0, -cost))

    # Drawn as three rows: entered from the left, stayed, entered from the right.
    cells = np.hstack([previous - current + 1, current])
    cells[np.abs(previous - current)[:, 0] > 1] = -1
    walls = np.zeros((1, 3, length), bool)
    walls[0, 0, 0] = walls[0, 2, -1] = True
    picture = Picture(
        shape=(3, length),
        cells=cells,
        walls=walls,
        goals=np.flatnonzero(cells[:, 1] == left),
        arrows=np.broadcast_to([[0, -1], [0, 0], [0, 1]], (length * length, 3, 2)),
    )
    never = np.zeros(successors.shape, bool)
    return FiniteMDP.deterministic(successors, rewards, never, picture, horizon=2 * left)


def binary_tree(depth: int = 7) -> FiniteMDP:
    """`depth` choices of left or right lead to a leaf, which ends the episode. Nothing pays."""
    check_range("depth", depth, 1, 15)
    nodes = np.arange(2 ** (depth + 1) - 1)
    first_leaf = 2**depth - 1
    children = 2 * nodes[:, None] + [1, 2]
    successors = np.where(nodes[:, None] >= first_leaf, nodes[:, None], children)

    level = np.frexp(nodes + 1)[1] - 1
    span = 2 ** (depth - level)
    cells = np.stack([level, (nodes + 1 - 2**level) * span + span // 2], axis=1)
    walls = np.ones((1, depth + 1, 2**depth), bool)
    walls[0, cells[:, 0], cells[:, 1]] = False
    picture = Picture(
        shape=(depth + 1, 2**depth),
        cells=cells,
        walls=walls,
        goals=np.zeros(0, int),
        arrows=np.broadcast_to([[1, -1], [1, 1]], (len(nodes), 2, 2)),
    )
    rewards = np.zeros(successors.shape)
    return FiniteMDP.deterministic(successors, rewards, successors >= first_leaf, picture, depth)
