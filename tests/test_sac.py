"""Soft actor-critic, and hindsight."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import assert_same_learning
from torch import distributions
from toy_envs import Counter, Echo, Toy
from training import Training

import outrider
from outrider.equations.distributions import squashed_gaussian
from outrider.study.config.resolve import resolve


def test_a_squashed_gaussian_has_the_density_of_the_transformed_distribution():
    mean, log_std, noise = 0.5 * torch.randn(3, 7, 2, dtype=torch.float64)
    actions, log_probs = squashed_gaussian(mean, log_std, noise)
    normal = distributions.Normal(mean, log_std.exp())
    squashed = distributions.TransformedDistribution(normal, distributions.TanhTransform())
    torch.testing.assert_close(log_probs, squashed.log_prob(actions).sum(dim=1))
    assert squashed_gaussian(mean + 100, log_std, noise)[1].isfinite().all()


@pytest.mark.parametrize(
    ("sees", "bonus", "mode"),
    [
        ("box", "none", "integrated"),
        ("tuple", "scout", "decoupled"),
        ("discrete", "rnd", "integrated"),
    ],
)
def test_sac_answers_a_cue(train, no_report, sees, bonus, mode):
    given = {"steps": 1500, "warmup": 200, "hidden": (32, 32), "batch_size": 64}
    result = train(Echo, "sac", bonus, mode, env_args={"sees": sees, "does": "box"}, **given)
    assert result.summary["final_return"].item() == 1


class Idle(Counter):
    action_space = spaces.Box(-1, 1, (1,))


@pytest.mark.parametrize(("truncates", "last"), [(False, 1), (True, 2)])
def test_the_critics_learn_discounted_returns(truncates, last):
    """With a time limit, the last state's value is made 2 by a fourth state that is the third."""

    class Stays(Idle):
        def observe(self):
            return super().observe().clip(max=2)

    given = {"gamma": 0.5, "temperature": 1e-6, "warmup": 0, "hidden": (32, 32), "tau": 0.1}
    run = Training(Stays, "sac", "none", env_args={"truncates": truncates}, **given)
    run.advance(320)
    agent = run.agents[0]
    q = agent.critics(agent.network.inputs(torch.arange(3.0)[:, None]), torch.zeros(3, 1))
    expected = torch.tensor([last / 4, last / 2, last])[:, None].expand(3, 2)
    torch.testing.assert_close(q, expected, atol=0.05, rtol=0)


def test_sac_refuses_actions_without_bounds():
    class Unbounded(Counter):
        action_space = spaces.Box(0, np.inf, (1,))

    with pytest.raises(outrider.UsageError, match="'sac' needs a bounded Box"):
        resolve(Unbounded, "sac")


class Reach(Toy):
    """A point in a cube must end within a ball that holds a thousandth of the cube."""

    observation_space = spaces.Dict(
        achieved_goal=spaces.Box(-1, 1, (3,)), desired_goal=spaces.Box(-1, 1, (3,))
    )
    action_space = spaces.Box(-1, 1, (3,))

    def compute_reward(self, achieved, desired, info):
        return -1.0 * (np.linalg.norm(achieved - desired, axis=-1) > 0.125)

    def begin(self):
        self.at, self.goal = self.np_random.uniform(-1, 1, (2, 3)).astype(np.float32)

    def observe(self):
        return {"achieved_goal": self.at, "desired_goal": self.goal}

    def step(self, action):
        self.t, self.at = self.t + 1, np.clip(self.at + 0.25 * action, -1, 1)
        reward = self.compute_reward(self.at, self.goal, {})
        return self.observe(), reward, False, self.t == 15, {"is_success": reward == 0}


@pytest.mark.slow
def test_the_default_reaches_goals_that_it_would_hardly_ever_meet(train, no_report):
    result = train(Reach, steps=12_000, hidden=(64, 64), batch_size=64)
    assert result.summary["learner"].item() == "sac"
    assert result.summary["success_rate"].item() > 0.7


class Numbered(Toy):
    """What is achieved is 100·episode + step. The goal is step 6, and step 2 costs 5."""

    observation_space = spaces.Dict(
        achieved_goal=spaces.Box(0, 1e6, (1,)), desired_goal=spaces.Box(0, 1e6, (1,))
    )
    action_space, episodes = spaces.Discrete(2), 0

    def compute_reward(self, achieved, desired, info):
        return 1.0 * (achieved == desired)[..., 0]

    def begin(self):
        Numbered.episodes += 1
        self.first = 100 * Numbered.episodes

    def observe(self):
        achieved, desired = np.float32([[self.first + self.t], [self.first + 6]])
        return {"achieved_goal": achieved, "desired_goal": desired}

    def step(self, action):
        self.t += 1
        crashes = self.t == 4 and self.first % 300 == 0
        return (
            self.observe(),
            (self.t == 6) - 5.0 * (self.t == 2),
            crashes or self.t == 6,
            False,
            {},
        )


def test_new_goals_come_from_later_in_the_same_episode():
    run = Training(Numbered, "dqn", "none", num_envs=2, replay_size=200, warmup=10**5)
    run.advance(32 * 9)  # The replay wraps around, and its newest episodes are unfinished.
    replay, rng = run.strategy.replay, np.random.default_rng(0)
    true, times, _ = replay.sample(2000, 3, rng, "cpu")
    chains = run.strategy.hindsight.relabel(true, times, replay, rng)
    (achieved, goals), first = chains.next_obs.numpy().T, slice(0, None, 3)
    assert (chains.obs[:, 1].numpy() == goals).all() and (goals // 100 == achieved // 100).all()
    assert set((goals - achieved)[first]) == {0, 1, 2, 3, 4, 5}
    assert (chains.reward == (achieved == goals) - 5.0 * (achieved % 100 == 2)).all()
    assert (chains.terminated == (achieved % 300 == 4) | (achieved == goals)).all()
    assert (chains.obs[4800:] == true.obs[4800:]).all()


@pytest.mark.parametrize("at_goal", [True, False])
def test_an_ending_with_no_word_of_success_is_a_win_only_at_the_goal(at_goal):
    class Silent(Reach):
        def step(self, action):
            self.t += 1
            self.at = self.goal if at_goal and self.t == 2 else self.goal + 1
            return (
                self.observe(),
                self.compute_reward(self.at, self.goal, {}),
                self.t == 2,
                False,
                {},
            )

        def begin(self):
            self.at = self.goal = np.float32([-0.5] * 3)

    run = Training(Silent, "sac", "none", warmup=10**5)
    run.advance(16)
    assert run.strategy.hindsight.winning_reward == (0 if at_goal else np.inf)


def test_a_crash_does_not_end_the_cost_of_missing_the_goal():
    class Crashes(Reach):
        def step(self, action):
            seen, reward, *_, info = super().step(action)
            return seen, reward - 5, True, False, info

    run = Training(Crashes, "sac", "none", gamma=0.75, warmup=10**5)
    run.advance(16)
    replay, rng = run.strategy.replay, np.random.default_rng(0)
    true, times, _ = replay.sample(10, 1, rng, "cpu")
    # Eight now have the goal that they reached. Two miss theirs for 1 + 0.75 + 0.75² + ... steps.
    chains = run.strategy.hindsight.relabel(true, times, replay, rng)
    assert chains.reward.tolist() == [-5] * 8 + [-9] * 2


def test_a_stalled_episode_is_cut_where_the_goals_reward_is_dense():
    class Drifts(Reach):
        """It nears its goal for 4 steps, and then drifts away for ever."""

        def compute_reward(self, achieved, desired, info):
            return -np.linalg.norm(achieved - desired, axis=-1)

        def step(self, action):
            self.t += 1
            self.at = self.goal - np.sign(self.goal) * np.float32(abs(self.t - 4) / 1000)
            return self.observe(), self.compute_reward(self.at, self.goal, {}), False, False, {}

    steps = Training(Drifts, "sac", "none", num_envs=1).rollout().transitions
    assert steps.done[:, 0].nonzero()[0].tolist() == [4 + 30 - 1] and not steps.terminated.any()
    assert resolve(Reach).settings.patience == 0


class OneAtATime(Reach):
    def compute_reward(self, achieved, desired, info):
        return -float(np.linalg.norm(achieved - desired) > 0.125)


class IgnoresSeeds(Reach):
    def reset(self, *, seed=None, options=None):
        return super().reset()


def in_other_units():
    def scale(seen):
        return {key: value / 10 for key, value in seen.items()}

    return gymnasium.wrappers.TransformObservation(Reach(), scale, None)


@pytest.mark.parametrize(
    "make",
    [
        lambda: gymnasium.wrappers.TransformReward(Reach(), lambda reward: 10 * reward),
        lambda: gymnasium.wrappers.NormalizeReward(Reach()),
        lambda: gymnasium.wrappers.FrameStackObservation(Reach(), 2),
        in_other_units,
        OneAtATime,
    ],
)
def test_goals_are_not_relabelled_where_the_method_would_mislead(make):
    with pytest.warns(UserWarning, match="will not be relabelled"):
        assert resolve(make, steps=1000).settings.learner == "ppo"
        with pytest.raises(outrider.UsageError, match="hindsight needs a goal environment"):
            resolve(make, "sac", steps=1000, given={"hindsight": 0.5})


@pytest.mark.parametrize(
    "make",
    [
        lambda: gymnasium.wrappers.RecordEpisodeStatistics(Reach()),
        lambda: gymnasium.vector.SyncVectorEnv([Reach] * 2),
        lambda: gymnasium.wrappers.RecordEpisodeStatistics(IgnoresSeeds()),
    ],
)
def test_a_harmless_wrapper_keeps_hindsight(make):
    assert resolve(make).settings.hindsight == 0.8


def test_a_success_that_the_reward_does_not_show_ends_no_other_sample():
    class Generous(Reach):
        def step(self, action):
            return *super().step(action)[:2], True, False, {"is_success": True}

    run = Training(Generous, "sac", "none", warmup=10**5)
    run.advance(16)
    assert run.strategy.hindsight.winning_reward >= 0


def test_sac_continues_from_its_checkpoint_and_exports(train, no_report):
    onnxruntime = pytest.importorskip("onnxruntime")
    given = {"warmup": 100, "hidden": (16, 16), "batch_size": 16, "eval_every": 300, "num_envs": 4}
    for out in ("one", "other"):
        train(Reach, steps=300, out=out, **given)
        train(Reach, steps=600, out=out, **given)
    assert_same_learning("one", "other")
    seen = Reach().reset(seed=0)[0]
    model = onnxruntime.InferenceSession(outrider.export("one", "model.onnx"))
    (action,) = model.run(None, {f"observation.{key}": seen[key][None] for key in seen})[0]
    np.testing.assert_allclose(action, outrider.load("one")(seen), atol=1e-5)
