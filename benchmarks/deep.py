"""Outrider's DQN and PPO beside Stable-Baselines3's, with equal networks, batches and updates.

Needs the extras sb3 and minigrid. Run it on an idle machine: python benchmarks/deep.py
Each side trains on one PyTorch thread, which is the faster choice for both at these sizes.
"""

import tempfile
import time

import gymnasium
import minigrid  # noqa: F401  (registers its ids)
import numpy as np
import stable_baselines3 as sb3
import torch
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecEnv

import outrider
from outrider.envs.backends import make_envs
from outrider.envs.make import EnvSource
from outrider.envs.minigrid import CELL_CODES

MAZE, DOOR_KEY = "outrider/EmptyMaze-v0", "MiniGrid-DoorKey-8x8-v0"
COUNTS = np.array([4, *CELL_CODES * 49])
ONE_HOT = gymnasium.spaces.Box(0, 1, (COUNTS.sum(),))


def one_hot(obs):
    """What Outrider's first layer takes, spelled out for Stable-Baselines3's."""
    direction = np.reshape(obs["direction"], (-1, 1))
    codes = np.hstack([direction, obs["image"].reshape(len(direction), -1)])
    hot = np.zeros((len(codes), COUNTS.sum()), np.float32)
    np.put_along_axis(hot, codes + COUNTS.cumsum() - COUNTS, 1, axis=1)
    return hot


class GridForSB3(VecEnv):
    """Outrider's own MiniGrid back end, lent to the peer."""

    def __init__(self, num_envs):
        self.envs = make_envs("grid", EnvSource(DOOR_KEY), num_envs, 1)
        super().__init__(num_envs, ONE_HOT, gymnasium.spaces.Discrete(7))

    def reset(self):
        return one_hot(self.envs.reset(0))

    def step_async(self, actions):
        self.envs.send(actions)

    def step_wait(self):
        step, infos = self.envs.recv(), [{} for _ in range(self.num_envs)]
        if step.final_obs:
            for env, final in zip(np.flatnonzero(step.done), one_hot(step.final_obs), strict=True):
                cut = not step.terminated[env]
                infos[env] = {"terminal_observation": final, "TimeLimit.truncated": cut}
        return one_hot(step.obs), step.reward, step.done, infos

    def get_attr(self, attr_name, indices=None):
        return [None] * self.num_envs

    close = set_attr = env_method = env_is_wrapped = lambda *_: None


def ours(env, steps, **settings):
    """Steps a second, with evaluation, logging and checkpoints included."""
    with tempfile.TemporaryDirectory() as out:
        summary = outrider.train(
            env, steps=steps, bonus="none", out=out, quiet=True, **settings
        ).summary
    return steps / summary.train_seconds[0]


def theirs(model, steps):
    start = time.perf_counter()
    model.learn(steps)
    return steps / (time.perf_counter() - start)


def report(name, own, peer):
    print(f"{name}: {own:,.0f} against {peer:,.0f} steps/s, {own / peer:.1f}x", flush=True)


def dqn(steps=40_000):
    shared = {
        "batch_size": 32,
        "learning_starts": 1000,
        "target_update_interval": 500,
        "buffer_size": 100_000,
    }
    shared |= {"exploration_initial_eps": 0.1, "exploration_final_eps": 0.1, "device": "cpu"}
    # Stable-Baselines3 has no double Q-learning, so ours goes without it too.
    settings = {"preset": "dance-paper", "double_q": False}
    ours(MAZE, 2000, **settings)
    own = ours(MAZE, steps, **settings)
    for envs, name in ((1, "one environment, its default"), (4, "four, like ours")):
        vector = make_vec_env(lambda: gymnasium.make(MAZE, obs="xy"), envs)
        report(
            f"DQN, peer with {name}",
            own,
            theirs(sb3.DQN("MlpPolicy", vector, train_freq=4 // envs, **shared), steps),
        )


def ppo(steps=16 * 128 * 100):
    def plain():
        return gymnasium.wrappers.TransformObservation(
            gymnasium.make(DOOR_KEY), lambda obs: one_hot(obs)[0], ONE_HOT
        )

    shared = {"n_steps": 128, "n_epochs": 4, "batch_size": 256, "ent_coef": 0.01, "device": "cpu"}
    settings = {"learner": "ppo", "num_envs": 16, "rollout": 128, "epochs": 4, "batch_size": 256}
    settings |= {
        "hidden": (64, 64),
        "activation": "tanh",
        "shared_trunk": False,
        "recurrent": False,
        "sil": False,
        "barrier": 0,
    }
    ours(DOOR_KEY, 4096, **settings)
    own = ours(DOOR_KEY, steps, **settings)
    report(
        "PPO, peer as its users run it",
        own,
        theirs(sb3.PPO("MlpPolicy", make_vec_env(plain, 16), **shared), steps),
    )
    report(
        "PPO, both on our back end",
        own,
        theirs(sb3.PPO("MlpPolicy", GridForSB3(16), **shared), steps),
    )


if __name__ == "__main__":
    torch.set_num_threads(1)
    dqn()
    ppo()
