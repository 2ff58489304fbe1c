"""What random play shows of a task, and what the defaults make of it."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import slow
from toy_envs import Toy
from training import Training

import outrider
from outrider.networks.recurrence import new_gru, unroll
from outrider.study.config.resolve import resolve


class Distracted(gymnasium.Wrapper):
    """MountainCar, with one more number in the middle."""

    def __init__(self, kind):
        super().__init__(gymnasium.make("MountainCar-v0"))
        self.kind, self.unseeded = kind, np.random.default_rng()
        self.observation_space = spaces.Box(-2, 2, (3,))

    def show(self, seen):
        extra = {
            "clock": self.t / 200,
            "seeded noise": self.np_random.random(),
            "unseeded noise": self.unseeded.random(),
            "trembling": 1e-6 * np.sin(self.t),
            "settling": max(0, 1 - self.t / 10),
        }
        return np.insert(seen, 1, extra[self.kind])

    def reset(self, **arguments):
        self.t, (seen, info) = 0, self.env.reset(**arguments)
        return self.show(seen), info

    def step(self, action):
        self.t, (seen, *rest) = self.t + 1, self.env.step(action)
        return self.show(seen), *rest


@pytest.mark.parametrize("kind", ["clock", "seeded noise", "unseeded noise"])
def test_noise_and_clocks_are_found(kind):
    config = resolve(Distracted, env_args={"kind": kind})
    assert config.task.traits.distractors[()].tolist() == [False, True, False]
    assert config.settings.hide_distractors


@pytest.mark.parametrize("kind", ["trembling", "settling"])
def test_an_object_that_has_not_been_touched_yet_is_no_distractor(kind):
    assert not resolve(Distracted, env_args={"kind": kind}).settings.hide_distractors


class Television(Toy):
    """A dot that walks along a picture's top row, above a green band of noise."""

    observation_space = spaces.Box(0, 255, (10, 12, 3), np.uint8)
    action_space = spaces.Discrete(2)

    def __init__(self, noisy=True):
        self.noisy = noisy

    def begin(self):
        self.x = 0

    def observe(self):
        picture = np.zeros((10, 12, 3), np.uint8)
        picture[0, self.x], picture[7:, :, 1] = (
            255,
            self.noisy * self.np_random.integers(256, size=(3, 12)),
        )
        return picture

    def step(self, action):
        self.t, self.x = self.t + 1, np.clip(self.x + 2 * action - 1, 0, 11)
        return self.observe(), 0.0, False, self.t == 20, {}


@pytest.mark.parametrize(
    ("learner", "bonus"), [("ppo", "scout"), slow("ppo", "dance"), ("dqn", "rnd")]
)
def test_a_bonus_is_the_same_with_noise_as_without(learner, bonus):
    noisy, clean = (
        Training(Television, learner, bonus, env_args={"noisy": noisy}, warmup=0)
        for noisy in (True, False)
    )
    rollout = noisy.rollout()
    steps = rollout.transitions
    obs, next_obs = (rows.unflatten(2, (3, 10, 12)).clone() for rows in (steps.obs, steps.next_obs))
    obs[..., 7:, :] = next_obs[..., 7:, :] = 0
    cleaned = steps._replace(obs=obs.flatten(2), next_obs=next_obs.flatten(2))
    for _ in range(2):  # The second time shows what the bonus has learned from the first.
        expected = clean.strategy.learn(rollout._replace(transitions=cleaned), 1000)
        assert (noisy.strategy.learn(rollout, 1000) == expected).all() and expected.any()


class Walk(Toy):
    """A walk on a ring of five places. A step pays for going right if what `pays_by` is odd."""

    observation_space, action_space = spaces.Discrete(5), spaces.Discrete(2)

    def __init__(self, pays_by):
        self.pays_by = pays_by

    def begin(self):
        self.path = [int(self.np_random.integers(5))] * 4

    def observe(self):
        return self.path[-1]

    def step(self, action):
        cues = {"present": self.path[-1], "past": self.path[-4], "start": self.path[0]}
        cue = cues.get(self.pays_by, self.np_random.integers(2))
        self.path.append((self.path[-1] + 2 * action - 1) % 5)
        return self.observe(), float(action == cue % 2), False, len(self.path) == 30, {}


@pytest.mark.parametrize(
    ("pays_by", "learner"),
    [("present", "sweep"), ("chance", "sweep"), ("past", "ppo"), ("start", "ppo")],
)
def test_a_table_gives_way_to_a_memory_only_if_the_past_explains_rewards(pays_by, learner):
    settings = resolve(Walk, env_args={"pays_by": pays_by}).settings
    assert settings.learner == learner and getattr(settings, "recurrent", True)


def positions_of_cartpole():
    space = spaces.Box(-5, 5, (2,))
    return gymnasium.wrappers.TransformObservation(
        gymnasium.make("CartPole-v1"), lambda seen: seen[::2], space
    )


@pytest.mark.parametrize(
    ("env", "bonus", "recurrent"),
    [
        ("MountainCar-v0", "scout", False),
        ("MountainCarContinuous-v0", "scout", False),
        ("Acrobot-v1", "scout", False),
        ("Pendulum-v1", "none", False),
        ("CartPole-v1", "none", False),
        (positions_of_cartpole, "none", True),
        ("MiniGrid-MemoryS9-v0", "scout", True),
        ("MiniGrid-Fetch-5x5-N2-v0", "scout", False),
    ],
)
def test_the_defaults_on_other_peoples_tasks(env, bonus, recurrent):
    if "MiniGrid" in str(env):
        pytest.importorskip("minigrid")
    settings = resolve(env, steps=50_000).settings
    assert (settings.bonus, settings.recurrent) == (bonus, recurrent)


@pytest.mark.parametrize("asked", [{"mode": "decoupled"}, {"given": {"beta": 0.1}}])
def test_a_dense_task_keeps_its_bonus_if_the_user_needs_one(asked):
    assert resolve("Pendulum-v1", **asked).settings.bonus == "scout"


@pytest.mark.slow
def test_the_default_learns_to_remember(train, no_report):
    result = train("outrider/Recall-v0", steps=40_000, final_episodes=100)
    assert result.summary["final_return"].item() > 0.9
    assert outrider.load(result.out).network.memory_width > 0


def test_an_unrolled_gru_has_the_values_and_gradients_of_its_cell():
    cell, starts = new_gru(6), torch.rand(5, 3) < 0.3
    inputs, first = torch.randn(15, 6, requires_grad=True), torch.randn(3, 6)
    states, weights = [first], torch.randn(15, 6)
    for step, start in zip(inputs.split(3), starts, strict=True):
        states.append(cell(step, states[-1] * ~start[:, None]))
    plain, fast = (
        (outputs, torch.autograd.grad((weights * outputs).sum(), [inputs, *cell.parameters()]))
        for outputs in (torch.cat(states[1:]), unroll(cell, inputs, first, starts))
    )
    torch.testing.assert_close(fast, plain)
