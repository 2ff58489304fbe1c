"""Grid mazes. Reaching a goal pays 1 and ends the episode; a move into a wall stays put."""

from collections.abc import Sequence

import numpy as np

from outrider.core.checks import check_range
from outrider.core.errors import UsageError
from outrider.envs.finite.maze_file import parse_maze
from outrider.envs.finite.mdp import FiniteMDP, Picture

# Up, down, left, right.
DIRECTIONS = np.array([[-1, 0], [1, 0], [0, -1], [0, 1]])
# For each action: where it aims, then the two directions it may slip in.
SLIPS = np.array([[0, 2, 3], [1, 2, 3], [2, 0, 1], [3, 0, 1]])

# The thesis's drawing is not in its text. This one is ours, with the same corners and the path
# length that its final return implies.
THESIS_MAZE = """
    ......#.....#.S
    ...#..#.....#..
    ...#..#..#..#..
    ...#..#..#..#..
    ...#..#..#..#..
    ...#..#..#..#..
    ...#..#..#..#..
    ...#..#..#..#..
    ...#.....#.....
    G..#.....#.....
"""


def grid_world(layouts: Sequence[str], changes: tuple[int, ...], slip: float) -> FiniteMDP:
    """One phase for each drawing. A state is `row * width + column`, walls included."""
    check_range("slip", slip, 0, 1.0)
    grids = np.array([[list(row) for row in parse_maze(layout)] for layout in layouts])
    _, height, width = grids.shape
    states = np.arange(height * width)
    cells = np.stack(np.divmod(states, width), axis=1)
    flat = grids.reshape(len(grids), -1)

    aimed = np.clip(cells[:, None] + DIRECTIONS, 0, [height - 1, width - 1]) @ [width, 1]
    moved = np.where(flat[:, aimed] == "#", states[:, None], aimed)
    chances = [1 - slip, slip / 2, slip / 2] if slip else [1.0]
    successors = moved[:, :, SLIPS[:, : len(chances)]]
    is_goal = flat[0] == "G"
    return FiniteMDP(
        successors=successors,
        probabilities=np.broadcast_to(chances, successors.shape),
        rewards=is_goal[successors].astype(float),
        terminals=is_goal[successors],
        start=(flat[0] == "S").astype(float),
        changes=changes,
        picture=Picture(
            shape=(height, width),
            cells=cells,
            walls=grids == "#",
            goals=np.flatnonzero(is_goal),
            arrows=np.broadcast_to(DIRECTIONS, (len(states), 4, 2)),
        ),
    )


def maze(layout: str = THESIS_MAZE, slip: float = 0.0) -> FiniteMDP:
    mdp = grid_world([layout], (), slip)
    if "G" in layout.upper() and not mdp.terminals[0, mdp.reachable[0]].any():
        raise UsageError("No path leads from the maze's start to a goal.")
    return mdp


def _sutton_maze(wall_before: str, wall_after: str, change_at: int, slip: float) -> FiniteMDP:
    check_range("change_at", change_at, 0, 10**12)
    drawing = "........G\n.........\n.........\n{}\n.........\n...S....."
    return grid_world([drawing.format(wall_before), drawing.format(wall_after)], (change_at,), slip)


def blocking_maze(change_at: int = 1000, slip: float = 0.0) -> FiniteMDP:
    """Sutton's maze whose shortest path grows from 10 steps to 16."""
    return _sutton_maze("########.", ".########", change_at, slip)


def shortcut_maze(change_at: int = 3000, slip: float = 0.0) -> FiniteMDP:
    """Sutton's maze whose shortest path shrinks from 16 steps to 10."""
    return _sutton_maze(".########", ".#######.", change_at, slip)


def empty_maze(size: int = 50, slip: float = 0.0) -> FiniteMDP:
    """DANCE's room for pure exploration: it starts in the upper left and has no goal."""
    check_range("size", size, 2, 1024)
    return grid_world(["S" + "\n".join(["." * size] * size)[1:]], (), slip)
