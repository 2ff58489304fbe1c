"""Masks, text, memory, goals, distractors and images, through each interface and beside a peer.

Each has a small task and a large one. Training runs on one core, and the peer has equal batches
and numbers of updates. Its networks are equal too, except for its LSTM and its convolutions.

Needs Linux, the extras sb3 and onnx, sb3-contrib and onnxruntime.
On an idle machine: python benchmarks/features.py [FEATURE ...]
"""

import os
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path
from typing import NamedTuple

import gymnasium
import numpy as np
import onnxruntime
import sb3_contrib
import stable_baselines3 as sb3
import torch
from stable_baselines3.common.env_util import make_vec_env

import outrider

# A run must have 10,000 steps to be probed.
STEPS, NUM_ENVS = 10_240, 8
PPO = {"learner": "ppo", "bonus": "none", "rollout": 128, "batch_size": 256, "epochs": 4}
PPO |= {"sil": False, "recurrent": False}
THEIR_PPO = {"n_steps": 128, "batch_size": 256, "n_epochs": 4}
SAC = {"learner": "sac", "hidden": (64, 64), "batch_size": 256, "train_every": 16, "warmup": 1000}
THEIR_SAC = {"train_freq": 16 // NUM_ENVS, "learning_starts": 1000, "buffer_size": STEPS}
THEIR_SAC |= {"replay_buffer_class": sb3.HerReplayBuffer, "policy_kwargs": {"net_arch": [64, 64]}}


class Feature(NamedTuple):
    task: str
    sizes: tuple[int, int]
    settings: dict
    peer: object = None
    """Makes the peer's model from a vector environment."""


def peer(algorithm, policy, settings):
    return lambda envs: algorithm(policy, envs, device="cpu", **settings)


LSTM = THEIR_PPO | {"policy_kwargs": {"lstm_hidden_size": 64, "net_arch": [64]}}
FEATURES = {
    "masks": Feature(
        "Masked", (6, 2000), PPO, peer(sb3_contrib.MaskablePPO, "MlpPolicy", THEIR_PPO)
    ),
    "text": Feature("Instructed", (4, 400), PPO),
    "memory": Feature(
        "Drift",
        (16, 1600),
        PPO | {"recurrent": True},
        peer(sb3_contrib.RecurrentPPO, "MlpLstmPolicy", LSTM),
    ),
    "goals": Feature("Goals", (4, 200), SAC, peer(sb3.SAC, "MultiInputPolicy", THEIR_SAC)),
    "distractors": Feature("Noisy", (4, 1600), PPO | {"bonus": "scout", "mode": "integrated"}),
    "images": Feature(
        "Drawn",
        (48, 144),
        PPO | {"epochs": 1},
        peer(sb3.PPO, "CnnPolicy", THEIR_PPO | {"n_epochs": 1}),
    ),
}


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def microseconds(act):
    return 1e6 * min(timeit.repeat(act, number=100, repeat=5)) / 100


def command_line(env, size, settings, out):
    words = ["train", f"--env={env}", f"--env-arg=size={size}", f"--steps={STEPS}", f"--out={out}"]
    for key, value in settings.items():
        is_flag = key in ("learner", "bonus", "mode")
        words.append(f"--{key}={value}" if is_flag else f"--set={key}={value}")
    command = [sys.executable, "-m", "outrider", *words]
    subprocess.run(command, cwd=Path(__file__).parent, check=True, stdout=subprocess.DEVNULL)


def exported_actor(path, obs, mask):
    """One action of the exported model, with a memory of zeros if it has one."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session, given = onnxruntime.InferenceSession(path, options), {}
    for entry in session.get_inputs():
        name, _, key = entry.name.partition(".")
        if name == "memory":
            value = np.zeros(entry.shape[1], np.float32)
        else:
            value = mask if name == "action_mask" else obs[key] if key else obs
        given[entry.name] = (outrider.encode_text(value) if isinstance(value, str) else value)[None]
    return lambda: session.run(None, given)


def row(feature, size, folder):
    env, settings = f"drift:{feature.task}-v0", feature.settings | {"num_envs": NUM_ENVS}

    def train(steps, out):
        given = {"env_args": {"size": size}, "steps": steps, "quiet": True}
        return outrider.train(env, out=folder / out, **given, **settings)

    train(2048, "warm")  # loads compiled code
    start = time.perf_counter()
    training = train(STEPS, "python").summary.train_seconds[0]
    cells = [f"{training:.1f} s", f"{time.perf_counter() - start:.1f} s"]
    theirs = ""
    if feature.peer:
        model = feature.peer(make_vec_env(lambda: gymnasium.make(env, size=size), NUM_ENVS))
        took = seconds(lambda: model.learn(STEPS))
        theirs = f"{took:.1f} s ({took / training:.1f}x)"
    cells += [theirs, f"{seconds(lambda: command_line(env, size, settings, folder / 'cli')):.1f} s"]

    task, policy = gymnasium.make(env, size=size), outrider.load(folder / "python")
    obs = task.reset(seed=0)[0]
    mask = task.unwrapped.action_masks() if feature.task == "Masked" else None
    cells.append(f"{microseconds(lambda: (policy.reset(), policy(obs, mask))):.0f} µs")
    cells.append(f"{seconds(lambda: outrider.export(folder / 'python', folder / 'a.onnx')):.1f} s")
    return [*cells, f"{microseconds(exported_actor(folder / 'a.onnx', obs, mask)):.0f} µs"]


if __name__ == "__main__":
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    torch.set_num_threads(1)
    print("| Feature | Size | Training | Python | Peer | Command | Action | Export | ONNX action |")
    for name in sys.argv[1:] or FEATURES:
        for size in FEATURES[name].sizes:
            with tempfile.TemporaryDirectory() as scratch:
                cells = row(FEATURES[name], size, Path(scratch))
            print("|", " | ".join([name, str(size), *cells]), "|", flush=True)
