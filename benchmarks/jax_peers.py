"""Outrider's deep learners beside SBX and NAVIX, which are compiled by JAX.

Networks, batches and updates are equal, and compilation is left out on both sides. Each row is the
median of three turns, taken alternately on one core. The peers do not evaluate, so Outrider does
so only at the end, for two episodes. Its time includes those, its logs and its checkpoint.

Needs the extra minigrid, sbx-rl and navix, on Linux: python benchmarks/jax_peers.py [ROW ...]
"""

import os
import statistics
import sys
import tempfile
import time

# ruff: noqa: E402
# JAX sizes its pool of threads by the cores that it finds when it is imported.
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])

import jax
import jax.numpy as jnp
import navix
import sbx
from navix import agents
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

import outrider
from outrider.envs.minigrid import CELL_CODES

TURNS = 3
PPO = {"learner": "ppo", "num_envs": 16, "rollout": 128, "epochs": 4, "batch_size": 256}
PPO |= {"hidden": (64, 64), "activation": "tanh", "shared_trunk": False, "recurrent": False}
PPO |= {"sil": False, "barrier": 0}


def ours(env, steps, **settings):
    settings |= {"bonus": "none", "eval_every": steps, "eval_episodes": 1, "final_episodes": 1}

    def train(steps=steps):
        with tempfile.TemporaryDirectory() as out:
            result = outrider.train(env, steps=steps, out=out, quiet=True, **settings)
            return result.summary.train_seconds[0]

    train(steps // 4)
    return train


def in_sbx(model, steps):
    def train():
        start = time.perf_counter()
        model.learn(steps, reset_num_timesteps=False)
        return time.perf_counter() - start

    model.learn(steps // 4)
    return train


def dqn(env="Acrobot-v1", steps=20_000):
    shared = {"batch_size": 32, "policy_kwargs": {"net_arch": [64, 64]}}
    peer = sbx.DQN("MlpPolicy", make_vec_env(env, 4), train_freq=1, **shared)
    settings = {"learner": "dqn", "hidden": (64, 64), "batch_size": 32, "train_every": 4}
    # SBX has no double Q-learning, longer returns by default, or clipping of gradients.
    settings |= {"double_q": False, "n_step": 1, "max_grad_norm": 0, "warmup": 0}
    return steps, ours(env, steps, **settings), in_sbx(peer, steps)


def ppo(env="CartPole-v1", steps=16 * 128 * 50):
    shared = {"n_steps": 128, "n_epochs": 4, "batch_size": 256, "ent_coef": 0.01}
    peer = sbx.PPO("MlpPolicy", make_vec_env(env, 16), **shared)
    return steps, ours(env, steps, **PPO), in_sbx(peer, steps)


def sac(env="Pendulum-v1", steps=600):
    settings = {"learner": "sac", "hidden": (256, 256), "batch_size": 256, "train_every": 1}
    peer = sbx.SAC("MlpPolicy", make_vec_env(env, 4), gradient_steps=4)
    return steps, ours(env, steps, warmup=0, **settings), in_sbx(peer, steps)


def minigrid(one_hot=True, steps=16 * 128 * 50):
    """Outrider reads the view's symbols as one-hot. As plain numbers, they need a smaller layer."""

    def flat_view(state):
        view = navix.observations.symbolic_first_person(state).reshape(49, 3)
        if not one_hot:
            return view.ravel().astype(float)
        return jnp.hstack([*map(jax.nn.one_hot, view.T, CELL_CODES, strict=True)]).ravel()

    width = 49 * (sum(CELL_CODES) if one_hot else 3)
    space = navix.spaces.Continuous.create((width,), jnp.array(0.0), jnp.array(10.0))
    env = navix.make("Navix-DoorKey-8x8-v0", observation_fn=flat_view, observation_space=space)
    given = agents.PPOHparams(budget=steps, num_envs=16, num_steps=128, num_epochs=4)
    agent = agents.PPO(hparams=given, network=agents.ActorCritic(len(env.action_set)), env=env)
    key = jax.random.PRNGKey(0)
    compiled = jax.jit(agent.train).lower(key).compile()

    def train():
        start = time.perf_counter()
        jax.block_until_ready(compiled(key))
        return time.perf_counter() - start

    return steps, ours("MiniGrid-DoorKey-8x8-v0", steps, **PPO), train


def sac_to_a_return(seed, env="Pendulum-v1", goal=-200, every=1000):
    """Seconds for each side's own defaults. SBX has RL Baselines3 Zoo's rate for this task, and
    only Outrider's time includes the evaluations.
    """
    given = {"until": f"return={goal}", "eval_every": every, "eval_episodes": 32, "eval_share": 0}
    with tempfile.TemporaryDirectory() as out:
        own = outrider.train(env, "sac", seed=seed, out=out, quiet=True, **given).summary
    peer, seconds = sbx.SAC("MlpPolicy", env, learning_rate=1e-3, seed=seed), 0.0
    train, envs = in_sbx(peer, every), make_vec_env(env, 32, seed=seed)
    while evaluate_policy(peer, envs, 32)[0] < goal:
        seconds += train()
    took = f"{own.train_seconds[0]:.0f} s and {own.steps[0]:,} steps"
    return f"{took} against {seconds:.0f} s and {peer.num_timesteps:,} steps"


ROWS = {"dqn": dqn, "ppo": ppo, "sac": sac, "minigrid": minigrid}
ROWS["minigrid-numbers"] = lambda: minigrid(one_hot=False)

if __name__ == "__main__":
    asked = sys.argv[1:] or [*ROWS, "sac-return"]
    for name in filter(asked.__contains__, ROWS):
        steps, *sides = ROWS[name]()
        turns = [[steps / train() for train in sides] for _ in range(TURNS)]
        own, peer = map(statistics.median, zip(*turns, strict=True))
        print(f"{name}: {own:,.0f} against {peer:,.0f} steps/s, {own / peer:.1f}x", flush=True)
    for seed in range(1000, 1000 + TURNS) if "sac-return" in asked else ():
        print(f"sac-return, seed {seed}: {sac_to_a_return(seed)}", flush=True)
