"""Telling MiniGrid's symbols from its pixels, under whatever wrappers."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from outrider.core.spaces import FAINT, spans_a_byte
from outrider.envs import minigrid
from outrider.envs.layers import is_unaltered
from outrider.envs.members import sample_of
from outrider.envs.minigrid import View

# MiniGrid's numbers for the objects that have no colour, and for those that have a state.
COLOURLESS, STATEFUL = (0, 1), (4, 10)


def declare_symbols(env: gymnasium.Env) -> gymnasium.Env:
    """The environment, with a `View` in place of each Box that might hold MiniGrid's symbols.

    Wrappers may stack, transpose or draw the grid, so an observation shows which they did.
    """
    space: Any = env.observation_space
    if is_unaltered(env) and type(env.unwrapped).__module__.startswith("minigrid.envs."):
        declared = spaces.Dict([*{**space, "image": View(space["image"], "symbols")}.items()])
    elif minigrid.is_minigrid(sample_of(env)) or minigrid.has_mission(space):
        declared = _declared(space, env.reset(seed=0)[0])
    else:
        declared = _declared(space, None)
    if declared is not space:
        env = env if isinstance(env, gymnasium.Wrapper) else gymnasium.Wrapper(env)
        env.observation_space = declared
    return env


def _declared(space: Any, example: Any) -> Any:
    """The same object if there is nothing to declare. Only MiniGrid gives an `example`."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        members = dict(space.items() if isinstance(space, spaces.Dict) else enumerate(space))
        declared: dict[Any, Any] = {
            key: _declared(inner, None if example is None else example[key])
            for key, inner in members.items()
        }
        if all(declared[key] is members[key] for key in members):
            return space
        is_dict = isinstance(space, spaces.Dict)
        return spaces.Dict([*declared.items()]) if is_dict else spaces.Tuple(declared.values())
    if not isinstance(space, spaces.Box) or isinstance(space, View) or len(space.shape) < 2:
        return space
    if example is None:
        return View(space, "pixels") if space.shape == minigrid.USUAL_VIEW else space
    values = np.asarray(example)
    if not spans_a_byte(space) or not 0 < values.max() <= FAINT:
        return View(space, "pixels") if minigrid.could_be_symbols(space) else space
    axes = [axis for axis in range(values.ndim) if _holds_cells(values, axis)]
    is_grid = values.shape == space.shape and values.ndim > 2 and len(axes) == 1
    return View(space, "symbols", axes[0]) if is_grid else View(space, "faint")


def _holds_cells(values: NDArray, axis: int) -> bool:
    """Whether each three entries along the axis are a cell that MiniGrid could show."""
    if values.shape[axis] % 3:
        return False
    cells = np.moveaxis(values, axis, -1).reshape(-1, 3)
    objects, colours, states = cells.T
    return bool(
        ((cells >= 0) & (cells < minigrid.CELL_CODES) & (cells % 1 == 0)).all()
        and not colours[np.isin(objects, COLOURLESS)].any()
        and not states[~np.isin(objects, STATEFUL)].any()
    )
