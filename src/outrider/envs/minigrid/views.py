"""An environment's observations, put in the form that the back ends batch."""

from collections.abc import Callable, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import Space, spaces, wrappers
from numpy.typing import NDArray

from outrider.core.errors import RunError
from outrider.core.spaces import FAINT, spans_a_byte
from outrider.envs import minigrid
from outrider.envs.minigrid import View

# MiniGrid's numbers for the objects that have no colour, and for those that have a state.
COLOURLESS, STATEFUL = (0, 1), (4, 10)
# The wrappers that `gymnasium.make` adds, which change no observation.
STOCK_WRAPPERS = (wrappers.OrderEnforcing, wrappers.PassiveEnvChecker, wrappers.TimeLimit)


def declare_symbols(env: gymnasium.Env) -> gymnasium.Env:
    """The environment, with a `View` in place of each Box that might hold MiniGrid's symbols.

    Wrappers may stack, transpose or draw the grid, so an observation shows which they did.
    """
    space: Any = env.observation_space
    if _is_plain_minigrid(env):
        declared = spaces.Dict([*{**space, "image": View(space["image"], "symbols")}.items()])
    elif minigrid.is_minigrid(env) or minigrid.has_mission(space):
        declared = _declared(space, env.reset(seed=0)[0])
    else:
        declared = _declared(space, None)
    if declared is not space:
        env = env if isinstance(env, gymnasium.Wrapper) else gymnasium.Wrapper(env)
        env.observation_space = declared
    return env


def _is_plain_minigrid(env: Any) -> bool:
    while type(env) in STOCK_WRAPPERS:
        env = env.env
    return type(env).__module__.startswith("minigrid.envs.")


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


def without_unread(env: gymnasium.Env) -> gymnasium.Env:
    """Text is never read, so the back ends need not batch it."""
    space = env.observation_space
    if not _has_text(space):
        return env
    return wrappers.TransformObservation(env, _text_remover(space), _without_text(space))


def _has_text(space: Space) -> bool:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return any(map(_has_text, space.values() if isinstance(space, spaces.Dict) else space))
    return minigrid.is_text(space)


def _read_members(space: spaces.Dict) -> list[tuple[Any, Space]]:
    return [(key, inner) for key, inner in space.items() if not minigrid.is_text(inner)]


def _without_text(space: Space) -> Space:
    """In a Tuple a constant takes the place of text, so that the members keep their numbers."""
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, _without_text(inner)) for key, inner in _read_members(space)])
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple(map(_without_text, space))
    return spaces.Discrete(1) if minigrid.is_text(space) else space


def _text_remover(space: Space) -> Callable[[Any], Any]:
    """A function that puts an observation into `_without_text(space)`."""
    if isinstance(space, spaces.Dict):
        read = {key: _text_remover(inner) for key, inner in _read_members(space)}
        return lambda seen: {key: read[key](seen[key]) for key in read if key in seen}
    if isinstance(space, spaces.Tuple):
        members = [_text_remover(inner) for inner in space]
        return lambda seen: tuple(f(one) for f, one in zip(members, seen, strict=True))
    return (lambda seen: 0) if minigrid.is_text(space) else (lambda seen: seen)


def batch_observations(space: Space, observations: Sequence[Any]) -> Any:
    if isinstance(space, spaces.Dict):
        try:
            return {
                key: batch_observations(space[key], [one[key] for one in observations])
                for key in space
            }
        except KeyError as error:
            raise RunError(f"The environment's observation lacks the key {error}.") from None
    if isinstance(space, spaces.Tuple):
        return tuple(map(batch_observations, space, zip(*observations, strict=True), strict=True))
    try:
        return np.array(observations)
    except ValueError:
        # `reset` may give a number where `step` gives an array of one, or the reverse.
        if all(np.size(one) == 1 for one in observations):
            return np.array([np.ravel(one)[0] for one in observations])
        shapes = sorted({np.shape(one) for one in observations})
        raise RunError(
            f"The environment's observations have the shapes {shapes}, not {space.shape}."
        ) from None
