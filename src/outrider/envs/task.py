"""What can be known about an environment before training in it."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces, wrappers

from outrider.core.errors import UsageError
from outrider.core.failures import describe_error
from outrider.core.seeding import global_generators
from outrider.core.tally import Census
from outrider.envs.finite.discrete import count_states, finite_core
from outrider.envs.finite.env import FiniteEnv
from outrider.envs.finite.mdp import FiniteMDP, Picture
from outrider.envs.finite.toy_text import toy_text_mdp
from outrider.envs.layers import is_unaltered, layers
from outrider.envs.limits import time_limit
from outrider.envs.make import EnvSource
from outrider.envs.minigrid import is_minigrid, readable
from outrider.envs.normalisers import NO_NORMALISERS, Normalisers, find_normalisers

# A larger table's coverage is not measured.
MAX_TALLIED_PAIRS = 10**8


@dataclass(frozen=True)
class Task:
    observation_space: gymnasium.Space
    action_space: gymnasium.Space
    limit: int | None
    """Steps after which an episode is truncated, if that is known."""
    mdp: FiniteMDP | None = None
    """The dynamics, only where they are certain to be the environment's."""
    countable: FiniteMDP | None = None
    """The MDP under any wrappers, whose states measure coverage."""
    observe: Callable[[int], Any] | None = None
    """What the agent sees in each of those states, unless a wrapper may alter it."""
    normalisers: Normalisers = NO_NORMALISERS
    only_one: str | None = None
    """Why there can be only one copy of the environment at a time, if that is so."""
    frame_stack: int = 1
    """How many frames Gymnasium's wrapper stacks along the observation's first axis."""

    @cached_property
    def picture(self) -> Picture | None:
        mdp = self.countable
        if mdp is None or mdp.picture is None:
            return None
        likeliest = mdp.probabilities[-1].argmax(axis=-1)[..., None]
        moves = np.take_along_axis(
            np.where(mdp.terminals[-1], -1, mdp.successors[-1]), likeliest, -1
        )
        return replace(mdp.picture, first_state=int(mdp.start.argmax()), moves=moves[..., 0])

    @property
    def table_shape(self) -> tuple[int, int] | None:
        """Observations × actions, if both are discrete."""
        n_states = count_states(self.observation_space)
        if n_states is None or not isinstance(self.action_space, spaces.Discrete):
            return None
        return n_states, int(self.action_space.n)

    @property
    def tally_shape(self) -> tuple[int, int]:
        """The states × actions that coverage counts; (0, 0) if they cannot be counted."""
        if self.countable:
            return self.countable.n_states, self.countable.n_actions
        n_states, n_actions = self.table_shape or (0, 0)
        return (n_states, n_actions) if n_states * n_actions <= MAX_TALLIED_PAIRS else (0, 0)

    @property
    def census(self) -> Census:
        n_states, n_actions = self.tally_shape
        if self.countable is None:
            return Census(n_states * n_actions)
        acted_in, arrived_in = self.countable.reachable
        return Census(n_states * n_actions, int(acted_in.sum()) * n_actions, int(arrived_in.sum()))


@global_generators(0)
def inspect_task(source: EnvSource) -> Task:
    with closing(source.make()) as env:
        source.warn_if_outdated()
        core, unaltered = finite_core(env), is_unaltered(env)
        countable, observe = None, None
        if core:
            countable = core.mdp
            observe = core.observe if unaltered and type(core) is FiniteEnv else None
        elif unaltered and (countable := toy_text_mdp(env.unwrapped)):
            observe = int  # type: ignore[assignment]
            if source.make().get_wrapper_attr("P") != env.get_wrapper_attr("P"):
                raise UsageError(
                    f"{source.name} draws a new map each time it is made. Give it a desc."
                )
        if is_minigrid(env):
            env.reset(seed=0)  # some layouts set their limit only now
        limit = time_limit(env)
        countable = countable and replace(countable, horizon=limit)
        return Task(
            readable(env.observation_space),
            env.action_space,
            limit,
            countable if observe else None,
            countable,
            observe,
            find_normalisers(env),
            None if observe else _why_only_one(source, env),
            _frame_stack(env),
        )


def _frame_stack(env: gymnasium.Env) -> int:
    for layer in layers(env):
        # Any other wrapper that changes the space may have rearranged the frames.
        if layer.observation_space != env.observation_space:
            break
        if isinstance(layer, wrappers.FrameStackObservation) and layer.observation_space.shape:
            return layer.stack_size
    return 1


def _why_only_one(source: EnvSource, first: gymnasium.Env) -> str | None:
    try:
        second = source.make()
    except (Exception, SystemExit) as error:
        cause = describe_error(error.__cause__ or error)
        return f"making a second copy while one is open fails with {cause}"
    if second.unwrapped is first.unwrapped:
        return "it is the same environment each time, not a new one"
    second.close()
    return None
