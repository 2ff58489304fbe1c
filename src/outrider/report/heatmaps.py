"""Per-state maps laid out on a task's grid."""

import math
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from outrider.envs.finite.mdp import MAX_ARROW_SIDE, MAX_SIDE, Picture
from outrider.report.content import MAX_LINES, Panel, Series


@dataclass
class Heatmap:
    name: str
    frames: NDArray
    """[frames, rows, columns], with NaN where there is no state to show."""
    steps: NDArray
    logarithmic: bool = False
    arrows: NDArray | None = None
    """[frames, rows, columns, 2]: where the preferred action aims; NaN if all look alike."""
    marks: list[tuple[str, int, int]] = field(default_factory=list)
    """The letter, row and column of the start and of each goal."""


def heatmaps(panel: Panel) -> list[tuple[str, list[Heatmap]]]:
    """The label and maps of each series that has any. A sweep has too many series to show."""
    shown = [] if panel.axis else panel.series[:MAX_LINES]
    return [(series.label, maps) for series in shown if (maps := _heatmaps(series))]


def _heatmaps(series: Series) -> list[Heatmap]:
    maps, picture, steps = series.results.maps, series.run.picture(), series.results.map_steps
    if picture is None or "visits" not in maps:
        return []
    visits = _on_grid(maps["visits"], picture)
    found = [Heatmap("Visits", visits, steps, logarithmic=True, marks=_marks(picture))]
    everywhere = along_path = None
    if "q" in maps and max(picture.shape) <= MAX_ARROW_SIDE:
        preferred = maps["q"].argmax(axis=2)
        aims = picture.arrows[np.arange(preferred.shape[1]), preferred].astype(float)
        aims[maps["q"].max(axis=2) == maps["q"].min(axis=2)] = np.nan
        everywhere = _arrows(aims, picture)
        on_path = np.array([_path(actions, picture) for actions in preferred])
        along_path = _arrows(np.where(on_path[..., None], aims, np.nan), picture)
    if "q" in maps:
        found.append(
            Heatmap("Value", _on_grid(maps["q"].max(axis=2), picture), steps, arrows=everywhere)
        )
    if "bonus" in maps and maps["bonus"].any():
        found.append(Heatmap("Bonus", _on_grid(maps["bonus"], picture), steps, arrows=along_path))
    return found


def _marks(picture: Picture) -> list[tuple[str, int, int]]:
    cells = (
        picture.cells[[picture.first_state, *picture.goals[:MAX_SIDE]]] // picture.block
    ).tolist()
    return [("G" if index else "S", row, column) for index, (row, column) in enumerate(cells)]


def _path(actions: NDArray, picture: Picture) -> NDArray:
    """Which states these actions pass through from the start."""
    passed, state = np.zeros(len(actions), bool), int(picture.first_state)
    while state >= 0 and not passed[state]:
        passed[state], state = True, picture.moves[state, actions[state]]
    return passed


def _arrows(aims: NDArray, picture: Picture) -> NDArray:
    return np.stack([_on_grid(aims[..., axis], picture) for axis in (0, 1)], axis=-1)


def _on_grid(values: NDArray, picture: Picture) -> NDArray:
    block = picture.block
    rows, columns = picture.cells.T
    shown = (rows >= 0) & ~picture.walls[:, rows, columns].all(axis=0)
    grid = np.full((len(values), *(math.ceil(side / block) for side in picture.shape)), np.nan)
    for frame, frame_values in zip(grid, values, strict=True):
        np.fmax.at(frame, (rows[shown] // block, columns[shown] // block), frame_values[shown])
    return np.where(np.isfinite(grid), grid, np.nan)
