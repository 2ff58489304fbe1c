"""PPO on Montezuma's Revenge: steps a second with RND and DANCE, feed-forward and recurrent.

The first row has the networks, batches and update counts of CleanRL's ppo_rnd_envpool.py, so
that script can be timed beside it with the same --num-envs. Warm-up and evaluation are left out.

Run it on an idle machine: python benchmarks/atari.py
"""

import argparse
import tempfile
import time

import numpy as np
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import outrider
from outrider.envs.backends import make_envs
from outrider.envs.make import EnvSource
from outrider.study.pools.local import available_cores

GAME = "ALE/MontezumaRevenge-v5"
FEED_FORWARD = {"recurrent": False, "hidden": (256, 448), "last_kernel": 3}


def training_rate(num_envs, rollouts, **settings):
    size = 128 * num_envs
    settings |= {"num_envs": num_envs, "batch_size": size // 4, "bonus_batch_size": size // 4}
    settings |= {"steps": size * rollouts, "eval_every": size * 5 * rollouts, "warmup": 0}
    settings |= {"rollout": 128, "final_episodes": 1}
    with tempfile.TemporaryDirectory() as out:
        result = outrider.train(GAME, preset="dance-paper", out=out, quiet=True, **settings)
        events = EventAccumulator(str(next(result.out.glob("runs/*/seed-0")))).Reload()
    phases = {
        name: events.Scalars(f"seconds/{name}")[-1].value for name in ("collect", "bonus", "update")
    }
    total = sum(phases.values())
    return size * rollouts / total, ", ".join(f"{k} {v / total:.0%}" for k, v in phases.items())


def emulator_rate(num_envs, steps=300):
    source = EnvSource(GAME)
    envs = make_envs("ale", source, num_envs, available_cores())
    envs.reset(0)
    rng, start = np.random.default_rng(0), time.perf_counter()
    for _ in range(steps):
        envs.send(rng.integers(18, size=num_envs))
        envs.recv()
    return steps * num_envs / (time.perf_counter() - start)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--num-envs", type=int, default=8)
    parser.add_argument("--rollouts", type=int, default=8)
    num_envs, rollouts = vars(parser.parse_args()).values()
    print(f"emulator alone: {emulator_rate(num_envs):,.0f}")
    training_rate(num_envs, 1, bonus="rnd")  # compiles
    for name, settings in {
        "RND, feed-forward": {"bonus": "rnd", **FEED_FORWARD},
        "RND, feed-forward, float32": {"bonus": "rnd", "precision": "float32", **FEED_FORWARD},
        "DANCE, feed-forward": {"bonus": "dance", **FEED_FORWARD},
        "DANCE, recurrent": {"bonus": "dance"},
    }.items():
        rate, phases = training_rate(num_envs, rollouts, **settings)
        print(f"{name}: {rate:,.0f} ({phases})", flush=True)
