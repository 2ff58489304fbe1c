"""How MiniGrid's ids, environments and observations are recognised."""

from typing import Literal

import gymnasium
import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray

PREFIXES = ("MiniGrid-", "BabyAI-")
# How many objects, colours and states (or agent directions) a cell can show.
CELL_CODES = (11, 6, 4)
USUAL_VIEW = (7, 7, 3)
# Bytes up to this are all but black as pixels, and no symbol is larger.
FAINT = 15

Content = Literal["symbols", "faint", "pixels"]


class View(spaces.Box):
    """A Box whose content is known. MiniGrid declares symbols and pixels alike as 0 to 255.

    Symbols have each cell's object, colour and state along `cell_axis`, once for each frame that
    is stacked there. Faint content is any other small numbers, such as one-hot cells.
    """

    def __init__(self, box: spaces.Box, content: Content, cell_axis: int = -1):
        super().__init__(box.low, box.high, box.shape, box.dtype.type)
        self.content, self.cell_axis = content, cell_axis % len(box.shape)


class StoredMission(spaces.Text):
    """Stands for MiniGrid's `MissionSpace` in a stored run, which loads without MiniGrid."""


def _is_minigrids(thing: object) -> bool:
    return any(kind.__module__.startswith("minigrid.") for kind in type(thing).__mro__)


def is_minigrid(env: gymnasium.Env) -> bool:
    return _is_minigrids(env.unwrapped)


def is_mission(space: Space) -> bool:
    """`MissionSpace` is the only space that MiniGrid defines."""
    return isinstance(space, StoredMission) or _is_minigrids(space)


def is_text(space: Space) -> bool:
    return isinstance(space, spaces.Text) or is_mission(space)


def has_mission(space: Space) -> bool:
    return isinstance(space, spaces.Dict) and any(map(is_mission, space.values()))


def spans_a_byte(space: Space) -> bool:
    return isinstance(space, spaces.Box) and bool(((space.low == 0) & (space.high == 255)).all())


def could_be_symbols(space: Space) -> bool:
    """Whether it is declared as MiniGrid declares its grids, none of which is 32 cells wide."""
    if not (isinstance(space, spaces.Box) and space.dtype == np.uint8):
        return False
    return len(space.shape) == 3 and space.shape[2] == 3 and max(space.shape) < 32


def cell_counts(shape: tuple[int, ...], cell_axis: int) -> NDArray:
    """How many values each entry of a grid of symbols can take, in the order of `ravel`."""
    along = np.resize(CELL_CODES, shape[cell_axis])
    others = [axis for axis in range(len(shape)) if axis != cell_axis]
    return np.broadcast_to(np.expand_dims(along, tuple(others)), shape).ravel()
