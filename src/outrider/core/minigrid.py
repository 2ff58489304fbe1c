"""How MiniGrid's ids, environments and observations are recognised."""

import gymnasium
import numpy as np
from gymnasium import Space, spaces

PREFIXES = ("MiniGrid-", "BabyAI-")
# How many objects, colours and states (or agent directions) a cell can show.
CELL_CODES = (11, 6, 4)
# Nothing else is likely to have images of just this shape, so it needs no other sign.
USUAL_VIEW = (7, 7, 3)


def is_minigrid(env: gymnasium.Env) -> bool:
    return any(kind.__module__.startswith("minigrid.") for kind in type(env.unwrapped).__mro__)


def has_mission(space: Space) -> bool:
    return isinstance(space, spaces.Dict) and {"mission", "image"} <= space.keys()


def could_be_symbols(space: Space) -> bool:
    """MiniGrid declares its grids of symbols as pixels. Drawn ones are at least 40 wide."""
    if not (isinstance(space, spaces.Box) and space.dtype == np.uint8):
        return False
    return len(space.shape) == 3 and space.shape[2] == 3 and max(space.shape) < 32
