"""The steps that --init and --demos save on tasks that the default finds hard.

Needs the extras minigrid and minari: python benchmarks/start.py
"""

import os
import string
import tempfile
import warnings
from pathlib import Path

import gymnasium
import minari
import minigrid  # noqa: F401  (registers its ids)
import numpy as np

import outrider

# Each hard task, and an easier one with the same spaces.
TASKS = {
    "MiniGrid-DoorKey-16x16-v0": "MiniGrid-DoorKey-6x6-v0",
    "MiniGrid-ObstructedMaze-2Dlh-v0": "MiniGrid-ObstructedMaze-1Dlh-v0",
}
SOLVE = {"until": "success=0.9", "eval_every": 20_000, "eval_episodes": 32, "final_episodes": 100}
DEMONSTRATIONS = 20


def steps_to_solve(name, env, out, **given):
    summary = outrider.train(env, out=out, quiet=True, **SOLVE, **given).summary.sort_values("seed")
    print(f"{name}: {summary.steps.tolist()} steps, mean {summary.steps.mean():,.0f}", flush=True)


def record(policy, env):
    """The successful episodes of a trained policy, as a Minari dataset."""
    buffers, seed = [], 0
    while len(buffers) < DEMONSTRATIONS:
        seed += 1
        seen, steps, done = [env.reset(seed=seed)[0]], [], False
        while not done:
            action = policy(seen[-1])
            observation, reward, terminated, truncated, _ = env.step(action)
            seen.append(observation)
            steps.append((action, reward, terminated, truncated))
            done = terminated or truncated
        if reward > 0:
            names = "actions", "rewards", "terminations", "truncations"
            columns = dict(zip(names, map(list, zip(*steps, strict=True)), strict=True))
            observations = {key: [one[key] for one in seen] for key in seen[0]}
            observations["direction"] = np.array(observations["direction"])
            buffers.append(
                minari.data_collector.EpisodeBuffer(observations=observations, **columns)
            )
    print(f"{len(buffers)} demonstrations, of {sum(map(len, buffers)):,} steps in all", flush=True)
    # Minari cannot store MiniGrid's own kind of text, so its published datasets declare it so too.
    text = gymnasium.spaces.Text(100, charset=string.printable)
    space = gymnasium.spaces.Dict({**env.observation_space, "mission": text})
    with warnings.catch_warnings(action="ignore"):  # It asks for an author, a licence and so on.
        minari.create_dataset_from_buffers("maze/expert-v0", buffers, env, observation_space=space)
    return "maze/expert-v0"


def compare(hard, easier, folder):
    print(hard)
    seeds = {"seed": 1000, "seeds": 3}
    os.environ["MINARI_DATASETS_PATH"] = str(folder / "datasets")
    steps_to_solve("The easier task", easier, folder / "easier")
    steps_to_solve("With init", hard, folder / "init", init=folder / "easier", **seeds)
    steps_to_solve("The demonstrator", hard, folder / "expert")
    demos = record(outrider.load(folder / "expert"), gymnasium.make(hard))
    steps_to_solve("With demos", hard, folder / "demos", demos=demos, **seeds)
    steps_to_solve("From nothing", hard, folder / "plain", **seeds)


if __name__ == "__main__":
    for hard, easier in TASKS.items():
        with tempfile.TemporaryDirectory() as scratch:
            compare(hard, easier, Path(scratch))
