"""The default agent on ViZDoom's MyWayHome, a maze in three dimensions with one reward.

Needs vizdoom and opencv-python-headless: python benchmarks/doom.py [SEED]
"""

import sys

import gymnasium
from gymnasium.wrappers import ResizeObservation, TransformObservation

import outrider


def my_way_home():
    env = gymnasium.make("vizdoom.gymnasium_wrapper:VizdoomMyWayHome-v1", frame_skip=4)
    screen = TransformObservation(env, lambda seen: seen["screen"], env.observation_space["screen"])
    return ResizeObservation(screen, (60, 80))


if __name__ == "__main__":
    seed = int(sys.argv[1]) if sys.argv[1:] else 1000
    given = {"eval_every": 50_000, "eval_episodes": 8, "final_episodes": 32}
    outrider.train(my_way_home, steps=1_000_000, until="return=0.9", seed=seed, **given)
