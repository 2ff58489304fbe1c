"""Playing a task at random, with each observation as one row of numbers."""

import copy
import math
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray

from outrider.core.spaces import Path, ReadText, at_path, leaves
from outrider.core.text import WORDS, encode_text
from outrider.envs.player import Player
from outrider.envs.task import Task

# The chance that an action is the one before it again.
REPEAT = 0.25


class Entries:
    """Every number of an observation, side by side."""

    def __init__(self, space: Space):
        read = [(p, s) for p, s in leaves(space) if s.shape is not None or isinstance(s, ReadText)]
        self.leaves = dict(read)
        self.sizes = [2 * WORDS if s.shape is None else math.prod(s.shape) for _, s in read]
        self.size = sum(self.sizes)
        is_real = [isinstance(s, spaces.Box) and s.dtype.kind == "f" for _, s in read]
        self.real = np.repeat(is_real, self.sizes)
        self.in_vector = np.repeat([len(s.shape or ()) < 2 for _, s in read], self.sizes)
        self.in_text = np.repeat([s.shape is None for _, s in read], self.sizes)
        are_bytes = all(s.shape is None or s.dtype == np.uint8 for _, s in read)
        self.dtype = np.uint8 if are_bytes else np.float32

    def row(self, observation: Any) -> NDArray:
        values = [
            (encode_text if leaf.shape is None else np.ravel)(at_path(observation, path))
            for path, leaf in self.leaves.items()
        ]
        return np.concatenate(values, dtype=self.dtype, casting="unsafe")

    def by_path(self, row: NDArray) -> dict[Path, NDArray]:
        return dict(zip(self.leaves, np.split(row, np.cumsum(self.sizes)[:-1]), strict=True))


class Play(NamedTuple):
    """Consecutive steps, along the first axis."""

    obs: NDArray
    actions: NDArray
    next_obs: NDArray
    rewards: NDArray
    terminated: NDArray
    truncated: NDArray
    ages: NDArray
    """How many steps the episode had taken before."""


class RandomPlayer:
    def __init__(self, env: gymnasium.Env, task: Task, entries: Entries):
        self.player, self.entries = Player(env, task.normalisers, task.has_masks), entries
        self.actions: Any = copy.deepcopy(task.action_space)
        self.steps: list[tuple] = []

    def reset(self, seed: int, action_seed: int) -> None:
        self.actions.seed(action_seed)
        self.obs, self.age = self._row(self.player.reset(seed)), 0

    def step(self) -> bool:
        """Returns whether the episode has ended."""
        if self.player.choices:
            self.action = self._legal_action()
        elif not self.age or self.actions.np_random.random() > REPEAT:
            self.action = self.actions.sample()
        seen, reward, _, terminated, truncated = self.player.step(copy.copy(self.action))
        next_obs, action = self._row(seen), np.ravel(self.action)
        self.steps.append((self.obs, action, next_obs, reward, terminated, truncated, self.age))
        self.obs, self.age = next_obs, self.age + 1
        return terminated or truncated

    def take(self) -> Play:
        steps, self.steps = self.steps, []
        return Play(*map(np.asarray_chkfinite, zip(*steps, strict=True)))

    def _row(self, seen: Any) -> NDArray:
        return self.entries.row(seen[0] if self.player.choices else seen)

    def _legal_action(self) -> Any:
        player, space = self.player, self.actions
        masks = np.split(player.mask, np.cumsum(player.choices)[:-1])
        options = [space.np_random.choice(np.flatnonzero(mask)) for mask in masks]
        action = np.reshape(options, space.shape) + getattr(space, "start", 0)
        return action.astype(space.dtype)[()]


def play(player: RandomPlayer, steps: int) -> Play:
    ended = True
    for step in range(steps):
        if ended:
            player.reset(step, step)
        ended = player.step()
    return player.take()


def play_triplets(players: list[RandomPlayer], steps: int) -> tuple[Play, Play, Play]:
    """Three copies in step, from the same seeds. Only the last takes other actions."""
    ended = True
    for step in range(steps):
        if ended:
            for player, action_seed in zip(players, (step, step, step + steps), strict=True):
                player.reset(step, action_seed)
        endings = [player.step() for player in players]
        ended = any(endings)
    one, alike, other = (player.take() for player in players)
    return one, alike, other
