"""Decoupled Dyna-Q+ on the Shortcut Maze, beside a straightforward Numba loop.

Run it on an idle machine: python benchmarks/tabular.py
"""

# ruff: noqa: NPY002  (the global generator is what a plain Numba loop uses)

import tempfile
import time
from pathlib import Path

import gymnasium
import numba
import numpy as np

import outrider

ENV, STEPS = "outrider/ShortcutMaze-v0", 8000


@numba.njit(forceinline=True)
def best(q, state):
    value = q[state, 0]
    for action in range(1, q.shape[1]):
        value = max(value, q[state, action])
    return value


@numba.njit
def greedy_return(q, successors, terminals, state):
    for k in range(100):
        action = q[state].argmax()
        if terminals[state, action]:
            return 0.95**k
        state = successors[state, action]
    return 0.0


@numba.njit
def plain_loop(successors, terminals, start, seed):
    """The same agent and evaluation, written the obvious way. Returns its AULC."""
    np.random.seed(seed)
    _, n_states, n_actions = successors.shape
    # The last row is the end of an episode. No pair here has more than two outcomes.
    exploit, explore = np.zeros((n_states + 1, n_actions)), np.zeros((n_states + 1, n_actions))
    seen = np.zeros((n_states, n_actions, 2), np.int64)
    counts = np.zeros_like(seen)
    reward_sums, last = np.zeros_like(exploit), np.zeros_like(exploit)
    state, aulc = start, 0.0
    for t in range(1, STEPS + 1):
        phase, top = int(t > 3000), best(explore, state)
        ties = a = 0
        for candidate in range(n_actions):
            if explore[state, candidate] == top:
                ties += 1
                if ties == 1 or np.random.randint(ties) == 0:
                    a = candidate
        s, done = state, terminals[phase, state, a]
        reward, successor, bonus = 1.0 * done, n_states if done else successors[phase, s, a], 0.0
        slot = int(counts[s, a, 0] > 0 and seen[s, a, 0] != successor)
        seen[s, a, slot], last[s, a], state = successor, t, start if done else successor
        counts[s, a, slot] += 1
        reward_sums[s, a] += reward
        for backup in range(6):  # the real step, then five planned ones
            if backup:
                s, a = divmod(np.random.randint(n_states * n_actions), n_actions)
                reward, successor, bonus = 0.0, s, 0.0008 * np.sqrt(t - last[s, a])
                tries = counts[s, a, 0] + counts[s, a, 1]
                if tries:
                    slot = int(
                        counts[s, a, 1] > 0 and np.random.random() * tries >= counts[s, a, 0]
                    )
                    reward, successor = reward_sums[s, a] / tries, seen[s, a, slot]
            exploit[s, a] += 0.2 * (reward + 0.95 * best(exploit, successor) - exploit[s, a])
            explore[s, a] = reward + bonus + 0.95 * best(explore, successor)
        if t % 25 == 0:
            aulc += greedy_return(exploit, successors[phase], terminals[phase], start)
    return aulc


def time_plain(seeds):
    mdp = gymnasium.make(ENV).unwrapped.mdp
    world = mdp.successors[..., 0].copy(), mdp.terminals[..., 0].copy(), mdp.start.argmax()
    plain_loop(*world, 0)
    start = time.perf_counter()
    aulc = np.mean([plain_loop(*world, seed) for seed in range(seeds)])
    return seeds * STEPS / (time.perf_counter() - start), aulc


def time_outrider(seeds, workers):
    """A whole study, of four settings: training, storing, the summary and the report."""
    study = {"preset": "thesis", "envs": [ENV], "sweep": {"beta": [0.0007, 0.0008, 0.0009, 0.001]}}
    with tempfile.TemporaryDirectory() as out:
        start = time.perf_counter()
        result = outrider.run_study(study, seeds=seeds // 4, workers=workers, out=out, quiet=True)
        wall = time.perf_counter() - start
        files, megabytes = len(list(Path(out).rglob("*.*"))), result.report.stat().st_size / 1e6
    summary = result.summary
    print(
        f"Outrider, {seeds:,} runs, {workers} cores: {seeds * STEPS / wall / 1e6:.1f}M steps/s, "
        f"AULC {summary.aulc[summary.beta == 0.0008].mean():.1f}; "
        f"{1 - summary.train_seconds.sum() / workers / wall:.0%} of the time outside the kernel; "
        f"{files} files; a report of {megabytes:.2f} MB"
    )
    return seeds * STEPS / wall


if __name__ == "__main__":
    plain, aulc = time_plain(4000)
    print(f"Plain Numba loop: {plain / 1e6:.1f}M steps/s, AULC {aulc:.1f}")
    time_outrider(4, 1)  # compiles
    one, two = time_outrider(100_000, 1), time_outrider(100_000, 2)
    print(f"One core against the loop: {one / plain:.2f}x. Two against one: {two / one:.2f}x.")
