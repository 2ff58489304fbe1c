"""The time of one action from a small stored policy, beside Stable-Baselines3's `predict`.

Needs the extra sb3. Run it on an idle machine: python benchmarks/acting.py
"""

import tempfile
import timeit

import gymnasium
import stable_baselines3 as sb3
import torch

import outrider

CALLS = 500


def microseconds(act, *arguments, **keywords):
    took = timeit.repeat(lambda: act(*arguments, **keywords), number=CALLS, repeat=7)
    return 1e6 * min(took) / CALLS


if __name__ == "__main__":
    torch.set_num_threads(1)
    for env, learner in (("CartPole-v1", "ppo"), ("Pendulum-v1", "ppo"), ("CartPole-v1", "dqn")):
        observation = gymnasium.make(env).reset(seed=0)[0]
        peer = getattr(sb3, learner.upper())("MlpPolicy", env, device="cpu")
        with tempfile.TemporaryDirectory() as out:
            outrider.train(env, learner, steps=64, out=out, quiet=True)
            own = microseconds(outrider.load(out, greedy=True), observation)
        theirs = microseconds(peer.predict, observation, deterministic=True)
        print(f"{env}, {learner}: {own:.0f} against {theirs:.0f} µs, {theirs / own:.1f}x")
