"""Two lines give Stable-Baselines3's PPO a bonus. Needs the extra sb3.

Without it, PPO learns that standing still in MountainCarContinuous costs nothing.
Pass --no-bonus to see that, or --seed N for another seed.
"""

import argparse

from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

import outrider  # the first line

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--no-bonus", action="store_true")
parser.add_argument("--seed", type=int, default=0)
arguments = parser.parse_args()

envs = make_vec_env("MountainCarContinuous-v0", n_envs=8)
model = PPO(
    "MlpPolicy",
    envs,
    n_steps=256,
    batch_size=256,
    learning_rate=1e-3,
    seed=arguments.seed,
    device="cpu",
)
if not arguments.no_bonus:
    outrider.add_bonus(model, "novelty", beta=1.0)  # the second
model.learn(100_000)

mean, _ = evaluate_policy(
    model, make_vec_env("MountainCarContinuous-v0", seed=1), deterministic=False
)
print(f"Mean return: {mean:.1f}")
