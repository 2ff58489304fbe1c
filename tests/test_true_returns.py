"""The reported return is the task's own, on environments as people write them."""

import functools
import random

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from helpers import assert_same_learning, stored
from toy_envs import Counter, Toy

import outrider
from outrider.envs.normalisers import Normalisers, find_normalisers

pytestmark = pytest.mark.usefixtures("no_report")
FEW = {"eval_episodes": 2, "final_episodes": 2}


class Ticker(Toy):
    """It pays 1 at each step, and declares no limit."""

    observation_space, action_space = spaces.Discrete(2), spaces.Discrete(2)

    def __init__(self, length=10):
        self.length = length

    def observe(self):
        return self.t % 2

    def step(self, action):
        self.t += 1
        return self.observe(), np.ones(1), False, self.t == self.length, {}


@pytest.mark.parametrize("learner", ["sweep", "dqn", "ppo"])
def test_long_episodes_are_scored_whole_before_training_has_finished_one(train, learner):
    result = train(Ticker, learner, env_args={"length": 2300}, steps=64, eval_every=32, **FEW)
    curve = stored(result).curves["eval_return"]
    assert set(curve[np.isfinite(curve)]) == {2300}
    assert outrider.evaluate(result.out, 1, env=Ticker)["return"][0] == 2300


def test_an_endless_task_is_scored_over_the_horizon_and_says_so(train):
    with pytest.warns(UserWarning, match="did not end.*1,000 steps"):
        result = train(Ticker, env_args={"length": None}, steps=64, **FEW)
    assert result.summary.final_return[0] == 1000 and stored(result).notes


def test_a_horizon_that_the_user_gives_ends_evaluation(train):
    assert train(Ticker, steps=64, horizon=4, **FEW).summary.final_return[0] == 4


class OwnScale(gymnasium.Wrapper):
    """Divides rewards and centres observations by running means, as a user might."""

    def __init__(self, env):
        super().__init__(env)
        self.observation_space = spaces.Box(-np.inf, np.inf, (1,))
        self.count, self.mean, self.paid = 0, 0.0, 1.0

    def centred(self, obs):
        self.count += 1
        self.mean += (obs - self.mean) / self.count
        return (obs - self.mean).astype(np.float32)

    def reset(self, **arguments):
        obs, info = self.env.reset(**arguments)
        return self.centred(obs), info

    def step(self, action):
        obs, reward, *rest = self.env.step(action)
        self.paid += abs(reward)
        return self.centred(obs), reward / self.paid, *rest


class Halved(gymnasium.RewardWrapper):
    def reward(self, reward):
        return reward / 2


def gymnasiums_scale(env):
    env = wrappers.NormalizeReward(wrappers.NormalizeObservation(env))
    return wrappers.ClipReward(env, -0.1, 0.1)


def test_normalisers_are_told_from_wrappers_that_define_the_task():
    assert find_normalisers(Halved(Counter())) == Normalisers()
    assert find_normalisers(OwnScale(Halved(Counter()))) == (("OwnScale",), "OwnScale")


class Halves(Toy):
    """Action 0 pays 2 in the first four steps, and action 1 in the last four."""

    observation_space, action_space = spaces.Box(0, 8, (1,)), spaces.Discrete(2)

    def observe(self):
        return np.float32([self.t])

    def step(self, action):
        reward, self.t = 2.0 * (action == (self.t >= 4)), self.t + 1
        return self.observe(), reward, self.t == 8, False, {}


@pytest.mark.parametrize("scale", [OwnScale, gymnasiums_scale])
def test_a_policy_trained_under_normalisers_scores_the_tasks_return(train, scale):
    def make():
        return scale(Halved(Halves()))

    train(make, "ppo", "none", steps=4096, eval_greedy=True)
    result = train(make, "ppo", "none", steps=8192, eval_greedy=True)
    assert result.summary.final_return[0] == 8 and result.summary.final_train_return[0] > 6
    assert outrider.evaluate(result.out, 1, env=make)["return"][0] == 8
    with pytest.warns(UserWarning, match="prepare"):
        outrider.load(result.out)(np.zeros(1, np.float32))


def test_the_two_gymnasium_back_ends_give_one_run(train):
    class Mixed(Counter):
        def step(self, action):
            depth = 0.7 if self.np_random.random() < 0.3 else 0
            info = {"depth": depth, "success": depth > 0, "handle": (n for n in ())}
            return (*super().step(action)[:4], info)

    def make():
        return gymnasiums_scale(Mixed())

    settings = {"steps": 128, "num_envs": 2, "difficulty_key": "depth", **FEW}
    runs = [
        train(make, "ppo", "dance", backend=backend, out=backend, **settings)
        for backend in ("gymnasium", "processes")
    ]
    assert_same_learning(*runs)


class Robot(Ticker):
    in_use = False

    def __init__(self):
        super().__init__()
        if Robot.in_use:
            raise ConnectionError("busy")
        Robot.in_use = True

    def close(self):
        Robot.in_use = False


@pytest.mark.parametrize("learner", ["sweep", "dqn", "ppo"])
@pytest.mark.parametrize("shared", [False, True])
def test_an_environment_of_which_there_is_only_one_trains(train, learner, shared):
    only = Ticker()
    make = (lambda: wrappers.OrderEnforcing(only)) if shared else Robot
    summary = train(make, learner, steps=256, eval_every=25, seeds=2, workers=2, **FEW).summary
    assert {*summary.final_return, *summary.final_train_return} == {10} and not Robot.in_use


def test_more_copies_than_there_can_be_are_refused(train):
    with pytest.raises(outrider.UsageError, match=r"num_envs=1.*ConnectionError: busy"):
        train(Robot, "ppo", num_envs=2)


class Dice(Ticker):
    def step(self, action):
        obs, _, *rest = super().step(action)
        return obs, np.random.rand() + random.random(), *rest  # noqa: NPY002


@pytest.mark.parametrize("learner", ["sweep", "ppo"])
def test_global_generators_follow_the_seed_and_are_left_as_they_were(train, learner):
    def states():
        return random.getstate(), np.random.get_state()[1:3][1]  # noqa: NPY002

    run, before = functools.partial(train, Dice, learner, steps=256, **FEW), states()
    first = run(out="first", eval_every=64)
    assert states() == before
    np.random.rand()  # noqa: NPY002
    assert_same_learning(first, run(out="second", eval_every=64))
    total = first.summary.cumulative_reward[0]
    assert run(out="third", eval_every=128).summary.cumulative_reward[0] == total
    assert run(out="fourth", seed=1).summary.cumulative_reward[0] != total


def test_gymnasiums_warnings_reach_the_user(train):
    with pytest.warns(UserWarning, match="CartPole-v0 is out of date.*CartPole-v1"):
        train("CartPole-v0", steps=64, **FEW)

    class Doubles(Counter):
        def observe(self):
            return np.float64([self.t])

    gymnasium.register("Doubles-v0", Doubles)
    with pytest.warns(UserWarning, match="float32"):
        train("Doubles-v0", steps=64, **FEW)


def test_a_constructor_that_fails_without_a_message_is_named(train):
    def make():
        raise KeyError

    with pytest.raises(outrider.UsageError, match=r"KeyError \(in make, .*test_true_returns.py"):
        train(make)
