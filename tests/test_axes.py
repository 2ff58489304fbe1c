"""Naming a bonus changes the bonus and its weight, and nothing else."""

import pytest
from helpers import assert_same_learning

from outrider.study.config.catalogue import is_tabular
from outrider.study.config.resolve import resolve

OF_THE_BONUS = {"bonus", "beta", "bonus_options"}


@pytest.mark.parametrize("mode", ["integrated", "decoupled"])
@pytest.mark.parametrize(
    ("env", "learner"),
    [
        ("FrozenLake-v1", "dyna"),
        ("FrozenLake-v1", "sweep"),
        ("CartPole-v1", "dqn"),
        ("CartPole-v1", "ppo"),
        ("Pendulum-v1", "ppo"),
        ("MiniGrid-DoorKey-6x6-v0", "ppo"),
        ("ALE/Freeway-v5", "ppo"),
    ],
)
def test_the_learners_settings_do_not_depend_on_the_bonus(env, learner, mode):
    if "MiniGrid" in env:
        pytest.importorskip("minigrid")
    tasks, bonuses = {}, ["novelty", "dance", None]
    if mode == "integrated" or not is_tabular(learner):
        bonuses.append("none")
    first, *others = (
        resolve(env, learner, bonus, mode, tasks=tasks).settings.model_dump(exclude=OF_THE_BONUS)
        for bonus in bonuses
    )
    assert others == [first] * len(others)


@pytest.mark.parametrize(
    ("learner", "mode"),
    [
        *((learner, "integrated") for learner in ("dyna", "sweep", "dqn", "ppo")),
        *((learner, "decoupled") for learner in ("dqn", "ppo")),
    ],
)
def test_a_weight_of_0_gives_the_run_with_no_bonus(train, no_report, learner, mode):
    bonus = "recency" if learner in ("dyna", "sweep") else "rnd"
    none = train("FrozenLake-v1", learner, "none", mode, steps=2000, out="none")
    weightless = train("FrozenLake-v1", learner, bonus, mode, steps=2000, beta=0, out="zero")
    assert_same_learning(none, weightless, apart_from=["bonus", "agent_bytes"])
