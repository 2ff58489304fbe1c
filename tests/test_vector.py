"""A user's Gymnasium vector environment gives what its members give when they are named plainly."""

import functools

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper
from gymnasium.wrappers import vector as wrappers
from helpers import assert_same_learning
from toy_envs import Counter, Toy

import outrider
from outrider.envs.backends import make_envs
from outrider.envs.make import EnvSource
from outrider.envs.task import inspect_task

pytestmark = pytest.mark.usefixtures("no_report")
FEW = {"eval_episodes": 3, "final_episodes": 3}


class Walk(Toy):
    """Episodes of unequal lengths, which end in both ways. It reuses its observation's array."""

    observation_space, action_space = spaces.Box(0, 9, (2,)), spaces.Discrete(2)

    def __init__(self):
        self.array = np.zeros(2, np.float32)

    def begin(self):
        self.length = int(self.np_random.integers(2, 8))

    def observe(self):
        self.array[:] = self.t, self.length
        return self.array

    def step(self, action):
        self.t += 1
        won = self.t == self.length
        info = {"depth": self.t / 8} | ({"is_success": bool(action)} if won else {})
        return self.observe(), 10.0 * action, won, self.t == 5, info


def walks(mode=AutoresetMode.NEXT_STEP, member=Walk):
    return SyncVectorEnv([member] * 3, autoreset_mode=mode)


def play(backend, env, steps=40):
    source = EnvSource.of(env)
    task = inspect_task(source)
    envs = make_envs(backend, source, 3, 1, normalisers=task.normalisers)
    played = [envs.reset(7)]
    for t, actions in enumerate(np.random.default_rng(0).integers(2, size=(steps, 3))):
        envs.send(actions)
        step = envs.recv()
        played.append((*step[:5], step.flags, step.info("depth")))
        if t == 10:
            played.append(envs.restart(np.array([True, False, True])))
    envs.close()
    return played


@pytest.mark.parametrize("wrapper", [lambda envs: envs, wrappers.DictInfoToList])
@pytest.mark.parametrize("mode", AutoresetMode)
def test_every_autoreset_mode_gives_the_plain_transitions(mode, wrapper):
    np.testing.assert_equal(play("vector", lambda: wrapper(walks(mode))), play("gymnasium", Walk))


@pytest.mark.parametrize("mode", AutoresetMode)
def test_members_in_other_processes_do_too(mode):
    options = {"autoreset_mode": mode, "context": "forkserver"}
    make = functools.partial(gymnasium.make_vec, "CartPole-v1", 3, "async", options)
    np.testing.assert_equal(play("vector", make), play("gymnasium", "CartPole-v1"))


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.DISABLED])
def test_first_and_last_observations_pass_through_wrappers(mode):
    def single():
        return gymnasium.wrappers.TransformObservation(Walk(), lambda obs: obs / 2, None)

    def vector():
        return wrappers.TransformObservation(walks(mode), lambda obs: obs / 2)

    np.testing.assert_equal(play("vector", vector), play("gymnasium", single))


@pytest.mark.parametrize("learner", ["ppo", "dqn"])
def test_a_run_equals_the_plain_one(train, learner):
    # Evaluating a plain environment takes a copy for each episode, so both have three.
    settings = {"steps": 384, "eval_every": 192, "num_envs": 3, "warmup": 0, **FEW}
    settings |= {"rollout": 16} if learner == "ppo" else {}
    given = train(walks, learner, out="vector", **settings)
    assert outrider.load(given.out).settings.backend == "vector"
    assert_same_learning(given, train(Walk, learner, out="plain", **settings))


def test_gymnasiums_own_cartpoles_spend_no_step_on_a_reset():
    truth, endings = gymnasium.make("CartPole-v1").unwrapped, 0
    envs = make_envs("vector", EnvSource.of(lambda: gymnasium.make_vec("CartPole-v1", 3)), 3, 1)
    obs = envs.reset(0)
    for actions in np.random.default_rng(0).integers(2, size=(100, 3)):
        envs.send(actions)
        step = envs.recv()
        finals = iter(() if step.final_obs is None else step.final_obs)
        for index, done in enumerate(step.done):
            truth.reset()
            truth.state = obs[index]
            successor = next(finals) if done else step.obs[index]
            np.testing.assert_allclose(successor, truth.step(actions[index])[0], atol=1e-5)
        assert step.reward.tolist() == [1, 1, 1] and (abs(step.obs[step.done]) <= 0.05).all()
        obs, endings = step.obs, endings + step.done.sum()
    assert endings > 5


@pytest.mark.filterwarnings("ignore:.*(precision lowered|seeds are fixed)")
def test_an_envpool_spends_none_either():
    envpool = pytest.importorskip("envpool")
    played = play("vector", lambda: envpool.make_gymnasium("CartPole-v1", num_envs=3), 100)
    steps = [step for step in played if isinstance(step, tuple)]
    assert sum(done.sum() for _, _, _, done, *_ in steps) > 5
    for obs, reward, _, done, *_ in steps:
        assert reward.tolist() == [1, 1, 1] and (abs(obs[done]) <= 0.05).all()


def test_a_reset_spares_what_wrappers_know_of_the_other_members():
    recorder = wrappers.RecordEpisodeStatistics(walks())
    scaled = wrappers.NormalizeReward(recorder, gamma=1)
    envs = make_envs("vector", EnvSource.of(wrappers.NormalizeObservation(scaled)), 3, 1)
    envs.reset(0)
    running, lengths = np.zeros(3), []
    for _ in range(30):
        envs.send(np.ones(3, int))
        done = envs.recv().done
        lengths += (running + 1)[done].tolist()
        running = (running + 1) * ~done
        assert scaled.accumulated_reward.tolist() == (10 * running).tolist()
    assert list(recorder.length_queue) == lengths and len(set(lengths)) > 1


class OwnScale(VectorWrapper):
    paid = 1.0

    def step(self, actions):
        obs, reward, *rest = self.env.step(actions)
        self.paid += reward.sum()
        return obs, reward / self.paid, *rest


@pytest.mark.parametrize("scale", [wrappers.NormalizeReward, OwnScale])
def test_returns_are_the_tasks_own_and_the_policy_keeps_its_statistics(train, scale):
    def make():
        counters = walks(member=lambda: Counter(rewards=(0, 0, 100)))
        return wrappers.NormalizeObservation(scale(counters))

    result = train(make, "ppo", "none", steps=600)
    assert result.summary.final_return[0] == result.summary.final_train_return[0] == 100
    assert outrider.evaluate(result.out, 2, env=make)["return"].tolist() == [100, 100]
    prepared = outrider.load(result.out).prepare(make())
    assert prepared.obs_rms.mean[0] == pytest.approx(1.5, abs=0.05)  # of 0, 1, 2 and 3


def test_evaluation_leaves_training_alone_and_plays_every_member(train):
    def make():
        return SyncVectorEnv([lambda pay=pay: Counter(rewards=(0, 0, pay)) for pay in range(11)])

    summary = train(make, "ppo", "none", steps=330, eval_every=22).summary
    assert summary.episodes[0] == 110 and summary.final_return[0] == 5


def test_an_object_is_borrowed_with_a_warning_and_left_open(train):
    envs = walks(member=Counter)
    with pytest.warns(UserWarning, match="Evaluation borrows SyncVectorEnv"):
        summary = train(envs, steps=192, eval_every=48, seeds=2, workers=2).summary
    assert {*summary.final_return, *summary.final_train_return} == {1} and not envs.closed


def test_workers_can_start_the_processes_of_an_asynchronous_one(train):
    def make():
        return gymnasium.make_vec("Pendulum-v1", 2, "async", max_episode_steps=5)

    summary = train(make, "ppo", "none", steps=64, seeds=2, workers=2, **FEW).summary
    assert summary.episodes.tolist() == [12, 12]


def test_a_tabular_learner_solves_a_vector_of_lakes(train):
    def make():
        return gymnasium.make_vec("FrozenLake-v1", 3, is_slippery=False)

    result = train(make, steps=2000, **FEW)
    assert result.summary.learner[0] == "sweep" and result.summary.final_return[0] == 1
    assert outrider.load(result.out).settings.horizon == 100


def test_minigrids_symbols_and_limit_are_recognised():
    minigrid = pytest.importorskip("minigrid.wrappers")
    name = "MiniGrid-Empty-5x5-v0"
    np.testing.assert_equal(
        play("vector", lambda: gymnasium.make_vec(name, 3), 120), play("gymnasium", name, 120)
    )
    images = EnvSource.of(lambda: gymnasium.make_vec(name, 3, wrappers=[minigrid.ImgObsWrapper]))
    task = inspect_task(images)
    assert task.observation_space.content == "symbols" and task.limit == 100


def test_the_limit_is_the_longest_of_the_members():
    def make():
        limited = [lambda n=n: gymnasium.wrappers.TimeLimit(Walk(), n) for n in (2, 4, 3)]
        return SyncVectorEnv(limited)

    assert inspect_task(EnvSource.of(make)).limit == 4


class Careless(VectorEnv):
    """Its first member ends at every step, and any reset clears them all."""

    metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}
    num_envs, single_observation_space, single_action_space = 2, *[spaces.Discrete(2)] * 2

    def reset(self, *, seed=None, options=None):
        return np.zeros(2, int), {}

    def step(self, actions):
        return np.ones(2, int), np.zeros(2), np.array([True, False]), np.zeros(2, bool), {}


def test_a_reset_mask_that_is_ignored_stops_the_run(train):
    with pytest.raises(outrider.RunError, match="must honour that mask"):
        train(Careless, "ppo", steps=64)


def closed():
    envs = walks()
    envs.close()
    return envs


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        (walks, {"num_envs": 2}, "has 3 members"),
        (walks, {"backend": "processes"}, "Use backend=vector"),
        (Walk, {"backend": "vector"}, "Use backend=gymnasium"),
        (walks(), {"env_args": {"size": 1}}, "takes no arguments"),
        (closed, {}, "has been closed"),
        (type("Silent", (Careless,), {"metadata": {}}), {}, "autoreset_mode"),
        (lambda: walks(member=lambda: gymnasium.wrappers.NormalizeReward(Walk())), {}, "hides"),
    ],
)
def test_what_cannot_work_is_refused(train, env, settings, message):
    with pytest.raises(outrider.UsageError, match=message):
        train(env, "ppo", steps=64, **settings)
