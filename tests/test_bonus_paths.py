"""The same transitions earn the same bonus, whichever way they reach it."""

from collections import Counter
from itertools import pairwise

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv

import outrider
from outrider.bonuses.bonus import add_rollout
from outrider.bonuses.driver import BonusDriver
from outrider.bonuses.novelty import Novelty

ACTIONS, EPISODE, STEPS, NUM_ENVS = spaces.Discrete(2), 7, 24, 3
STATES = np.random.default_rng(0).integers(6, size=(NUM_ENVS, 200))
NOISE = np.random.default_rng(1).normal(size=(6, 2)).astype("f4")
PIXELS = np.random.default_rng(2).integers(256, size=(6, 36, 40, 3), dtype=np.uint8)
SYMBOLS = np.random.default_rng(3).integers(3, size=(6, 7, 7, 3), dtype=np.uint8)
# Each is a space, and what is seen in each of six states.
VIEWS = {
    "discrete": (spaces.Discrete(6), range(6)),
    "unbounded": (spaces.Box(-np.inf, np.inf, (2,)), NOISE),
    "whole at first": (spaces.Box(0, 900, (1,)), np.float32([[0], [0.5], [2], [3], [4], [5]])),
    "unbounded image": (
        spaces.Box(-np.inf, np.inf, (1, 8, 8)),
        np.float32(PIXELS[:, None, :8, :8, 0] / 99 * 3.0 ** np.arange(6).reshape(6, 1, 1, 1)),
    ),
    "pixels": (spaces.Box(0, 255, (36, 40, 3), np.uint8), PIXELS),
    "symbols": (spaces.Box(0, 255, (7, 7, 3), np.uint8), SYMBOLS),
}


class Scripted(gymnasium.Env):
    """Episodes start in state 0, and go through the same states whatever the actions are."""

    action_space = ACTIONS

    def __init__(self, number=0, view="discrete"):
        self.observation_space, self.views = VIEWS[view]
        self.states, self.t = STATES[number], 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.views[0], {}

    def step(self, action):
        self.t += 1
        return self.views[self.states[self.t - 1]], 0.0, self.t % EPISODE == 0, False, {}


def makers(view, num_envs=NUM_ENVS):
    return [lambda number=number: Scripted(number, view) for number in range(num_envs)]


def recorded(view, num_envs=NUM_ENVS, steps=STEPS):
    views, arrived = np.array(VIEWS[view][1]), STATES[:num_envs, :steps].T
    time = np.broadcast_to(np.arange(steps)[:, None], arrived.shape)
    left = np.where(time % EPISODE == 0, 0, np.roll(arrived, 1, axis=0))
    return views[left], 0 * arrived, views[arrived], time % EPISODE == EPISODE - 1


def processed(name, view, cuts, num_envs=NUM_ENVS, **options):
    bonus = outrider.make_bonus(name, VIEWS[view][0], ACTIONS, num_envs, **options)
    data = recorded(view, num_envs, cuts[-1])
    return np.vstack([bonus.process(*(part[a:b] for part in data)) for a, b in pairwise(cuts)])


def wrapped(name, view, steps=STEPS, **options):
    envs = SyncVectorEnv(makers(view), autoreset_mode="SameStep")
    envs = outrider.VectorBonusWrapper(envs, name, beta=1.0, **options)
    envs.reset()
    return np.array([envs.step(np.zeros(NUM_ENVS, int))[1] for _ in range(steps)])


def learned(algorithm, name, view, steps=STEPS, **options):
    sb3 = pytest.importorskip("stable_baselines3")
    envs = sb3.common.vec_env.DummyVecEnv(makers(view))
    settings = {"n_steps": steps} if algorithm == "A2C" else {"buffer_size": 99, "train_freq": 1}
    model = getattr(sb3, algorithm)("MlpPolicy", envs, device="cpu", **settings)
    outrider.add_bonus(model, name, beta=1.0, **options)
    model.learn(steps * NUM_ENVS)
    return (model.rollout_buffer if algorithm == "A2C" else model.replay_buffer).rewards[:steps]


def plain_novelty():
    counts, bonuses = Counter(), []
    for state in STATES[:, :STEPS].T.flat:
        counts[state] += 1
        bonuses.append(counts[state] ** -0.5)
    return np.reshape(bonuses, (STEPS, NUM_ENVS))


class UsersCounts(outrider.Bonus):
    def build(self):
        self.counts = torch.zeros(6)

    def observe(self, arrivals):
        self.counts += arrivals.next_obs[:, 0].long().bincount(minlength=6)

    def reward(self, batch):
        return self.counts[batch.next_obs[:, 0].long()].rsqrt()


@pytest.mark.parametrize("name", ["novelty", "simhash"])
def test_a_count_is_the_one_that_stood_on_arrival(name):
    bonuses = processed(name, "discrete", [0, 5, STEPS], normalize=False)
    np.testing.assert_allclose(bonuses, plain_novelty(), rtol=1e-6)


def test_scout_counts_the_episodes_that_came_before():
    episodes, seen, expected = Counter(), [{0} for _ in range(NUM_ENVS)], []
    for t in range(STEPS):
        for env, state in enumerate(STATES[:, t]):
            is_new = state not in seen[env]
            episodes[state] += is_new
            # A discrete state has one detail, and the whole is another.
            expected.append(2 * episodes[state] ** -0.5 if is_new else 0)
            seen[env] = {0} if t % EPISODE == EPISODE - 1 else seen[env] | {state}
    bonuses = processed("scout", "discrete", [0, STEPS], normalize=False)
    np.testing.assert_allclose(bonuses.ravel(), expected, rtol=1e-6)


def test_the_scale_is_the_one_that_stood_on_arrival():
    raw = plain_novelty().ravel()
    expected = [raw[n] / np.sqrt(np.mean(raw[: n + 1] ** 2)) for n in range(len(raw))]
    bonuses = processed("novelty", "discrete", [0, 5, STEPS])
    np.testing.assert_allclose(bonuses.ravel(), expected, rtol=1e-6)


def test_replay_uses_todays_counts_and_a_subclass_shapes_both_scores():
    class Squared(Novelty):
        def reward(self, batch):
            return super().reward(batch) ** 2

    bonus = outrider.make_bonus(Squared, spaces.Discrete(6), ACTIONS, normalize=False)
    states = np.array([[1], [1], [2], [1]])
    batch, first = add_rollout(bonus.new_driver(), 0 * states, 0 * states, states, 0 * states)
    assert first.ravel() == pytest.approx([1, 1 / 2, 1, 1 / 3])
    assert bonus.new_driver().score(batch).tolist() == pytest.approx([1 / 3, 1 / 3, 1, 1 / 3])


@pytest.mark.parametrize("normalize", [False, True, "returns"])
@pytest.mark.parametrize("view", ["discrete", "unbounded", "whole at first", "unbounded image"])
@pytest.mark.parametrize("name", ["novelty", "simhash", "scout", "scout+novelty*first-visit"])
def test_batches_of_any_length_give_the_same_bonuses(name, view, normalize):
    one_by_one = processed(name, view, range(STEPS + 1), normalize=normalize)
    for cuts in ([0, STEPS], [0, 2, 11, STEPS]):
        bonuses = processed(name, view, cuts, normalize=normalize)
        np.testing.assert_allclose(bonuses, one_by_one, rtol=1e-5)


def test_rides_count_is_the_same_in_batches_of_any_length():
    def counts(length):
        bonus = outrider.make_bonus("ride", VIEWS["unbounded"][0], ACTIONS, NUM_ENVS)
        pieces = (np.split(part, STEPS // length) for part in recorded("unbounded"))
        return torch.cat(
            [add_rollout(bonus.new_driver(), *piece)[0].memo for piece in zip(*pieces, strict=True)]
        )

    assert counts(1).max() > 1 and torch.equal(counts(1), counts(STEPS))


@pytest.mark.parametrize(
    ("name", "view"),
    [
        ("novelty*first-visit", "unbounded"),
        ("scout", "symbols"),
        ("simhash", "pixels"),
        ("re3", "discrete"),
    ],
)
def test_every_path_gives_the_same_bonuses(name, view):
    expected = processed(name, view, [0, STEPS])
    for bonuses in (wrapped(name, view), learned("A2C", name, view), learned("DQN", name, view)):
        np.testing.assert_allclose(bonuses, expected, rtol=1e-4, atol=1e-5)

    env, alone = outrider.BonusWrapper(Scripted(0, view), name, beta=1.0), []
    for t in range(STEPS):
        if t % EPISODE == 0:
            env.reset()
        alone.append([env.step(0)[1]])
    np.testing.assert_allclose(alone, processed(name, view, [0, STEPS], 1), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(("name", "steps"), [("rnd", 120), (UsersCounts, STEPS)])
def test_a_rollout_earns_what_a_wrapper_pays_from_a_network_or_a_users_counts(name, steps):
    on_policy = learned("A2C", name, "discrete", steps)
    np.testing.assert_allclose(on_policy, wrapped(name, "discrete", steps), rtol=1e-3)


@pytest.mark.usefixtures("no_report")
def test_outriders_ppo_is_paid_by_the_counts_on_arrival(train, monkeypatch):
    paid, add = [], BonusDriver.add

    def noting(bonus, *arguments):
        batch, scores = add(bonus, *arguments)
        paid.extend(zip(batch.next_obs[:, 0].tolist(), scores.tolist(), strict=True))
        return batch, scores

    monkeypatch.setattr(BonusDriver, "add", noting)
    sizes = {"steps": 64, "num_envs": 2, "rollout": 16, "warmup": 0, "final_episodes": 2}
    train("FrozenLake-v1", "ppo", "novelty", "integrated", normalize="none", **sizes)
    states, scores = zip(*paid, strict=True)
    expected = [states[: n + 1].count(state) ** -0.5 for n, state in enumerate(states)]
    assert len(scores) == 64 and scores == pytest.approx(expected)


@pytest.mark.parametrize("length", [1, 300])
def test_re3_finds_the_kth_other_state_whether_or_not_it_remembers_this_one(length):
    places = np.random.default_rng(0).permutation(300) ** 1.5 / 100

    def make():
        options = {"features": 1, "neighbours": 2, "capacity": 9, "normalize": False}
        bonus = outrider.make_bonus("re3", spaces.Discrete(300), ACTIONS, **options)
        table = torch.tensor(places, dtype=torch.float32)[:, None]
        bonus.encoder.forward = lambda features: table[features.rows[:, 0].long()]
        return bonus

    def visit(bonus, states):
        return add_rollout(bonus.new_driver(), 0 * states, 0 * states, states, 0 * states)

    def second_nearest(bonus, place):
        distances = np.abs(bonus.memory.contents.numpy().ravel() - place)
        return max(sorted(distances[distances > 1e-4])[:2], default=0)

    states, reference, expected = np.arange(300)[:, None], make(), []
    for state in states:
        expected.append(second_nearest(reference, places[state]))
        visit(reference, state[None])

    bonus = make()
    batches, first = zip(*(visit(bonus, s) for s in np.split(states, 300 // length)), strict=True)
    np.testing.assert_allclose(np.ravel(first), expected, atol=1e-4)
    replayed = torch.cat([bonus.new_driver().score(batch) for batch in batches])
    np.testing.assert_allclose(replayed, [second_nearest(bonus, p) for p in places], atol=1e-4)
