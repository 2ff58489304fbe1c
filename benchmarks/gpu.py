"""The tests that need a GPU, then training with CUDA graphs, without them, and on the CPU.

Needs pytest and the extra minigrid. On an idle machine with a GPU: python benchmarks/gpu.py
"""

import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import torch

import outrider
from outrider.accel import graphed

TESTS = ("test_tape.py", "test_graphed.py", "test_bonus_contract.py")
# Each with its learner, its bonus and the steps that are timed.
WORK = {
    "CartPole-v1": ("dqn", "none", 20_000),
    "MiniGrid-DoorKey-8x8-v0": ("ppo", "rnd", 50_000),
    "ALE/Pong-v5": ("ppo", "rnd", 8_192),
}


def steps_per_second(env, learner, bonus, steps, device):
    """Recording and a little evaluation are included, so long runs are somewhat faster."""
    given = {"steps": steps, "eval_every": steps, "eval_episodes": 1, "final_episodes": 1}
    given |= {"workers": 1, "device": device, "env_args": {"max_episode_steps": 200}}
    with tempfile.TemporaryDirectory() as out:
        result = outrider.train(env, learner, bonus, out=out, quiet=True, **given)
        return steps / result.summary.train_seconds[0]


def print_timings(device):
    for env, (learner, bonus, steps) in WORK.items():
        steps_per_second(env, learner, bonus, steps // 4, device)  # compiles and loads kernels
        replayed = steps_per_second(env, learner, bonus, steps, device)
        with mock.patch.object(graphed, "MAX_RECORDINGS", 0):
            eager = steps_per_second(env, learner, bonus, steps, device)
        speeds = f"{replayed:,.0f} steps a second replayed, and {eager:,.0f} eager"
        print(f"{env}, {learner} + {bonus}, {device}: {speeds}", flush=True)


if __name__ == "__main__":
    if not torch.cuda.is_available():
        sys.exit("PyTorch sees no GPU.")
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}", flush=True)
    files = [Path(__file__).parents[1] / "tests" / name for name in TESTS]
    tests = subprocess.run([sys.executable, "-m", "pytest", "-q", "-k", "cuda or gpu", *files])
    for device in ("cuda", "cpu"):
        print_timings(device)
    sys.exit(tests.returncode)
