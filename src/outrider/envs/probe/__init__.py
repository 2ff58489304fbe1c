"""A short spell of random play, which shows what a task's spaces cannot."""

from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from outrider.core.seeding import global_generators
from outrider.envs.make import EnvSource
from outrider.envs.minigrid import compiled
from outrider.envs.probe.distractors import find_distractors
from outrider.envs.probe.memory import hides_state
from outrider.envs.probe.play import Entries, Play, RandomPlayer, play, play_triplets
from outrider.envs.task import Task, Traits

# A run that is shorter than this is not probed, and a longer one for about a tenth at most.
LEAST_BUDGET = 10_000
GOAL_STEPS, TRIPLET_STEPS, REAL_STEPS, SYMBOL_STEPS = 200, 300, 2000, 20_000
# An observation with more entries than this is an image, and is only searched for distractors.
MOST_ENTRIES = 2048


@global_generators(0)
def probed(task: Task, source: EnvSource, budget: int) -> Task:
    """The task with its traits. One whose rules Outrider knows has nothing to show."""
    is_known = task.mdp or source.game or compiled.can_run(source)
    if is_known or task.only_one or budget < LEAST_BUDGET:
        return task
    try:
        entries = Entries(task.observation_space)
        if task.has_goals:  # Its learners have no memory and no bonus, so the rest is not needed.
            with source.make() as env:
                glimpse = play(RandomPlayer(env, task, entries), GOAL_STEPS)
            return replace(task, traits=Traits(is_dense=bool(_is_dense(glimpse))))
        triplets, played = _play(task, source, entries, budget)
    except Exception, SystemExit:  # Training will meet the same fault, and report it in full.
        return task
    flags, controls_nothing = find_distractors(*triplets, entries)
    traits = Traits(distractors=entries.by_path(flags) if flags.any() else None)
    if played:
        is_dense = _is_dense(played) or (controls_nothing and (played.rewards > 0).any())
        has_table = task.table_shape is not None and not controls_nothing
        needs_memory = hides_state(played, entries, has_table)
        traits = replace(traits, is_dense=bool(is_dense), needs_memory=needs_memory)
    return replace(task, traits=traits)


def _play(
    task: Task, source: EnvSource, entries: Entries, budget: int
) -> tuple[tuple[Play, Play, Play], Play | None]:
    steps = min(REAL_STEPS if entries.real.any() else SYMBOL_STEPS, budget // 10)
    with ExitStack() as opened:
        envs = [opened.enter_context(source.make()) for _ in range(3)]
        players = [RandomPlayer(env, task, entries) for env in envs]
        triplets = play_triplets(players, TRIPLET_STEPS)
        return triplets, play(players[0], steps) if entries.size <= MOST_ENTRIES else None


def _is_dense(played: Play) -> bool:
    """Whether staying alive is what pays, or the reward follows the state from step to step.

    Rewards are compared where an action was repeated, so that a mere cost of effort does not count.
    They must also be correlated there, which noise is not.
    """
    rewards, actions = played.rewards, played.actions
    if played.terminated.any() and played.ages.any() and rewards[~played.terminated].min() > 0:
        return True
    repeated = (actions[1:] == actions[:-1]).all(axis=1) & (played.ages[1:] > 0)
    repeated &= ~played.terminated[1:]  # One crash would outweigh all the rest.
    before, after = rewards[:-1][repeated], rewards[1:][repeated]
    mostly_changes = (before != after).sum() > 0.75 * len(before) > 0
    return mostly_changes and np.corrcoef(before, after)[0, 1] > 0.5
