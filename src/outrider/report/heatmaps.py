"""Per-state maps laid out on a task's grid."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from outrider.envs.mdp import Picture
from outrider.report.content import Series

# A larger grid is shown in blocks, each as its highest cell.
MAX_SIDE = 128
MAX_ARROW_SIDE = 32


@dataclass
class Heatmap:
    name: str
    frames: NDArray
    """[frames, rows, columns], with NaN where there is no state to show."""
    steps: NDArray
    logarithmic: bool = False
    arrows: NDArray | None = None
    """[frames, rows, columns, 2]: where the preferred action aims; NaN if all look alike."""


def heatmaps(series: Series) -> list[Heatmap]:
    maps, picture, steps = series.results.maps, series.run.picture(), series.results.map_steps
    if picture is None or "visits" not in maps:
        return []
    found = [Heatmap("Visits", _on_grid(maps["visits"], picture), steps, logarithmic=True)]
    if "q" in maps:
        q = maps["q"]
        found.append(Heatmap("Value", _on_grid(q.max(axis=2), picture), steps))
        if max(picture.shape) <= MAX_ARROW_SIDE:
            aims = picture.arrows[np.arange(q.shape[1]), q.argmax(axis=2)].astype(float)
            aims[q.max(axis=2) == q.min(axis=2)] = np.nan
            found[-1].arrows = np.stack([_on_grid(aims[..., i], picture) for i in (0, 1)], axis=-1)
    if "bonus" in maps and maps["bonus"].any():
        found.append(Heatmap("Bonus", _on_grid(maps["bonus"], picture), steps))
    return found


def _on_grid(values: NDArray, picture: Picture) -> NDArray:
    block = math.ceil(max(picture.shape) / MAX_SIDE)
    rows, columns = picture.cells.T
    shown = (rows >= 0) & ~picture.walls[:, rows, columns].all(axis=0)
    grid = np.full((len(values), *(math.ceil(side / block) for side in picture.shape)), np.nan)
    for frame, frame_values in zip(grid, values, strict=True):
        np.fmax.at(frame, (rows[shown] // block, columns[shown] // block), frame_values[shown])
    return np.where(np.isfinite(grid), grid, np.nan)
