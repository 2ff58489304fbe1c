"""What both tabular learners share when acting: a clock, ε, and turns for the exploiter."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from outrider.core.jit import entry, inlined
from outrider.tabular import rng
from outrider.tabular.settings import TabularSettings

CLOCK = np.dtype(
    [
        ("steps", "i8"),
        ("episode_steps", "i8"),
        ("backups", "i8"),
        ("epsilon", "f8"),
        ("exploiter_credit", "f8"),
        ("exploiting", "i8"),
    ]
)


class Habits(NamedTuple):
    epsilon: float
    epsilon_decay: float
    epsilon_final: float
    exploit_share: float
    horizon: int


def habits_from(settings: TabularSettings) -> Habits:
    return Habits(*(getattr(settings, name) for name in Habits._fields))


class Behaviour(NamedTuple):
    habits: Habits
    clock: NDArray  # [1] of CLOCK
    generator: NDArray


@entry
def new_behaviour(habits: Habits, key: np.uint64) -> Behaviour:
    behaviour = Behaviour(habits, np.zeros(1, CLOCK), np.zeros(1, np.uint64))
    behaviour.clock[0]["epsilon"] = habits.epsilon
    behaviour.generator[0] = key
    return behaviour


@inlined
def acts_at_random(behaviour: Behaviour) -> bool:
    """Toss ε's coin for this step, and decay ε."""
    habits, clock = behaviour.habits, behaviour.clock[0]
    epsilon = max(clock["epsilon"], habits.epsilon_final)
    if epsilon < 1e-12:
        return False  # and never decay into denormal numbers, which are slow
    clock["epsilon"] = epsilon * habits.epsilon_decay
    return rng.uniform(behaviour.generator) < epsilon


@inlined
def tick(behaviour: Behaviour) -> None:
    clock = behaviour.clock[0]
    clock["steps"] += 1
    clock["episode_steps"] += 1
    # An exploiter that walks in circles must not hold a task with no time limit forever.
    if clock["episode_steps"] == behaviour.habits.horizon:
        clock["exploiting"] = False


@inlined
def end_episode(behaviour: Behaviour, exploiter_may_act: bool) -> None:
    """Decide who acts in the next episode."""
    clock = behaviour.clock[0]
    clock["episode_steps"] = 0
    clock["exploiter_credit"] += behaviour.habits.exploit_share * exploiter_may_act
    clock["exploiting"] = clock["exploiter_credit"] >= 1
    clock["exploiter_credit"] -= clock["exploiting"]
