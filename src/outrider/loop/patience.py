"""Cutting a training episode that has stopped finding anything.

An Atari episode may last 27,000 steps, and an agent that has run out of ideas would spend nearly
all of them in places that it has already seen.
"""

import numpy as np
import torch
from numpy.typing import NDArray

from outrider.agents.settings import DeepSettings
from outrider.bonuses.parts.keys import StateKeys
from outrider.networks.inputs import Inputs
from outrider.networks.layout import ObservationLayout
from outrider.networks.state import Stateful


class Patience(Stateful):
    """It runs out after `steps` steps with no reward, and no picture that is new to the episode
    since its last reward. Pictures are compared as coarse tiles.
    """

    saved = ("seen", "waited")

    def __init__(self, layout: ObservationLayout, settings: DeepSettings):
        super().__init__()
        self.steps, self.reward_free = settings.patience, settings.reward_free
        self.keys = StateKeys(Inputs(layout, for_bonus=True), tiled=True)
        self.seen: list[set[int]] = [set() for _ in range(settings.num_envs)]
        self.waited = np.zeros(settings.num_envs, int)

    def runs_out(self, envs: slice, rows: NDArray, reward: NDArray, done: NDArray) -> NDArray:
        """Which of these environments' episodes to cut, now that they have come to `rows`."""
        observations, waited = torch.from_numpy(rows), self.waited[envs]
        self.keys.update(observations)
        waited += 1
        for index, key in enumerate(self.keys.pictures(observations).tolist()):
            seen = self.seen[envs.start + index]
            if done[index] or (reward[index] > 0 and not self.reward_free):
                seen.clear()
            if key not in seen:
                seen.add(key)
                waited[index] = 0
        cut = waited >= self.steps
        for index in cut.nonzero()[0].tolist():
            self.seen[envs.start + index].clear()
        return cut

    def forget(self) -> None:
        """Call this when every episode starts anew."""
        for seen in self.seen:
            seen.clear()
