"""No learner takes, values or plans an action that a mask rules out."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from helpers import slow, stored
from toy_envs import Toy

import outrider
from outrider.equations.distributions import ILLEGAL, Categorical

pytestmark = pytest.mark.usefixtures("no_report")
BRIEF = {"eval_episodes": 1, "final_episodes": 8}


class Fork(Toy):
    """Action 0 ends the episode with −0.5. Action 1 leads to a room where only action 0, which pays
    −1, is legal. So a learner that values that room by its illegal actions goes in.
    """

    observation_space, action_space = spaces.Discrete(3), spaces.Discrete(3)

    def observe(self):
        return self.t

    def mask(self):
        return np.int8([[1, 1, 0], [1, 0, 0], [0, 0, 0]][self.t])

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0], self.info()

    def info(self):
        return {"action_mask": self.mask()}

    def step(self, action):
        assert self.mask()[action]
        reward = -1.0 if self.t else [-0.5, 0.0][action]
        self.t = 1 if action else 2
        return self.t, reward, self.t == 2, False, self.info()


class ForkByMethod(Fork):
    def info(self):
        return {}

    def action_masks(self):
        return self.mask().astype(bool).tolist()


LEARNERS = {
    "dyna": {"learner": "dyna"},
    "sweep": {"learner": "sweep"},
    "sweep, at random": {"learner": "sweep", "bonus": "none"},
    "dqn": {"learner": "dqn", "bonus": "none", "n_step": 1},
    "ppo": {"learner": "ppo"},
    "recurrent": {"learner": "ppo", "bonus": "none", "recurrent": True, "barrier": 0.01},
}


@pytest.mark.parametrize("env", [Fork, ForkByMethod])
@pytest.mark.parametrize("settings", LEARNERS.values(), ids=LEARNERS)
def test_a_learner_values_only_what_is_legal(train, env, settings):
    result = train(env, steps=3000, **BRIEF, **settings)
    played = outrider.evaluate(result.out, 4, env=env, greedy=True)
    assert played["return"].tolist() == [-0.5] * 4
    policy = outrider.load(result.out)
    policy.reset()
    assert policy(0, [0, 0, 1]) == 2
    policy.reset()
    assert policy.batch(np.array([0, 1]), masks=[[0, 1, 0], [1, 0, 0]]).tolist() == [1, 0]


class Shifting(Toy):
    """The mask is random, whatever is observed."""

    observation_space = spaces.Discrete(4)

    def __init__(self, action_space):
        self.action_space = action_space
        self.sizes = np.ravel(getattr(action_space, "nvec", 5))

    def observe(self):
        masks = [self.np_random.random(size) < 0.4 for size in self.sizes]
        for mask in masks:
            mask[self.np_random.integers(len(mask))] = True
        self.masks = tuple(masks)
        return int(self.np_random.integers(4))

    def action_masks(self):
        return self.masks

    def step(self, action):
        options = np.ravel(action - self.action_space.start)
        assert all(mask[option] for mask, option in zip(self.masks, options, strict=True))
        self.t += 1
        return self.observe(), self.np_random.normal(), self.t == 5 + options[0], self.t == 7, {}


@pytest.mark.parametrize("settings", LEARNERS.values(), ids=LEARNERS)
def test_masks_that_the_observation_does_not_show_are_obeyed(train, settings):
    result = train(lambda: Shifting(spaces.Discrete(5, start=-2)), steps=2000, **BRIEF, **settings)
    assert np.isfinite(stored(result).curves["cumulative_reward"]).all()


def several():
    return Shifting(spaces.MultiDiscrete([3, 4], start=[1, 0]))


@pytest.mark.parametrize(
    "mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP, slow("processes")]
)
def test_several_choices_are_masked_on_every_back_end(train, mode):
    if mode == "processes":
        result = train(several, backend=mode, num_envs=2, steps=256, **BRIEF)
    else:
        result = train(
            lambda: SyncVectorEnv([several] * 3, autoreset_mode=mode), steps=512, **BRIEF
        )
    assert result.summary.episodes[0] > 30


@pytest.mark.parametrize("learner", ["sweep", "ppo"])
def test_an_exported_policy_takes_the_mask(train, learner):
    onnxruntime = pytest.importorskip("onnxruntime")
    folder = train(lambda: Shifting(spaces.Discrete(5, start=-2)), learner, steps=256, **BRIEF).out
    rng = np.random.default_rng(0)
    observations = rng.integers(4, size=40)
    masks = (rng.random((40, 5)) < 0.3) | np.eye(5, dtype=bool)[rng.integers(5, size=40)]
    for greedy in (False, True):
        model = onnxruntime.InferenceSession(outrider.export(folder, "policy.onnx", greedy=greedy))
        (actions,) = model.run(None, {"observation": observations, "action_mask": masks})
        assert masks[np.arange(40), actions + 2].all()
    assert (actions == outrider.load(folder, greedy=True).batch(observations, masks=masks)).all()


def test_a_policy_obeys_a_mask_that_it_never_met_and_asks_for_one_that_it_did(train):
    plain = outrider.load(train("CartPole-v1", steps=64, **BRIEF).out)
    assert {plain(np.zeros(4), [0, 1]) for _ in range(20)} == {1}
    assert {plain(np.zeros(4)) for _ in range(40)} == {0, 1}
    with pytest.warns(UserWarning, match="trained with action masks"):
        outrider.load(train(Fork, "ppo", steps=64, **BRIEF).out)(0)


@pytest.mark.slow
def test_taxi_is_learned_with_its_masks(train):
    result = train("Taxi-v4", action_masks=True, steps=30_000, eval_every=30_000)
    assert result.summary.final_return[0] > 7


@pytest.mark.parametrize(
    ("mask", "message"),
    [([1, 1], "3 flags"), ([0.5, 1, 1], "0 or 1"), ([0, 0, 0], "allows nothing")],
)
def test_a_faulty_mask_is_named(train, mask, message):
    faulty = type("Faulty", (Fork,), {"mask": lambda self: np.array(mask)})
    with pytest.raises(outrider.RunError, match=message):
        train(faulty, steps=10)


def test_masks_cannot_be_asked_of_a_task_without_them(train):
    with pytest.raises(outrider.UsageError, match="no action masks"):
        train(lambda: gymnasium.make("CartPole-v1"), action_masks=True)


def test_a_masked_distribution_is_that_of_the_legal_options():
    logits, offsets = torch.tensor([[1.0, ILLEGAL, -2.0]]), torch.tensor([0])
    masked, legal = Categorical(logits, [3], offsets), Categorical(logits[:, ::2], [2], offsets)
    torch.testing.assert_close(masked.entropy(), legal.entropy())
    torch.testing.assert_close(masked.barrier(), legal.barrier())
    assert masked.kl(masked.parameters) == 0
