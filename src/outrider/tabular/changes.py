"""Telling a changed world from a noisy one.

Each outcome keeps the probability that luck alone explains its run of absences, and the same for
its run of rewards on one side of their mean. Once that is too small, the model forgets what was
contradicted. The bar rises with the steps taken and the noise seen, which keeps false alarms rare
however long a run is. The probabilities use the model's own counts, and a prior learned from how
often this world has failed to repeat itself: without noise, one contradiction is enough.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from outrider.core.jit import inlined, outlined
from outrider.tabular.model import NO_OUTCOME, Model

EVIDENCE = np.dtype(
    [
        ("absence_luck", "f8"),
        ("tries", "f8"),  # the pair's, when this outcome was last seen
        ("reward", "f8"),  # the mean
        ("reward_squares", "f8"),  # the sum of squared deviations
        ("rewards", "f8"),  # how many are in that mean
        ("reward_luck", "f8"),  # signed by the side that the run is on
    ]
)
NOISE = np.dtype([("repeats", "f8"), ("surprises", "f8")])
# A pair whose luck is below this is worth trying again soon, to settle the matter.
DOUBT = 0.01
# After a change, a pair's remaining counts are scaled down to about this many.
KEPT_TRIES = 8


@inlined
def weigh(
    model: Model,
    evidence: NDArray,
    noise: NDArray,
    state: int,
    action: int,
    seen: int,
    reward: float,
    repeated: bool,
    step: int,
) -> bool:
    """Weigh the outcome `seen`, which the model has just counted, and forget what it refutes.

    `repeated` is whether it was the pair's previous outcome too. Returns whether doubt remains.
    """
    pair, world = model.pairs[state, action], noise[0]
    prior = (world["surprises"] + 0.5) / (world["repeats"] + 1)
    threshold = 1 / (step + (world["surprises"] + 1) / DOUBT)
    if pair["tries"] > 1:
        world["repeats"] += 1
        world["surprises"] += not repeated or reward != evidence[seen]["reward"]

    doubtful = _weigh_reward(evidence[seen], reward, prior, threshold) < DOUBT
    evidence[seen]["absence_luck"], evidence[seen]["tries"] = 1.0, pair["tries"]
    index, changed, total = pair["first_outcome"], False, 0.0
    while index != NO_OUTCOME:
        outcome, held = model.outcomes[index], evidence[index]
        if index != seen and outcome["count"]:
            chance = outcome["count"] / (held["tries"] + prior)
            held["absence_luck"] *= 1 - chance
            if held["absence_luck"] < threshold:
                pair["tries"] -= outcome["count"]
                outcome["count"], held["rewards"], changed = 0, 0, True
            # Trying again tells little about an outcome that is rare anyway.
            doubtful |= outcome["count"] > 0 and held["absence_luck"] < DOUBT and chance > 0.25
        total += outcome["count"] * held["reward"]
        index = outcome["next"]
    pair["reward"] = total / pair["tries"]
    if changed:
        _loosen(model.outcomes, evidence, pair)
    return doubtful


@outlined
def _loosen(outcomes: NDArray, evidence: NDArray, pair: Any) -> None:
    """The other counts are from before the change too, and must not outweigh what comes now."""
    index, scale = pair["first_outcome"], min(KEPT_TRIES / pair["tries"], 1.0)
    pair["tries"] = 0
    while index != NO_OUTCOME:
        outcomes[index]["count"] = math.ceil(outcomes[index]["count"] * scale)
        pair["tries"] += outcomes[index]["count"]
        index = outcomes[index]["next"]
    index = pair["first_outcome"]
    while index != NO_OUTCOME:
        evidence[index]["tries"], index = pair["tries"], outcomes[index]["next"]


@inlined
def _weigh_reward(held: NDArray, reward: float, prior: float, threshold: float) -> float:
    deviation, luck = reward - held["reward"], 1.0
    if held["rewards"] and deviation:
        # Cantelli's bound on so large a deviation, which holds for any distribution.
        variance = (held["reward_squares"] + prior * deviation**2) / held["rewards"]
        luck = variance / (variance + deviation**2)
        if held["reward_luck"] * deviation > 0:
            luck *= abs(held["reward_luck"])
    if held["rewards"] == 0 or luck < threshold:
        held["rewards"], held["reward"], held["reward_squares"], luck = 1, reward, 0, 1.0
    else:
        held["rewards"] += 1
        held["reward"] += deviation / held["rewards"]
        held["reward_squares"] += deviation * (reward - held["reward"])
    held["reward_luck"] = luck if deviation > 0 else -luck
    return luck
