"""Tables of action values, and ways of choosing an action from a row."""

import math

import numpy as np
from numpy.typing import NDArray

from outrider.core.jit import entry, inlined, outlined
from outrider.tabular import rng

# Rows are padded with -∞ to a multiple of this, so that one compiled maximum, free of branches
# for up to four actions, serves every task.
BLOCK = 4


@entry
def new_table(rows: int, n_actions: int) -> NDArray:
    table = np.zeros((rows, -(-n_actions // BLOCK) * BLOCK))
    table[:, n_actions:] = -np.inf
    return table


@inlined
def best_value(q: NDArray, state: int) -> float:
    best = max(max(q[state, 0], q[state, 1]), max(q[state, 2], q[state, 3]))
    action = BLOCK
    while action < q.shape[1]:
        best = max(best, max(q[state, action], q[state, action + 1]))
        action += 2
    return best


@inlined
def first_best(q: NDArray, state: int) -> int:
    """The greedy action, with ties going to the lowest index."""
    best, action = best_value(q, state), 0
    while True:
        # Counting the leading misses in a block takes no branch that could be mispredicted.
        first = q[state, action] != best
        second = first & (q[state, action + 1] != best)
        third = second & (q[state, action + 2] != best)
        if not third & (q[state, action + 3] != best):
            return action + int(first) + int(second) + int(third)
        action += BLOCK


@inlined
def random_best(q: NDArray, state: int, generator: NDArray) -> int:
    """The greedy action, with ties broken at random."""
    best, ties, choice = best_value(q, state), 0, 0
    for action in range(q.shape[1]):
        tied = q[state, action] == best
        ties += tied
        choice += action * tied
    if ties == 1:
        return choice
    choice = -1
    for _ in range(rng.below(generator, ties) + 1):
        choice += 1
        while q[state, choice] != best:
            choice += 1
    return choice


@outlined
def random_finite(values: NDArray, state: int, generator: NDArray) -> int:
    """Any action whose value is not -∞."""
    count = 0
    for action in range(values.shape[1]):
        count += values[state, action] > -np.inf
    choice = -1
    for _ in range(rng.below(generator, count) + 1):
        choice += 1
        while values[state, choice] == -np.inf:
            choice += 1
    return choice


@outlined
def softmax_action(q: NDArray, state: int, temperature: float, generator: NDArray) -> int:
    """An action drawn with probability proportional to exp(Q / temperature)."""
    best, total = best_value(q, state), 0.0
    for action in range(q.shape[1]):
        total += math.exp((q[state, action] - best) / temperature)
    remaining = rng.uniform(generator) * total
    for action in range(q.shape[1]):
        remaining -= math.exp((q[state, action] - best) / temperature)
        if remaining < 0:
            return action
    return first_best(q, state)


@entry
def enlarged(array: NDArray, rows: int) -> NDArray:
    """A copy of `array` with zeros added up to `rows`."""
    larger = np.zeros((rows, *array.shape[1:]), array.dtype)
    # Byte views, because assigning between arrays of records takes seconds to compile.
    source, target = array.reshape(-1).view(np.uint8), larger.reshape(-1).view(np.uint8)
    for index in range(source.size):
        target[index] = source[index]
    return larger
