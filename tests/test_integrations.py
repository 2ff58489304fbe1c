import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from toy_envs import Counter, Echo

import outrider

SIX = [(0, 1, 1), (1, 2, 2), (2, 3, 3)] * 2


class Spy(outrider.Bonus):
    """Pays the successor's value, and notes each (state, successor, step) of each environment."""

    def build(self):
        self.seen = [[] for _ in range(self.context.num_envs)]

    def fit_inputs(self, arrivals):
        # With an `observe` of its own, it would never be scored a rollout at a time.
        for obs, next_obs, env, step in zip(
            arrivals.obs, arrivals.next_obs, arrivals.env, arrivals.step, strict=True
        ):
            self.seen[env].append((obs.item(), next_obs.item(), step))
        return super().fit_inputs(arrivals)

    def reward(self, batch):
        return batch.next_obs[:, 0].clone()


SPY = {"bonus": Spy, "beta": 10.0, "normalize": False}


def test_the_wrapper_adds_the_bonus_and_reports_both_parts():
    env = outrider.BonusWrapper(Counter(), **SPY)
    env.reset()
    env.step(0)
    env.reset()  # in mid-episode
    steps = [env.step(0) for _ in range(3)]
    assert [step[1] for step in steps] == [10, 20, 31]
    assert (steps[2][4]["extrinsic_reward"], steps[2][4]["intrinsic_reward"]) == (1, 30)
    assert env.bonus.seen == [SIX[:1] + SIX[:3]]


def test_the_wrapper_learns_as_it_goes():
    env, bonuses = (
        outrider.BonusWrapper(Echo("dict", "box"), "rnd", normalize=False, lr=1e-3, epochs=20),
        [],
    )
    for seed in range(1030):
        env.reset(seed=seed)
        bonuses.append(env.step(env.action_space.low)[4]["intrinsic_reward"])
    assert max(bonuses[-5:]) < np.mean(bonuses[200:250]) / 10


@pytest.mark.parametrize("copy", [True, False])
@pytest.mark.parametrize("mode", AutoresetMode)
def test_the_vector_wrapper_sees_true_transitions_in_each_autoreset_mode(mode, copy):
    envs = outrider.VectorBonusWrapper(
        SyncVectorEnv([Counter, lambda: Counter(True)], copy=copy, autoreset_mode=mode), **SPY
    )
    envs.reset(seed=0)
    rewards = []
    while len(envs.bonus.seen[0]) < 6:
        _, reward, terminated, truncated, _ = envs.step(np.zeros(2, int))
        rewards.append(reward[1])
        if mode == AutoresetMode.DISABLED and terminated.any():
            envs.reset(options={"reset_mask": terminated | truncated})
    assert envs.bonus.seen == [SIX, SIX]
    assert rewards == [10, 20, 31] + [0] * (mode == AutoresetMode.NEXT_STEP) + [10, 20, 31]


def test_the_vector_wrapper_takes_minigrid_and_atari():
    import ale_py

    pytest.importorskip("minigrid")
    grids = SyncVectorEnv(
        [lambda: gymnasium.make("MiniGrid-Empty-5x5-v0", max_steps=3)] * 2,
        autoreset_mode="SameStep",
    )
    games = ale_py.AtariVectorEnv(
        "pong",
        2,
        autoreset_mode="SameStep",
        max_num_frames_per_episode=12,
        noop_max=0,
        use_fire_reset=False,
    )
    for envs in (grids, games):
        wrapped = outrider.VectorBonusWrapper(envs, "first-visit", beta=1.0, normalize=False)
        wrapped.reset(seed=0)
        bonuses = [wrapped.step(np.zeros(2, int))[4]["intrinsic_reward"][0] for _ in range(6)]
        assert bonuses[0] == 1 and bonuses[:3] == bonuses[3:]


class Continuous(Counter):
    action_space = spaces.Box(-1, 1, (2,))


def model_of(algorithm, normalise, with_bonus=True, **arguments):
    sb3 = pytest.importorskip("stable_baselines3")
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    envs = make_vec_env(Continuous if algorithm == "SAC" else Counter, 2)
    if normalise:
        envs = VecNormalize(envs, norm_reward=normalise == "all")
    model = getattr(sb3, algorithm)("MlpPolicy", envs, gamma=0.5, device="cpu", **arguments)
    return model, outrider.add_bonus(model, **SPY) if with_bonus else None


@pytest.mark.parametrize("normalise", [None, "observations", "all"])
@pytest.mark.parametrize(("algorithm", "arguments"), [("PPO", {"batch_size": 12}), ("A2C", {})])
def test_the_bonus_reaches_on_policy_returns(algorithm, arguments, normalise):
    model, spy = model_of(algorithm, normalise, n_steps=6, gae_lambda=1.0, **arguments)
    model.learn(12)
    returns = model.rollout_buffer.returns.ravel()[:3]  # the first environment's first episode
    assert spy.seen == [SIX, SIX]
    assert {episode["r"] for episode in model.ep_info_buffer} == {1}
    if normalise == "all":
        assert (model.rollout_buffer.rewards > 0).all()  # two steps in three have no other reward
    else:
        assert returns.tolist() == pytest.approx(
            [10 + 0.5 * 20 + 0.25 * 31, 20 + 0.5 * 31, 31], abs=1e-4
        )


@pytest.mark.parametrize("normalise", [None, "all"])
@pytest.mark.parametrize("algorithm", ["DQN", "SAC"])
def test_the_bonus_reaches_replay(algorithm, normalise):
    model, spy = model_of(algorithm, normalise, learning_starts=4, train_freq=1, buffer_size=100)
    model.learn(12)
    assert model.replay_buffer.rewards[:6, 1].tolist() == [10, 20, 31] * 2
    assert spy.seen == [SIX, SIX]
    assert {episode["r"] for episode in model.ep_info_buffer} == {1}
    model.save("model")
    assert type(model).load("model").num_timesteps == 12


def test_a_bonus_that_was_made_for_another_number_of_environments_is_refused():
    env = Counter()
    bonus = outrider.make_bonus("rnd", env.observation_space, env.action_space, num_envs=2)
    with pytest.raises(outrider.UsageError, match="num_envs=2, not 1"):
        outrider.BonusWrapper(env, bonus)


def test_a_second_bonus_is_refused():
    model, _ = model_of("A2C", "all")
    with pytest.raises(outrider.UsageError, match="already has a bonus"):
        outrider.add_bonus(model, "rnd")


def test_evaluation_callbacks_still_synchronise_vecnormalize():
    from stable_baselines3.common.callbacks import EvalCallback

    (model, _), (other, _) = model_of("A2C", "all"), model_of("A2C", "all", with_bonus=False)
    callback = EvalCallback(other.get_env(), eval_freq=5, n_eval_episodes=2, verbose=0)
    model.learn(20, callback=callback)
    assert callback.last_mean_reward == 1


@pytest.mark.parametrize("algorithm", ["A2C", "DQN"])
@pytest.mark.filterwarnings("ignore:Evaluation environment is not wrapped")
def test_a_callback_that_evaluates_in_the_training_environment_sees_no_bonus(algorithm):
    sb3 = pytest.importorskip("stable_baselines3")
    envs = sb3.common.vec_env.DummyVecEnv([Counter])
    model = getattr(sb3, algorithm)("MlpPolicy", envs, device="cpu")
    spy = outrider.add_bonus(model, **SPY)
    callback = sb3.common.callbacks.EvalCallback(envs, eval_freq=3, n_eval_episodes=2, verbose=0)
    model.learn(20, callback=[callback])
    assert callback.best_mean_reward == 1
    assert spy.seen == [(SIX * 4)[:20]]


def test_a_subclass_may_have_a_learn_of_its_own():
    sb3 = pytest.importorskip("stable_baselines3")

    class Brief(sb3.A2C):
        def learn(self):
            return super().learn(3)

    model = Brief("MlpPolicy", Counter(), n_steps=3, device="cpu")
    outrider.add_bonus(model, **SPY)
    assert model.learn().rollout_buffer.rewards.ravel().tolist() == [10, 20, 31]


def test_the_bonus_goes_on_the_model_not_its_environment():
    with pytest.raises(outrider.UsageError, match="takes the model"):
        outrider.add_bonus(model_of("A2C", None, with_bonus=False)[0].get_env(), "rnd")


def test_steps_outside_a_rollout_do_not_shift_its_bonuses():
    model, _ = model_of("A2C", None, n_steps=6)
    model.learn(12)
    for _ in range(4):
        model.get_env().step(np.zeros(2, int))
    model.learn(12)
    assert model.rollout_buffer.rewards[:, 1].tolist() == [10, 20, 31] * 2
    model.save("model")
    assert type(model).load("model").num_timesteps == 12


@pytest.mark.parametrize("normalise", [None, "observations"])
def test_the_bonus_belongs_to_the_model_and_only_while_it_learns(normalise):
    def rewards(learner):
        return learner.learn(12).rollout_buffer.rewards[:3, 1].tolist()

    model, spy = model_of("A2C", normalise, n_steps=6)
    assert rewards(model) == [10, 20, 31]
    assert model.get_env().step(np.zeros(2, int))[1].tolist() == [0, 0]
    model.set_env(model_of("A2C", normalise, with_bonus=False)[0].get_env())
    assert rewards(model) == [10, 20, 31]

    model.save("model")
    loaded = type(model).load("model", env=model.get_env())
    assert rewards(loaded) == [0, 0, 1]
    outrider.add_bonus(loaded, spy, SPY["beta"])
    assert rewards(loaded) == [10, 20, 31]


def test_a_reset_in_mid_rollout_loses_no_bonus():
    model, _ = model_of("A2C", None, n_steps=6)

    def reset_after_an_episode(now, _):
        if now["n_steps"] == 2:
            model.get_env().reset()
        return True

    model.learn(12, reset_after_an_episode)
    assert model.rollout_buffer.rewards[:, 1].tolist() == [10, 20, 31] * 2
