"""What a deep learner makes of each state of a small task, for the report's heatmaps."""

import numpy as np
import torch
from numpy.typing import NDArray

from outrider.envs.task import Task
from outrider.learners.learner import Blueprint, Learner

# Every pair goes through the networks, so larger tasks get a map of visits only.
MAX_INPUT_NUMBERS = 2**24


@torch.no_grad()
def draw_maps(learner: Learner, blueprint: Blueprint, task: Task) -> dict[str, NDArray]:
    mdp, exploiter = task.countable, learner.exploiter
    if mdp is None or mdp.picture is None:
        return {}
    maps = {"visits": learner.collector.tally.visits.astype(np.float32)}
    n_pairs = mdp.n_states * mdp.n_actions
    if task.observe is None or n_pairs * max(blueprint.observations.width, 256) > MAX_INPUT_NUMBERS:
        return maps

    observations = np.array([task.observe(state) for state in range(mdp.n_states)])
    rows = blueprint.pack(observations, (mdp.n_states,))
    maps["q"] = exploiter.appraise(rows).float().cpu().numpy()
    if learner.bonus:
        # A state's bonus is the mean over the moves that lead to it, each as if a first visit.
        states, actions = np.divmod(np.arange(n_pairs), mdp.n_actions)
        successors = mdp.successors[0, states, actions, 0]
        action = torch.from_numpy(actions[:, None]).to(blueprint.device)
        bonuses = (
            learner.bonus.score_first_visits(rows[states], action, rows[successors]).cpu().numpy()
        )
        arrivals = np.bincount(successors, minlength=mdp.n_states).clip(1)
        maps["bonus"] = (np.bincount(successors, bonuses, mdp.n_states) / arrivals).astype("f4")
    return maps
