"""The one definition of success, and what learners and reports make of it."""

import math

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from toy_envs import Counter, Toy
from training import Training

import outrider
from outrider.core import success
from outrider.run.evaluation import Episode, outcomes


def judged(rewards, terminated, flag=success.UNTOLD):
    return outcomes([Episode(np.array(rewards, float), terminated, not terminated, flag)])[0]


@pytest.mark.parametrize(
    ("rewards", "terminated", "outcome"),
    [
        ([0, 0, 1], True, success.SUCCEEDED),
        ([-1, -3, 20], True, success.SUCCEEDED),
        ([1], True, success.SUCCEEDED),
        ([-1], True, success.FAILED),
        ([0, 0, 0], True, success.FAILED),  # lava
        ([0, 0, 0], False, success.FAILED),
        ([-1, -1, -1], False, success.FAILED),
        ([-1, -1, -100], True, success.FAILED),  # a crash
        ([-1, -1, 0], True, success.ENDED),  # a goal, or a fall
        ([1, 1, 1], True, success.PAID),  # a pole that fell
        ([0, 5, 0], False, success.PAID),
        ([-1, -2, -1], False, success.COSTLY),
    ],
)
def test_without_a_flag_only_a_paid_ending_is_a_success(rewards, terminated, outcome):
    assert judged(rewards, terminated) == outcome
    assert judged(rewards, terminated, flag=0) == success.FAILED
    assert judged(rewards, terminated, flag=1) == success.SUCCEEDED


class Lottery(Toy):
    """Every episode is paid, and every fourth one says that it succeeded."""

    observation_space, action_space = spaces.Discrete(2), spaces.Discrete(2)

    def __init__(self, key, says_failure):
        self.key, self.says_failure, self.episodes = key, says_failure, 0

    def observe(self):
        return 0

    def step(self, action):
        won = self.np_random.random() < 0.25
        return 1, 1.0, True, False, {self.key: np.float32(won)} if won or self.says_failure else {}


@pytest.mark.parametrize("learner", ["sweep", "dqn", "ppo"])
@pytest.mark.parametrize(("key", "says_failure"), [("is_success", True), ("success", False)])
def test_the_success_rate_is_the_tasks_word(train, no_report, learner, key, says_failure):
    args = {"key": key, "says_failure": says_failure}
    result = train(Lottery, learner, env_args=args, steps=64, final_episodes=400)
    assert result.summary.success_rate[0] == pytest.approx(0.25, abs=0.07)
    played = outrider.evaluate(result.out, 400, env=Lottery)
    assert played.success.mean() == pytest.approx(0.25, abs=0.07)


def test_compiled_and_stepped_tasks_report_reaching_the_goal(train, no_report):
    def wrapped():
        return gymnasium.Wrapper(gymnasium.make("FrozenLake-v1"))

    for env in ("FrozenLake-v1", wrapped):
        summary = train(env, steps=3000).summary
        assert 0 < summary.success_rate[0] == pytest.approx(summary.final_return[0])


def test_a_task_with_a_score_has_no_success_rate(train, no_report):
    assert math.isnan(train("CartPole-v1", steps=64).summary.success_rate[0])


def test_a_task_that_only_charges_has_a_first_reward_when_it_ends(train, no_report):
    gymnasium.register(
        "Toll-v0", lambda: Counter(rewards=(-1, -1, -1)), reward_threshold=-3, max_episode_steps=9
    )
    summary = train("Toll-v0", num_envs=1, steps=64).summary
    assert (summary.success_rate[0], summary.first_reward_step[0]) == (1, 3)


class Fall(Counter):
    def step(self, action):
        return (*super().step(action)[:4], {"is_success": False})


@pytest.mark.parametrize("env", [Counter, Fall])
def test_the_explorer_goes_on_exploring_however_often_it_dies(env):
    ppo = Training(env, "ppo", "scout", "decoupled", {"rewards": (-1, -1, 0)})
    ppo.advance(96)
    schedule = ppo.strategy.schedule
    assert schedule.exploring_first
    assert (ppo.strategy.imitations["1"].written > 0) == schedule.exploitable == (env is Counter)


def test_an_episode_that_a_resume_cuts_counts_as_nothing():
    settings = {"num_envs": 1, "rollout": 4, "sil": True}
    ppo = Training(Counter, "ppo", "none", env_args={"rewards": (1, 1, 1)}, **settings)
    ppo.advance(2)
    ppo.collector.reset(1)
    ppo.advance(2)
    assert not ppo.strategy.schedule.did_well and not ppo.strategy.imitations["0"].written


@pytest.mark.parametrize(("terminal", "last_return"), [(True, 1), (False, 1 + 0.5 * 10)])
def test_self_imitation_honours_timeout_is_terminal(terminal, last_return):
    settings = {"num_envs": 1, "rollout": 3, "sil": True, "gamma": 0.5}
    ppo = Training(
        Counter, "ppo", "none", None, {"truncates": True}, timeout_is_terminal=terminal, **settings
    )
    ppo.exploiter.value_centre.fill_(10)
    ppo.advance(3)
    assert ppo.strategy.imitations["0"].ring["returns"][2] == last_return
