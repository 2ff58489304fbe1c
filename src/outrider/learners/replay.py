"""Replay that stores each frame once.

Each environment writes frames to its own ring, and an observation is a run of `frames` of them.
A step that slides the stack by one frame writes one; any other writes a whole observation. That
is decided by comparing the data, so observations come back exactly whatever the padding.
"""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from outrider.core.jit import entry
from outrider.learners.collector import Rollout
from outrider.learners.walked import Walked
from outrider.networks.layout import ObservationLayout
from outrider.networks.state import freeze, thaw

# `obs` and `next_obs` count frames from the start of training; the ring's index is a remainder.
TRANSITION = np.dtype(
    [
        ("obs", "i8"),
        ("next_obs", "i8"),
        ("action", "i8"),
        ("reward", "f4"),
        ("terminated", "?"),
        ("done", "?"),
    ]
)


class Chains(NamedTuple):
    """Sampled runs of n consecutive transitions, shape [batch, n]."""

    envs: NDArray
    transitions: NDArray
    memos: NDArray
    within: NDArray
    """False past an episode's end or the newest transition, where the last one is repeated."""


@entry
def _continues(ring: NDArray, written: int, frames: NDArray) -> bool:
    """Whether `frames` are the last ones written."""
    if written < len(frames):
        return False
    different = 0
    for index in range(len(frames)):
        stored = ring[(written - len(frames) + index) % len(ring)]
        for byte in range(len(stored)):
            different |= stored[byte] ^ frames[index, byte]
    return different == 0


@entry
def _write(rings: NDArray, written: NDArray, stacks: NDArray, starts: NDArray) -> None:
    """Store stacks [T, N, frames, bytes] for obs and next_obs in turn; note where each starts."""
    depth = stacks[0].shape[2]
    for t in range(starts.shape[1]):
        for env in range(starts.shape[2]):
            for which in range(2):
                stack, ring = stacks[which][t, env], rings[env]
                # An observation usually repeats the last successor; a successor slides it by one.
                shared = depth - which
                if not _continues(ring, written[env], stack[:shared]):
                    shared = 0
                for frame in stack[shared:]:
                    slot = ring[written[env] % len(ring)]
                    for byte in range(len(frame)):
                        slot[byte] = frame[byte]
                    written[env] += 1
                starts[which, t, env] = written[env] - depth


class Replay(Walked):
    unsaved = ("rings", "transitions", "memos")

    def __init__(self, layout: ObservationLayout, size: int, num_envs: int, rollout_length: int):
        super().__init__()
        # At least one rollout must fit, even if none of its frames is shared.
        self.layout, self.slots = layout, max(size // num_envs, 2 * layout.frames * rollout_length)
        self.written = np.zeros(num_envs, np.int64)
        self.transitions = np.zeros((self.slots, num_envs), TRANSITION)
        self._allocate(depth=layout.frames, memo_width=0)
        self.oldest, self.end = 0, 0

    def _allocate(self, depth: int, memo_width: int) -> None:
        self.depth, num_envs = depth, len(self.written)
        self.rings = np.zeros((num_envs, self.slots, self.layout.row_bytes // depth), np.uint8)
        self.memos = np.zeros((self.slots, num_envs, memo_width), np.float32)

    def add(self, rollout: Rollout, reward: NDArray, memo: NDArray) -> None:
        """Store a rollout with its extrinsic rewards and the bonus's [T·N, k] memos."""
        length, num_envs = rollout.done.shape
        if self.end == 0:
            # Channels that only look like a stack are stored as one frame.
            older = rollout.obs.unflatten(2, (self.depth, -1))[:, :, 1:]
            newer = rollout.next_obs.unflatten(2, (self.depth, -1))[:, :, :-1]
            slides = (older == newer).flatten(2).all(dim=2).float().mean() > 0.9
            self._allocate(self.depth if slides else 1, memo.shape[1])
        stacks = tuple(
            rows.cpu().numpy().view(np.uint8).reshape(length, num_envs, self.depth, -1)
            for rows in (rollout.obs, rollout.next_obs)
        )
        starts = np.zeros((2, length, num_envs), np.int64)
        _write(self.rings, self.written, stacks, starts)  # type: ignore[arg-type]

        rows = np.arange(self.end, self.end + length) % self.slots
        columns = (
            *starts,
            rollout.action[..., 0].cpu().numpy(),
            reward,
            rollout.terminated,
            rollout.done,
        )
        for name, values in zip(TRANSITION.names or (), columns, strict=True):
            self.transitions[name][rows] = values
        self.memos[rows] = memo.reshape(length, num_envs, memo.shape[1])
        self.end += length
        self.oldest = max(self.oldest, self.end - self.slots)
        overwritten = self.written - self.slots
        while (self.transitions["obs"][self.oldest % self.slots] < overwritten).any():
            self.oldest += 1

    def end_episodes(self) -> None:
        """Mark the newest transitions as truncated, because their episodes will not go on."""
        self.transitions["done"][(self.end - 1) % self.slots] = True

    def sample(self, count: int, n_step: int, rng: np.random.Generator) -> Chains:
        envs = rng.integers(len(self.rings), size=(count, 1))
        times = rng.integers(self.oldest, self.end, size=(count, 1)) + np.arange(n_step)
        within = times < self.end
        ended = self.transitions["done"][times[:, :-1] % self.slots, envs]
        within[:, 1:] &= ~np.logical_or.accumulate(ended, axis=1)
        rows = np.minimum(times, times[:, :1] + within.sum(axis=1, keepdims=True) - 1) % self.slots
        return Chains(envs, self.transitions[rows, envs], self.memos[rows, envs], within)

    def observations(self, envs: NDArray, starts: NDArray) -> Tensor:
        """The packed rows of the observations that start at these [batch, k] frames."""
        frames = self.rings[
            envs[..., None], (starts[..., None] + np.arange(self.depth)) % self.slots
        ]
        return torch.from_numpy(frames.reshape(starts.size, -1).view(self.layout.dtype))

    def get_extra_state(self) -> dict:
        # Only what is in use, so that a checkpoint is no larger than what was collected.
        used = [
            torch.from_numpy(ring[:n]) for ring, n in zip(self.rings, self.written, strict=True)
        ]
        rest = {name: freeze(getattr(self, name)[: self.end]) for name in ("transitions", "memos")}
        return {"rest": super().get_extra_state() | rest, "rings": used}

    def set_extra_state(self, state: dict) -> None:
        rest = dict(state["rest"])
        transitions, memos = thaw(rest.pop("transitions")), thaw(rest.pop("memos"))
        super().set_extra_state(rest)
        self._allocate(self.depth, memos.shape[2])
        self.transitions[: len(transitions)], self.memos[: len(memos)] = transitions, memos
        for ring, used in zip(self.rings, state["rings"], strict=True):
            ring[: len(used)] = used.numpy()
