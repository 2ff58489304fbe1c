"""Bonuses of a state-action pair, from counts, and their sums and products."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from outrider.core.jit import entry, inlined
from outrider.tabular.model import Model
from outrider.tabular.tables import enlarged

RECENCY, NOVELTY, DANCE, PREDICTION = 1, 2, 3, 4
CODES = {"recency": RECENCY, "novelty": NOVELTY, "dance": DANCE, "prediction": PREDICTION}
# A formula is an integer read in octal: each digit is a factor's code, or PLUS between terms.
PLUS = 7
# How fast the prediction bonus forgets its older errors.
ERROR_RATE = 0.5

ARRIVALS = np.dtype([("count", "f8"), ("difficulty", "f8")])


def encode(terms: list[list[str]]) -> int:
    """The formula for a sum of products; 0 for no bonus."""
    digits = str(PLUS).join("".join(str(CODES[name]) for name in term) for term in terms)
    return int(digits or "0", 8)


class Bonus(NamedTuple):
    formula: int
    untried_novelty: float
    horizon: int
    arrivals: NDArray  # [states] of ARRIVALS
    accuracy: NDArray  # [states, actions]: 1 − the model's recent prediction error


@entry
def new_bonus(
    formula: int, untried_novelty: float, horizon: int, n_states: int, n_actions: int
) -> Bonus:
    arrivals, accuracy = np.zeros(n_states, ARRIVALS), np.zeros((n_states, n_actions), np.float32)
    return Bonus(formula, untried_novelty, horizon, arrivals, accuracy)


@entry
def enlarged_bonus(bonus: Bonus, n_states: int) -> Bonus:
    arrivals, accuracy = enlarged(bonus.arrivals, n_states), enlarged(bonus.accuracy, n_states)
    return Bonus(bonus.formula, bonus.untried_novelty, bonus.horizon, arrivals, accuracy)


@inlined
def observe(
    bonus: Bonus, model: Model, state: int, action: int, outcome: int, episode_step: int
) -> None:
    """Note a real transition that the model has just recorded."""
    if bonus.formula <= NOVELTY:
        return  # the model's own counts are all that these need
    pair, seen = model.pairs[state, action], model.outcomes[outcome]
    arrivals = bonus.arrivals[seen["successor"]]
    arrivals["count"] += 1
    arrivals["difficulty"] += min(episode_step / bonus.horizon, 1.0)
    predicted = (seen["count"] - 1) / max(pair["tries"] - 1, 1)
    bonus.accuracy[state, action] += ERROR_RATE * (predicted - bonus.accuracy[state, action])


@inlined
def _factor(code: int, bonus: Bonus, model: Model, state: int, action: int, step: int) -> float:
    pair = model.pairs[state, action]
    if code == RECENCY:
        return math.sqrt(step - pair["last_tried"])
    if code == NOVELTY:
        return 1 / math.sqrt(pair["tries"]) if pair["tries"] else bonus.untried_novelty
    if code == PREDICTION:
        return 1.0 - bonus.accuracy[state, action]
    # DANCE. Like the paper's predictor it starts at novelty, here one imagined arrival of
    # difficulty 1, and converges to the mean difficulty of the state reached.
    if pair["tries"] == 0:
        return 1.0
    arrivals = bonus.arrivals[pair["successor"]]
    return (1 + arrivals["difficulty"]) / (1 + arrivals["count"])


@inlined
def value(bonus: Bonus, model: Model, state: int, action: int, step: int) -> float:
    """r_i of a pair at `step`, before β."""
    if bonus.formula == RECENCY:
        return _factor(RECENCY, bonus, model, state, action, step)
    if bonus.formula == 0:
        return 0.0
    total, product, digits = 0.0, 1.0, bonus.formula
    while digits:
        if digits & 7 == PLUS:
            total, product = total + product, 1.0
        else:
            product *= _factor(digits & 7, bonus, model, state, action, step)
        digits >>= 3
    return total + product
