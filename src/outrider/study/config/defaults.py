"""What Outrider chooses when the user does not: from the spaces, never from a task's name."""

import math
from typing import Any, Literal

import psutil
from gymnasium import spaces

from outrider.envs.make import EnvSource
from outrider.envs.task import Task
from outrider.study.config.catalogue import TABULAR_BONUSES, factors, is_tabular

# The length of an episode that is assumed where a task declares no limit.
HORIZON = 1000
# The larger tabular learner's, once every pair has been tried.
BYTES_PER_PAIR = 250
# The most memory for the images that self-imitation keeps.
SIL_BYTES = 4 * 10**8

# What a deep learner looks at. Small views are grids of symbols, and images of under 44 pixels.
Sight = Literal["states", "small views", "large images"]


def table_fits(task: Task) -> bool:
    pairs = math.prod(task.table_shape or (0,))
    return 0 < pairs * BYTES_PER_PAIR <= psutil.virtual_memory().total // 2 and pairs < 2**30


def learner(task: Task, bonus: str | None, given: dict[str, Any]) -> str:
    if (
        "encoder" not in given
        and table_fits(task)
        and all(name in TABULAR_BONUSES for name in factors(bonus or "none"))
    ):
        return "sweep"
    return "ppo"


def sight(task: Task) -> Sight:
    from outrider.networks import convolutions, layout

    observations = layout.ObservationLayout(task.observation_space)
    if convolutions.has_large_images(observations):
        return "large images"
    views = [part for part in observations.parts if len(part.shape) >= 2 and part.kind != "numbers"]
    return "small views" if views else "states"


def bonus(task: Task, learner: str) -> str:
    if is_tabular(learner):
        return "recency"
    return "novelty" if (learner, sight(task)) == ("dqn", "states") else "scout"


def mode(task: Task, learner: str, bonus: str) -> str:
    """Decoupled, except for PPO on images: there a second network doubles the cost of learning,
    and generalises too slowly from another policy's steps.
    """
    if bonus == "none" or (learner == "ppo" and sight(task) != "states"):
        return "integrated"
    return "decoupled"


def steps(task: Task, learner: str) -> int:
    if is_tabular(learner):
        pairs = task.census.reachable_pairs or math.prod(task.table_shape or (0,))
        return min(max(100_000, _round(50 * pairs)), 10**8 if task.mdp else 10**6)
    return {"states": 300_000, "small views": 3_000_000, "large images": 10_000_000}[sight(task)]


def settings(source: EnvSource, task: Task, learner: str, bonus: str, mode: str) -> dict[str, Any]:
    """The bonus has a say in its own weight alone, so that a comparison of bonuses is one."""
    chosen: dict[str, Any] = {"horizon": task.limit or HORIZON}
    if task.countable:
        chosen["horizon"] = task.limit or max(HORIZON, task.countable.n_states)
    else:
        chosen["whole_episodes"] = True  # the task may keep a limit that it does not declare
    if is_tabular(learner):
        beta = 0.001 if "recency" in bonus else 0.01
        return chosen | _tabular(task, learner, mode) | {"beta": beta}
    images = sight(task) == "large images"
    chosen |= {"normalize": "rms", "precision": "auto"}
    chosen |= {"clip_rewards": source.game is not None}
    if images:
        chosen |= {"image_encoder": "patches", "hidden": (256,), "patience": 300}
        chosen["frame_stack"] = task.frame_stack
    if learner == "ppo" or not (task.mdp and task.mdp.is_deterministic):
        chosen |= (
            {"eval_episodes": 4, "final_episodes": 8}
            if images
            else {"eval_episodes": 8, "final_episodes": 32}
        )
    chosen |= _ppo(task, mode) if learner == "ppo" else _dqn(task, images, mode)
    if task.only_one:
        # Each update still gets as many steps.
        chosen |= {"num_envs": 1, "rollout": chosen.get("rollout", 1) * chosen["num_envs"]}
    return chosen


def _tabular(task: Task, learner: str, mode: str) -> dict[str, Any]:
    # γ = 1 − 1/reach. Too short a reach loses distant rewards; one past the time limit prefers
    # safe detours that the limit cuts off. Dyna's bonus swamps the reward at a long reach.
    longest_path = task.limit or max(HORIZON, task.table_shape[0] if task.table_shape else 0)
    reach = (
        min(max(longest_path, 100), 10**6) if learner == "sweep" else max(20, longest_path // 50)
    )
    chosen: dict[str, Any] = {"gamma": 1 - 1 / reach}
    if task.mdp is None:
        chosen |= {"eval_episodes": 20, "final_episodes": 200}
    elif not task.mdp.is_deterministic:
        chosen |= {"eval_episodes": 100, "final_episodes": 10_000}
    if (learner, mode) == ("sweep", "decoupled"):
        chosen["exploit_share"] = 0.5
    if mode == "integrated":
        chosen |= {"epsilon": 1.0, "epsilon_final": 0.05}
    return chosen


def _dqn(task: Task, images: bool, mode: str) -> dict[str, Any]:
    chosen: dict[str, Any] = {"num_envs": 4, "max_grad_norm": 10.0, "epsilon_final": 0.05}
    # Sums of several steps follow the policy that acted, and would bias an exploiter.
    chosen |= {"beta": 0.01, "n_step": 3} if mode == "integrated" else {"beta": 0.1, "n_step": 1}
    if images:
        slower = {"warmup": 20_000, "target_every": 8000, "epsilon_steps": 250_000, "lr": 1e-4}
        return chosen | slower | {"replay_size": _replay_size(task), "epsilon_final": 0.01}
    return chosen | {"warmup": 1000, "batch_size": 64, "target_every": 250, "epsilon_steps": 10_000}


def _replay_size(task: Task) -> int:
    """A million Atari frames, or as many others as take the same memory."""
    from outrider.networks.layout import ObservationLayout

    layout = ObservationLayout(task.observation_space)
    return _round(min(10**6, 10**6 * 84 * 84 * layout.frames / layout.row_bytes))


def _frames_in(task: Task, n_bytes: int) -> int:
    from outrider.networks.layout import ObservationLayout

    row_bytes = ObservationLayout(task.observation_space).row_bytes
    return _round(min(50_000, n_bytes * task.frame_stack / row_bytes))


def _ppo(task: Task, mode: str) -> dict[str, Any]:
    chosen: dict[str, Any] = {"max_grad_norm": 0.5, "exploiter_sil": True, "beta": 0.02}
    if sight(task) == "states":
        # Short rollouts, because the bonus of so small a space changes quickly.
        chosen |= {"num_envs": 8, "rollout": 32, "batch_size": 128, "sil_updates": 3, "lr": 1e-3}
        if mode == "integrated":
            # With ReLU, a lone policy often never finds a goal that ends a cost at every step.
            chosen["activation"] = "tanh"
    else:
        chosen |= {"num_envs": 16, "rollout": 128, "batch_size": 512, "sil_updates": 4}
        # Values learned off-policy from partial views are less reliable.
        chosen |= {"shared_trunk": True, "exploiter_kl": 0.5}
    if sight(task) == "large images":
        chosen |= {"num_envs": 32, "rollout": 64, "epochs": 2, "lr": 5e-4, "max_grad_norm": 1.0}
        chosen |= {"gamma": 0.997, "value_weight": 1.0, "residual_heads": True}
        # The bonus ends with the episode, so that dying costs what there was still to see.
        chosen |= {
            "beta": 0.5,
            "normalize": "recent",
            "intrinsic_gamma": 0.98,
            "intrinsic_episodic": True,
        }
        chosen |= {"sil": True, "sil_updates": 2, "sil_size": _frames_in(task, SIL_BYTES)}
    if sight(task) == "small views":
        # A view says little about the bonus that is far ahead, so a long reach only adds noise.
        chosen |= {"hidden": (128, 64), "beta": 0.01, "intrinsic_gamma": 0.95}
        # At this rate, a policy that does not imitate its successes can lose them.
        chosen |= {"sil": True, "barrier": 0.03, "lr": 2e-3}
    if mode != "integrated":
        # An explorer that is never evaluated can afford a large bonus and a vague policy.
        chosen |= {"beta": 0.5, "entropy": 0.15, "exploit_share": 0.5, "explore_first": True}
    if isinstance(task.action_space, spaces.Box):
        # A Gaussian's entropy would only grow, and its mean is unsteady on few samples.
        chosen |= {"entropy": 0.0, "overshoot": 0.1, "rollout": 128}
        chosen["batch_size"] = max(256, chosen["batch_size"])
    return chosen


def schedules(values: dict[str, Any], steps: int) -> dict[str, int]:
    """The settings that are fitted to the budget, given all the others."""
    if is_tabular(values["learner"]):
        return {"eval_every": _round(steps / 100)}
    # An evaluation takes about as long as training for eight horizons.
    fitted = {"eval_every": _round(max(steps / 20, min(steps / 2, 200 * values["horizon"])))}
    fitted["warmup"] = min(values.get("warmup", 0), steps // 4)
    if values["learner"] == "dqn":
        return fitted | {"epsilon_steps": min(values["epsilon_steps"], max(1, steps // 4))}
    # A power of two, so that recurrent sequences divide it.
    short = 2 ** int(math.log2(max(1, steps / values["num_envs"] / 2)))
    return fitted | {"rollout": min(values["rollout"], short)}


def _round(steps: float) -> int:
    """The nearest of 1, 2, 5, 10, 20, 50, ... at or below `steps`."""
    power = 10 ** (len(str(int(steps))) - 1)
    return max((digit * power for digit in (1, 2, 5) if digit * power <= steps), default=1)
