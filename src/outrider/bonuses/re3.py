"""Random encoders for efficient exploration (Seo et al., 2021)."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from outrider.bonuses.bonus import new_encoder
from outrider.bonuses.options import NetworkOptions
from outrider.bonuses.parts.counted import Lifelong
from outrider.bonuses.parts.hashes import hash_rows
from outrider.bonuses.parts.reservoir import Reservoir
from outrider.bonuses.parts.slices import in_slices
from outrider.core.checks import Count, Width
from outrider.core.jit import entry
from outrider.core.transitions import Transitions

# How many states are compared with the memory at once.
ROWS = 256


class RE3(Lifelong):
    """r = the distance from f(s′) to its k-th nearest other remembered feature, f being frozen."""

    saved = ("hashes",)

    class Options(NetworkOptions):
        features: Width = 50
        """Size of the random features."""
        neighbours: Width = 3
        """The distance is to the k-th nearest neighbour, and this is k."""
        capacity: Count = 4096
        """Features remembered: an even sample of all that were seen."""

    def build(self) -> None:
        options = self.options
        self.encoder = new_encoder(self, options.features).requires_grad_(False)
        self.memory = Reservoir(options.capacity, torch.zeros(options.features))
        # Features drift with the inputs' statistics, so a state finds its own entry by its hash.
        self.hashes = np.zeros(options.capacity, np.uint64)

    def observe(self, arrivals: Transitions) -> None:
        for rows in arrivals.next_obs.split(ROWS):
            features, n_stored = self._features(rows), len(self.memory.contents)
            candidates = torch.cat([self.memory.contents, features])
            slots = self.memory.add(features, self.rng)
            kept = slots < len(self.hashes)
            self.hashes[slots[kept]] = hash_rows(rows.cpu().numpy())[kept]
            absent = _absent_on_arrival(n_stored, slots, len(self.hashes))
            self.on_arrival.append(self._distances(features, candidates, absent).cpu().numpy())

    def current_reward(self, batch: Transitions) -> Tensor:
        stored, distances = self.memory.contents, []
        for rows in batch.next_obs.split(ROWS):
            # One entry is the state itself, if it is remembered. Its other visits are neighbours.
            same = hash_rows(rows.cpu().numpy())[:, None] == self.hashes[: len(stored)]
            itself = np.zeros_like(same)
            itself[np.arange(len(rows)), same.argmax(axis=1)] = same.any(axis=1)
            distances.append(self._distances(self._features(rows), stored, itself))
        return torch.cat(distances)

    def _features(self, rows: Tensor) -> Tensor:
        return in_slices(lambda piece: self.encoder(self.inputs(piece)), rows)

    def _distances(self, features: Tensor, candidates: Tensor, excluded: NDArray) -> Tensor:
        """The distance to the k-th nearest candidate, the farthest of fewer, or 0 if none."""
        order = torch.addmm(candidates.square().sum(dim=1), features, candidates.T, alpha=-2)
        order.masked_fill_(torch.from_numpy(excluded).to(self.device), torch.inf)
        nearest = order.topk(min(self.options.neighbours, len(candidates)), largest=False)
        found = nearest.values.isfinite().sum(dim=1)
        chosen = nearest.indices.gather(1, (found[:, None] - 1).clamp(min=0))[:, 0]
        # The expanded square above ranks well, but rounds a distance of 0 to noise.
        return (features - candidates[chosen]).norm(dim=1) * (found > 0)


@entry
def _absent_on_arrival(n_stored: int, slots: NDArray, capacity: int) -> NDArray:
    """[new, stored + new]: which states were not in the memory when each new one arrived.

    The new states take their `slots` in order, and each evicts the state that held its slot.
    """
    absent = np.zeros((len(slots), n_stored + len(slots)), np.bool_)
    absent[:, n_stored:] = True
    holders = np.arange(n_stored + len(slots))
    for row, slot in enumerate(slots):
        if slot < capacity:
            absent[row + 1 :, holders[slot]] = True
            holders[slot] = n_stored + row
            absent[row + 1 :, holders[slot]] = False
    return absent
