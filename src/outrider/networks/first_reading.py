"""How Outrider 0.3 and earlier read spaces. The weights of the runs that they stored fit no other
reading, so those runs keep it. A stored space's record says which reading it has.
"""

import copy

from gymnasium import Space, spaces

from outrider.envs import minigrid
from outrider.networks.parts import (
    FLOAT,
    Part,
    Path,
    discrete_part,
    image_part,
    leaves,
    symbols_part,
)


def with_first_reading(space: Space) -> Space:
    """An equal space, which layouts read in the first way."""
    marked = copy.copy(space)
    vars(marked)["first_reading"] = True
    return marked


def has_first_reading(space: Space) -> bool:
    return "first_reading" in vars(space)


def first_parts(space: Space) -> list[Part]:
    """Whatever is under the key "mission", beside an "image", is not read."""
    parts = []
    for path, leaf, parent in leaves(space):
        if _is_under_mission(space, path):
            continue
        is_box = isinstance(leaf, spaces.Box)
        parts.append(
            _box_part(path, leaf, _names_mission(parent)) if is_box else discrete_part(path, leaf)  # type: ignore[arg-type]
        )
    return parts


def _names_mission(space: Space) -> bool:
    return isinstance(space, spaces.Dict) and {"mission", "image"} <= space.keys()


def _is_under_mission(space: Space, path: Path) -> bool:
    for key in path:
        if key == "mission" and _names_mission(space):
            return True
        space = space[key]  # type: ignore[index]
    return False


def _box_part(path: Path, space: spaces.Box, beside_mission: bool) -> Part:
    shape = space.shape
    is_whole_view = not path and isinstance(space, minigrid.View) and space.content != "pixels"
    is_suggestive = beside_mission or is_whole_view or shape == minigrid.USUAL_VIEW
    if is_suggestive and minigrid.could_be_symbols(space):
        return symbols_part(path, space, 2)
    channels_last = len(shape) > 2 and (
        shape[-1] < min(shape[-3:-1]) or shape[-3] == shape[-2] != shape[-1]
    )
    return image_part(path, space, channels_last) or Part(path, space, "numbers", FLOAT, shape)
