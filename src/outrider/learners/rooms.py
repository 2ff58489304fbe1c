"""Which rooms of an Atari game have been seen. For measurement only: no learner reads it."""

import numpy as np
from numpy.typing import NDArray

from outrider.core.tally import RECENT_EPISODES
from outrider.learners.walked import Walked

# A room's number is one byte of the console's memory.
N_ROOMS = 256


class Rooms(Walked):
    def __init__(self, num_envs: int):
        super().__init__()
        self.steps, self.bonus = np.zeros(N_ROOMS), np.zeros(N_ROOMS)
        self.in_episode = np.zeros((num_envs, N_ROOMS), bool)
        self.per_episode: list[int] = []
        self.seen = np.zeros(N_ROOMS, bool)

    def visit(self, envs: slice, rooms: NDArray, done: NDArray) -> None:
        """One step. A back end may already report a new episode's room where one has ended."""
        current = self.in_episode[envs]
        current[~done, rooms[~done]] = self.seen[rooms] = True
        self.per_episode += current[done].sum(axis=1).tolist()
        del self.per_episode[:-RECENT_EPISODES]
        current[done] = False

    def earn(self, rooms: NDArray, bonuses: NDArray) -> None:
        self.steps += np.bincount(rooms.ravel(), minlength=N_ROOMS)
        self.bonus += np.bincount(rooms.ravel(), bonuses.ravel(), N_ROOMS)

    def measures(self) -> dict[str, float]:
        per_episode = float(np.mean(self.per_episode)) if self.per_episode else np.nan
        return {"rooms": float(self.seen.sum()), "episode_rooms": per_episode}

    def mean_bonuses(self) -> dict[str, float]:
        return {
            f"bonus_in_room_{room}": float(self.bonus[room] / self.steps[room])
            for room in np.flatnonzero(self.bonus)
        }
