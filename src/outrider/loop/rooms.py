"""Which rooms of a game have been seen. For measurement only: no learner reads it."""

from collections import deque

import numpy as np
from numpy.typing import NDArray

from outrider.bonuses.driver import BonusDriver
from outrider.core.tally import RECENT_EPISODES
from outrider.core.transitions import Rollout
from outrider.loop.collector import Steps
from outrider.loop.training import Listener
from outrider.networks.state import Stateful
from outrider.run.progress import Point

# The key of an environment's info that holds the room, as one byte of the console's memory.
ROOM, N_ROOMS = "room", 256


class Rooms(Listener, Stateful):
    saved = ("steps", "bonus", "in_episode", "per_episode", "seen")

    def __init__(self, num_envs: int, driver: BonusDriver | None):
        super().__init__()
        self.divisor = lambda: driver.scale.divisor if driver else 1.0
        self.steps, self.bonus = np.zeros(N_ROOMS), np.zeros(N_ROOMS)
        self.in_episode, self.seen = np.zeros((num_envs, N_ROOMS), bool), np.zeros(N_ROOMS, bool)
        self.per_episode: deque[int] = deque(maxlen=RECENT_EPISODES)

    def on_steps(self, steps: Steps) -> None:
        self.in_episode[steps.starts] = False
        for rooms, done in zip(steps.infos[ROOM].astype(int), steps.done, strict=True):
            # A back end may already report a new episode's room where one has ended.
            self.in_episode[~done, rooms[~done]] = self.seen[rooms] = True
            self.per_episode += self.in_episode[done].sum(axis=1).tolist()
            self.in_episode[done] = False

    def on_update(self, rollout: Rollout, bonuses: NDArray | None) -> None:
        if bonuses is not None:
            rooms = rollout.infos[ROOM].astype(int).ravel()
            self.steps += np.bincount(rooms, minlength=N_ROOMS)
            self.bonus += np.bincount(rooms, bonuses.ravel() * self.divisor(), N_ROOMS)

    def measure(self) -> Point:
        per_episode = float(np.mean(self.per_episode)) if self.per_episode else np.nan
        return {"rooms": float(self.seen.sum()), "episode_rooms": per_episode}

    def mean_bonuses(self) -> Point:
        """Before scaling, in each room."""
        return {
            f"bonus_in_room_{room}": float(self.bonus[room] / self.steps[room])
            for room in np.flatnonzero(self.bonus)
        }
