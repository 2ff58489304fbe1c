"""Tabular learners in environments that Python steps."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from helpers import stored

import outrider
from outrider.envs.make import EnvSource
from outrider.envs.task import inspect_task

pytestmark = pytest.mark.usefixtures("no_report")


@pytest.mark.parametrize("learner", ["dyna", "sweep"])
def test_stepping_from_python_equals_the_compiled_loop(train, learner):
    def make():
        return gymnasium.make("outrider/BlockingMaze-v0", max_episode_steps=60)

    shared = {"steps": 3000, "seeds": 2, "eval_episodes": 1, "final_episodes": 1}
    compiled = stored(train(make, learner, **shared, out="a"))
    stepped = stored(train(lambda: gymnasium.Wrapper(make()), learner, **shared, out="b"))
    assert "q" in compiled.maps and "q" not in stepped.maps
    for name, curve in compiled.curves.items():
        np.testing.assert_allclose(stepped.curves[name], curve, rtol=1e-6, err_msg=name)
    np.testing.assert_array_equal(stepped.policy["actions"], compiled.policy["actions"])
    np.testing.assert_array_equal(stepped.maps["visits"], compiled.maps["visits"])


def test_the_compiled_loop_is_used_only_where_it_is_certain():
    def is_compiled(make):
        return inspect_task(EnvSource.of(make)).mdp is not None

    def patched():
        env = gymnasium.make("FrozenLake-v1")
        env.unwrapped.step = env.unwrapped.step
        return env

    subclass = type("Mine", (type(gymnasium.make("FrozenLake-v1").unwrapped),), {})
    assert is_compiled("FrozenLake-v1") and is_compiled("Taxi-v4")
    assert not is_compiled(lambda: gymnasium.make("Taxi-v4", fickle_passenger=True))
    assert not is_compiled(lambda: wrappers.ClipReward(gymnasium.make("Taxi-v4"), 0, 1))
    assert not is_compiled(patched) and not is_compiled(subclass)


def test_learns_the_environment_as_its_wrappers_make_it(train):
    def goal_hurts():
        env = gymnasium.make("outrider/Maze-v0", layout="S.G", max_episode_steps=10)
        return wrappers.TransformReward(env, lambda reward: 0.1 - 5 * reward)

    summary = train(goal_hurts, steps=2000).summary
    assert summary.final_return[0] == pytest.approx(1.0) and summary.coverage[0] == 100


class Lock(gymnasium.Env):
    """Eight right choices in a row open it. Nothing is numbered from zero."""

    observation_space = spaces.Tuple(
        (spaces.Discrete(9, start=10), spaces.MultiDiscrete([2, 3], start=[-1, 5]))
    )
    action_space = spaces.Discrete(3, start=-1)

    def __init__(self, fault=None):
        self.fault = fault

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.opened, self.code = 0, self.np_random.integers(3)
        return self.observe(), {}

    def observe(self):
        return 10 + self.opened, np.array([-1, 5 + self.code + 9 * (self.fault == "obs")])

    def step(self, action):
        assert self.action_space.contains(action)
        right = action + 1 == (self.code + self.opened) % 3
        self.opened += int(right)
        reward = np.nan if self.fault == "reward" else float(self.opened == 8)
        return self.observe(), reward, self.opened == 8 or not right, False, {}


@pytest.mark.parametrize("learner", ["dyna", "sweep"])
def test_tuple_and_multidiscrete_observations(train, learner):
    summary = train(Lock, learner, steps=8000, seeds=2, workers=2).summary
    assert list(summary.final_return) == [1, 1]
    assert list(summary.table_coverage) == pytest.approx([100 * 24 / 54] * 2)


@pytest.mark.parametrize(
    ("fault", "message"), [("obs", "outside its space"), ("reward", "reward is nan")]
)
def test_a_faulty_environment_stops_the_run_with_the_cause(train, fault, message):
    with pytest.raises(outrider.RunError, match=message):
        train(Lock, env_args={"fault": fault}, steps=100)


@pytest.mark.slow
def test_blackjack_is_learned_and_evaluated_over_many_episodes(train):
    summary = train("Blackjack-v1", steps=30_000, eval_every=30_000, final_episodes=5000).summary
    assert summary.learner[0] == "sweep" and -0.12 < summary.final_return[0] < 0.0


def test_a_table_too_large_is_refused_with_its_size(train):
    huge = type("Huge", (Lock,), {"observation_space": spaces.MultiDiscrete([100] * 6)})
    with pytest.raises(
        outrider.UsageError, match=r"states × 3 actions, which could take 7\.50e\+5 GB"
    ):
        train(huge, "sweep")
