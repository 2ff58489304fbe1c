"""What can be known about an environment before training in it."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import gymnasium
from gymnasium import wrappers

from outrider.core.tally import Census
from outrider.envs.finite_env import FiniteEnv
from outrider.envs.make import EnvSource
from outrider.envs.mdp import FiniteMDP, Picture

# Wrappers that are known to change no observation, action or reward.
TRANSPARENT = (wrappers.OrderEnforcing, wrappers.PassiveEnvChecker, wrappers.TimeLimit)


@dataclass(frozen=True)
class Task:
    observation_space: gymnasium.Space
    action_space: gymnasium.Space
    limit: int | None
    """Steps after which an episode is truncated, if that is known."""
    mdp: FiniteMDP | None
    """The dynamics, only where they are certain to be the environment's."""
    countable: FiniteMDP | None
    """The MDP under any wrappers, whose states measure coverage."""
    observe: Callable[[int], Any] | None
    """What the agent sees in each of those states, unless a wrapper may alter it."""

    @property
    def picture(self) -> Picture | None:
        return self.countable.picture if self.countable else None

    @property
    def census(self) -> Census:
        if self.countable is None:
            return Census()
        acted_in, arrived_in = self.countable.reachable
        n_states, n_actions = self.countable.n_states, self.countable.n_actions
        return Census(n_states * n_actions, int(acted_in.sum()) * n_actions, int(arrived_in.sum()))


def layers(env: gymnasium.Env) -> list[gymnasium.Env]:
    """The wrappers from the outside in, then the environment itself."""
    return [env, *layers(env.env)] if isinstance(env, gymnasium.Wrapper) else [env]


def inspect_task(source: EnvSource) -> Task:
    with closing(source.make()) as env:
        *around, core = layers(env)
        countable = core.mdp if isinstance(core, FiniteEnv) else None
        limits = [w._max_episode_steps for w in around if isinstance(w, wrappers.TimeLimit)]
        if countable and countable.horizon:
            limits.append(countable.horizon)
        limit = min(limits, default=None)
        countable = countable and replace(countable, horizon=limit)

        # Exact types, because a subclass may override anything.
        unaltered = all(type(wrapper) in TRANSPARENT for wrapper in around)
        observe = core.observe if unaltered and type(core) is FiniteEnv else None
        mdp = countable if observe else None
        return Task(env.observation_space, env.action_space, limit, mdp, countable, observe)
