import gymnasium
import pytest
from gymnasium import wrappers

from outrider.envs.limits import time_limit


def steps_until_cut(env):
    env.reset(seed=0)
    return next(step for step in range(1, 1000) if env.step(0)[3])


def pong(frames, skip):
    gymnasium.register_envs(pytest.importorskip("ale_py"))
    return gymnasium.make("ALE/Pong-v5", max_num_frames_per_episode=frames, frameskip=skip)


def minigrid(name):
    pytest.importorskip("minigrid")
    return gymnasium.make(name)


def preprocessed(env):
    pytest.importorskip("cv2")
    return wrappers.AtariPreprocessing(env, noop_max=0, frame_skip=5)


def skipped_by_stable_baselines(env):
    return pytest.importorskip("stable_baselines3.common.atari_wrappers").MaxAndSkipEnv(env, 4)


def car():
    return gymnasium.make("MountainCar-v0")


@pytest.mark.parametrize(
    ("make", "limit"),
    [
        (car, 200),
        (lambda: wrappers.TimeLimit(car(), 30), 30),
        (lambda: wrappers.TimeLimit(car(), 500), 200),
        (lambda: wrappers.RepeatAction(car(), 3), 67),
        (lambda: wrappers.TimeLimit(wrappers.MaxAndSkipObservation(car(), 4), 60), 50),
        (lambda: minigrid("MiniGrid-Empty-5x5-v0"), 100),
        (lambda: pong(50, 4), 13),
        (lambda: preprocessed(pong(60, 1)), 12),
        (lambda: skipped_by_stable_baselines(pong(60, 1)), 15),
    ],
)
def test_the_limit_is_where_an_idle_episode_is_cut(make, limit):
    env = make()
    assert time_limit(env) == limit == steps_until_cut(env)


def test_a_babyai_level_has_a_limit_only_once_it_is_reset():
    env = minigrid("BabyAI-GoToRedBall-v0")
    assert time_limit(env) is None
    assert steps_until_cut(env) == time_limit(env) == 64


def test_a_task_may_have_no_limit():
    assert time_limit(car().unwrapped) is None
