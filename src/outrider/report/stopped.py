"""Seeds that `until` stopped at different steps, as the results of one agent."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from outrider.core.results import Results
from outrider.run import shards


def as_one(parts: Sequence[Results]) -> Results:
    """`parts` come longest first. The heatmaps are those of the longest."""
    longest = parts[0]
    merged = shards.merge([longest, *(_held(part, longest) for part in parts[1:])])
    return replace(merged, map_steps=longest.map_steps, maps=longest.maps)


def _held(part: Results, longest: Results) -> Results:
    """A seed keeps its last values after it stops. If it were left out, the curves would fall
    each time that a seed solved the task.
    """
    steps, curves = longest.curve_steps, {}
    for name in part.curves.keys() & longest.curves.keys():
        known = pd.DataFrame(part.curves[name].T, part.curve_steps).ffill()
        held = known.reindex(steps, method="ffill").to_numpy(copy=True).T
        held[:, pd.isna(longest.curves[name]).all(axis=0)] = float("nan")
        curves[name] = held
    return replace(part, steps=longest.steps, curve_steps=steps, curves=curves, maps={})
