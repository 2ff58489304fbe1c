"""The one result schema, which both engines fill and the store, statistics and report read."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

MAX_CURVE_POINTS = 200
MAP_FRAMES, EARLY_FRAMES = 8, 4
# Begins the name of each array of the best policy, which is stored beside the last.
BEST = "best:"


@dataclass
class Results:
    """What some seeds of one configuration did in `steps` steps."""

    seeds: NDArray
    steps: int
    scores: dict[str, NDArray]
    """One number per seed; NaN where the measure has no value."""
    curve_steps: NDArray
    curves: dict[str, NDArray]
    """Shape [seeds, curve_steps]."""
    map_steps: NDArray
    maps: dict[str, NDArray] = field(default_factory=dict)
    """Means over the seeds: [map_steps, states], and [map_steps, states, actions] for "q"."""
    policy: dict[str, NDArray] = field(default_factory=dict)
    """The exploiter's table or weights, with a leading axis of seeds."""
    notes: list[str] = field(default_factory=list)
    """Events that a reader of these results should know of."""
    versions: list[str] = field(default_factory=list)
    """Of Python and the libraries that produced them, such as "numpy 2.1.0"."""


class Schedule(NamedTuple):
    """When a run is measured. Every evaluation counts in `aulc`; curves keep a regular subset."""

    eval_every: int
    curve_steps: NDArray
    map_steps: NDArray


def plan_schedule(steps: int, eval_every: int) -> Schedule:
    # A power of two, so that a longer budget's points are among a shorter one's and a run can
    # be extended without gaps in its curves.
    spacing = eval_every
    while steps > spacing * MAX_CURVE_POINTS:
        spacing *= 2
    curve_steps = np.append(np.arange(spacing, steps, spacing), steps)
    while steps > spacing * MAP_FRAMES:
        spacing *= 2
    # Most of the exploring can be over by the first regular frame.
    early = curve_steps[np.isin(spacing / curve_steps, 2 ** np.arange(1, EARLY_FRAMES + 1))]
    frames = [*early[early < steps], *range(spacing, steps, spacing), steps]
    return Schedule(eval_every, curve_steps, np.array(frames))
