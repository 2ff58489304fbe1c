"""From resolved settings to a learner, its bonus and its environments."""

from contextlib import ExitStack, closing
from typing import Any

import torch
from gymnasium import Space

from outrider.bonuses.base import Context
from outrider.bonuses.driver import BonusDriver
from outrider.bonuses.factory import build_bonus
from outrider.core.job import Job
from outrider.core.seeding import Stream, stream_seed
from outrider.envs.backends import make_envs, make_evaluation_envs, steps_in_background
from outrider.envs.vector import VectorEnv
from outrider.learners import dqn, ppo
from outrider.learners.collector import Collector
from outrider.learners.learner import Blueprint, Learner, Network
from outrider.learners.patience import Patience
from outrider.networks.actions import ActionLayout
from outrider.networks.device import choose_device, uses_bfloat16
from outrider.networks.layout import ObservationLayout


def blueprint(
    settings: Any, observation_space: Space, action_space: Space, device: str, encoder: Any = None
) -> Blueprint:
    layouts = (ObservationLayout(observation_space), ActionLayout(action_space))
    chosen = choose_device(device)
    return Blueprint(settings, *layouts, chosen, uses_bfloat16(settings.precision, chosen), encoder)


def exploiter_network(plan: Blueprint) -> Network:
    return dqn.QNetwork(plan) if plan.settings.learner == "dqn" else ppo.make_network(plan)


def learner(job: Job, plan: Blueprint, cleanup: ExitStack) -> Learner:
    settings, seed, table = plan.settings, int(job.seeds[0]), job.task.tally_shape
    is_dqn = settings.learner == "dqn"
    groups = [
        cleanup.enter_context(closing(_envs(job, size, counted=table != (0, 0))))
        for size in group_sizes(settings, plan.device)
    ]
    length = dqn.rollout_length(settings) if is_dqn else settings.rollout
    layouts = plan.observations, plan.actions
    patience = None
    if settings.patience:
        patience = Patience(
            plan.observations, settings.num_envs, settings.patience, settings.reward_free
        )
    collector = Collector(
        groups,
        *layouts,
        length,
        table,
        plan.device,
        settings.difficulty_key,
        settings.count_rooms,
        patience,
    )
    make = dqn.DQN if is_dqn else ppo.PPO
    return make(plan, collector, _bonus(job, plan), stream_seed(seed, Stream.LEARNER))


def group_sizes(settings: Any, device: torch.device) -> list[int]:
    """Two halves where the emulator can run on the CPU while a GPU picks the other's actions."""
    overlaps = (
        device.type == "cuda"
        and steps_in_background(settings.backend)
        and settings.learner == "ppo"
    )
    half = settings.num_envs // 2
    return [half, settings.num_envs - half] if overlaps and half else [settings.num_envs]


def evaluation_envs(job: Job, episodes: int) -> VectorEnv:
    settings: Any = job.settings
    return make_evaluation_envs(
        settings.backend,
        job.source,
        episodes,
        settings.num_envs,
        job.env_threads,
        job.task.normalisers,
    )


def _envs(job: Job, count: int, counted: bool = False) -> VectorEnv:
    backend = job.settings.backend  # type: ignore[attr-defined]
    return make_envs(backend, job.source, count, job.env_threads, counted, job.task.normalisers)


def _bonus(job: Job, plan: Blueprint) -> BonusDriver | None:
    settings = plan.settings
    if settings.bonus == "none":
        return None
    context = Context(
        plan.observations,
        plan.actions,
        settings.num_envs,
        stream_seed(int(job.seeds[0]), Stream.BONUS),
        settings.horizon,
        settings.normalize,
        plan.device,
        plan.bfloat16,
        private=True,
    )
    return build_bonus(job.user_code.get("bonus", settings.bonus), context, settings.bonus_options)
