"""A small task as arrays. The compiled kernel, the Gymnasium class and the solver all read it."""

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

MAX_STATES = 1_050_000

# A larger picture is shown in blocks, each as its highest cell. A far smaller one has arrows.
MAX_SIDE, MAX_ARROW_SIDE = 128, 32


@dataclass(frozen=True)
class Picture:
    """Where states lie on a grid, for rendering, xy observations and heatmaps."""

    shape: tuple[int, int]
    cells: NDArray
    """[states, 2]: row and column, or -1 for a state that is not drawn."""
    walls: NDArray
    """[phases, rows, columns] of bool."""
    goals: NDArray
    """The states marked as goals."""
    arrows: NDArray
    """[states, actions, 2]: the row and column direction that each action aims in."""
    first_state: int = 0
    moves: NDArray = field(default_factory=lambda: np.zeros((0, 0), int))
    """[states, actions]: the last phase's likeliest successor; -1 if it ends the episode."""

    @property
    def block(self) -> int:
        return math.ceil(max(self.shape) / MAX_SIDE)

    def in_blocks(self, maps: NDArray) -> NDArray:
        """[frames, states, ...] maps with only what is shown of them, so that they compress well.
        Every state has its block's highest value.
        """
        rows, columns = self.cells.T // self.block
        blocks = np.where(rows < 0, -1, rows * MAX_SIDE + columns)
        highest = np.full((MAX_SIDE**2 + 1, len(maps)), -np.inf, maps.dtype)
        np.fmax.at(highest, blocks, maps.reshape(*maps.shape[:2], -1).max(axis=2).T)
        return highest[blocks].T.reshape(*maps.shape[:2], *[1] * (maps.ndim - 2))


@dataclass(frozen=True)
class FiniteMDP:
    """Outcome arrays have the shape [phases, states, actions, outcomes].

    The world enters phase i + 1 once `changes[i]` steps have been taken in it.
    """

    successors: NDArray
    probabilities: NDArray
    rewards: NDArray
    terminals: NDArray
    start: NDArray
    """[states]: the distribution of first states."""
    changes: tuple[int, ...] = ()
    horizon: int | None = None
    """Steps after which an episode is truncated."""
    picture: Picture | None = field(default=None, repr=False)

    @classmethod
    def deterministic(
        cls,
        successors: NDArray,
        rewards: NDArray,
        terminals: NDArray,
        picture: Picture | None = None,
        horizon: int | None = None,
    ) -> FiniteMDP:
        """An unchanging world that starts in state 0, from [states, actions] arrays."""
        shape = (1, *successors.shape, 1)
        return cls(
            successors=successors.reshape(shape),
            probabilities=np.ones(shape),
            rewards=rewards.reshape(shape),
            terminals=terminals.reshape(shape),
            start=np.eye(1, len(successors))[0],
            horizon=horizon,
            picture=picture,
        )

    @property
    def n_states(self) -> int:
        return self.successors.shape[1]

    @property
    def n_actions(self) -> int:
        return self.successors.shape[2]

    @cached_property
    def is_deterministic(self) -> bool:
        return bool((self.probabilities.max(axis=-1) == 1).all() and self.start.max() == 1)

    @cached_property
    def cumulative_probabilities(self) -> NDArray:
        """A uniform draw u selects the first outcome whose entry exceeds it."""
        cumulative = self.probabilities.cumsum(axis=-1)
        return cumulative / cumulative[..., -1:]

    @cached_property
    def reachable(self) -> tuple[NDArray, NDArray]:
        """Masks of the states that an agent can act in, and of those it can arrive in."""
        acted_in = np.zeros(self.n_states, bool)
        arrived_in = self.start > 0
        frontier, depth = np.flatnonzero(arrived_in), 0
        while frontier.size and depth != self.horizon:
            acted_in[frontier] = True
            possible = self.probabilities[:, frontier] > 0
            successors = self.successors[:, frontier]
            arrived_in[successors[possible]] = True
            onward = np.unique(successors[possible & ~self.terminals[:, frontier]])
            frontier, depth = onward[~acted_in[onward]], depth + 1
        return acted_in, arrived_in
