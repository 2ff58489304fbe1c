"""From resolved settings to a learner, its bonus and its environments."""

from contextlib import ExitStack, closing

from outrider.bonuses.base import Bonus, Context
from outrider.bonuses.factory import build_bonus
from outrider.core.job import Job
from outrider.core.seeding import Stream, stream_seed
from outrider.core.settings import Settings
from outrider.envs.task import Task
from outrider.envs.vector import Envs, GymnasiumEnvs
from outrider.learners import dqn
from outrider.learners.collector import Collector
from outrider.learners.learner import Blueprint, Learner
from outrider.networks.actions import ActionLayout
from outrider.networks.device import choose_device
from outrider.networks.layout import ObservationLayout

MAX_EVALUATION_ENVS = 16


def blueprint(settings: Settings, task: Task, device: str) -> Blueprint:
    layouts = ObservationLayout(task.observation_space), ActionLayout(task.action_space)
    return Blueprint(settings, *layouts, choose_device(device))


def learner(job: Job, task: Task, plan: Blueprint, cleanup: ExitStack) -> Learner:
    settings, seed = plan.settings, int(job.seeds[0])
    table = task.tally_shape
    envs = GymnasiumEnvs.of(job.source, settings.num_envs, counted=table != (0, 0))
    groups: list[Envs] = [cleanup.enter_context(closing(envs))]
    length = dqn.rollout_length(settings)
    collector = Collector(groups, plan.observations, plan.actions, length, table, plan.device)
    return dqn.DQN(plan, collector, _bonus(plan, seed), stream_seed(seed, Stream.LEARNER))


def evaluation_envs(job: Job) -> Envs:
    return GymnasiumEnvs.of(job.source, min(job.settings.eval_episodes, MAX_EVALUATION_ENVS))


def _bonus(plan: Blueprint, seed: int) -> Bonus | None:
    settings = plan.settings
    if settings.bonus == "none":
        return None
    context = Context(
        plan.observations,
        plan.actions,
        settings.num_envs,
        stream_seed(seed, Stream.BONUS),
        settings.horizon,
        settings.normalize,
        plan.device,
    )
    return build_bonus(settings.bonus, context, settings.bonus_options)
