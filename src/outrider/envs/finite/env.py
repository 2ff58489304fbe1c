"""Any finite MDP as a Gymnasium environment."""

import inspect
import pkgutil
from bisect import bisect_right
from dataclasses import replace
from typing import Any, ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from outrider.core.checks import check_range
from outrider.core.errors import UsageError, unknown
from outrider.envs import TASKS
from outrider.envs.finite.mdp import FiniteMDP

OBSERVATIONS = ("index", "onehot", "xy")
SYMBOLS = np.array(list(".#GA"))
COLOURS = np.array([[245, 245, 240], [60, 64, 72], [0, 158, 115], [213, 94, 0]], np.uint8)


class FiniteEnv(gymnasium.Env):
    """Observations are the state's `index`, its `onehot` vector, or its cell as `xy` in [0, 1]."""

    metadata: ClassVar = {"render_modes": ["rgb_array", "ansi"], "render_fps": 8}  # type: ignore[misc]

    def __init__(self, mdp: FiniteMDP, obs: str = "index", render_mode: str | None = None):
        if obs not in OBSERVATIONS:
            raise unknown("obs", str(obs), OBSERVATIONS)
        if mdp.picture is None and (obs == "xy" or render_mode):
            raise UsageError("Rendering and xy observations need an MDP with a picture.")
        self.mdp, self.obs, self.render_mode = mdp, obs, render_mode
        self.action_space = spaces.Discrete(mdp.n_actions)
        if obs == "index":
            self.observation_space = spaces.Discrete(mdp.n_states)
        else:
            self.observation_space = spaces.Box(0, 1, (2 if obs == "xy" else mdp.n_states,))
        if obs == "xy" and mdp.picture:
            extent = np.maximum(np.array(mdp.picture.shape) - 1, 1)
            self._xy = (mdp.picture.cells.clip(0) / extent)[:, ::-1].astype(np.float32)
        self._starts = np.flatnonzero(mdp.start)
        self._start_chances = mdp.start[self._starts].cumsum()[:-1].tolist()
        self._certain = mdp.successors.shape[-1] == 1

        self.state = int(self._starts[0])
        self.episode_steps = 0
        # The world changes by this clock. Parallel copies share a step count by ticking faster,
        # and an evaluation copy holds the world still with a rate of 0.
        self.clock, self.clock_rate = 0, 1
        self.last_move = (self.state, 0, self.state)

    @property
    def phase(self) -> int:
        return bisect_right(self.mdp.changes, self.clock)

    def observe(self, state: int) -> Any:
        if self.obs == "index":
            return state
        if self.obs == "xy":
            return self._xy[state].copy()
        return np.eye(1, self.mdp.n_states, state, dtype=np.float32)[0]

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Start an episode. Giving a seed starts a new experiment, so the clock restarts too."""
        super().reset(seed=seed)
        if seed is not None and self.clock_rate:
            self.clock = 0
        self.state = int(self._starts[bisect_right(self._start_chances, self.np_random.random())])
        self.episode_steps = 0
        return self.observe(self.state), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        mdp, action = self.mdp, int(action)
        if not 0 <= action < mdp.n_actions:
            raise ValueError(f"Action {action} is outside {self.action_space}.")
        pair = (self.phase, self.state, action)
        drawn = 0
        if not self._certain:
            drawn = bisect_right(mdp.cumulative_probabilities[pair], self.np_random.random())
        outcome = (*pair, drawn)
        self.last_move = (self.state, action, mdp.successors.item(outcome))
        self.state = self.last_move[2]
        self.episode_steps += 1
        self.clock += self.clock_rate
        reward, terminated = float(mdp.rewards.item(outcome)), mdp.terminals.item(outcome)
        truncated = self.episode_steps == mdp.horizon and not terminated
        return self.observe(self.state), reward, terminated, truncated, {}

    def render(self) -> Any:
        picture = self.mdp.picture
        if self.render_mode is None or picture is None:
            return None
        kinds: NDArray = picture.walls[self.phase].astype(int)
        kinds[tuple(picture.cells[picture.goals].T)] = 2
        kinds[tuple(picture.cells[self.state])] = 3
        if self.render_mode == "ansi":
            return "".join("".join(row) + "\n" for row in SYMBOLS[kinds])
        # An even number of pixels per cell, since video codecs refuse odd sizes.
        pixels = 2 * int(np.clip(256 // max(picture.shape), 1, 16))
        return COLOURS[kinds].repeat(pixels, axis=0).repeat(pixels, axis=1)


def permute_actions(mdp: FiniteMDP, seed: int) -> FiniteMDP:
    """The same task with each state's actions in a random order."""
    check_range("action_seed", seed, 0, 2**32 - 1)
    order = np.random.default_rng(seed).random((mdp.n_states, mdp.n_actions)).argsort(axis=1)
    states = np.arange(mdp.n_states)[:, None]
    return replace(
        mdp,
        successors=mdp.successors[:, states, order],
        probabilities=mdp.probabilities[:, states, order],
        rewards=mdp.rewards[:, states, order],
        terminals=mdp.terminals[:, states, order],
        picture=mdp.picture and replace(mdp.picture, arrows=mdp.picture.arrows[states, order]),
    )


def build(
    builder: str,
    obs: str = "index",
    action_seed: int | None = None,
    render_mode: str | None = None,
    **arguments: Any,
) -> FiniteEnv:
    """The entry point of every registered task."""
    if builder not in (known for known, _, _ in TASKS.values()):
        raise UsageError("The argument 'builder' is Outrider's own.")  # it names code to run
    build_mdp = pkgutil.resolve_name(f"outrider.envs.finite.{builder}")
    accepted = [*inspect.signature(build_mdp).parameters, "obs", "action_seed", "max_episode_steps"]
    for name in arguments:
        if name not in accepted:
            raise unknown("environment argument", name, accepted)
    mdp = build_mdp(**arguments)
    return FiniteEnv(
        mdp if action_seed is None else permute_actions(mdp, action_seed), obs, render_mode
    )


# Gymnasium reads the render modes from the entry point before it makes the environment.
build.metadata = FiniteEnv.metadata  # type: ignore[attr-defined]
