"""Refusing, before anything runs, a configuration that could not."""

from decimal import Decimal
from typing import Any

import psutil
from gymnasium import spaces

from outrider.core.errors import UsageError
from outrider.envs.backends import check_backend, has_rooms
from outrider.envs.make import EnvSource
from outrider.envs.task import Task
from outrider.study.config import catalogue, defaults


def check_spaces(learner: str, task: Task) -> None:
    if learner != "ppo" and not isinstance(task.action_space, spaces.Discrete):
        raise UsageError(
            f"{learner!r} needs Discrete actions, not {task.action_space}. Use the learner 'ppo'."
        )
    if not catalogue.is_tabular(learner):
        from outrider.networks.actions import ActionLayout
        from outrider.networks.layout import ObservationLayout

        ObservationLayout(task.observation_space)
        ActionLayout(task.action_space)
    elif task.table_shape is None:
        raise UsageError(
            f"{learner!r} needs discrete observations, not {task.observation_space}. "
            "Use the learner 'ppo'."
        )
    elif not defaults.table_fits(task):
        n_states, n_actions = task.table_shape
        gigabytes = Decimal(n_states * n_actions * defaults.BYTES_PER_PAIR) / 10**9
        raise UsageError(
            f"A table of {Decimal(n_states):,.10g} states × {n_actions:,} actions could take "
            f"{gigabytes:.3g} GB, over half of this machine's memory. Use the learner 'ppo'."
        )


def check_deep(settings: Any, source: EnvSource, task: Task, steps: int) -> None:
    from outrider.networks.layout import ObservationLayout

    check_backend(settings.backend, source, task.tally_shape != (0, 0))
    if settings.count_rooms and (settings.backend == "ale" or not has_rooms(source)):
        raise UsageError(
            "Rooms are counted in Montezuma's Revenge and Pitfall, on any back end but 'ale'."
        )
    if task.only_one and settings.num_envs > 1 and settings.backend != "processes":
        raise UsageError(
            f"{source.name} needs num_envs=1 or backend=processes, because {task.only_one}."
        )
    if settings.frame_stack not in (1, task.frame_stack, *(task.observation_space.shape or ())[:1]):
        raise UsageError(
            f"frame_stack={settings.frame_stack} needs observations with that many frames along "
            f"their first axis, not {task.observation_space}."
        )
    if settings.patience and defaults.sight(task) != "large images":
        raise UsageError("patience compares large images, and these observations have none.")
    if steps < settings.num_envs:
        raise UsageError(f"{steps} steps are too few for num_envs={settings.num_envs}.")
    if settings.mode == "decoupled-intrinsic" and settings.beta == 0:
        raise UsageError(
            "With beta=0 the explorer has no reward at all. Use the mode 'integrated'."
        )
    layout = ObservationLayout(task.observation_space)
    if settings.learner == "dqn":
        name, rows = "replay_size", min(settings.replay_size, 2 * steps) / layout.frames
    else:
        name, rows = "rollout or num_envs", 3 * settings.rollout * settings.num_envs
    if (needed := rows * layout.row_bytes) > psutil.virtual_memory().total:
        raise UsageError(
            f"Observations would take {needed / 1e9:,.1f} GB, over all memory. Lower {name}."
        )
