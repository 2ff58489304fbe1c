"""The sweep learner against exact optima, and its cost as mazes grow.

Run it on an idle machine: python benchmarks/sweep.py
"""

import tempfile
from pathlib import Path

import numpy as np

import outrider
from outrider.envs.finite import solver
from outrider.envs.make import EnvSource
from outrider.envs.task import inspect_task
from outrider.study.storage.store import Store


def winding(size, rng):
    """A perfect maze: one path between any two cells."""
    grid, path = np.full((size, size), "#"), [(0, 0)]
    grid[0, 0] = "S"
    while path:
        row, column = path[-1]
        ahead = [(row + 2, column), (row - 2, column), (row, column + 2), (row, column - 2)]
        closed = [c for c in ahead if min(c) >= 0 and max(c) < size and grid[c] == "#"]
        if closed:
            path.append(closed[rng.integers(len(closed))])
            grid[path[-1]] = grid[(row + path[-1][0]) // 2, (column + path[-1][1]) // 2] = "."
        else:
            path.pop()
    grid[-2, -2] = "G"
    return grid


def cluttered(size, rng):
    grid = np.where(rng.random((size, size)) < 0.2, "#", ".")
    grid[:3, :3] = grid[-3:, -3:] = "."
    grid[0, 0], grid[-1, -1] = "S", "G"
    return grid


def against_the_optimum(folder):
    for env in ("FrozenLake8x8-v1", "CliffWalkingSlippery-v1", "Taxi-v4"):
        result = outrider.train(env, steps=300_000, seeds=20, out=folder / env, quiet=True)
        (run,), mdp = Store(result.out).runs.values(), inspect_task(EnvSource(env)).mdp
        policies = run.results(["policy"])[0].policy["actions"]
        values = np.array([solver.policy_return(mdp, actions, 1, 1000) for actions in policies])
        best = solver.optimal_return(mdp, 1, 1000)
        gaps = (best - values) / abs(best)
        print(
            f"{env}: {values.mean():.3f} of {best:.3f}; "
            f"gap {gaps.mean():.1%}, worst {gaps.max():.1%}"
        )


def as_mazes_grow(folder):
    for draw in (winding, cluttered):
        for size in (50, 200, 400):
            path = folder / f"{draw.__name__}-{size}.txt"
            path.write_text("\n".join(map("".join, draw(size, np.random.default_rng(size)))))
            pairs = inspect_task(EnvSource.of(path)).census.reachable_pairs
            row = outrider.train(
                path, steps=10 * pairs, out=path.with_suffix(""), quiet=True
            ).summary.iloc[0]
            print(
                f"{path.stem}: return {row.final_return:g}, "
                f"first reward at {row.first_reward_step:,.0f}, "
                f"{1e6 * row.train_seconds / row.steps:.2f} µs "
                f"and {row.backups_per_step:.0f} backups a step, "
                f"{row.agent_bytes / (pairs * row.coverage / 100):.0f} bytes a pair"
            )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        against_the_optimum(Path(scratch))
        as_mazes_grow(Path(scratch))
