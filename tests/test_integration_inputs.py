"""The wrappers and `add_bonus`, on environments and models as users set them up."""

from functools import partial

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.wrappers.vector import DictInfoToList
from toy_envs import Counter

import outrider

RAW = {"beta": 1.0, "normalize": False}


@pytest.fixture
def sb3():
    return pytest.importorskip("stable_baselines3")


class Successor(outrider.Bonus):
    def reward(self, batch):
        return batch.next_obs.sum(dim=1).float()


class Action(outrider.Bonus):
    def reward(self, batch):
        return batch.action[:, 0].clone()


class StepNumber(outrider.Bonus):
    def observe(self, arrivals):
        return arrivals.step

    def reward(self, batch):
        return batch.memo[:, 0]


class Careless(Counter):
    """It has one array for every observation, zeroes the action, and pays in an array."""

    action_space = spaces.Box(0, 8, (1,))

    def __init__(self, boxed=False):
        super().__init__()
        self.array, self.boxed, self.taken = np.zeros(1, "f4"), boxed, []

    def observe(self):
        self.array[:] = self.t
        return self.array

    def step(self, action):
        self.taken.append(action.item())
        action[:] = 0
        obs, reward, *rest = super().step(action)
        return obs, np.array([reward]) if self.boxed else reward, *rest


LIMITED = [
    ("minigrid:MiniGrid-Empty-6x6-v0", {}, 144),
    ("minigrid:BabyAI-GoToRedBall-v0", {}, 64),
    ("ale_py:ALE/Pong-v5", {"obs_type": "ram", "max_num_frames_per_episode": 400}, 100),
    ("outrider:outrider/DeepSea-v0", {"size": 9}, 9),
    ("gymnasium:MountainCar-v0", {}, 200),
]


def maker(name, arguments):
    pytest.importorskip(name.split(":")[0])

    def make():
        env = gymnasium.make(name, **arguments)
        if "minigrid" not in name:
            return env
        image = env.observation_space["image"]
        return gymnasium.wrappers.TransformObservation(env, lambda obs: obs["image"], image)

    return make


@pytest.mark.parametrize(("name", "arguments", "limit"), LIMITED)
def test_the_wrappers_take_the_tasks_own_limit(name, arguments, limit):
    make = maker(name, arguments)
    assert outrider.BonusWrapper(make(), Successor).bonus.context.horizon == limit
    for envs in (SyncVectorEnv([make]), AsyncVectorEnv([make], context="forkserver")):
        assert outrider.VectorBonusWrapper(envs, Successor).bonus.context.horizon == limit
        envs.close()


@pytest.mark.parametrize(("name", "arguments", "limit"), LIMITED)
def test_add_bonus_takes_the_tasks_own_limit(sb3, name, arguments, limit):
    vec_env, make = sb3.common.vec_env, maker(name, arguments)
    for envs in (vec_env.DummyVecEnv([make]), vec_env.SubprocVecEnv([make], "forkserver")):
        model = sb3.A2C("MlpPolicy", envs, device="cpu")
        assert outrider.add_bonus(model, Successor).context.horizon == limit
        envs.close()


def test_ales_vector_environment_gives_its_limit():
    envs = gymnasium.make_vec("ale_py:ALE/Pong-v5", 1, max_num_frames_per_episode=400)
    assert outrider.VectorBonusWrapper(envs, Successor).bonus.context.horizon == 100


def test_the_vector_wrapper_takes_envpool():
    envpool = pytest.importorskip("envpool")
    pool = envpool.make_gymnasium("MountainCar-v0", num_envs=2, max_episode_steps=2)
    envs = outrider.VectorBonusWrapper(pool, StepNumber, **RAW)
    assert envs.bonus.context.horizon == 2

    def step():
        return envs.step(np.zeros(2, int))[4]["intrinsic_reward"].tolist()

    envs.reset()
    assert [step() for _ in range(4)] == [[1, 1], [2, 2], [0, 0], [1, 1]]  # the third is the reset
    first, _ = envs.reset(options={"reset_mask": np.array([False, True])})
    assert envs.stream.obs[1].tolist() == first[0].tolist()
    assert step() == [2, 1]
    with pytest.raises(outrider.UsageError, match="VectorBonusWrapper"):
        outrider.BonusWrapper(pool, "rnd")


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_the_vector_wrapper_takes_a_list_of_infos_and_a_reused_array(mode):
    inner = DictInfoToList(SyncVectorEnv([Careless] * 2, autoreset_mode=mode))
    envs = outrider.VectorBonusWrapper(inner, Successor, **RAW)
    envs.reset()
    infos = [envs.step(np.ones((2, 1), "f4"))[4][1] for _ in range(3)]
    assert [info["intrinsic_reward"] for info in infos] == [1, 2, 3]
    assert [info["extrinsic_reward"] for info in infos] == [0, 0, 1]


@pytest.mark.parametrize("made", [False, True])
def test_a_wrapped_environment_is_rebuilt_from_its_spec(made):
    env = gymnasium.make("FrozenLake-v1", is_slippery=False)
    bonus = outrider.make_bonus("novelty", env.observation_space, env.action_space, normalize=False)
    arguments = {"bonus": bonus} if made else {"bonus": "novelty", "normalize": False}
    original = outrider.BonusWrapper(env, beta=3.0, **arguments)
    for env in (original, gymnasium.make(original.spec)):
        env.reset()
        assert [env.step(0)[1] for _ in range(2)] == pytest.approx([3, 3 / 2**0.5])


def test_the_wrappers_see_an_action_as_it_was_chosen():
    env = outrider.BonusWrapper(Careless(boxed=True), Action, **RAW)
    env.reset()
    assert [env.step(np.float32([6]))[1] for _ in range(3)] == [0.5, 0.5, 1.5]
    envs = outrider.VectorBonusWrapper(SyncVectorEnv([Careless] * 2), Action, **RAW)
    envs.reset()
    assert envs.step(np.float32([[6], [0]]))[1].tolist() == [0.5, -1]


@pytest.mark.parametrize("algorithm", ["A2C", "SAC"])
def test_add_bonus_sees_the_clipped_or_rescaled_action_and_the_true_successor(sb3, algorithm):
    def bonuses(bonus):
        env = Careless()
        settings = {"n_steps": 6} if algorithm == "A2C" else {"buffer_size": 9}
        model = getattr(sb3, algorithm)("MlpPolicy", env, seed=0, device="cpu", **settings)
        outrider.add_bonus(model, bonus, **RAW)
        model.learn(6)
        buffer = model.rollout_buffer if algorithm == "A2C" else model.replay_buffer
        return buffer.rewards[:6, 0] - [0, 0, 1, 0, 0, 1], np.array(env.taken)

    paid, taken = bonuses(Action)
    assert taken.any() and paid == pytest.approx(taken / 4 - 1, abs=1e-6)
    assert bonuses(Successor)[0].tolist() == [1, 2, 3] * 2


def test_add_bonus_sees_whole_frame_stacks(sb3):
    envs = sb3.common.vec_env.VecFrameStack(sb3.common.vec_env.DummyVecEnv([Careless]), 2)
    model = sb3.A2C("MlpPolicy", envs, n_steps=6, device="cpu")
    outrider.add_bonus(model, Successor, **RAW)
    assert model.learn(6).rollout_buffer.rewards.ravel().tolist() == [0 + 1, 1 + 2, 2 + 3 + 1] * 2


@pytest.mark.parametrize("transposed", [False, True])
def test_a_bonus_may_be_made_for_either_order_of_an_images_axes(sb3, transposed):
    image = spaces.Box(0, 255, (36, 40, 3), np.uint8)
    env = gymnasium.wrappers.TransformObservation(
        Counter(), lambda obs: np.full(image.shape, obs[0], np.uint8), image
    )
    model = sb3.A2C("MlpPolicy", env, n_steps=3, device="cpu")
    space = model.observation_space if transposed else image
    outrider.add_bonus(model, outrider.make_bonus("first-visit", space, env.action_space), 1.0)
    assert model.learn(3).rollout_buffer.rewards.ravel().tolist() == [1, 1, 2]


def test_n_step_returns_include_each_steps_bonus(sb3):
    model = sb3.DQN("MlpPolicy", Counter(), buffer_size=9, n_steps=2, gamma=0.5, device="cpu")
    outrider.add_bonus(model, Successor, **RAW)
    samples = model.learn(4).replay_buffer._get_samples(np.arange(3))
    assert samples.rewards.ravel().tolist() == [1 + 2 / 2, 2 + 4 / 2, 4]


def test_a_models_seed_fixes_its_bonus_and_a_weight_of_zero_changes_nothing(sb3):
    def run(seed, beta):
        model = sb3.A2C("MlpPolicy", "CartPole-v1", seed=seed, device="cpu")
        if beta is not None:
            assert outrider.add_bonus(model, "rnd", beta).context.seed == seed
        return model.learn(15).rollout_buffer.returns.tolist()

    assert run(3, 1.0) == run(3, 1.0) != run(3, 0.0) == run(3, None)


class Bits(outrider.Bonus):
    def reward(self, batch):
        return self.context.observations.unpack(batch.next_obs)["observation"].sum(dim=1)


@pytest.mark.parametrize("normalise", [False, True])
def test_hindsight_replay_adds_each_transitions_own_bonus_to_its_new_reward(sb3, normalise):
    from stable_baselines3.common.envs import BitFlippingEnv

    envs = sb3.common.vec_env.DummyVecEnv([partial(BitFlippingEnv, n_bits=4, max_steps=5)] * 2)
    if normalise:
        envs = sb3.common.vec_env.VecNormalize(envs, norm_obs=False, clip_reward=1e6)
    settings = {"replay_buffer_class": sb3.HerReplayBuffer, "buffer_size": 60, "seed": 0}
    model = sb3.DQN("MultiInputPolicy", envs, device="cpu", **settings)
    outrider.add_bonus(model, Bits, beta=0.25, normalize=False)
    model.learn(40).save_replay_buffer("replay")
    model.load_replay_buffer("replay")
    model.learn(40)  # it wraps around, and still samples some of what was saved

    samples = model.replay_buffer.sample(200, model.get_vec_normalize_env())
    after = samples.next_observations
    missed = (after["achieved_goal"] != after["desired_goal"]).any(dim=1)
    expected = (0.25 * after["observation"].sum(dim=1) - missed.float()).numpy()
    expected = envs.normalize_reward(expected) if normalise else expected
    torch.testing.assert_close(samples.rewards[:, 0], torch.from_numpy(expected))
