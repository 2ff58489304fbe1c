"""Each bonus beside RLeXplore's: seconds to watch, score and learn from one rollout.

Networks, batch sizes and update counts are equal, and then Outrider has its own defaults.
Needs rllte-core. Install it from its repository to time NGU, which crashes in release 1.0.1.
Run it on an idle machine: python benchmarks/bonuses.py
"""

import timeit

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from rllte.xplore import reward as rllte

import outrider
from outrider.bonuses import BONUSES

LENGTH, ACTIONS = 128, spaces.Discrete(6)
INPUTS = {
    "vectors": (spaces.Box(-1, 1, (16,)), 16),
    "Atari": (spaces.Box(0, 255, (4, 84, 84), np.uint8), 4),
}
PEERS = {
    "rnd": rllte.RND,
    "icm": rllte.ICM,
    "disagreement": rllte.Disagreement,
    "e3b": rllte.E3B,
    "ride": rllte.RIDE,
    "ngu": rllte.NGU,
    "ngu-episodic": rllte.PseudoCounts,
    "re3": rllte.RE3,
}


class Noise(gymnasium.Env):
    """RLeXplore steps an environment as it is built."""

    action_space = ACTIONS

    def __init__(self, space):
        self.observation_space = space

    def reset(self, **_):
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 0.0, False, False, {}


class AsTensors(gymnasium.vector.VectorWrapper):
    observation_space = property(lambda self: self.env.single_observation_space)
    action_space = property(lambda self: self.env.single_action_space)

    def reset(self, **_):
        return torch.as_tensor(self.env.reset()[0]), {}

    def step(self, actions):
        return (*map(torch.as_tensor, self.env.step(np.asarray(actions))[:4]), {})


def equal_options(name, images):
    """RLeXplore's defaults, in our terms."""
    options = {
        "features": 32 if "ngu" in name else 128,
        "hidden": () if images else (256,),
        "whole_stack": True,
    }
    options |= {"disagreement": {"models": 4}, "re3": {"neighbours": 5, "capacity": 1000}}.get(
        name, {}
    )
    return options


def seconds(steps, repeats):
    """Each step's median. They take turns, so that a drift in speed affects all alike."""
    times = [[timeit.timeit(step, number=1) for step in steps] for _ in range(repeats + 1)]
    return np.median(times[1:], axis=0)


def rollout(space, num_envs):
    rng = np.random.default_rng(0)
    frames = rng.uniform(space.low, space.high, (LENGTH + 1, num_envs, *space.shape)).astype(
        space.dtype
    )
    action = torch.tensor(rng.integers(6, size=(LENGTH, num_envs)))
    done = torch.zeros(LENGTH, num_envs)
    obs = torch.tensor(frames[:-1])
    next_obs = torch.tensor(frames[1:])
    done[-1] = 1
    return obs, action, next_obs, done


def default_seconds(name, space, num_envs):
    bonus, data = outrider.make_bonus(name, space, ACTIONS, num_envs), rollout(space, num_envs)
    return seconds([lambda: bonus.process(*data)], 5)[0]


def compare(name, space, num_envs):
    obs, action, next_obs, done = rollout(space, num_envs)
    images = space.dtype == np.uint8

    def ours(**options):
        bonus = outrider.make_bonus(name, space, ACTIONS, num_envs, **options)
        return lambda: bonus.process(obs, action, next_obs, done)

    # Its rollout storage holds floats, so that is what its bonuses are given.
    samples = {
        "observations": obs.float(),
        "actions": action,
        "rewards": done * 0,
        "terminateds": done,
    }
    samples |= {"truncateds": done * 0, "next_observations": next_obs.float()}

    def theirs():
        for t in range(LENGTH):
            peer.watch(**{key: values[t] for key, values in samples.items()})
        peer.compute(samples, sync=True)

    try:
        peer = PEERS[name](
            AsTensors(gymnasium.vector.SyncVectorEnv([lambda: Noise(space)] * num_envs))
        )
        theirs()
    except Exception as error:  # the peer's own fault is a result too
        return f"RLeXplore fails: {type(error).__name__}: {error}"
    equal = equal_options(name, images) | {"image_encoder": "convolutions", "precision": "float32"}
    own, usual, other = seconds([ours(**equal), ours(), theirs], 3 if images else 15)
    line = f"{1000 * own:.0f} ms against {1000 * other:.0f}, {other / own:.1f}x"
    return f"{line}; at our defaults {1000 * usual:.0f} ms, {other / usual:.1f}x"


if __name__ == "__main__":
    for title, (space, num_envs) in INPUTS.items():
        for name in PEERS:
            print(f"{title}, {name}: {compare(name, space, num_envs)}", flush=True)
    for name in BONUSES:
        times = (f"{1000 * default_seconds(name, *given):.1f} ms" for given in INPUTS.values())
        print(f"{name}, at its defaults:", ", ".join(times), flush=True)
