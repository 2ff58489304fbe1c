"""A sparse model of the world: for each pair, a linked list of the outcomes that it has had."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from outrider.core.jit import entry, inlined, outlined
from outrider.tabular import rng
from outrider.tabular.tables import enlarged

# Outcome 0 is never used, so that 0 can end a list and zeroed memory is an empty model.
NO_OUTCOME = 0

PAIR = np.dtype(
    [
        ("reward", "f8"),  # the mean
        ("last_tried", "f8"),  # a step number; a float because the bonus takes its root
        ("tries", "u4"),
        ("successor", "u4"),  # the latest
        ("outcomes", "u4"),  # how many
        ("first_outcome", "u4"),
    ]
)
OUTCOME = np.dtype([("successor", "u4"), ("count", "u4"), ("next", "u4")])


class Model(NamedTuple):
    pairs: NDArray  # [states, actions] of PAIR
    outcomes: NDArray  # a pool of OUTCOME
    last_outcome: NDArray  # [1]: the pool's last entry in use


@entry
def new_model(n_states: int, n_actions: int) -> Model:
    pairs = np.zeros((n_states, n_actions), PAIR)
    return Model(pairs, np.zeros(pairs.size + 2, OUTCOME), np.zeros(1, np.int64))


@inlined
def is_full(model: Model) -> bool:
    return model.last_outcome[0] + 1 == len(model.outcomes)


@entry
def with_more_outcomes(model: Model) -> Model:
    return Model(model.pairs, enlarged(model.outcomes, 2 * len(model.outcomes)), model.last_outcome)


@inlined
def record(model: Model, state: int, action: int, reward: float, successor: int, step: int) -> int:
    """Count a real transition, and return the index of its outcome."""
    pair = model.pairs[state, action]
    pair["tries"] += 1
    pair["last_tried"] = step
    pair["successor"] = successor
    if reward != pair["reward"]:
        pair["reward"] += (reward - pair["reward"]) / pair["tries"]

    index = pair["first_outcome"]
    while index != NO_OUTCOME and model.outcomes[index]["successor"] != successor:
        index = model.outcomes[index]["next"]
    if index == NO_OUTCOME:
        model.last_outcome[0] += 1
        index = np.uint32(model.last_outcome[0])
        model.outcomes[index]["successor"] = successor
        model.outcomes[index]["next"] = pair["first_outcome"]
        pair["first_outcome"] = index
        pair["outcomes"] += 1
    model.outcomes[index]["count"] += 1
    return index


@inlined
def sample_successor(model: Model, state: int, action: int, generator: NDArray) -> int:
    """A successor drawn in proportion to its count. With at most one, nothing is drawn."""
    pair = model.pairs[state, action]
    if pair["outcomes"] <= 1:
        return pair["successor"]
    ticket = rng.below(generator, pair["tries"])
    return _holder_of(model.outcomes, pair["first_outcome"], ticket)


@outlined
def _holder_of(outcomes: NDArray, first: int, ticket: int) -> int:
    outcome = outcomes[first]
    while ticket >= outcome["count"]:
        ticket -= outcome["count"]
        outcome = outcomes[outcome["next"]]
    return outcome["successor"]
