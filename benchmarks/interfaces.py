"""Every learner, mode and bonus through the command line, `outrider.train` and Stable-Baselines3.

Each is timed on a small task and on one ten times larger, on one thread, beside
Stable-Baselines3 with RLeXplore's bonus where there is one. A cell is seconds, then megabytes:
the peak of the whole process for the command line, and the rise in the peak for the others.
In brackets is Outrider's time without its report. The command line only adds the time to start,
so it is timed for each learner without a bonus.

Needs Linux, the extra sb3, and rllte-core. On an idle machine: python benchmarks/interfaces.py
Words after it choose the rows whose names contain them all.
"""

import gc
import multiprocessing
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import gymnasium
import stable_baselines3 as sb3
import torch
from bonuses import PEERS, AsTensors, equal_options
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env

import outrider
from outrider.bonuses import BONUSES
from outrider.run.modes import MODES
from outrider.study.config.catalogue import TABULAR_BONUSES, is_tabular

DRIFT, NUM_ENVS, BETA = "drift:Drift-v0", 8, 0.01
# The side of a maze, or the numbers in an observation.
SIZES = {"small": (20, 16), "large": (63, 160)}
STEPS = {"dyna": 1_000_000, "sweep": 1_000_000, "dqn": 10_240, "ppo": 20_480}
# The same networks, batches and numbers of updates, in each library's words.
OURS = {
    "ppo": {"rollout": 128, "batch_size": 256, "epochs": 4, "activation": "tanh"},
    "dqn": {"batch_size": 32, "train_every": 4, "warmup": 1000, "double_q": False, "n_step": 1},
}
THEIRS = {
    "ppo": {"n_steps": 128, "batch_size": 256, "n_epochs": 4},
    "dqn": {"batch_size": 32, "train_freq": 1, "gradient_steps": 2, "learning_starts": 1000},
}
# A child inherits its parent's peak, so the command gets a small parent.
PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def rows():
    for learner in STEPS:
        usual, others = ("recency", TABULAR_BONUSES) if is_tabular(learner) else ("rnd", BONUSES)
        yield learner, "none", "integrated"
        yield from ((learner, usual, mode) for mode in MODES)
        if learner in ("sweep", "ppo"):
            yield from ((learner, bonus, "integrated") for bonus in others if bonus != usual)


def bonus_options(bonus):
    return equal_options(bonus, False) if bonus in PEERS else {}


def arguments(learner, bonus, size):
    """The environment, its size and the settings."""
    if is_tabular(learner):
        return "outrider/EmptyMaze-v0", SIZES[size][0], {}
    settings = OURS[learner] | {"num_envs": NUM_ENVS, "beta": BETA}
    settings |= {f"bonus_{key}": value for key, value in bonus_options(bonus).items()}
    return DRIFT, SIZES[size][1], settings


def command_line(learner, bonus, mode, size):
    env, number, settings = arguments(learner, bonus, size)
    words = [f"--env={env}", f"--env-arg=size={number}", f"--steps={STEPS[learner]}"]
    words += [f"--learner={learner}", f"--bonus={bonus}", f"--mode={mode}"]
    words += [f"--set={key}={value}" for key, value in settings.items()]
    with tempfile.TemporaryDirectory() as out:
        start = time.perf_counter()
        command = [sys.executable, "-m", "outrider", "train", *words, f"--out={out}"]
        peak = subprocess.check_output(
            [sys.executable, "-c", PEAK, *command], cwd=Path(__file__).parent
        )
        return f"{time.perf_counter() - start:.1f} s, {int(peak) / 1024:.0f}"


def python_api(learner, bonus, mode, size, steps):
    env, number, settings = arguments(learner, bonus, size)
    settings |= {"env_args": {"size": number}, "steps": steps, "quiet": True}
    with tempfile.TemporaryDirectory() as out:
        result = outrider.train(env, learner, bonus, mode, out=out, **settings)
    return f" ({result.summary.train_seconds[0]:.2f})"


def model_of(learner, size):
    envs = make_vec_env(lambda: gymnasium.make(DRIFT, size=SIZES[size][1]), NUM_ENVS)
    return getattr(sb3, learner.upper())("MlpPolicy", envs, device="cpu", **THEIRS[learner])


def added_to_sb3(learner, bonus, mode, size, steps):
    model = model_of(learner, size)
    outrider.add_bonus(model, bonus, BETA, **bonus_options(bonus))
    model.learn(steps)


class RLeXplore(BaseCallback):
    """Watches each step, then scores and learns from the rollout, as its documentation does."""

    def __init__(self, bonus, size):
        super().__init__()
        envs = gymnasium.make_vec(DRIFT, NUM_ENVS, "sync", size=SIZES[size][1])
        self.bonus, self.steps = PEERS[bonus](AsTensors(envs)), []

    def _on_step(self):
        now = self.locals
        step = {"observations": now["obs_tensor"], "next_observations": now["new_obs"]}
        step |= {"actions": now["actions"], "rewards": now["rewards"]}
        step |= dict.fromkeys(["terminateds", "truncateds"], now["dones"].astype("f4"))
        self.steps.append({key: torch.as_tensor(value) for key, value in step.items()})
        self.bonus.watch(**self.steps[-1])
        return True

    def _on_rollout_end(self):
        rollout = {key: torch.stack([step[key] for step in self.steps]) for key in self.steps[0]}
        self.model.rollout_buffer.returns += BETA * self.bonus.compute(rollout).numpy()
        self.steps = []


def peers(learner, bonus, mode, size, steps):
    model_of(learner, size).learn(steps, None if bonus == "none" else RLeXplore(bonus, size))


def measured(run, row, size):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    try:
        run(*row, size, 2048)  # loads compiled code
        gc.collect()  # or the collection that the parent's imports have made due lands in some rows
        start = time.perf_counter()
        training = run(*row, size, STEPS[row[0]]) or ""
    except Exception as error:
        if run is not peers:
            raise
        return f"fails: {type(error).__name__}"
    rise = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    return f"{time.perf_counter() - start:.2f} s{training}, +{rise / 1024:.0f}"


def in_a_fork(run, row, size):
    """A process of its own, whose peak memory no other row has raised."""
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply(measured, (run, row, size))


if __name__ == "__main__":
    torch.set_num_threads(1)
    for learner in STEPS:  # so that no fork has to import or compile
        python_api(learner, "none", "integrated", "small", 2048)
    model_of("ppo", "small")
    print("| Agent | Task | Command line | Python | Added to SB3 | SB3 + RLeXplore |")
    for learner, bonus, mode in rows():
        row, name = (learner, bonus, mode), f"{learner} + {bonus}, {mode}"
        in_sb3 = mode == "integrated" and not is_tabular(learner)
        has_peer = in_sb3 and (bonus == "none" or (learner == "ppo" and bonus in PEERS))
        for size in SIZES if all(word in name for word in sys.argv[1:]) else ():
            cells = [in_a_fork(python_api, row, size)]
            cells.append(in_a_fork(added_to_sb3, row, size) if in_sb3 and bonus != "none" else "")
            cells.append(in_a_fork(peers, row, size) if has_peer else "")
            command = command_line(*row, size) if bonus == "none" else ""
            print("|", " | ".join([name, size, command, *cells]), "|", flush=True)
