"""What a deep learner makes of each state of a small task, for the report's heatmaps."""

import numpy as np
import torch
from numpy.typing import NDArray

from outrider.envs.task import Task
from outrider.strategies.base import Strategy

# Every pair goes through the networks, so larger tasks get a map of visits only.
MAX_INPUT_NUMBERS = 2**24


@torch.no_grad()
def draw_maps(task: Task, strategy: Strategy, visits: NDArray) -> dict[str, NDArray]:
    mdp, network = task.countable, strategy.agents[-1].network
    if mdp is None or mdp.picture is None:
        return {}
    maps, n_pairs = {"visits": visits.astype(np.float32)}, mdp.n_states * mdp.n_actions
    width = max(network.spec.observations.width, 256)
    if task.observe is None or n_pairs * width > MAX_INPUT_NUMBERS:
        return maps

    observations = np.array([task.observe(state) for state in range(mdp.n_states)])
    rows = torch.from_numpy(network.spec.pack(observations, (mdp.n_states,))).to(network.device)
    maps["q"] = network.q_values(rows).float().cpu().numpy()
    if strategy.bonus:
        # A state's bonus is the mean over the moves that lead to it, each as if a first visit.
        states, actions = np.divmod(np.arange(n_pairs), mdp.n_actions)
        successors = mdp.successors[0, states, actions, 0]
        taken = torch.from_numpy(actions[:, None]).to(network.device)
        bonuses = strategy.bonus.score_first_visits(rows[states], taken, rows[successors])
        totals = np.bincount(successors, bonuses.cpu().numpy(), mdp.n_states)
        maps["bonus"] = (totals / np.bincount(successors, minlength=mdp.n_states).clip(1)).astype(
            "f4"
        )
    return maps
